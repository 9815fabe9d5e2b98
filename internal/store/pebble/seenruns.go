package pebble

import (
	"bytes"
	"iter"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// Most senders give IDs that ascend. A key above all that its queue has in a period needs
// no look-up, and such keys are stored together, in runs whose ranges cannot overlap.

const (
	shortestSeenRun = 4
	maxHorizons     = 1 << 16

	// seenHead is the size of what stands before an entry's key in a key of tableSeen.
	seenHead = 1 + 3*8
)

// A shelf is one queue's part of one period.
type shelf struct {
	period uint64
	store.Queue
}

func (s shelf) singles() []byte {
	return key(tableSeen, s.period, uint64(s.Sender), uint64(s.Receiver))
}

func (s shelf) runs() []byte {
	return key(tableSeen, s.period, runMark, uint64(s.Sender), uint64(s.Receiver))
}

// next returns the shelf whose keys follow all of this one's.
func (s shelf) next() shelf {
	s.Receiver++
	return s
}

// A horizon is what the writer knows of a shelf.
type horizon struct {
	top     []byte // its greatest name
	hasRuns bool
}

func (t *txn) horizon(s shelf) *horizon {
	h := t.horizons[s]
	if h == nil {
		h = new(horizon)
		if last := t.last(s.singles(), s.next().singles()); last != nil {
			h.top = bytes.Clone(last[seenHead:])
		}
		last := t.last(s.runs(), s.next().runs())
		if h.hasRuns = last != nil; h.hasRuns && bytes.Compare(last[seenHead+8:], h.top) > 0 {
			h.top = bytes.Clone(last[seenHead+8:])
		}
		t.horizons[s] = h
	}
	return h
}

// A seenRun is the one that is growing: a time, and then each name with its digest.
type seenRun struct {
	shelf
	value []byte
	last  []byte // within value
	count int
}

// names yields what follows the time in a run.
func (f *fields) names() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, digest []byte) bool) {
		for len(f.rest) > 0 {
			if name, digest := f.bytes(f.number()), f.bytes(uint64(seenDigest)); f.err != nil || !yield(name, digest) {
				return
			}
		}
	}
}

// inRuns is [txn.get] for a name in a shelf's stored runs.
func (t *txn) inRuns(s shelf, name []byte, read func(*fields)) bool {
	at, value := t.first(append(s.runs(), name...), s.next().runs())
	if at == nil {
		return false
	}
	run := fields{rest: value}
	defer func() { t.fail(run.err) }()
	stamp := run.bytes(8)
	for listed, digest := range run.names() {
		if bytes.Equal(listed, name) {
			read(&fields{rest: append(bytes.Clone(stamp), digest...)})
			return true
		}
	}
	return false
}

// extendSeen adds a name that is above its shelf's horizon.
func (t *txn) extendSeen(s shelf, name, digest []byte) {
	run := &t.seenRun
	if run.shelf != s || len(run.value) >= runSize/4 {
		t.endSeenRun()
	}
	if run.count++; run.count == 1 {
		run.shelf, run.value = s, appendNumbers(run.value[:0], nanos(t.now))
	}
	run.value = append(append(appendNumbers(run.value, uint64(len(name))), name...), digest...)
	run.last = run.value[len(run.value)-len(digest)-len(name):][:len(name)]
}

func (t *txn) endSeenRun() {
	run := &t.seenRun
	if run.count >= shortestSeenRun {
		t.put(append(run.runs(), run.last...), run.value)
		t.horizons[run.shelf].hasRuns = true
	} else if run.count > 0 { // as with random IDs, whose look-ups runs would only slow
		for name, digest := range (&fields{rest: run.value[8:]}).names() {
			t.put(append(run.singles(), name...), append(run.value[:8:8], digest...))
		}
	}
	run.count = 0
}

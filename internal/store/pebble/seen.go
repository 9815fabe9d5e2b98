package pebble

import (
	"bytes"
	"iter"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// The keys of recent entries are filed by periods as long as the
// de-duplication window, so that a whole period is forgotten with one write.

// seenDigest is how many bytes of a digest are kept. Only the sender could gain
// from a collision, by losing its own message.
const seenDigest = len(store.ShortDigest{})

func (t *txn) seenKey(period uint64, q store.Queue, e *store.Entry) []byte {
	t.key = append(appendNumbers(append(t.key[:0], tableSeen), period, uint64(q.Sender), uint64(q.Receiver)), e.Key...)
	t.key = t.registrations.appendGenerations(t.key, q)
	return t.key
}

func (r registrationTable) appendGenerations(key []byte, q store.Queue) []byte {
	if sender, receiver := r[q.Sender].KeyGeneration(), r[q.Receiver].KeyGeneration(); sender+receiver > 0 {
		return appendNumbers(append(key, 0xfe), sender, receiver)
	}
	return key
}

// recall returns the digest that the entry's key was seen with within the window, or nil.
func (t *txn) recall(q store.Queue, e *store.Entry) (digest []byte) {
	if e.Key == "" {
		return nil
	}
	read := func(value *fields) {
		if t.now.Sub(value.time()) < t.limits.Deduplication {
			digest = value.rest
		}
	}
	for _, period := range slices.Backward(t.periods) {
		s, at := partition{period, q}, t.seenKey(period, q, e)
		h := t.partitionState(s)
		if bytes.Compare(at[seenHead:], h.top) > 0 {
			continue
		}
		t.indexSeen()
		if t.get(at, read) || h.hasRuns && t.inRuns(s, at[seenHead:], read) {
			break
		}
	}
	return digest
}

// indexSeen lets [txn.get] find the ascending keys that this txn has added. Most txns never look for one.
func (t *txn) indexSeen() {
	for list := (fields{rest: t.unindexed}); len(list.rest) > 0; {
		at := string(list.bytes(list.number()))
		t.written[at] = bytes.Clone(list.bytes(uint64(8 + seenDigest)))
	}
	t.unindexed = t.unindexed[:0]
}

func (t *txn) remember(q store.Queue, e *store.Entry) {
	if e.Key == "" {
		return
	}
	now := nanos(t.now)
	if len(t.periods) == 0 || now >= t.periods[len(t.periods)-1]+uint64(t.limits.Deduplication) {
		t.periods = append(t.periods, now)
	}
	s := partition{t.periods[len(t.periods)-1], q}
	at, digest := t.seenKey(s.period, q, e), e.Digest[:seenDigest]
	if h, name := t.partitionState(s), at[seenHead:]; bytes.Compare(name, h.top) > 0 {
		h.top = append(h.top[:0], name...)
		t.unindexed = append(appendNumbers(append(appendNumbers(t.unindexed, uint64(len(at))), at...), now), digest...)
		t.extendSeen(s, name, digest)
	} else {
		t.set(at, append(appendNumbers(make([]byte, 0, 8+seenDigest), now), digest...))
	}
}

// rotatePeriods forgets the periods whose last possible key has left the window.
func (t *txn) rotatePeriods() {
	if len(t.partitionStates) > maxPartitionStates {
		clear(t.partitionStates)
	}
	if t.now.Sub(t.resized) < t.limits.Deduplication { // an older period may be longer than the window
		return
	}
	for len(t.periods) > 0 && nanos(t.now) >= t.periods[0]+2*uint64(t.limits.Deduplication) {
		t.fail(t.batch.DeleteRange(key(tableSeen, t.periods[0]), key(tableSeen, t.periods[0]+1), nil))
		t.periods, t.space.freed = t.periods[1:], true
		clear(t.partitionStates)
	}
}

func (e *engine) loadPeriods() error {
	return skipScan(e.db, key(tableSeen), key(tableSeen+1), func(k *fields) []byte {
		period := k.number()
		e.periods = append(e.periods, period)
		return key(tableSeen, period+1)
	})
}

func markKey(s store.Source) []byte { return append(queueKey(tableMark, s.Queue), s.Peer...) }

func encodePosition(p store.Position) []byte {
	return append(appendNumbers(nil, p.Seq, nanos(p.Accepted)), p.Origin...)
}

func (f *fields) position() store.Position {
	p := store.Position{Seq: f.number(), Accepted: f.time()}
	p.Origin = string(f.rest)
	return p
}

func (t *txn) HighWater(s store.Source) (mark store.Position, found bool) {
	found = t.get(markKey(s), func(value *fields) { mark = value.position() })
	return mark, found
}

func (t *txn) SetHighWater(s store.Source, p store.Position) { t.set(markKey(s), encodePosition(p)) }

// Most senders give IDs that ascend. A key above all that its queue has in a period needs
// no look-up, and such keys are stored together, in runs whose ranges cannot overlap.

const (
	shortestSeenRun    = 4
	maxPartitionStates = 1 << 16

	// seenHead is the length of the prefix of a key in tableSeen, which the entry's own key follows.
	seenHead = 1 + 3*8
)

// A partition is the resend keys of one queue in one period of tableSeen.
type partition struct {
	period uint64
	store.Queue
}

func (s partition) singles() []byte {
	return key(tableSeen, s.period, uint64(s.Sender), uint64(s.Receiver))
}

func (s partition) runs() []byte {
	return key(tableSeen, s.period, runMark, uint64(s.Sender), uint64(s.Receiver))
}

// next returns the partition whose keys follow all of this one's.
func (s partition) next() partition {
	s.Receiver++
	return s
}

// A partitionState is what the writer remembers of a partition, so that most new keys need no look-up.
type partitionState struct {
	top     []byte // the greatest key in it
	hasRuns bool
}

func (t *txn) partitionState(s partition) *partitionState {
	h := t.partitionStates[s]
	if h == nil {
		h = new(partitionState)
		if last, _ := t.edge(s.singles(), s.next().singles(), (*pebble.Iterator).Last); last != nil {
			h.top = bytes.Clone(last[seenHead:])
		}
		last, _ := t.edge(s.runs(), s.next().runs(), (*pebble.Iterator).Last)
		h.hasRuns = last != nil
		if h.hasRuns && bytes.Compare(last[seenHead+8:], h.top) > 0 {
			h.top = bytes.Clone(last[seenHead+8:])
		}
		t.partitionStates[s] = h
	}
	return h
}

// A seenRun is the run of resend keys that a txn is adding to. Its value is a time, and then each key with its digest.
type seenRun struct {
	partition
	value []byte
	last  []byte // within value
	count int
}

// names yields each resend key in a run, with its digest.
func (f *fields) names() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, digest []byte) bool) {
		for len(f.rest) > 0 {
			if name, digest := f.bytes(f.number()), f.bytes(uint64(seenDigest)); f.err != nil || !yield(name, digest) {
				return
			}
		}
	}
}

// inRuns is [txn.get] for a name in a partition's stored runs.
func (t *txn) inRuns(s partition, name []byte, read func(*fields)) bool {
	at, value := t.edge(append(s.runs(), name...), s.next().runs(), (*pebble.Iterator).First)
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

// extendSeen adds a resend key that is greater than all in its partition.
func (t *txn) extendSeen(s partition, name, digest []byte) {
	run := &t.seenRun
	if run.partition != s || len(run.value) >= runSize/4 {
		t.endSeenRun()
	}
	run.count++
	if run.count == 1 {
		run.partition, run.value = s, appendNumbers(run.value[:0], nanos(t.now))
	}
	run.value = append(append(appendNumbers(run.value, uint64(len(name))), name...), digest...)
	run.last = run.value[len(run.value)-len(digest)-len(name):][:len(name)]
}

func (t *txn) endSeenRun() {
	run := &t.seenRun
	if run.count >= shortestSeenRun {
		t.put(append(run.runs(), run.last...), run.value)
		t.partitionStates[run.partition].hasRuns = true
	} else if run.count > 0 { // the keys do not ascend, as with random IDs, and runs would only slow their look-ups
		for name, digest := range (&fields{rest: run.value[8:]}).names() {
			t.put(append(run.singles(), name...), append(run.value[:8:8], digest...))
		}
	}
	run.count = 0
}

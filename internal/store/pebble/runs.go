package pebble

import (
	"cmp"
	"encoding/binary"
	"iter"
	"math"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// Mail that one batch adds to a queue is stored in runs, each under the key of its last
// piece, since Pebble's work goes by the key far more than by the byte. A run that loses
// pieces is written again under the same key, so a small one bounds what that costs.

const (
	runSize = 16 << 10

	// runMark starts a run.
	runMark = math.MaxUint64
)

// pieces yields the number and the record of each piece of mail in a value of tableMail.
func (f *fields) pieces() iter.Seq2[uint64, []byte] {
	return func(yield func(uint64, []byte) bool) {
		if f.number() != runMark {
			f.err = errDamaged
			return
		}
		for len(f.rest) > 0 {
			if seq, encoded := f.number(), f.bytes(f.number()); f.err != nil || !yield(seq, encoded) {
				return
			}
		}
	}
}

// piece reads a record that [fields.pieces] has yielded.
func (f *fields) piece(encoded []byte) record {
	own := fields{rest: encoded}
	r := own.record()
	f.err = cmp.Or(f.err, own.err)
	return r
}

// extend adds mail to the run that is growing, or begins one.
func (t *txn) extend(ref store.Ref, r *record) {
	if t.growing.Queue != ref.Queue || len(t.run) >= runSize {
		t.endRun()
	}
	t.growing = ref
	if len(t.run) == 0 {
		t.run = appendNumbers(t.run, runMark)
	}
	start := len(t.run) + 16
	t.run = r.append(appendNumbers(t.run, ref.Seq, 0))
	binary.BigEndian.PutUint64(t.run[start-8:], uint64(len(t.run)-start))
}

func (t *txn) endRun() {
	if len(t.run) > 0 {
		t.put(mailKey(t.growing), t.run)
		t.run = t.run[:0]
	}
}

// A storedRun is a run read from the database, in which this txn settles mail.
type storedRun struct {
	store.Ref
	size    int
	pieces  []piece
	changed uint64 // the last piece that was changed or removed, or 0
}

type piece struct {
	seq     uint64
	encoded []byte // nil once it is gone
}

// find returns mail with the run that it is in, or nil if it is gone.
func (t *txn) find(ref store.Ref) (*storedRun, *piece) {
	run := t.lastRun
	if run == nil || run.Queue != ref.Queue || ref.Seq > run.Seq || ref.Seq < run.pieces[0].seq {
		run = t.runFrom(ref)
		if run == nil {
			return nil, nil
		}
	}
	t.lastRun = run
	i, found := slices.BinarySearchFunc(run.pieces, ref.Seq, func(p piece, seq uint64) int { return cmp.Compare(p.seq, seq) })
	if !found || run.pieces[i].encoded == nil {
		return nil, nil
	}
	return run, &run.pieces[i]
}

// runFrom returns the first run of a queue that does not end before a number, or nil.
func (t *txn) runFrom(ref store.Ref) *storedRun {
	at, value := t.edge(mailKey(ref), mailEnd(ref.Queue), (*pebble.Iterator).First)
	if at == nil {
		return nil
	}
	k, v := fields{rest: at[1:]}, fields{}
	run := &storedRun{Ref: store.Ref{Queue: k.queue(), Seq: k.number()}, size: len(value)}
	if known := t.runs[run.Ref]; known != nil {
		return known
	}
	if len(value) > cap(t.arena)-len(t.arena) {
		t.arena = make([]byte, 0, max(len(value), min(2*cap(t.arena), fullBatch)))
	}
	t.arena = append(t.arena, value...)
	v.rest, run.pieces = t.arena[len(t.arena)-len(value):], make([]piece, 0, 1+len(value)/512)
	for seq, encoded := range v.pieces() {
		run.pieces = append(run.pieces, piece{seq, encoded})
	}
	t.fail(cmp.Or(k.err, v.err))
	if len(run.pieces) == 0 {
		return nil
	}
	t.runs[run.Ref] = run
	return run
}

func (t *txn) saveRuns() {
	t.endRun()
	for _, run := range t.runs {
		if run.changed == 0 {
			continue
		}
		t.handoff.forget(store.Ref{Queue: run.Queue, Seq: run.changed})
		t.value = appendNumbers(t.value[:0], runMark)
		for _, p := range run.pieces {
			if p.encoded != nil {
				t.value = append(appendNumbers(t.value, p.seq, uint64(len(p.encoded))), p.encoded...)
			}
		}
		if len(t.value) > 8 {
			t.put(mailKey(run.Ref), t.value)
		} else {
			t.delete(mailKey(run.Ref), run.size)
		}
	}
}

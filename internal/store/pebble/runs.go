package pebble

import (
	"bytes"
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
	size     int
	pieces   []piece
	changed  uint64 // the last piece that was changed or removed, or 0
	borrowed bool   // its pieces are in the memory of the txn's iterator
}

type piece struct {
	seq     uint64
	encoded []byte // nil once it is gone
}

// find returns mail with the run that it is in, or nil if it is gone. The mail's bytes are valid until the next call.
func (t *txn) find(ref store.Ref) (*storedRun, *piece) {
	run := t.lastRun
	if run == nil || run.Queue != ref.Queue || ref.Seq > run.Seq || ref.Seq < run.pieces[0].seq {
		run.own()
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

// own copies what is left of a run, which may be nil, before the iterator moves on. Mostly nothing is left.
func (run *storedRun) own() {
	if run == nil || !run.borrowed {
		return
	}
	for i := range run.pieces {
		run.pieces[i].encoded = bytes.Clone(run.pieces[i].encoded)
	}
	run.borrowed = false
}

// seekMail moves the txn's iterator to the first run of a queue that does not end before a number, and reports whether there is one.
func (t *txn) seekMail(ref store.Ref) bool {
	if t.mail == nil {
		it, err := t.db.NewIter(&pebble.IterOptions{LowerBound: queueKey(tableMail, ref.Queue), UpperBound: mailEnd(ref.Queue)})
		if err != nil {
			t.fail(err)
			return false
		}
		t.mail, t.bounded = it, ref.Queue
	}
	if t.bounded != ref.Queue { // within the same bounds, a seek to a later key mostly takes one step
		t.mail.SetBounds(queueKey(tableMail, ref.Queue), mailEnd(ref.Queue))
		t.bounded = ref.Queue
	}
	found := t.mail.SeekGE(mailKey(ref))
	t.fail(t.mail.Error())
	return found
}

// runFrom returns the first run of a queue that does not end before a number, or nil.
func (t *txn) runFrom(ref store.Ref) *storedRun {
	if !t.seekMail(ref) {
		return nil
	}
	k, v := fields{rest: t.mail.Key()[1:]}, fields{}
	last := store.Ref{Queue: k.queue(), Seq: k.number()}
	if known := t.runs[last]; known != nil {
		return known
	}
	v.rest, v.err = t.mail.ValueAndErr()
	run := &storedRun{Ref: last, size: len(v.rest), pieces: make([]piece, 0, 1+len(v.rest)/512), borrowed: true}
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
	if t.mail != nil {
		t.fail(t.mail.Close())
	}
}

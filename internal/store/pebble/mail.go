package pebble

import (
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// A body stands in each record while all its copies together take at most
// maxInline bytes. A larger one is stored once, apart, which also keeps it out
// of the way when its records are read and rewritten.
const maxInline = 8 << 10

// append adds the result for each of the entry's copies to results.
func (t *txn) append(e *store.Entry, results []store.Result) []store.Result {
	if e.Task != nil {
		return append(results, t.step(e))
	}
	r := record{accepted: t.now, size: len(e.Body), inline: e.Body, deadline: e.Deadline, spare: e.Spare}
	if len(e.Body)*len(e.Copies) > maxInline {
		r.shared, r.inline, r.body = t.next(), nil, e.Body
	}
	var copies uint64
	for _, c := range e.Copies {
		q := store.Queue{Receiver: c.Receiver, Sender: e.Sender}
		r.tail = c.Tail
		result, onDisk := e.Judge(t.recall(q, e)), r.charge()
		if result == store.Stored {
			result = t.Room(q, r.charge())
		}
		if r.shared != 0 && copies > 0 {
			onDisk -= int64(r.size)
		}
		if result == store.Stored && !t.space.take(onDisk) {
			result = store.DiskFull
		}
		if result == store.Stored {
			t.enqueue(q, &r)
			t.remember(q, e)
			copies++
		}
		results = append(results, result)
	}
	if r.shared != 0 && copies > 0 {
		t.share(r.shared, e.Body, copies)
	}
	return results
}

func (t *txn) share(number uint64, body []byte, uses uint64) {
	t.put(key(tableBody, number), body)
	t.set(key(tableBodyUses, number), appendNumbers(nil, uses))
}

func (t *txn) Room(q store.Queue, charge int64) store.Result {
	return t.mailboxes.Room(q, t.registrations[q.Sender].Peer(), t.usage[q], charge)
}

func (t *txn) Reserve(size int64) bool { return t.space.take(size) }

func (t *txn) enqueue(q store.Queue, r *record) {
	ref := store.Ref{Queue: q, Seq: t.next()}
	t.extend(ref, r)
	t.offer(ref, r)
	if !r.deadline.IsZero() {
		t.put(deadlineKey(store.Due{Ref: ref, Deadline: r.deadline}), nil)
	}
	t.account(q, r.charge(), 0)
}

func (t *txn) settle(settlements []store.Settlement) {
	for i := range settlements {
		s := &settlements[i]
		if s.Disposition == store.Returned || s.Purged && !t.registrations[s.Sender].Leaving && !t.registrations[s.Receiver].Leaving {
			continue
		}
		run, p := t.find(s.Ref)
		if p == nil {
			continue
		}
		value := fields{rest: p.encoded}
		r := value.record()
		r.refusals, r.notBefore = s.Refusals, s.NotBefore
		if s.Unseen {
			r.notBefore = time.Time{} // after a restart, a stored NotBefore would let later mail overtake this piece
		}
		t.fail(value.err)
		run.changed = max(run.changed, s.Seq)
		if s.Disposition == store.Postponed {
			p.encoded = r.append(nil)
			continue
		}
		p.encoded = nil
		if !r.deadline.IsZero() {
			t.delete(deadlineKey(store.Due{Ref: s.Ref, Deadline: r.deadline}), 0)
		}
		t.account(s.Queue, -r.charge(), 0)
		if s.Disposition == store.DeadLettered {
			t.deadLetter(s, r)
		} else {
			t.release(&r)
		}
	}
}

func (t *txn) deadLetter(s *store.Settlement, r record) {
	d := deadRecord{s.Queue, t.now, s.Reason, r}
	t.set(key(tableDead, t.next()), d.append(nil))
	t.account(s.Queue, 0, r.charge())
	failure, told := s.Effects(t)
	if failure != nil {
		t.step(failure)
	}
	for _, party := range told {
		t.enqueue(store.Queue{Receiver: party, Sender: uai.Gateway}, &record{accepted: t.now, size: len(s.Notice), inline: s.Notice})
	}
}

// release deletes a shared body with the last record that points at it.
func (t *txn) release(r *record) {
	if r.shared == 0 {
		return
	}
	at := key(tableBodyUses, r.shared)
	t.get(at, func(value *fields) {
		if uses := value.number(); uses > 1 {
			t.set(at, appendNumbers(nil, uses-1))
		} else {
			t.delete(at, 8)
			t.delete(key(tableBody, r.shared), r.size)
		}
	})
}

// takeDeadLetters deletes dead letters, hands each to then, and returns their IDs.
func (t *txn) takeDeadLetters(ids []uint64, orphansToo bool, then func(*deadRecord)) (found []uint64) {
	for _, id := range ids {
		at := key(tableDead, id)
		t.get(at, func(value *fields) {
			size, d := len(value.rest), value.deadRecord()
			if !t.registrations.orphan(id, d.queue) {
				t.account(d.queue, 0, -d.charge())
			} else if !orphansToo {
				return
			}
			t.delete(at, size)
			then(&d)
			found = append(found, id)
		})
	}
	return found
}

func (t *txn) replay(d *deadRecord) {
	d.accepted, d.refusals, d.notBefore = t.now, 0, time.Time{}
	t.enqueue(d.queue, &d.record)
}

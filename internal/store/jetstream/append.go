package jetstream

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// fullSegment is the size after which a segment takes no further letter.
const fullSegment = 256 << 10

// An appending is one call of Append, which has a step for each result.
type appending struct {
	entries []store.Entry
	letters []letter // by entry
	steps   []struct{ entry, copy int }
	results []store.Result
	victims [][]string           // by step, the tasks that it has evicted
	stopped map[store.Source]int // the step that has stopped each
}

// Append implements store.Store.
func (s *Store) Append(ctx context.Context, entries []store.Entry) (_ []store.Result, err error) {
	if len(entries) == 0 {
		return nil, s.down()
	}
	a := appending{entries: entries, letters: make([]letter, len(entries)), stopped: map[store.Source]int{}}
	lane := uint64(entries[0].Sender)
	defer s.letGo(lane, a.letters)
	for i := range entries {
		e := &entries[i]
		copies, steps := len(e.Copies), len(e.Copies)
		if e.Task != nil || e.From != nil {
			copies, steps = copies+1, 1
		}
		if !e.ResendOnly {
			if a.letters[i], err = s.newLetter(ctx, e.Body, copies); err != nil {
				return nil, err
			}
		}
		for c := range steps {
			a.steps = append(a.steps, struct{ entry, copy int }{i, c})
		}
	}
	a.results, a.victims = make([]store.Result, len(a.steps)), make([][]string, len(a.steps))
	if err := s.await(ctx, lane, len(a.steps), a.step); err != nil {
		return nil, err
	}
	s.evict(ctx, slices.Concat(a.victims...))
	return a.results, nil
}

func (a *appending) step(t *txn, i int) {
	e, l := &a.entries[a.steps[i].entry], a.letters[a.steps[i].entry]
	l.accepted, l.deadline = t.now, e.Deadline
	defer func() { a.victims[i] = t.takeVictims() }()
	put := func() store.Result {
		if e.Task != nil {
			return t.step(e, l)
		}
		return t.append(e, &e.Copies[a.steps[i].copy], l)
	}
	if e.From == nil {
		a.results[i] = put()
		return
	}
	source := e.From.Source
	if a.stopped[source] >= i { // in an earlier making of this batch
		delete(a.stopped, source)
	}
	var known *store.Position
	var position store.Position
	if m := load[mark](t, markKey(source)); m != nil {
		known, position = &m.Position, m.Position
	}
	_, stopped := a.stopped[source]
	if a.results[i] = e.Arrive(known, stopped); a.results[i] == store.Stored {
		a.results[i] = put()
	}
	if a.results[i] == store.Stored {
		t.put(markKey(source), &mark{source, position.Advance(e.From.Position)})
	} else if a.results[i] != store.Duplicate && !stopped {
		a.stopped[source] = i
	}
}

func shortDigest(e *store.Entry) []byte { return bytes.Clone(e.Digest[:len(store.ShortDigest{})]) }

func (t *txn) append(e *store.Entry, c *store.Copy, l letter) store.Result {
	q := store.Queue{Receiver: c.Receiver, Sender: e.Sender}
	receiver, sender := t.view.seats[q.Receiver].Seat, t.view.seats[q.Sender].Seat
	if e.Seats != nil {
		receiver, sender = e.Seats[q.Receiver], e.Seats[q.Sender]
	}
	l.admitted = tenures{receiver.Tenure, sender.Tenure}
	r := &resend{q, tenures{receiver.KeyTenure(), sender.KeyTenure()}, e.Key, t.now, shortDigest(e)}
	var at string
	var known []byte
	if e.Key != "" {
		at = r.subject()
		if seen := load[resend](t, at); seen != nil && t.now.Sub(seen.accepted) < t.limits.Deduplication {
			known = seen.digest
		}
	}
	if result := e.Judge(known); result != store.Stored {
		return result
	}
	if t.view.late(q, &l) {
		return store.Unseated
	}
	l.tail = c.Tail
	if result := t.Room(q, l.charge()); result != store.Stored {
		return result
	} else if !t.Reserve(l.charge()) {
		return store.DiskFull
	}
	if t.enqueue(q, l); e.Key != "" {
		t.put(at, r).ttl = max(t.limits.Deduplication, time.Second)
	}
	return store.Stored
}

// ends are a txn's own copy of a queue.
type ends struct {
	queue
	filling *segment // or nil
	due     deadlines
	own     bool // the place is no longer shared with the view

	// The segment that was last read.
	segment *segment
	number  uint64
}

func (t *txn) queue(q store.Queue) *ends {
	if t.ends[q] == nil {
		t.ends[q] = &ends{queue: t.view.queue(q)}
	}
	return t.ends[q]
}

// Room implements store.Ledger. Cancellations and replays can take a sender past its share,
// and that does not count against the others.
func (t *txn) Room(q store.Queue, charge int64) store.Result {
	if _, counted := t.mailboxes[q.Receiver]; !counted {
		t.mailboxes[q.Receiver] = 0
		for _, other := range t.view.mailboxes[q.Receiver] {
			t.mailboxes[q.Receiver] += min(other.waiting(), t.limits.Share)
		}
	}
	e := t.queue(q)
	result := t.limits.Room(charge, store.MailUse{Mail: e.waiting(), Dead: e.place.deadUnder(t.view.tenures(q))}, t.mailboxes[q.Receiver])
	if peer := t.view.seats[q.Sender].Peer(); peer != "" && result == store.Stored {
		result = t.poolRoom(store.Pool{Peer: peer, Receiver: q.Receiver}, charge)
	}
	t.doubtful = t.doubtful || result != store.Stored && result != store.TooLarge
	return result
}

// poolRoom counts the charge if it fits.
func (t *txn) poolRoom(p store.Pool, charge int64) store.Result {
	pool, counted := t.pools[p]
	if !counted {
		for sender, other := range t.view.mailboxes[p.Receiver] {
			if t.view.seats[sender].Peer() == p.Peer {
				pool.Mail += other.waiting()
				pool.Dead += other.place.deadUnder(t.view.tenures(store.Queue{Receiver: p.Receiver, Sender: sender}))
			}
		}
	}
	result := t.limits.PoolRoom(charge, pool)
	if result == store.Stored {
		pool.Mail += charge
	}
	t.pools[p] = pool
	return result
}

// Reserve implements store.Ledger.
func (t *txn) Reserve(int64) bool { return !t.noRoom }

// enqueue puts a letter at the end of a queue, and returns its Seq.
func (t *txn) enqueue(q store.Queue, l letter) uint64 {
	e := t.queue(q)
	if e.filling == nil || len(e.filling.letters) == maxLetters || e.filling.size >= fullSegment {
		e.filling, e.tail.segments = new(segment), e.tail.segments+1
		t.put(queueKey(kindMail, q, e.tail.segments), e.filling)
		t.fromView(queueKey(kindTail, q), func(v *view) uint64 { return v.ends(q).tailVersion })
		t.put(queueKey(kindTail, q), &e.tail)
		e.due = nil
	}
	index, size := len(e.filling.letters), len(l.inline)+len(l.tail)+store.Overhead
	if !l.deadline.IsZero() {
		e.due = append(append(e.due, make(deadlines, index-len(e.due))...), l.deadline)
		t.put(queueKey(kindDue, q, e.tail.segments), new(e.due))
	}
	e.filling.letters, e.filling.size, t.size = append(e.filling.letters, l), e.filling.size+size, t.size+size
	if _, counted := t.mailboxes[q.Receiver]; counted {
		t.mailboxes[q.Receiver] += min(e.waiting()+l.charge(), t.limits.Share) - min(e.waiting(), t.limits.Share)
	}
	e.tail.added += l.charge()
	t.use(&l, +1)
	return e.tail.segments<<indexBits + uint64(index)
}

package relay

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/wire"
	"github.com/uaigateway/uai-gateway/uai"
)

// deadlineInterval is how late a sender may hear that a deadline has passed.
const deadlineInterval = 500 * time.Millisecond

// overdueTurn is how much of one sender's overdue mail is buried before the next
// sender's, unless that is more than a frame.
const overdueTurn = 256

// A deadlineSweep buries mail that is past its deadline, wherever in its queue it stands. A
// delivery that is out stays with its connection.
type deadlineSweep struct {
	*Relay

	// undated is the mail whose stored deadline the last run has found to be no sender's, so that
	// it is not read again at each.
	undated map[store.Ref]bool
}

func (r *deadlineSweep) run(ctx context.Context) error {
	known := r.undated
	r.undated = map[store.Ref]bool{}
	for done := map[uai.ID]store.Due{}; ; {
		overdue, err := r.Store.Overdue(time.Now(), done, overdueTurn)
		if len(overdue) == 0 || err != nil {
			return err
		}
		for sender, mail := range overdue {
			for room := wire.FrameSize; len(mail) > 0 && room > 0; {
				r.mailbox(mail[0].Receiver).change(func(c *change) {
					for ; len(mail) > 0 && mail[0].Receiver == c.owner && c.buriedSize < room; mail = mail[1:] {
						undated := known[mail[0].Ref]
						if !undated && err == nil {
							undated, err = c.buryOverdue(mail[0])
						}
						done[sender], r.undated[mail[0].Ref] = mail[0], undated
					}
					room -= c.buriedSize
				})
			}
		}
		if err = cmp.Or(err, r.Store.Sync(ctx)); err != nil {
			return err
		}
	}
}

// buryOverdue reports whether the mail has turned out to have no deadline of its sender's.
func (c *change) buryOverdue(due store.Due) (undated bool, err error) {
	q := c.queue(due.Sender)
	c.align(q, "")
	i, waiting := q.find(due.Seq)
	if !waiting && due.Seq <= q.cursor {
		return false, nil
	}
	// Should a take read it before the store has settled it, that buries it too,
	// and the store passes over the second burial.
	h := &held{queue: q, seq: due.Seq, accepted: c.now, deadline: due.Deadline}
	if waiting {
		h = q.waiting[i]
	}
	buried, err := c.buryIfDead(h)
	if buried && waiting {
		h.setParked(false)
		q.waiting = slices.Delete(q.waiting, i, i+1)
		c.wakeAll()
	}
	return h.deadline.IsZero(), err
}

// sweep buries mail that no connection has come for in its retention time, and forgets
// queues that have fallen idle.
func (r *Relay) sweep(ctx context.Context) error {
	queues, err := r.Store.Queues()
	if err != nil {
		return err
	}
	filled := make(map[store.Queue]bool, len(queues))
	for _, q := range queues {
		filled[q] = true
		if queueErr := r.sweepQueue(ctx, q); err == nil {
			err = queueErr
		}
	}
	r.mu.RLock()
	mailboxes := slices.Collect(maps.Values(r.mailboxes))
	r.mu.RUnlock()
	for _, m := range mailboxes {
		m.change(func(c *change) { c.forgetIdle(filled) })
	}
	return err
}

// sweepQueue works a page at a time, so that deliveries go on in between.
func (r *Relay) sweepQueue(ctx context.Context, q store.Queue) (err error) {
	for more := true; more && err == nil; {
		r.mailbox(q.Receiver).change(func(c *change) {
			err = c.expire(c.queue(q.Sender))
			if more = len(c.settled) > 0; more {
				c.wakeAll()
			}
		})
		if more {
			err = errors.Join(err, r.Store.Sync(ctx))
		}
	}
	return err
}

func (c *change) expire(q *queue) (err error) {
	c.align(q, "")
	q.waiting = slices.DeleteFunc(q.waiting, func(h *held) (buried bool) {
		if err == nil {
			buried, err = c.buryIfDead(h)
		}
		h.setParked(h.parked && !buried)
		return buried
	})
	if err != nil {
		return err
	}
	mail, err := c.relay.Store.Read(store.Range{
		Queue: q.Queue, After: q.cursor, Free: true, AcceptedBefore: c.retainedSince(),
		Page: store.Page{Count: wire.FrameItems, Size: wire.FrameSize},
	})
	for i := range mail {
		h := q.advance(&mail[i])
		if d := c.deathOf(h, mail[i].Body); d != nil {
			c.bury(h, mail[i].Body, d)
		} else {
			q.waiting = append(q.waiting, h)
			c.giveTurn(q)
		}
	}
	return err
}

// forgetIdle drops a queue's cursor only when that cannot bring mail back: all
// that it passed was read before the last sweep, and the store had none of it
// at the start of this one.
func (c *change) forgetIdle(filled map[store.Queue]bool) {
	maps.DeleteFunc(c.queues, func(_ uai.ID, q *queue) bool {
		idle := q.cursor == q.swept && !filled[q.Queue] && !q.hasTurn && q.out == 0
		q.swept = q.cursor
		return idle
	})
	maps.DeleteFunc(c.suspects, func(ref store.Ref, _ *suspect) bool { return c.queues[ref.Sender] == nil }) // settled by another replica
}

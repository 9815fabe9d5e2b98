package relay

import (
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/activity"
	"github.com/uaigateway/uai-gateway/internal/spans"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// maxWaiting is how much of one sender's mail may wait for a retry before its
// queue gives no more first deliveries. It keeps an agent that refuses
// everything from pulling its whole backlog into memory.
const maxWaiting = 1024

// suspensionRetry is how soon a connection finds that a suspended sender is back.
const suspensionRetry = 500 * time.Millisecond

// A take gathers one frame of deliveries for one connection.
type take struct {
	*change
	to         *Receiver
	room       store.Page // what may still be read
	deliveries []*pb.Delivery
	retryAt    time.Time // when to take again even if nothing happens; may be zero

	// With replicas; see share.go.
	shared bool
	claims []store.Claim
	gifts  []gift
}

func (t *take) full() bool { return t.room.Count <= 0 || t.room.Size <= 0 }

func (t *take) retry(at time.Time) {
	if t.retryAt.IsZero() || at.Before(t.retryAt) {
		t.retryAt = at
	}
}

func (t *take) run() {
	if t.full() {
		return
	}
	if t.readNews(); t.to.takes.link { // a task's failure goes ahead of an answer that would complete it
		if i := slices.Index(t.turns, t.queues[uai.Gateway]); i > 0 {
			t.turns = slices.Concat(t.turns[i:i+1], t.turns[:i], t.turns[i+1:])
		}
	}
	for turns := len(t.turns); turns > 0 && !t.full(); turns-- {
		q := t.turns[0]
		t.turns, q.hasTurn = t.turns[1:], false
		if t.relay.roster.holdsBack(q.Queue) {
			t.retry(t.now.Add(suspensionRetry))
		} else if err := t.choose(q); err != nil {
			t.retry(t.now.Add(storeRetry))
		}
		if q.unread || len(q.waiting) > 0 {
			t.giveTurn(q)
		} else {
			q.unfitSince = time.Time{}
		}
	}
	if t.hold(); t.full() { // perhaps with nothing to deliver, all that was read being dead
		t.retry(t.now)
	}
}

// from takes what waits in a queue, and then what is new.
func (t *take) from(q *queue) error {
	if rest := t.room.Count - q.window; q.window > 0 && rest > 0 {
		t.room.Count = q.window
		defer func() {
			if t.full() {
				t.retry(t.now)
			}
			t.room.Count += rest
		}()
	}
	blocked, err := t.again(q)
	if blocked || err != nil || !q.unread || t.full() || len(q.waiting) >= maxWaiting {
		return err
	}
	mail, err := t.relay.Store.Read(store.Range{Queue: q.Queue, After: q.cursor, Page: t.room, Free: true})
	if err != nil {
		return err
	}
	for i := range mail {
		if h := q.advance(&mail[i]); !t.offer(h, mail[i].Body) {
			if q.waiting = append(q.waiting, h); !h.seen {
				return nil
			}
		}
	}
	q.unread = t.full()
	return nil
}

// again offers the mail that waits in a queue, and reports whether some of it
// holds up the rest.
func (t *take) again(q *queue) (blocked bool, err error) {
	before := len(q.waiting)
	q.waiting = slices.DeleteFunc(q.waiting, func(h *held) (gone bool) {
		if blocked || err != nil || t.full() {
			return false
		}
		if t.death(h) != nil || t.due(h) {
			var body []byte
			body, err = t.body(h)
			gone = err == nil && (body == nil || t.offer(h, body))
		}
		blocked = !gone && !h.seen
		return gone
	})
	if len(q.waiting) < before && len(t.receivers) > 1 {
		t.wakeAll() // another connection may have been held up by it
	}
	return blocked, err
}

// due reports whether waiting mail is worth reading now.
func (t *take) due(h *held) bool {
	at := h.notBefore
	if slices.Contains(h.unfit, t.to) {
		if !t.fitsNobody(h) {
			return false
		}
		at = t.giveUpAt(h)
	}
	if at.After(t.now) {
		t.retry(at)
		return false
	}
	return true
}

// offer delivers or buries mail, or reports false if it has to wait.
func (t *take) offer(h *held, body []byte) bool {
	h.key, h.size, t.room.Count, t.room.Size = activity.KeyOf(body), len(body), t.room.Count-1, t.room.Size-len(body)
	if d := t.deathOf(h, body); d != nil {
		t.bury(h, body, d)
		return true
	}
	if h.notBefore.After(t.now) {
		t.retry(h.notBefore)
		return false
	}
	name := "deliver"
	if t.to.takes.link {
		name = "forward"
	}
	span := t.traceMail(name, h, body) // it is never exported unless the mail goes out
	if !t.to.takes.link && t.to.takes.takesAnything() && span == nil {
		if unread := wire.Verbatim(body); unread != nil {
			return t.deliver(h, &pb.Delivery{Envelope: unread, Refusals: uint32(h.refusals)}, nil)
		}
	}
	envelope, err := wire.UnmarshalEnvelope(body)
	if err != nil {
		t.bury(h, body, &death{cause: "its stored form is damaged"})
		return true
	}
	if misfit := t.to.misfit(envelope); misfit != nil {
		h.unfit = slices.DeleteFunc(slices.Clone(t.receivers), func(r *Receiver) bool { return r != t.to && r.misfit(envelope) == nil })
		if !t.due(h) {
			return false
		}
		t.bury(h, body, &death{cause: "no connection of the receiver takes it any more", detail: misfit.Error()})
		return true
	}
	return t.deliver(h, &pb.Delivery{Envelope: envelope, Refusals: uint32(h.refusals)}, span)
}

func (t *take) deliver(h *held, d *pb.Delivery, span *spans.Span) bool {
	r, g := t.to, gift{held: h}
	if d.GetEnvelope().GetTask() != nil && !r.takes.link {
		var err error
		if r = t.holder(&g, d.GetEnvelope()); r == nil {
			return false
		}
		if d.Task, err = t.taskOf(d.GetEnvelope()); err != nil {
			t.retry(t.now.Add(storeRetry))
			return false
		} else if d.GetTask() == nil {
			t.settled = append(t.settled, store.Settlement{Ref: h.ref(), Fate: store.Removed})
			t.note(h, activity.Dropped, "Its task had ended before the receiver got it.")
			return true
		}
	}
	if h.span = span; span != nil {
		t.describe(span, h, d.GetEnvelope())
		d.Envelope.Traceparent = span.Or("")
	}
	r.lastTag++
	d.Tag, r.credit, r.outSize, r.out[r.lastTag], h.unfit = r.lastTag, r.credit-1, r.outSize+h.size, h, nil
	if g.to, g.tag = r, r.lastTag; t.shared {
		t.gifts = append(t.gifts, g)
	}
	if r == t.to {
		t.deliveries = append(t.deliveries, d)
	} else {
		r.handed = append(r.handed, d)
		r.wakeUp()
	}
	return true
}

func (t *take) fitsNobody(h *held) bool {
	return !slices.ContainsFunc(t.receivers, func(r *Receiver) bool { return !slices.Contains(h.unfit, r) })
}

// giveUpAt returns how long mail waits for a connection that takes it, as after
// a roll-back of its agent. The waits of one queue overlap, so that they do not
// add up for the mail behind them.
func (t *take) giveUpAt(h *held) time.Time {
	q := h.queue
	if q.unfitSince.IsZero() {
		q.unfitSince = t.now
	}
	since := q.unfitSince
	if h.accepted.After(since) {
		since = h.accepted
	}
	return since.Add(t.limits.RetryMax)
}

package delivery

import (
	"errors"
	"fmt"
	"time"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/delivery/deadletter"
	"github.com/uaigateway/uai-gateway/internal/delivery/poison"
	"github.com/uaigateway/uai-gateway/internal/delivery/queue"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/observe/activity"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file decides whether mail that was not taken goes out again, or becomes a dead letter.

// giveBack has all that was out with a connection delivered again. If the connection broke, this may count as a refusal of one piece.
func (c *change) giveBack(out []*queue.Pending, broken bool) {
	guilty, tried := -1, false
	if broken && len(out) > 0 {
		deliveries := make([]poison.Delivery, len(out))
		for i, p := range out {
			deliveries[i] = poison.Delivery{Ref: p.Ref(), Age: c.now.Sub(p.Since), Refusals: p.Refusals, Cancellation: p.Kind == queue.Cancellation}
		}
		guilty, tried = c.poison.Break(c.moment(), deliveries, c.allOut)
	}
	for i, p := range out {
		if i == guilty {
			p.Seen = p.Seen || tried && p.Kind != queue.Plain // the sender's other tasks need not wait behind it
			c.refuse(p, "the connection broke")
		} else {
			c.note(p, activity.Waiting, "")
			c.putBack(p)
		}
	}
}

func (c *change) allOut(yield func(store.Ref) bool) {
	for _, r := range c.receivers {
		for _, p := range r.out {
			if !yield(p.Ref()) {
				return
			}
		}
	}
}

// refuse has mail tried again after a backoff, or gives up on it.
func (c *change) refuse(p *queue.Pending, reason string) {
	wait := c.limits.RetryMin
	for i := 0; i < p.Refusals && wait < c.limits.RetryMax; i++ {
		wait *= 2
	}
	p.NotBefore, p.Refusals, p.Reason = c.now.Add(min(wait, c.limits.RetryMax)), p.Refusals+1, reason
	c.note(p, activity.Declined, reason)
	c.deadLetterOrPutBack(p)
}

// deadLetterOrPutBack ends a delivery. If the store fails, the next fetch or sweep makes the dead letter.
func (c *change) deadLetterOrPutBack(p *queue.Pending) {
	var gone bool
	var err error
	if c.likelyCause(p) != nil {
		err = c.claim(p.From, nil, func() (err error) {
			gone, err = c.deadLetterIfDue(p)
			return err
		})
	}
	switch m := c.mailbox; {
	case errors.Is(err, store.ErrPending):
		time.AfterFunc(pendingRetry, func() { m.change(func(c *change) { c.deadLetterOrPutBack(p) }) })
	case !gone:
		c.putBack(p)
		c.wakeAll()
	}
}

// likelyCause returns why mail may have to become a dead letter, or nil while it has time and refusals left. With a cause, the body is worth
// reading, and [change.cause] has the last word.
func (c *change) likelyCause(p *queue.Pending) *deadletter.Cause {
	if cause := purgeOf(c.snapshot, p.From.Queue); cause != nil {
		return cause
	}
	switch limits := c.limits; {
	case !p.Deadline.IsZero() && !c.now.Before(p.Deadline):
		return &deadletter.Cause{Text: "its deadline passed at " + p.Deadline.UTC().Format(time.RFC3339Nano), Detail: p.Reason, Deadline: p.Deadline}
	case p.Refusals >= limits.Refusals:
		return &deadletter.Cause{Text: fmt.Sprintf("it was refused %d times", p.Refusals), Detail: p.Reason}
	case c.now.Sub(p.Accepted) > limits.Retention && p.Accepted.Before(c.all.Uptime.Cutoff(c.now, limits.Retention)):
		return &deadletter.Cause{Text: fmt.Sprintf("it expired after %s", limits.Retention), Expired: true}
	}
	return nil
}

// purgeOf returns the cause for a queue's mail if the agent at either end is being purged, or else nil.
func purgeOf(s *registry.Snapshot, q store.Queue) *deadletter.Cause {
	switch all := s.Registrations.All(); {
	case all[q.Receiver].Leaving:
		return &deadletter.Cause{Text: "its receiver was removed from the gateway", Final: true}
	case all[q.Sender].Leaving:
		return &deadletter.Cause{Text: "its sender was removed from the gateway", Final: true}
	}
	return nil
}

// cause returns why mail has to be given up on, or nil. It does not expire a task's message that the agent is working on. It also
// drops the deadline of a composed stand-in, which store format 3 may hold and which no sender has set.
func (c *change) cause(p *queue.Pending, body []byte) *deadletter.Cause {
	cause := c.likelyCause(p)
	if cause == nil || cause.Deadline.IsZero() && !cause.Expired {
		return cause
	}
	e, _ := wire.ReadEnvelope(body) // a damaged envelope is given up on
	if !cause.Deadline.IsZero() && isComposedStandIn(&e) {
		p.Deadline = time.Time{}
		cause = c.likelyCause(p)
	}
	if cause != nil && cause.Expired && e.Task != nil && c.isWorkedOn(p, e.Task.ID) {
		return nil
	}
	return cause
}

func isComposedStandIn(e *provenance.Envelope) bool {
	if len(e.Hops) == 0 || !e.Hops[len(e.Hops)-1].Composed {
		return false
	}
	m, err := uai.Parse(e.Message)
	return err == nil && capability.IsStandIn(m)
}

// isWorkedOn reports whether mail is a message of an open task that its agent has been given and has
// not refused, has answered in part, or runs an earlier turn of. Such mail outlasts its retention time; only the limit on a task's silence ends it.
func (c *change) isWorkedOn(p *queue.Pending, id string) bool {
	if p.Seen || c.snapshot.Registrations.Get(c.owner).Peer() != "" {
		return false
	}
	t, err := c.task(id)
	if err != nil {
		return !errors.Is(err, store.ErrNoTask) // the next sweep asks again
	}
	runners, elsewhere := c.runners(id)
	return !t.State.Final() && (p.Given || len(runners) > 0 || elsewhere || t.State != provenance.Submitted && t.Updated.After(p.Accepted))
}

// deadLetterIfDue makes mail a dead letter if there is cause, and needs a claim. It reports whether the mail is gone, which it also is if the
// store no longer has it.
func (c *change) deadLetterIfDue(p *queue.Pending) (gone bool, err error) {
	if c.likelyCause(p) == nil {
		return false, nil
	}
	body, err := p.Body(c.claimed.Read)
	if body == nil {
		if err == nil && p.Taken { // or the store would have it as out for good
			c.settled = append(c.settled, store.Settlement{Ref: p.Ref(), Disposition: store.Returned})
		}
		return err == nil, err
	}
	cause := c.cause(p, body)
	if cause != nil {
		c.deadLetter(p, body, cause)
	}
	return cause != nil, nil
}

func (c *change) deadLetter(p *queue.Pending, body []byte, cause *deadletter.Cause) {
	p.Key = activity.KeyOf(body)
	if p.From.Sender == uai.Gateway { // a notice is only deleted, since the dead letter that it tells of remains
		c.remove(p, activity.Dropped, "It was a notice, and was given up on: "+cause.Text+".")
		return
	}
	c.deadBytes, p.From.HadDeadLetter = c.deadBytes+len(body), true
	c.note(p, activity.Dead, cause.String())
	c.traceDeadLetter(p, body)
	c.deadLetters = append(c.deadLetters, deadletter.Letter{Settlement: len(c.settled), Body: body, Cause: cause})
	c.settled = append(c.settled, store.Settlement{Ref: p.Ref(), Disposition: store.DeadLettered, Refusals: p.Refusals, Reason: cause.String()})
}

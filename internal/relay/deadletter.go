package relay

import (
	"fmt"
	"time"

	"github.com/uaigateway/uai-gateway/internal/activity"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/wire"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A death is why mail is given up on.
type death struct {
	cause  string // for the sender
	detail string // for the operator alone: it may be the receiver's own words

	deadline time.Time // if that is the cause
	final    bool      // neither a resend nor a replay can help

	refusal *uai.Error // of a peer, or on the way to one, if that is the cause
}

// death returns nil while mail has time and refusals left.
func (c *change) death(h *held) *death {
	if d := c.relay.bereaved(h.queue.Queue); d != nil {
		return d
	}
	switch limits := c.limits; {
	case h.orphan:
		return &death{cause: store.Orphaned, final: true}
	case !h.deadline.IsZero() && !c.now.Before(h.deadline):
		return &death{cause: "its deadline passed at " + h.deadline.UTC().Format(time.RFC3339Nano), detail: h.reason, deadline: h.deadline}
	case h.refusals >= limits.Refusals:
		return &death{cause: fmt.Sprintf("it was refused %d times", h.refusals), detail: h.reason}
	case c.now.Sub(h.accepted) > limits.Retention:
		return &death{cause: fmt.Sprintf("it expired after %s", limits.Retention)}
	}
	return nil
}

func (c *change) buryIfDead(h *held) (buried bool, err error) {
	d := c.death(h)
	if d == nil {
		return false, nil
	}
	body, err := c.body(h)
	if body != nil {
		c.bury(h, body, d)
	}
	return err == nil, err
}

func (c *change) bury(h *held, body []byte, d *death) {
	h.key = activity.KeyOf(body)
	// A notice that dies is deleted: the dead letter that it tells of remains.
	if h.queue.Sender == uai.Gateway {
		c.settled = append(c.settled, store.Settlement{Ref: h.ref(), Fate: store.Removed})
		c.note(h, activity.Dropped, "It was a notice, and was given up on: "+d.cause+".")
		return
	}
	c.buriedSize, c.lastReason, h.queue.bereft = c.buriedSize+len(body), d.cause, true
	if d.detail != "" {
		c.lastReason += ": " + d.detail
	}
	c.note(h, activity.Dead, c.lastReason)
	c.traceDeath(h, body)
	c.burials = append(c.burials, burial{len(c.settled), body, d})
	c.settled = append(c.settled, store.Settlement{Ref: h.ref(), Fate: store.Buried, Refusals: h.refusals, Reason: c.lastReason})
}

// A DeadLetter is a store.DeadLetter with its envelope read.
type DeadLetter struct {
	store.DeadLetter
	Envelope provenance.Envelope
}

// DeadLetters returns a frame's worth of those with IDs above after.
func (r *Relay) DeadLetters(after uint64) ([]DeadLetter, *uai.Error) {
	stored, err := r.Store.DeadLetters(after, store.Page{Count: wire.FrameItems, Size: wire.FrameSize})
	if err != nil {
		return nil, storeUnavailable()
	}
	letters := make([]DeadLetter, len(stored))
	for i, d := range stored {
		envelope, _ := wire.UnmarshalEnvelope(d.Body) // a damaged one is listed too, so that it can be dropped
		letters[i] = DeadLetter{d, wire.ToEnvelope(envelope)}
	}
	return letters, nil
}

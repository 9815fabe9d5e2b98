package activity

import (
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Label has what the record needs of an entry's message, so that it does not parse the message again.
type Label struct {
	Receiver uai.ID
	Trace    uai.TraceID
}

// An Offer is entries on their way to the store. The record knows them from before the
// append, because they may be delivered before the append returns.
type Offer struct {
	record *Record
	from   string
	began  time.Time
	copies []offered // one for each result
}

type offered struct {
	store.Queue
	kept *item[Message] // or nil
}

var spareOffers = sync.Pool{New: func() any { return new(Offer) }}

// Offer notes the signed entries of one agent or peer that are about to be appended to the store, with a label for
// each. It keeps their bodies and tails, which must never change. The caller owes a call of [Offer.Conclude].
func (r *Record) Offer(from string, began time.Time, entries []store.Entry, labels []Label) *Offer {
	o := spareOffers.Get().(*Offer)
	o.record, o.from, o.began = r, from, began
	left := 0
	for i := range entries {
		left += max(len(entries[i].Copies), 1)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	add := func(e *store.Entry, label Label, tail []byte, state State) {
		c := offered{Queue: store.Queue{Receiver: label.Receiver, Sender: e.Sender}}
		left--
		if !e.ResendOnly && left < r.messages.each.count { // or the rest of the batch would evict it
			c.kept = r.messages.note(c.Queue, e.Body, tail)
			m := &c.kept.value
			m.Trace, m.State, m.Accepted, m.Changed = label.Trace, state, began, began
			if e.Task != nil {
				m.Task = e.Task.ID
			}
		}
		o.copies = append(o.copies, c)
	}
	for i, label := range labels {
		e := &entries[i]
		for _, c := range e.Copies {
			add(e, Label{c.Receiver, label.Trace}, c.Tail, Waiting)
		}
		if len(e.Copies) == 0 && e.Task != nil {
			add(e, label, e.Task.Tail, Logged)
		} else if len(e.Copies) == 0 {
			add(e, label, nil, Waiting)
		}
	}
	return o
}

// Conclude records the entries that were stored, and forgets the rest. It takes the results of the
// append, or none if the append failed. The offer must not be used afterwards.
func (o *Offer) Conclude(results []store.Result) {
	r, now := o.record, time.Now()
	var from *source[Message]
	var stored uint64
	r.mu.Lock()
	for i, c := range o.copies {
		if i >= len(results) || results[i] != store.Stored {
			if i < len(results) && results[i] == store.Duplicate {
				r.totals.Duplicates++
			}
			if c.kept != nil {
				r.messages.forget(c.kept)
			}
			continue
		}
		stored++
		r.pairs.of(c.Queue, now).Accepted++
		if c.kept == nil {
			continue
		}
		if from == nil {
			from = r.messages.source(o.from)
		}
		r.messages.add(from, c.kept)
	}
	r.totals.Accepted += stored
	r.totals.Acceptance.add(now.Sub(o.began), stored)
	r.mu.Unlock()
	clear(o.copies)
	*o = Offer{copies: o.copies[:0]}
	spareOffers.Put(o)
}

// An Event says that a copy of a message has entered a state. Package delivery reports them.
type Event struct {
	Sender uai.ID
	Key    Key
	State  State

	// For a delivery.
	Again    bool
	Accepted time.Time

	Reason string // for a refusal or a dead letter
}

// maxReason is how many bytes of a receiver's reason for a refusal are kept.
const maxReason = 256

// Happened records the events of one mailbox, in order.
func (r *Record) Happened(receiver uai.ID, now time.Time, events []Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var found *item[Message]
	for i := range events {
		e := &events[i]
		q := store.Queue{Receiver: receiver, Sender: e.Sender}
		r.totals.count(e)
		r.pairs.of(q, now).count(e)
		if e.State == Delivered && !e.Again {
			r.totals.Delivery.add(now.Sub(e.Accepted), 1)
		}
		found = r.messages.find(e.Key.in(q), found)
		if found == nil {
			continue
		}
		m := &found.value
		m.State, m.Changed = e.State, now
		if e.State == Declined {
			m.Refusals++
		}
		if e.Reason != "" {
			m.Reason = cut(e.Reason[:min(len(e.Reason), maxReason)])
		}
	}
}

func (c *Counts) count(e *Event) {
	switch e.State {
	case Delivered:
		c.Delivered++
		if e.Again {
			c.Redelivered++
		}
	case Acknowledged, Forwarded:
		c.Acknowledged++
	case Declined:
		c.Declined++
	case Dead:
		c.Dead++
	}
}

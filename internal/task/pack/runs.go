package pack

import (
	"bytes"
	"compress/flate"
	"errors"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/admission/signer"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
)

// This file finds the runs among a task's events, and makes packs of them.

const (
	// maxEventSize is the size of the largest event that is packed. Above it, the proof is a small share of an event.
	// Reading holds stored packs to it, so it must never be lowered.
	maxEventSize = 4 << 10

	// minRun is the fewest events that are worth a pack.
	minRun = 4

	// proofSlack is the most by which an event's new proof can be longer than its old one, which is only in how its index is written.
	proofSlack = 2
)

var errNotAsSigned = errors.New("some of its events are not as they were signed")

// A builder makes packs. It takes a few megabytes, so it is kept only while there is work.
type builder struct {
	sealer   *signer.Sealer
	deflater *flate.Writer
}

func newBuilder(key *provenance.Signer) *builder {
	deflater, _ := flate.NewWriter(nil, flate.BestSpeed) // the level is valid; higher ones save only 2%
	return &builder{signer.NewSealer(key), deflater}
}

// packing returns the step that packs the next events of a task. If more will follow, it leaves a run
// that is still growing for the next step. The step is good even with an error, which tells of a run that it has left as it is.
func (b *builder) packing(t *task.Task, events []store.Event, more bool) (p store.Packing, err error) {
	p = store.Packing{Task: t, Through: t.Packed}
	for len(events) > 0 {
		r, size := b.leadingRun(events)
		taken := max(len(r.events), 1)
		if more && taken == len(events) && taken < store.MaxPacked && p.Through > t.Packed {
			break
		}
		p.Through, events = events[taken-1].Number, events[taken:]
		if taken < minRun {
			continue
		}
		pack, ok := b.pack(r)
		switch {
		case !ok:
			err = errNotAsSigned
		case len(pack.Body) < size:
			p.Packs, p.Replaced = append(p.Packs, pack), p.Replaced+int64(size)
		}
	}
	return p, err
}

// leadingRun returns the longest run that the events begin with, which may be empty, and its size.
func (b *builder) leadingRun(events []store.Event) (r run, size int) {
	for _, e := range events[:min(len(events), store.MaxPacked)] {
		whole := len(e.Body)
		if e.Role != task.ByAgent || whole > maxEventSize || size+whole > maxSize-proofSlack*store.MaxPacked {
			break
		}
		body, hop, ok := wire.CutLastHop(e.Body)
		if !ok || hop.Proof.Key != b.sealer.Key() || len(r.hops) > 0 && !sameParties(&hop.Record, &r.hops[0].Record) {
			break
		}
		if r.hops == nil {
			room := min(len(events), store.MaxPacked)
			r = run{make([]store.Event, 0, room), make([]provenance.Hop, 0, room)}
		}
		e.Body = body
		r.events, r.hops, size = append(r.events, e), append(r.hops, hop), size+whole
	}
	return r, size
}

// sameParties reports whether two records differ in no more than the time, the digest and the hop before.
func sameParties(a, b *provenance.Record) bool {
	return a.Gateway == b.Gateway && a.Sender == b.Sender && a.SenderName == b.SenderName && a.User == b.User &&
		slices.Equal(a.Scopes, b.Scopes) && a.Receiver == b.Receiver && a.Signed == b.Signed && a.Composed == b.Composed
}

// pack returns false if a hop does not verify, or if unpacking does not give back exactly the same envelopes and
// records. Since unpacking works out each digest anew, that also finds an envelope that was changed in the store.
func (b *builder) pack(r run) (_ store.Pack, ok bool) {
	seal, ok := b.sealer.Seal(r.hops)
	if !ok {
		return store.Pack{}, false
	}
	want, size := r.joined()
	pack := r.encode(&seal, size, b.deflater)
	got, err := unpackRow(store.Event{Event: task.Event{Number: pack.Last}, First: pack.First, Body: pack.Body}, new(store.Page))
	return pack, err == nil && slices.EqualFunc(got, want, sameEvent)
}

func sameEvent(a, b store.Event) bool {
	return a.Number == b.Number && a.Role == b.Role && a.State == b.State && a.News == b.News && a.Time.Equal(b.Time) && bytes.Equal(a.Body, b.Body)
}

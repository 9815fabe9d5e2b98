// Package admission decides whether the gateway takes an envelope, and then signs and stores it.
//
// Every envelope passes the one sequence of checks in checks.go, whether it comes from an agent (agent.go),
// from a peer (peer.go) or back from the dead letters (replay.go). A way in only establishes who is calling.
package admission

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/admission/signer"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/observe/activity"
	"github.com/uaigateway/uai-gateway/internal/observe/audit"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// Registry gives the snapshot of the settings that is in force.
type Registry interface {
	Current() *registry.Snapshot
	Hold() *registry.Snapshot
}

// Store is the part of a store that admission uses.
type Store interface {
	Append(context.Context, []store.Entry) ([]store.Result, error)
	Task(ctx context.Context, id string) (*task.Task, error)
	ListTasks(ctx context.Context, filter store.TaskFilter, count int) ([]*task.Task, int, error)
	Remnant(store.RemnantKey) (*store.Remnant, error)
}

// Tasks returns a task to a caller that may see it under a snapshot.
type Tasks interface {
	GetUnder(ctx context.Context, s *registry.Snapshot, caller *auth.Caller, id string) (*task.Task, *uai.Error)
}

// Presence tells whether the A2A server behind an agent can be called.
type Presence interface {
	AwaitReport(ctx context.Context, agent uai.ID, deadline time.Time)
	Unusable(*directory.Agent) (setting string)
}

// Rooms is told the results of each append, from which it learns of the refusals for lack of room.
type Rooms interface {
	Observe([]store.Entry, []store.Result)
}

// A Service admits envelopes. It is safe for concurrent use.
type Service struct {
	Registry Registry
	Store    Store
	Tasks    Tasks
	Presence Presence
	Rooms    Rooms

	Activity *activity.Record
	Audit    *audit.Log
	Log      *slog.Logger
	Tracer   trace.Tracer // nil unless traces are exported
}

// A batch is envelopes that are judged by one snapshot, and then signed and stored together.
type batch struct {
	*Service
	snapshot      *registry.Snapshot
	registrations map[uai.ID]store.Registration // read before any check, so that the store can tell if an agent was removed since
	hops          *signer.Batch
	entries       []store.Entry
	labels        []activity.Label // one for each entry

	// These describe the sender of the current envelope. setCaller keeps them, since the next envelope mostly has the same sender.
	caller  *auth.Caller
	userTag string              // empty without a user
	foreign []string            // the caller's scopes outside uai:, which every hop record shows
	scopes  map[string][]string // for a hop record, by the scope that has allowed the envelope
	weight  int                 // how much each copy counts against maxCopies; more for a large hop record
}

func (s *Service) newBatch(snapshot *registry.Snapshot, room int) *batch {
	return &batch{
		Service: s, snapshot: snapshot, registrations: snapshot.Registrations.All(), hops: signer.NewBatch(snapshot.Name, snapshot.HopKey),
		entries: make([]store.Entry, 0, room), labels: make([]activity.Label, 0, room), scopes: map[string][]string{},
	}
}

// setCaller makes caller the sender of the envelopes that follow, and works out what their hop records and resend keys need.
func (b *batch) setCaller(caller *auth.Caller) {
	if caller == b.caller {
		return
	}
	user := caller.User
	b.caller, b.userTag, b.foreign = caller, "", caller.Scopes.Foreign()
	b.weight = 1 + (len(strings.Join(b.foreign, " "))+len(user.Issuer)+len(user.Subject))>>10
	clear(b.scopes)
	if user != (provenance.User{}) {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", user.Issuer, user.Subject))
		b.userTag = "\xff" + string(sum[:16]) // an ID is UTF-8, which never has that byte
	}
}

// resendKey returns the key by which the store recognizes a resend of the caller's envelope. Each of an agent's users has separate IDs.
func (b *batch) resendKey(id string) string {
	if id == "" {
		return ""
	}
	return id + b.userTag
}

// addToBatch queues a candidate that has passed the checks for signing and storing, if it has anything to store. Each copy gets a hop
// record of its own, except that a task's log and the copies of its message share one.
func (c *candidate) addToBatch() {
	b := c.batch
	if c.entry.Task == nil && len(c.entry.Copies) == 0 {
		return
	}
	c.continueTraceToPeer()
	if b.scopes[c.scope] == nil && c.scope != "" {
		b.scopes[c.scope] = append([]string{c.scope}, b.foreign...)
	}
	body := c.Encoded
	if body == nil {
		body, _ = wire.MarshalEnvelope(&c.Envelope) // the checks have found its strings to be UTF-8
	}
	c.entry.Body, c.entry.Spare, c.entry.Registrations = wire.AppendHops(body, c.Hops), true, b.registrations
	b.entries = append(b.entries, c.entry)
	b.labels = append(b.labels, activity.Label{Receiver: c.message.Receiver, Trace: c.message.Provenance.Trace})

	record := provenance.Record{
		Digest: c.digest, Sender: b.caller.ID, SenderName: b.caller.Name, User: b.caller.User,
		Scopes: b.scopes[c.scope], Receiver: c.message.Receiver, Signed: c.signed, Composed: c.composed,
	}
	if len(c.Hops) > 0 {
		record.Previous = c.Hops[len(c.Hops)-1].Link()
	}
	if c.entry.Task != nil {
		b.hops.Add(record, c.entry.Tails()...)
		return
	}
	for i := range c.entry.Copies {
		record.Receiver = c.entry.Copies[i].Receiver
		b.hops.Add(record, &c.entry.Copies[i].Tail)
	}
}

// commit signs the entries and stores them, on behalf of the agent or peer with a name. Signing
// comes first, so that whoever can write to the store cannot forge mail.
func (b *batch) commit(ctx context.Context, from string) ([]store.Result, error) {
	b.hops.Sign()
	if len(b.entries) == 0 {
		return nil, nil
	}
	offer := b.Activity.Offer(from, b.hops.Time, b.entries, b.labels)
	results, err := b.Store.Append(ctx, b.entries)
	offer.Conclude(results)
	b.Rooms.Observe(b.entries, results)
	return results, err
}

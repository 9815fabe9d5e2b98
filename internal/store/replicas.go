package store

import (
	"context"
	"math"
	"slices"

	"github.com/uaigateway/uai-gateway/uai"
)

// Replicas is the part of a store through which gateways share it. Each opening of a
// store is one replica. What a replica holds, shows, lists and leads is given up when
// it closes the store, and soon after the others stop hearing from it.
//
// A replica reads its own writes at once, and those of others a moment later, when it
// is told of them. [Tasks.Task], [Tasks.Events] and dead letters are asked for anew each
// time, so they lag only while a server that has been cut off still answers. Even then a
// task is no older than what this replica has been told of.
type Replicas interface {
	// Standing returns how a queue stands for a receiver's instance, which may be
	// empty. It returns nil if the store is not shared: no mail then needs to be held.
	Standing(q Queue, instance string) *Standing

	// Hold takes mail for this replica, until that settles it. It reports for each
	// claim whether it got all of it, or else none.
	Hold(claims []Claim) ([]bool, error)

	// Ask has the other replicas vouch for what they hold of an agent's mail, and returns
	// the number of that question. Numbers rise, whoever asks. Asked returns the last that
	// another replica has put, or 0. Vouch answers all up to one. It does not wait, and is
	// stored behind what this replica has settled for the agent before.
	Ask(agent uai.ID) (question uint64, err error)
	Asked(agent uai.ID) (question uint64)
	Vouch(agent uai.ID, question uint64)

	// Lead calls work whenever this replica has a role that one has at a time, until
	// ctx ends or work returns by itself. Work's context ends with the role.
	Lead(ctx context.Context, role string, work func(context.Context))

	// Show raises or lowers a sign, and Elsewhere reports whether another replica has
	// it up. Neither waits, but Sync waits for the signs too.
	Show(sign Sign, up bool)
	Elsewhere(Sign) bool

	// List says which agents this replica has, each by its [Seat.Holder], under settings that
	// a text tells apart from others. Spared reports whether a seat must stay as it is although
	// this replica does not list it so: because another replica does, or these settings are
	// older than the seat.
	List(settings string, agents map[uai.ID]string)
	Spared(agent uai.ID) bool

	// WatchAgents names the one function to be told of an agent whose card, declaration
	// or presence another replica may have changed, about which one has asked or vouched, or whose
	// seat is now this one. It is told of a seat before any mail that came later. It must not
	// block or call the store.
	WatchAgents(changed func(agent uai.ID, seat *Seat))

	// WatchValues names the one function to be told of the key of a value that another replica
	// may have set. It must not block or call the store.
	WatchValues(changed func(key string))

	// About returns the card and the declaration of such an agent. Either may be nil.
	About(agent uai.ID) (card []byte, d *Declaration)
}

// A Standing is what the replicas have made of a queue. [Store.Watch] tells of a change
// to it while there is mail that none of them holds.
type Standing struct {
	// Turn changes whenever mail is held, given back or given up on.
	Turn uint64

	// Waiting is the mail that its receiver has refused and no replica holds, in order
	// and without bodies.
	Waiting []Mail

	// Dead changes when any replica buries mail of the queue.
	Dead int64

	// Closed says that nothing may be delivered for now: the instance still has mail
	// of this queue through another replica, or too much of it is out.
	Closed bool

	// Vouched is the last question that has been answered by every other replica which
	// holds mail of the queue. It is [Undisputed] if none does.
	Vouched uint64
}

// Undisputed is above every question.
const Undisputed = math.MaxUint64

// A Claim is mail that was chosen at one turn of its queue, and is refused at any other.
type Claim struct {
	Queue
	Turn uint64
	Seqs map[string][]uint64 // by the instance that gets it
}

// A Sign says that an agent is online, that one of its connections works on a task, or
// that a peer's catalogue is current.
type Sign struct {
	Agent uai.ID
	Task  string // or empty
	Peer  string // or empty

	Trouble string // with only an agent: UpstreamOut or UpstreamUnusable, in place of its being online
}

// The troubles that a [Sign] can tell of.
const (
	UpstreamOut      = "out"      // a bridge's server does not work, but may again by itself
	UpstreamUnusable = "unusable" // it will not until something is changed
)

// Alone is [Replicas] for a store that one gateway has to itself.
type Alone struct{}

// Standing implements Replicas.
func (Alone) Standing(Queue, string) *Standing { return nil }

// Hold implements Replicas.
func (Alone) Hold(claims []Claim) ([]bool, error) {
	return slices.Repeat([]bool{true}, len(claims)), nil
}

// Ask implements Replicas.
func (Alone) Ask(uai.ID) (uint64, error) { return 0, nil }

// Asked implements Replicas.
func (Alone) Asked(uai.ID) uint64 { return 0 }

// Vouch implements Replicas.
func (Alone) Vouch(uai.ID, uint64) {}

// Lead implements Replicas.
func (Alone) Lead(ctx context.Context, _ string, work func(context.Context)) { work(ctx) }

// Show implements Replicas.
func (Alone) Show(Sign, bool) {}

// Elsewhere implements Replicas.
func (Alone) Elsewhere(Sign) bool { return false }

// List implements Replicas.
func (Alone) List(string, map[uai.ID]string) {}

// Spared implements Replicas.
func (Alone) Spared(uai.ID) bool { return false }

// WatchAgents implements Replicas.
func (Alone) WatchAgents(func(uai.ID, *Seat)) {}

// WatchValues implements Replicas.
func (Alone) WatchValues(func(string)) {}

// About implements Replicas.
func (Alone) About(uai.ID) ([]byte, *Declaration) { return nil, nil }

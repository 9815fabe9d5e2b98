// Package task says what a task is, and how its state follows from the messages
// in it. It is pure: a store applies it within an append.
package task

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// An Owner is a calling agent together with its user.
type Owner struct {
	Agent      uai.ID          `json:"agent"`
	Generation uint64          `json:"tenure,omitzero"` // how many agents had its ID before it
	User       provenance.User `json:"user,omitzero"`
}

// Generations are those of a task's two parties, as one gateway counts them.
type Generations struct {
	Owner uint64 `json:"owner,omitzero"`
	Agent uint64 `json:"agent,omitzero"`
}

// A Task is all that is stored of a task beside its log. Stores keep it as JSON, so
// these names are a part of their formats.
type Task struct {
	// These never change.
	ID          string   `json:"id"`
	Context     string   `json:"context"`
	Alias       string   `json:"alias,omitempty"` // the owner's own name for the context
	Owner       Owner    `json:"owner"`
	Agent       uai.ID   `json:"agent"`
	Generation  uint64   `json:"tenure,omitzero"` // the generation of Agent
	Skill       string   `json:"skill,omitempty"`
	OutputModes []string `json:"output_modes,omitempty"`
	Trace       string   `json:"trace"`             // in Radix 63404
	Native      bool     `json:"native,omitempty"`  // its first message was in UAI-1, and did not only stand for parts
	Readable    bool     `json:"readable,omitzero"` // its first message was given in the readable form

	// A task whose owner is at another gateway follows the one there, which alone decides.
	Minted  *Generations `json:"minted,omitempty"`  // the generations there, from which its IDs were derived
	Peer    string       `json:"peer,omitempty"`    // the peer that the owner is behind
	Transit bool         `json:"transit,omitempty"` // its agent is behind a peer too, so this gateway only passes it on

	State   provenance.TaskState `json:"state"`
	Updated time.Time            `json:"updated"`
	Events  uint64               `json:"events"`
	Status  uint64               `json:"status"` // the event that last gave the state, or news of it
	Size    int64                `json:"size"`   // the bytes of its log

	// Relayed is the part of Size that the hop records of other gateways take. It counts in
	// the task's room and not against the limit on one task, so what fits at the agent's gateway fits at the owner's.
	Relayed int64 `json:"relayed,omitzero"`

	// Packed is the number of the last event that the packing of its log has come to, whether or not that is in a pack.
	Packed uint64 `json:"packed,omitzero"`

	// Index is nil in a task from store format 3, where any event may have results.
	Index *Index `json:"index,omitzero"`

	// Once it has ended, Given says that its owner has been given the result, and Canceling
	// that its agent has yet to take the cancellation.
	Given     bool `json:"given,omitzero"`
	Canceling bool `json:"canceling,omitzero"`

	// AskedForAuth says that the agent has asked for authorization, and may go on without a message of the
	// owner. It holds until the owner sends a message, or the task ends or waits for input.
	AskedForAuth bool `json:"asked_for_auth,omitzero"`

	Note         []byte    `json:"note,omitempty"`
	PreviousNote []byte    `json:"previous_note,omitempty"`
	Webhooks     []Webhook `json:"webhooks,omitempty"`
}

// For returns the task as one of its two parties sees it.
func (t *Task) For(party uai.ID) *provenance.Task {
	shown := &provenance.Task{
		ID: t.ID, Context: t.Context, Owner: t.Owner.Agent, Agent: t.Agent, Skill: t.Skill, State: t.State, Updated: t.Updated, Events: t.Events,
	}
	if party == t.Agent {
		shown.Note, shown.PreviousNote = t.Note, t.PreviousNote
	}
	return shown
}

// Extras returns how many bytes of the task itself its parties have chosen.
func (t *Task) Extras() int64 {
	size := len(t.Alias) + len(t.Skill) + len(strings.Join(t.OutputModes, " ")) + len(t.Note) + len(t.PreviousNote)
	for _, w := range t.Webhooks {
		size += len(w.ID) + len(w.URL) + len(w.Token) + len(w.Scheme) + len(w.Credentials)
	}
	return int64(size)
}

// Clone returns a copy that can be changed by itself.
func (t *Task) Clone() *Task {
	clone := *t
	clone.Webhooks = slices.Clone(t.Webhooks)
	return &clone
}

// A Webhook is where a task's events are posted. Its token and credentials are
// secrets.
type Webhook struct {
	ID          string `json:"id"`
	URL         string `json:"url"`
	Token       string `json:"token,omitempty"`
	Scheme      string `json:"scheme,omitempty"`
	Credentials string `json:"credentials,omitempty"`
	Legacy      bool   `json:"legacy,omitempty"` // it was set over A2A 0.3

	Told uint64 `json:"told"` // the number of the last event that was posted to it, or given up on

	// Missed says that it may lack a part of the result: it was set after that part came, or has refused an event for good.
	Missed bool `json:"missed,omitzero"`
}

// MaxNoteSize is how many bytes an agent may keep with a task.
const MaxNoteSize = 4 << 10

// MaxWebhooks is how many webhooks one task may have.
const MaxWebhooks = 8

// ErrTooManyWebhooks is returned by [Task.SetWebhook].
var ErrTooManyWebhooks = errors.New("the task has all the webhooks that it may")

// SetWebhook adds a webhook for the events from now on. One with the same ID is
// replaced, and the events still owed to it go to the new one.
func (t *Task) SetWebhook(w Webhook) error {
	if old := t.Webhook(w.ID); old != nil {
		w.Told, w.Missed = old.Told, old.Missed
		*old = w
		return nil
	}
	if len(t.Webhooks) == MaxWebhooks {
		return ErrTooManyWebhooks
	}
	w.Told, w.Missed = t.Events, t.Events > 1 && (t.Index == nil || len(t.Index.Entries) > 0)
	t.Webhooks = append(t.Webhooks, w)
	return nil
}

// Webhook returns the webhook with this ID, or nil.
func (t *Task) Webhook(id string) *Webhook {
	if i := slices.IndexFunc(t.Webhooks, func(w Webhook) bool { return w.ID == id }); i >= 0 {
		return &t.Webhooks[i]
	}
	return nil
}

// Owes reports whether a webhook has not been told of every event.
func (t *Task) Owes() bool {
	return slices.ContainsFunc(t.Webhooks, func(w Webhook) bool { return w.Told < t.Events })
}

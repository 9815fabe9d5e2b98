package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"go.opentelemetry.io/otel/baggage"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/chans"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A TaskHandler works on a task for one turn: from a message of its owner until
// it completes, rejects or fails the task, or asks for more. Returning nil before
// that completes the task. Returning an error fails it, and the error is logged
// but not shown to the owner; [ErrNotNow] is the exception.
//
// It may run for days, and goes on while the gateway restarts. Its context ends
// with the task, as on a cancellation, or with that of Serve. A turn that is cut
// short is run again, perhaps by another replica.
type TaskHandler func(context.Context, *Turn) error

// A Turn is a message of a task's owner, and the means to answer it. Its methods
// are safe for concurrent use, and return once the gateway has the answer on disk.
type Turn struct {
	*Delivery

	// Number is the position of the turn's message in the task's log, from 1.
	Number uint64

	// History is the task's log when the turn began. It has the turn's message, and may have later ones. Later turns share
	// its events, so do not change them. It is empty with [ServeOptions.SkipHistory].
	History []*Event

	client         *Client
	serving        context.Context
	settled        atomic.Bool   // the agent's last answer has ended the turn
	usedSettlingID atomic.Bool   // the log has an answer with the settlingID
	answered       atomic.Uint64 // the length of the log, by the last receipt
}

// First reports whether this is the message that opened the task.
func (t *Turn) First() bool { return t.Number == 1 }

// Events returns how many events the task's log had when the turn's latest answer was
// stored, or else when the turn began.
func (t *Turn) Events() uint64 { return max(t.Task.Events, t.answered.Load()) }

// Progress says that the agent is working, with any news of that and any chunks of
// artifacts.
func (t *Turn) Progress(ctx context.Context, parts ...provenance.Part) error {
	return t.say(ctx, uai.ActAssert, provenance.Envelope{Parts: parts})
}

// Ask ends the turn with a question. The owner's answer begins the next.
func (t *Turn) Ask(ctx context.Context, parts ...provenance.Part) error {
	return t.say(ctx, uai.ActQuery, provenance.Envelope{Parts: parts})
}

// AskAuthorization is [Turn.Ask] for a task that waits for authorization.
func (t *Turn) AskAuthorization(ctx context.Context, parts ...provenance.Part) error {
	return t.say(ctx, uai.ActQuery, provenance.Envelope{Parts: parts, Task: &provenance.TaskRef{AuthRequired: true}})
}

// Complete ends the task with its results, which [provenance.Artifact.Of] makes,
// and with anything else that the agent has to say.
func (t *Turn) Complete(ctx context.Context, parts ...provenance.Part) error {
	return t.say(ctx, uai.ActReport, provenance.Envelope{Parts: parts})
}

// Reject ends the task: as rejected if the agent has said nothing in it yet, and
// else as canceled.
func (t *Turn) Reject(ctx context.Context, parts ...provenance.Part) error {
	return t.say(ctx, uai.ActDeny, provenance.Envelope{Parts: parts})
}

// Fail ends the task as failed.
func (t *Turn) Fail(ctx context.Context, parts ...provenance.Part) error {
	return t.say(ctx, uai.ActError, provenance.Envelope{Parts: parts})
}

func (t *Turn) say(ctx context.Context, act uai.ID, e provenance.Envelope) error {
	return t.Answer(ctx, capability.StandFor(t.Message.Reply(t.client.ID(), act), "", e.Parts), e)
}

// Answer sends a message of the agent's own within the task, whose state follows
// from its act. If the envelope has the message's bytes already, those are sent as
// they are. It waits out a gateway that is busy.
func (t *Turn) Answer(ctx context.Context, m *uai.Message, e provenance.Envelope) error {
	_, err := t.AnswerAll(ctx, Reply{Message: m, Envelope: e})
	return err
}

// A Reply is what [Turn.Answer] takes, with a note if the task is to get one in the same write.
type Reply struct {
	Message  *uai.Message
	Envelope provenance.Envelope
	Note     []byte // as for [Turn.Note]; if it is empty, the task keeps its note
}

func (r *Reply) settles() bool {
	return r.Message.Act != uai.ActAcknowledge && r.Message.Act != uai.ActCommit && r.Message.Act != uai.ActAssert
}

// AnswerAll is [Turn.Answer] for several replies, such as the chunks that a model has produced meanwhile. They share one
// wait for the gateway's disk. None is stored unless those before it are, so a refusal leaves no gap. It returns how many
// are known to be stored, and the error of the next. Only the last may ask a question or end the task.
func (t *Turn) AnswerAll(ctx context.Context, replies ...Reply) (stored int, err error) {
	replies = slices.Clone(replies)
	for i := range replies {
		if replies[i].settles() && i < len(replies)-1 {
			return 0, fmt.Errorf("reply %d of %d ends the turn, and must come last", i+1, len(replies))
		}
		if replies[i].Envelope, err = t.envelopeOf(ctx, &replies[i]); err != nil {
			return 0, err
		}
	}
	// The news that the task has ended can overtake the receipt of what ended it.
	sending, cancel := context.WithCancelCause(baggage.ContextWithoutBaggage(t.serving))
	defer cancel(nil)
	defer context.AfterFunc(ctx, func() {
		if cause := context.Cause(ctx); !errors.Is(cause, ErrTaskEnded) {
			cancel(cause)
		}
	})()
	for wait := firstWait; ; wait = min(2*wait, longestWait) {
		more, err := t.sendInOrder(sending, replies[stored:])
		stored += more
		if !errors.Is(err, uai.Busy) {
			return stored, err
		}
		if !chans.Sleep(ctx, wait) {
			return stored, errors.Join(context.Cause(ctx), err)
		}
	}
}

// envelopeOf returns a reply's envelope as it is to be sent. It has an ID, by which the gateway knows a second attempt for a resend.
func (t *Turn) envelopeOf(ctx context.Context, r *Reply) (e provenance.Envelope, err error) {
	e = r.Envelope
	ref := *cmp.Or(e.Task, new(provenance.TaskRef))
	ref.ID, e.Task = t.Task.ID, &ref
	if r.settles() && !t.usedSettlingID.Load() {
		e.ID = settlingID(t.Envelope.ID)
	} else if e.ID == "" {
		e.ID = t.client.outbox.newID()
	}
	inherited := answering(ctx, t.Delivery)
	if !r.settles() {
		inherited.Baggage = "" // or the task's log would fill up with a copy for each chunk
	}
	e.SetTraceContext(e.TraceContext().Or(inherited))
	if e.Message == nil {
		e.Message, err = t.client.Encode(r.Message)
	}
	return e, err
}

// sendInOrder makes one attempt to send replies whose envelopes are complete, and returns as [Turn.AnswerAll] does.
func (t *Turn) sendInOrder(ctx context.Context, replies []Reply) (stored int, err error) {
	posted, previous := make([]*Pending, len(replies)), ""
	for i, r := range replies {
		posted[i] = t.client.post(ctx, r.Envelope, &stepOptions{follows: previous, note: r.Note})
		previous = r.Envelope.ID
	}
	for i, r := range replies {
		receipt, err := posted[i].Wait()
		if err != nil {
			return i, err
		}
		if receipt.Task != nil {
			t.answered.Store(receipt.Task.Events)
		}
		t.settled.Store(r.settles())
		t.usedSettlingID.CompareAndSwap(false, r.settles())
	}
	return len(replies), nil
}

// settlingID names the answer that ends a turn, so that a turn which is delivered
// again can be seen in the log to be over.
func settlingID(envelopeID string) string {
	sum := sha256.Sum256([]byte(envelopeID))
	return fmt.Sprintf("re-%x", sum[:16])
}

// Note keeps up to 4 KiB with the task, in place of the note before. Only the agent
// sees it: in Task.Note of later turns, and in Task.PreviousNote of the next task
// in the context.
func (t *Turn) Note(ctx context.Context, note []byte) error {
	_, err := call(asAgent(ctx), t.client, services.NoteTask, &pb.NoteTaskRequest{Id: t.Task.ID, Note: note})
	return err
}

// AuthTasks returns the IDs of the tasks in which this agent has asked for authorization, and which have since had no message from their
// owners, and have neither ended nor asked for input. An agent that gets the authorization elsewhere goes on with them by [Client.ResumeTurn].
func (c *Client) AuthTasks(ctx context.Context) (ids []string, err error) {
	for after := ""; ; after = ids[len(ids)-1] {
		page, err := call(asAgent(ctx), c, services.ListAuthTasks, &pb.ListAuthTasksRequest{After: after})
		if len(page.GetIds()) == 0 {
			return ids, err
		}
		ids = append(ids, page.GetIds()...)
	}
}

// ResumeTurn returns a Turn with which to go on answering after the handler has ended, given the task as it stands and
// the owner's message. The Turn works until ctx ends. Unlike a delivery, it keeps no other replica off the task.
func (c *Client) ResumeTurn(ctx context.Context, t *provenance.Task, message *Event) *Turn {
	turn := &Turn{Delivery: &message.Delivery, Number: message.Number, client: c, serving: asAgent(ctx)}
	turn.Task = t
	turn.usedSettlingID.Store(true)
	return turn
}

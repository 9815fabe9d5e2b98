package client

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Task is a piece of work that one agent has asked of another, as this client
// last saw it. It is not safe for concurrent use.
type Task struct {
	provenance.Task

	// Log has the task's messages as far as they have been read, each verified.
	Log []*Event

	client *Client
	trace  uai.TraceID
}

// An Event is a message in a task: of its owner, its agent, or the gateway.
type Event struct {
	Delivery
	Number uint64               // from 1
	State  provenance.TaskState // of the task, after it
}

// OpenTask asks an agent for a skill, which may be empty, and returns once the
// gateway has the task on disk.
func (c *Client) OpenTask(ctx context.Context, agent uai.ID, skill string, parts ...provenance.Part) (*Task, error) {
	m := capability.StandFor(c.NewMessage(agent, uai.ActRequest), skill, parts)
	return c.OpenTaskWith(ctx, m, provenance.Envelope{Task: &provenance.TaskRef{Skill: skill}, Parts: parts})
}

// OpenTaskWith is [Client.OpenTask] with a message of the caller's own, and an
// envelope for it that may name a context, output modes or metadata.
func (c *Client) OpenTaskWith(ctx context.Context, m *uai.Message, e provenance.Envelope) (*Task, error) {
	t := &Task{client: c, trace: m.Provenance.Trace}
	if err := t.Send(ctx, m, e); err != nil {
		return nil, err
	}
	return t, nil
}

// Task returns a task of which this client is the owner or the agent, whichever
// way it was opened, with its log.
func (c *Client) Task(ctx context.Context, id string) (*Task, error) {
	t := &Task{client: c, Task: provenance.Task{ID: id}}
	if err := t.read(ctx, false, func(*Event) bool { return true }); err != nil {
		return nil, err
	}
	return t, nil
}

// Send sends a message within the task.
func (t *Task) Send(ctx context.Context, m *uai.Message, e provenance.Envelope) (err error) {
	ref := *cmp.Or(e.Task, new(provenance.TaskRef))
	ref.ID, e.Task = t.ID, &ref
	if e.Message, err = t.client.Encode(m); err != nil {
		return err
	}
	receipt, err := t.client.SendEnvelope(ctx, e)
	if err == nil {
		t.Task = *receipt.Task
	}
	return err
}

func (t *Task) say(ctx context.Context, act uai.ID, parts []provenance.Part) error {
	return t.Send(ctx, t.standIn(act, parts), provenance.Envelope{Parts: parts})
}

// standIn returns the owner's message that only stands for parts.
func (t *Task) standIn(act uai.ID, parts []provenance.Part) *uai.Message {
	m := capability.StandFor(t.client.NewMessage(t.Agent, act), "", parts)
	m.Provenance.Trace = t.trace
	return m
}

// Continue gives the agent more, such as the answer that it has asked for.
func (t *Task) Continue(ctx context.Context, parts ...provenance.Part) error {
	return t.say(ctx, uai.ActRequest, parts)
}

// Cancel ends the task, and the agent is told. The error is a [uai.Conflict] if it
// has ended already.
func (t *Task) Cancel(ctx context.Context) error { return t.say(ctx, uai.ActDeny, nil) }

// Follow yields the events that are not in the log yet, and adds them to it, until
// the task has ended or waits for its owner. It reconnects by itself.
func (t *Task) Follow(ctx context.Context) iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		if t.State.Settled() && uint64(len(t.Log)) == t.Events {
			return
		}
		err := t.read(ctx, true, func(e *Event) bool { return yield(e, nil) && (e.Number < t.Events || !e.State.Settled()) })
		if err != nil {
			yield(nil, err)
		}
	}
}

// Wait is [Task.Follow] for a caller that wants only the outcome.
func (t *Task) Wait(ctx context.Context) error {
	for _, err := range t.Follow(ctx) {
		if err != nil {
			return err
		}
	}
	return nil
}

// Last returns the last event in the log, or nil. After a wait that is the agent's
// question, its result, or why the task failed.
func (t *Task) Last() *Event {
	if len(t.Log) == 0 {
		return nil
	}
	return t.Log[len(t.Log)-1]
}

// Artifacts returns the agent's results in the log, with their chunks put together.
func (t *Task) Artifacts() []provenance.Chunk {
	var all []provenance.Chunk
	for _, e := range t.Log {
		if _, chunks := provenance.Split(e.Envelope.Parts); e.Message.Sender == t.Agent {
			all = append(all, chunks...)
		}
	}
	return provenance.Assemble(all)
}

// read adds the events that are not in the log yet, for as long as visit wants more.
func (t *Task) read(ctx context.Context, wait bool, visit func(*Event) (more bool)) error {
	request := &pb.ReadTaskRequest{Id: t.ID, After: uint64(len(t.Log)), Follow: wait}
	return t.client.readLog(ctx, request, &t.Task, func(e *Event) bool {
		t.Log = append(t.Log, e)
		if e.Number == 1 {
			t.trace = e.Message.Provenance.Trace
		}
		return visit(e)
	})
}

// readLog calls visit with each event that a request asks for, verified, and keeps t as the task stands.
func (c *Client) readLog(ctx context.Context, request *pb.ReadTaskRequest, t *provenance.Task, visit func(*Event) (more bool)) error {
	unread := func() *pb.ReadTaskRequest { return proto.CloneOf(request) }
	return follow(ctx, c, services.ReadTask, unread, func(page *pb.ReadTaskResponse) (more bool, err error) {
		*t = *wire.ToTask(page.GetTask())
		for _, from := range page.GetEvents() {
			e, err := c.openEvent(ctx, t, request.GetId(), from)
			if err != nil {
				return false, err
			}
			request.After = e.Number
			more = visit(e)
			if !more {
				return false, nil
			}
		}
		return true, nil
	})
}

// The calls from here on read a part of a task, at a cost that does not grow with its log.

// noLast is an event number past the end of any log.
const noLast = math.MaxInt64

// TaskStatus returns a task as it stands, without its log.
func (c *Client) TaskStatus(ctx context.Context, id string) (*provenance.Task, error) {
	return c.readEvents(ctx, id, noLast, noLast, func(*Event) {})
}

// TaskEvent returns the event of a task that has a number, verified.
func (c *Client) TaskEvent(ctx context.Context, id string, number uint64) (event *Event, err error) {
	err = c.TaskEvents(ctx, id, max(number, 1)-1, number, func(e *Event) { event = e })
	if err == nil && event == nil {
		err = fmt.Errorf("task %s has no event %d", id, number)
	}
	return event, err
}

// TaskEvents calls visit with the events of a task after one number and up to another,
// in order and each verified. It keeps none of them, and waits for none that is yet to come.
func (c *Client) TaskEvents(ctx context.Context, id string, after, last uint64, visit func(*Event)) error {
	if after >= last {
		return nil
	}
	_, err := c.readEvents(ctx, id, after, last, visit)
	return err
}

// readEvents is [Client.TaskEvents], and returns the task as it stood when they were read.
func (c *Client) readEvents(ctx context.Context, id string, after, last uint64, visit func(*Event)) (t *provenance.Task, err error) {
	t = new(provenance.Task)
	err = c.readLog(ctx, &pb.ReadTaskRequest{Id: id, After: after, Last: last}, t, func(e *Event) bool {
		visit(e)
		return e.Number < last
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

// openEvent verifies an event, and that it belongs to the task that was asked for by an ID.
func (c *Client) openEvent(ctx context.Context, t *provenance.Task, id string, from *pb.TaskEvent) (*Event, error) {
	e := &Event{Number: from.GetNumber(), State: provenance.TaskState(from.GetState())}
	if err := c.openVerified(ctx, &e.Delivery, from.GetEnvelope()); err != nil {
		return nil, fmt.Errorf("event %d of task %s: %w", e.Number, id, err)
	}
	if ref := e.Envelope.Task; ref == nil || ref.ID != id || !slices.Contains([]uai.ID{t.Owner, t.Agent}, e.Origin.Receiver) {
		return nil, fmt.Errorf("event %d of task %s is another task's", e.Number, id)
	}
	return e, nil
}

package bridge

import (
	"cmp"
	"context"
	"errors"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/spans"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A job is one turn of a task: it gives the server the owner's message, and follows
// the server until the task has ended or waits for its owner.
type job struct {
	line
	turn   *client.Turn
	note   note
	report *report

	input   *input
	message *message // nil until it is first sent
}

func (b *bridge) lineFor(ctx context.Context, d *client.Delivery) line {
	l := line{b, &d.Origin, d.Envelope.Task.Extensions, d.Envelope.Traceparent, d.Envelope.Task.ID, d.Message.Provenance.Trace}
	if b.Tracer != nil {
		l.traceparent = cmp.Or(spans.Traceparent(ctx), l.traceparent)
	}
	return l
}

func (b *bridge) work(ctx context.Context, turn *client.Turn) error {
	j := &job{line: b.lineFor(ctx, turn.Delivery), turn: turn, note: readNote(turn.Task.Note)}
	j.note.Context = cmp.Or(j.note.Context, readNote(turn.Task.PreviousNote).Context)
	j.report = &report{
		turn: turn, maxEnvelope: int(b.maxEnvelope.Load()), beforeAsking: j.noteQuestion,
		state: turn.Task.State, unchecked: j.note.Unchecked, untold: map[string]jsontext.Value{},
	}
	j.input = j.takeInput()
	err := contain(func() error { return j.run(ctx) })
	j.input.drop()
	switch {
	case j.report.settled:
		return nil
	case errors.Is(context.Cause(ctx), client.ErrTaskEnded) || hasEnded(err):
		j.abandonIfFailed()
		return err
	case ctx.Err() != nil || errors.Is(err, client.ErrNotNow):
		return err
	case errors.Is(err, uai.NotAuthorized): // the agent is shut out, perhaps by a slip, so the server keeps its task
		return errors.Join(client.ErrNotNow, err)
	}
	return j.fail(ctx, err)
}

func (j *job) run(ctx context.Context) error {
	for known, events := j.note.Log, j.turn.Task.Events; ; {
		if err := j.readLog(ctx, known, events); err != nil {
			return err
		}
		err := j.deliver(ctx)
		if err == nil {
			err = j.follow(ctx)
		}
		if !errors.Is(err, errLedgerShort) {
			return err
		}
		known, events = nil, j.turn.Events()
	}
}

// hasEnded reports whether the gateway has refused something because the task is over.
func hasEnded(err error) bool {
	return errors.Is(err, uai.Conflict) || errors.Is(err, uai.UnknownReceiver)
}

// fail ends the task with what its owner may know of an error, and cancels whatever
// the server may have of it.
func (j *job) fail(ctx context.Context, err error) error {
	j.Log.Warn("a task has failed at the A2A server", "task", j.turn.Task.ID, "error", err)
	f := &failure{sentence: "Tell the operator: the bridge to the agent's server has failed."}
	if refusal, ok := errors.AsType[*uai.Error](err); ok {
		f.sentence = "Tell the operator: the gateway refuses a reply of the agent's server. " + refusal.Revision
	} else if known, ok := errors.AsType[*failure](err); ok {
		f = known
	}
	if j.note.Task != "" || !f.answered && !f.rejects {
		defer j.abandon()
	}
	if f.rejects && !j.note.Heard && j.report.state == provenance.Submitted {
		return j.turn.Reject(ctx, provenance.TextPart(f.sentence))
	}
	return j.turn.Fail(ctx, provenance.TextPart(f.sentence))
}

// take passes on an event of the server.
func (j *job) take(ctx context.Context, event a2a.Event) error {
	if err := j.passOn(ctx, event); err != nil {
		return err
	}
	return j.report.payOff(ctx)
}

func (j *job) passOn(ctx context.Context, event a2a.Event) error {
	_, isMessage := event.(*a2a.Message)
	if id := event.TaskInfo().TaskID; id != j.note.Task && (id != "" || !isMessage) || id == "" && !isMessage {
		return malformed("in task %.80q, an event is for %.80q", j.note.Task, id)
	}
	switch event := event.(type) {
	case *a2a.Task:
		if j.note.Question.standsIn(event.Status) {
			return nil
		}
		j.note.Question = question{}
		return j.report.snapshot(ctx, event)
	case *a2a.TaskStatusUpdateEvent:
		j.note.Question = question{}
		return j.report.statusUpdate(ctx, event)
	case *a2a.TaskArtifactUpdateEvent:
		return j.report.artifactUpdate(ctx, event)
	case *a2a.Message:
		return j.report.status(ctx, a2a.TaskStatus{State: a2a.TaskStateCompleted, Message: event})
	}
	return nil
}

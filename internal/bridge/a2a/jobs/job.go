package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/rpc"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/tasklog"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/observe/spans"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A job is one turn of a task: it gives the server the owner's message, and follows
// the server until the task has ended or waits for its owner's input.
type job struct {
	*session
	caller   rpc.Caller
	turn     *client.Turn
	note     tasklog.Note
	writer   *tasklog.Writer
	liveness liveness

	foundUnusable     bool // the last call has found the server unusable
	subscriptionsWork bool // a subscription has given an event, which those of a2a-python 0.3 do not

	// These are nil once the job has left its turn.
	input   *rpc.Input
	message *rpc.Message // also nil until it is first sent

	saysMore bool // the server gets the UAI-1 message too: it says more than its parts, or there are none

	// ending is a settled status of the server that is not in the log yet.
	ending                 *a2aconv.Status
	subscribedWithSnapshot bool // ending came by a subscription that began with a snapshot

	progress progressRun

	// For a job that watches a task which waits for authorization.
	leftTurn func()
	askedAt  time.Time
}

// callerFor returns the Caller that calls the server on behalf of a delivery's sender.
func (r *Runner) callerFor(ctx context.Context, d *client.Delivery) rpc.Caller {
	caller := rpc.Caller{
		Client: r.remote, Origin: &d.Origin, Extensions: d.Envelope.Task.Extensions,
		TraceContext: d.Envelope.TraceContext(), Task: d.Envelope.Task.ID, Trace: d.Message.Provenance.Trace,
	}
	if r.Tracer != nil {
		caller.TraceContext = spans.Of(ctx).Or(caller.TraceContext)
		caller.TraceContext.Baggage = d.Envelope.Baggage // as its sender wrote it
	}
	return caller
}

// newJob returns a job for a message of a task's owner. The caller must set its turn.
func (s *session) newJob(ctx context.Context, d *client.Delivery, t *provenance.Task) *job {
	j := &job{session: s, caller: s.callerFor(ctx, d), note: tasklog.ReadNote(t.Note), liveness: liveness{since: time.Now()}}
	j.note.Context = cmp.Or(j.note.Context, tasklog.ReadNote(t.PreviousNote).Context)
	j.writer = &tasklog.Writer{
		Agent: s.agent, LogReads: s.logReads, StoreNote: s.StoreNote, State: t.State, Unchecked: j.note.Unchecked,
		MaxEnvelope: int(s.remote.MaxEnvelope.Load()), Listed: s.remote.Listed.Load(),
	}
	return j
}

// work runs the job. After an error it fails the task, unless the task is over or another attempt may succeed.
func (j *job) work(ctx context.Context) error {
	err := upstream.CatchPanic(func() error { return j.run(ctx) })
	if j.input != nil {
		j.input.Drop()
	}
	switch {
	case j.writer.Settled || errors.Is(context.Cause(ctx), tasklog.ErrSuperseded):
		return nil
	case errors.Is(context.Cause(ctx), client.ErrTaskEnded) || tasklog.HasEnded(err):
		j.cancelIfFailed()
		return err
	case ctx.Err() != nil || errors.Is(err, client.ErrNotNow):
		return err
	case errors.Is(err, context.Canceled) && !errors.As(err, new(*upstream.Failure)), // the bridge is stopping, and ctx is about to end
		errors.Is(err, uai.NotAuthorized): // the agent is shut out, perhaps by a slip, so the server keeps its task
		return errors.Join(client.ErrNotNow, err)
	}
	return j.fail(ctx, err)
}

func (j *job) run(ctx context.Context) error {
	for known, events := j.note.Log, j.turn.Task.Events; ; {
		err := j.writer.ReadLog(ctx, known, events)
		if err == nil && !j.writer.OutOfTurn {
			err = j.deliver(ctx)
		}
		if err == nil {
			err = j.follow(ctx)
		}
		if !errors.Is(err, tasklog.ErrSummaryIncomplete) {
			return err
		}
		known, events = nil, j.turn.Events()
	}
}

// fail ends the task with advice for its owner, and cancels whatever the server may have of it.
func (j *job) fail(ctx context.Context, err error) error {
	j.Log.Warn("a task has failed at the A2A server", "task", j.turn.Task.ID, "error", err)
	f := &upstream.Failure{Advice: "Tell the operator: the bridge to the agent's server has failed."}
	if refusal, ok := errors.AsType[*uai.Error](err); ok {
		f.Advice = "Tell the operator: the gateway refuses a reply of the agent's server. " + refusal.Revision
	} else if known, ok := errors.AsType[*upstream.Failure](err); ok {
		f = known
	}
	advice := f.Advice
	if suggestsWrongSettings(err) && !f.BadRequest {
		advice += fmt.Sprintf(` "gateway doctor --to %s" names the setting to change.`, *j.remote.Name.Load())
	}
	if err := j.writer.CheckLog(ctx); err != nil {
		return err
	}
	if j.note.Task != "" || !f.FromServer && !f.BadRequest {
		defer j.cancelAtServer()
	}
	if f.BadRequest && !j.note.Received && j.writer.State == provenance.Submitted {
		return j.turn.Reject(ctx, provenance.TextPart(advice))
	}
	return j.turn.Fail(ctx, provenance.TextPart(advice))
}

// takeInput moves the parts out of the turn's delivery and clears its parsed claims, since the delivery stays in
// memory for the whole turn.
func (j *job) takeInput() {
	e, m := &j.turn.Envelope, j.turn.Message
	number, envelopeID := j.turn.Number, e.ID
	j.saysMore = len(e.Parts) == 0 || capability.SaysMore(m) || j.turn.Origin.Composed && !capability.IsStandIn(m)
	j.input = j.remote.NewInput(slices.Clone(e.Parts), func(ctx context.Context) ([]provenance.Part, error) {
		logged, err := j.agent.TaskEvent(ctx, j.caller.Task, number)
		if err != nil {
			return nil, err
		}
		if logged.Envelope.ID != envelopeID {
			return nil, fmt.Errorf("event %d of the task is no longer the turn's message", number)
		}
		return logged.Envelope.Parts, nil
	})
	clear(e.Parts) // for every copy of the delivery
	m.Claims, m.Constraints = nil, nil
}

// guardSkills refuses a message whose sender lacks a scope that any of the agent's skills requires. It asks the gateway each
// time, since the settings can change.
func (j *job) guardSkills(ctx context.Context) error {
	if !j.GuardSkills {
		return nil
	}
	found, err := j.agent.Discover(ctx, capability.Query{Name: *j.remote.Name.Load()})
	if err != nil || len(found) == 0 {
		j.Log.Warn("the gateway does not say what the agent's skills require", "error", err)
		return client.ErrNotNow
	}
	has := func(scope string) bool { return slices.Contains(j.turn.Origin.Scopes, scope) }
	for _, skill := range found[0].Skills {
		if missing := slices.DeleteFunc(skill.Requires, has); len(missing) > 0 {
			return upstream.Unsendable("Get a token with %s: the skill %s requires that, and the agent's server cannot be held to another.", strings.Join(missing, " "), skill.ID)
		}
	}
	return nil
}

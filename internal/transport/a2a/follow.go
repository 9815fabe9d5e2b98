package a2a

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
)

// wait returns a task once it has ended or waits for its caller. It passes over a state from before
// the cursor, which a replica that lags can show to a resumed call.
func (s *Server) wait(ctx context.Context, c *call, t *task.Task, at cursor) (*a2aconv.Task, error) {
	ctx, cancel := leased(ctx)
	defer cancel()
	for !t.State.Final() && (!t.State.Settled() || t.Events < at.after) {
		var err error
		if t, err = s.Core.Tasks.Await(ctx, c.caller, t); err != nil {
			return nil, c.stoppedAt(at, err)
		}
	}
	shown, err := s.show(ctx, c, t, at.historyLength)
	return shown, c.stoppedAt(at, err)
}

// stream sends the task as it stands, and then each event until one leaves it in
// a state that ends the stream. It holds no memory while it waits for events.
//
// If the cursor is past the start, the caller has the task already. The stream then opens with a
// bare status, which only shows that the call was admitted, and goes on after the cursor.
func (s *Server) stream(ctx context.Context, c *call, t *task.Task, at cursor, ends func(provenance.TaskState) bool) (err error) {
	ctx, cancel := leased(ctx)
	defer cancel()
	var first a2aconv.Event = &a2aconv.StatusUpdate{TaskID: t.ID, ContextID: t.Context, Status: a2aconv.Status{State: t.State, Time: t.Updated}}
	ended := false
	if at.after == 0 {
		if first, err = s.show(ctx, c, t, at.historyLength); err != nil {
			return c.stoppedAt(at, err)
		}
		at.after, ended = t.Events, ends(t.State)
	}
	if err := c.send(eventResult{first}); err != nil {
		return err
	}
	for !ended {
		c.held.Release()
		var b batch
		if t, b, err = s.nextBatch(ctx, c, t, at.after, ends); err != nil {
			return c.stoppedAt(at, err)
		}
		results := make([]result, len(b.updates))
		for i, update := range b.updates {
			results[i] = eventResult{update}
		}
		if b.reached == t.Events && len(results) > 0 {
			c.toMarkGiven = append(c.toMarkGiven, t)
		}
		if err := c.send(results...); err != nil {
			return err
		}
		at.after, ended = b.reached, b.ends
	}
	return nil
}

// nextBatch waits for events after a number, and returns the updates of the next few, with the task as it then stands.
func (s *Server) nextBatch(
	ctx context.Context, c *call, t *task.Task, after uint64, ends func(provenance.TaskState) bool,
) (_ *task.Task, b batch, err error) {
	err = context.Cause(ctx)
	for err == nil && t.Events <= after {
		if t.State.Final() { // only a cursor that no gateway gave lies past the end
			return t, batch{ends: true}, nil
		}
		t, err = s.Core.Tasks.Await(ctx, c.caller, t)
	}
	if err != nil {
		return nil, b, err
	}
	err = c.held.Run(ctx, func(meter *memory.Meter) (err error) {
		b, err = s.renderer(c, t, meter).batchAfter(after, ends)
		return err
	})
	return t, b, err
}

// fullBatch is how many items of updates a stream has at hand at a time.
const fullBatch = 4096

// A batch is the updates of some events that follow each other.
type batch struct {
	updates []a2aconv.Event
	reached uint64 // the number of the last event
	ends    bool   // the last event has left the task in a state that ends the stream
}

// batchAfter returns the updates of the next few events, and of none past the first that ends the stream.
func (r *renderer) batchAfter(after uint64, ends func(provenance.TaskState) bool) (b batch, err error) {
	b.reached, err = r.page(task.Span{First: after + 1, Last: r.task.Events}, func(stored store.Event) (more bool, err error) {
		e, err := decode(stored)
		if err != nil {
			return false, err
		}
		b.ends = ends(e.State)
		updates, err := r.updates(e, b.ends)
		b.updates = append(b.updates, updates...)
		return !b.ends && r.items < fullBatch, err
	})
	return b, err
}

// updates returns what a stream or a webhook is told of an event. Set final if the event ends the stream.
func (r *renderer) updates(e *event, final bool) (updates []a2aconv.Event, err error) {
	var metadata []byte
	if e.Role == task.ByAgent {
		metadata = e.Task.Metadata
	}
	total := r.costOf(0, metadata)
	for i, c := range e.chunks {
		update := &a2aconv.ArtifactUpdate{TaskID: r.task.ID, ContextID: r.contextID(), Chunk: c}
		if i == 0 { // on every chunk, the metadata would make a thousand times the event's size
			update.Metadata = metadata
		}
		updates = append(updates, update)
		total.add(r.costOfHeading(c.Artifact))
		total.add(r.costOfParts(c.Parts))
	}
	if !e.News {
		return updates, r.keep(total)
	}
	status := &a2aconv.StatusUpdate{TaskID: r.task.ID, ContextID: r.contextID(), Status: statusOf(e, r.message(e)), Metadata: metadata, Final: final}
	total.add(r.costOfMessage(status.Status.Message))
	if e.State.Settled() { // which ends a stream
		return append(updates, status), r.keep(total)
	}
	return append([]a2aconv.Event{status}, updates...), r.keep(total)
}

// A cursor is how far a wait or a stream has come. It gives no authority, since a call that brings a
// cursor is checked like any other, and it names nothing of one replica, so any replica can go on from it.
type cursor struct {
	task          string
	after         uint64 // the last event that the caller knows of; 0 for a stream that has sent nothing
	historyLength *int
}

// allHistory stands for no historyLength in a cursor's text.
const allHistory = -1

func (at cursor) String() string {
	length := allHistory
	if at.historyLength != nil {
		length = *at.historyLength
	}
	return fmt.Sprintf("%d,%d,%s", at.after, length, at.task)
}

func parseCursor(text string) (at cursor, f *failure) {
	var length int
	if _, err := fmt.Sscanf(text, "%d,%d,%s", &at.after, &length, &at.task); err != nil || length < allHistory {
		return at, fail(a2a.ErrInvalidParams, "Give the header %s a cursor that the gateway has given, or leave it out.", wire.ResumeHeader)
	}
	if length != allHistory {
		at.historyLength = &length
	}
	return at, nil
}

// stoppedAt adds the cursor to an error that ends the call for its token or certificate. It returns any other as it is.
func (c *call) stoppedAt(at cursor, err error) error {
	if status.Code(err) != codes.Unauthenticated {
		return err
	}
	f := interrupted(err)
	if fault := wire.RefusalOf(err); fault != nil { // the gRPC server's own lease was the first to end
		f = unauthenticated(fault)
	}
	maps.Copy(f.Metadata, map[string]string{wire.CursorKey: at.String(), wire.MethodKey: c.method()})
	return f
}

// resume takes the place of the operation of a call that brings a cursor, and goes on from there.
func (s *Server) resume(ctx context.Context, c *call, _ *a2aconv.Field) error {
	subscribes := c.op.name == "SubscribeToTask"
	if !subscribes && c.op.name != "SendMessage" && c.op.name != "SendStreamingMessage" {
		return fail(a2a.ErrInvalidParams, "Leave out the header %s: only a call that sends or subscribes can be resumed.", wire.ResumeHeader)
	}
	at, f := parseCursor(c.cursor)
	if f != nil {
		return f
	}
	t, f := s.ownTask(ctx, c, "", at.task)
	if f != nil {
		return f
	}
	if subscribes {
		return s.stream(ctx, c, t, at, provenance.TaskState.Final)
	}
	if f := c.checkRequired(t); f != nil {
		return f
	}
	if c.op.streams {
		return s.stream(ctx, c, t, at, provenance.TaskState.Settled)
	}
	return c.sendEvent(s.wait(ctx, c, t, at))
}

// checkRequired refuses a caller that has lost a scope which the task's agent or skill requires of a message.
func (c *call) checkRequired(t *task.Task) *failure {
	required := c.agent.Requires
	if skill := c.card().Skill(t.Skill); skill != nil {
		required = slices.Concat(required, skill.Requires)
	}
	if missing := c.caller.Scopes.Missing(required); missing != nil {
		return refused(c.caller.Lacks("to send to "+c.agent.Name, missing...))
	}
	return nil
}

package a2a

import (
	"context"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/relay"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// skillKey is the key in a message's or a request's metadata that asks for a skill.
const skillKey = "skill"

// SendMessage opens or continues a task, and by default waits until that has ended
// or waits for the caller.
func (s *Server) SendMessage(ctx context.Context, r *a2a.SendMessageRequest) (a2aconv.Event, error) {
	c := callOf(ctx)
	if c.agent == nil {
		reply, f := s.answerSearch(c, r)
		return reply, c.end(f)
	}
	t, f := s.submit(ctx, c, r)
	if f != nil {
		return nil, f
	}
	ctx, cancel := leased(ctx)
	defer cancel()
	for !r.Config.ReturnImmediately && !t.State.Settled() {
		var err error
		if t, err = s.Relay.Await(ctx, c.caller, t); err != nil {
			return nil, err
		}
	}
	return s.show(ctx, c, t, r.Config.HistoryLength)
}

// SendStreamingMessage is SendMessage with the task first, and then its events.
func (s *Server) SendStreamingMessage(ctx context.Context, r *a2a.SendMessageRequest, send func(a2aconv.Event) error) error {
	c := callOf(ctx)
	if c.agent == nil {
		reply, f := s.answerSearch(c, r)
		if f != nil {
			return f
		}
		return send(reply)
	}
	t, f := s.submit(ctx, c, r)
	if f != nil {
		return f
	}
	return s.stream(ctx, c, t, r.Config.HistoryLength, provenance.TaskState.Settled, send)
}

// SubscribeToTask gives a task and then its events, through any questions to its
// end.
func (s *Server) SubscribeToTask(ctx context.Context, r *a2a.SubscribeToTaskRequest, send func(a2aconv.Event) error) error {
	c := callOf(ctx)
	t, f := s.ownTask(ctx, c, r.Tenant, r.ID)
	if f != nil {
		return f
	}
	if t.State.Final() {
		return fail(a2a.ErrUnsupportedOperation, "Get the task instead: it has ended, as %s.", t.State)
	}
	return s.stream(ctx, c, t, nil, provenance.TaskState.Final, send)
}

// stream sends the task as it stands, and then each event until one leaves it in
// a state that ends the stream. It holds no memory while it waits for those.
func (s *Server) stream(
	ctx context.Context, c *call, t *task.Task, historyLength *int, ends func(provenance.TaskState) bool, send func(a2aconv.Event) error,
) error {
	ctx, cancel := leased(ctx)
	defer cancel()
	first, err := s.show(ctx, c, t, historyLength)
	if err == nil {
		err = send(first)
	}
	for sent, ended := t.Events, ends(t.State); err == nil && !ended; {
		c.held.Release()
		if sent == t.Events {
			if t, err = s.Relay.Await(ctx, c.caller, t); err != nil {
				return err
			}
		}
		sent, ended, err = s.sendBatch(ctx, c, t, sent, ends, send)
	}
	return err
}

// sendBatch sends the updates of the next few events, and returns how far it has come.
func (s *Server) sendBatch(
	ctx context.Context, c *call, t *task.Task, after uint64, ends func(provenance.TaskState) bool, send func(a2aconv.Event) error,
) (reached uint64, ended bool, err error) {
	var b batch
	err = c.held.Run(ctx, func(meter *memory.Meter) (err error) {
		b, err = s.view(c, t, meter).batchAfter(after, ends)
		return err
	})
	for i := 0; i < len(b.updates) && err == nil; i++ {
		if b.reached == t.Events && i == len(b.updates)-1 {
			c.given = append(c.given, t)
		}
		err = send(b.updates[i])
	}
	return b.reached, b.ends, err
}

func noMessage() *failure {
	return fail(a2a.ErrInvalidParams, "Give a message with a messageId and at least one part.")
}

// checkSend also gives the request a configuration if it has none, and the contents that were lifted out of it.
func checkSend(c *call, r *a2a.SendMessageRequest) *failure {
	if r.Message != nil {
		c.lifted.Restore(r.Message.Parts)
		c.lifted = nil
	}
	if r.Config == nil {
		r.Config = new(a2a.SendMessageConfig)
	}
	switch m := r.Message; {
	case m == nil || m.ID == "" || len(m.Parts) == 0:
		return noMessage()
	case m.Role != a2a.MessageRoleUser:
		return fail(a2a.ErrInvalidParams, "Give the message the user's role.")
	}
	if f := checkHistory(r.Config.HistoryLength); f != nil {
		return f
	}
	return c.check(r.Tenant)
}

// submit stores a request's message. It then lets go of the request and its memory, since the call can go on for
// days: all that is left in r is the configuration's HistoryLength and ReturnImmediately.
func (s *Server) submit(ctx context.Context, c *call, r *a2a.SendMessageRequest) (*task.Task, *failure) {
	if f := checkSend(c, r); f != nil {
		return nil, f
	}
	m := r.Message
	e, err := a2aconv.FromMessage(m)
	if err != nil {
		return nil, fail(a2a.ErrInvalidParams, "Mend the message: %v.", err)
	}
	e.Traceparent, e.Task = c.traceparent, &provenance.TaskRef{
		ID: string(m.TaskID), Context: m.ContextID, OutputModes: r.Config.AcceptedOutputModes,
		Extensions: c.extensions, Metadata: a2aconv.Metadata(r.Metadata),
	}
	for _, id := range m.ReferenceTasks {
		e.Task.References = append(e.Task.References, string(id))
	}
	for _, metadata := range []map[string]any{m.Metadata, r.Metadata} {
		asked, given := metadata[skillKey]
		skill, isText := asked.(string)
		if given && (!isText || e.Task.Skill != "" && skill != e.Task.Skill) {
			return nil, fail(a2a.ErrInvalidParams, "Give the metadata %q once, as the ID of a skill.", skillKey)
		} else if given {
			e.Task.Skill = skill
		}
	}
	submission := relay.Submission{Envelope: e, To: c.agent.ID, Act: uai.ActRequest}
	if r.Config.PushConfig != nil {
		var f *failure
		if submission.Webhook, f = s.webhook(c, r.Config.PushConfig); f != nil {
			return nil, f
		}
	}
	*r = a2a.SendMessageRequest{Config: &a2a.SendMessageConfig{HistoryLength: r.Config.HistoryLength, ReturnImmediately: r.Config.ReturnImmediately}}
	t, fault := s.Relay.Submit(ctx, c.caller, submission)
	c.held.Release()
	c.concerns(t)
	return t, refusedByRelay(fault)
}

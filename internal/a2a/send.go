package a2a

import (
	"context"
	"iter"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/relay"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// skillKey is the key in a message's or a request's metadata that asks for a skill.
const skillKey = "skill"

// SendMessage opens or continues a task, and by default waits until that has ended
// or waits for the caller.
func (s *Server) SendMessage(ctx context.Context, r *a2a.SendMessageRequest) (a2a.SendMessageResult, error) {
	c := callOf(ctx)
	if c.agent == nil {
		reply, f := s.answerSearch(c, r)
		return reply, c.end(f)
	}
	t, f := s.submit(ctx, c, r)
	ctx, cancel := leased(ctx)
	defer cancel()
	for f == nil && !r.Config.ReturnImmediately && !t.State.Settled() {
		var err error
		if t, err = s.Relay.Await(ctx, c.caller, t); err != nil {
			f = interrupted(err)
		}
	}
	if f != nil {
		return nil, c.end(f)
	}
	shown, f := s.view(t, c.legacy).task(t.Events, r.Config.HistoryLength, true)
	return shown, c.end(f)
}

// SendStreamingMessage is SendMessage with the task first, and then its events.
func (s *Server) SendStreamingMessage(ctx context.Context, r *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		c := callOf(ctx)
		if c.agent == nil {
			yield(s.SendMessage(ctx, r))
		} else if t, f := s.submit(ctx, c, r); f != nil {
			yield(nil, c.end(f))
		} else {
			s.stream(ctx, c, t, r.Config.HistoryLength, provenance.TaskState.Settled, yield)
		}
	}
}

// SubscribeToTask gives a task and then its events, through any questions to its
// end.
func (s *Server) SubscribeToTask(ctx context.Context, r *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		c := callOf(ctx)
		t, f := s.ownTask(ctx, c, r.Tenant, r.ID)
		if f == nil && t.State.Final() {
			f = fail(a2a.ErrUnsupportedOperation, "Get the task instead: it has ended, as %s.", t.State)
		}
		if f != nil {
			yield(nil, c.end(f))
			return
		}
		s.stream(ctx, c, t, nil, provenance.TaskState.Final, yield)
	}
}

// stream yields the task as it stands, and then each event until one leaves it in
// a state that is the last.
func (s *Server) stream(
	ctx context.Context, c *call, t *task.Task, history *int, last func(provenance.TaskState) bool, yield func(a2a.Event, error) bool,
) {
	ctx, cancel := leased(ctx)
	defer cancel()
	v := s.view(t, c.legacy)
	first, f := v.task(t.Events, history, true)
	if f != nil {
		yield(nil, c.end(f))
		return
	}
	if !yield(first, nil) || last(t.State) {
		return
	}
	for {
		next, err := s.Relay.Await(ctx, c.caller, t)
		if err != nil {
			yield(nil, interrupted(err))
			return
		}
		for e, f := range v.events(t.Events, next.Events) {
			if f != nil {
				yield(nil, f)
				return
			}
			for _, update := range v.updates(e) {
				if !yield(update, nil) {
					return
				}
			}
			if last(e.State) {
				return
			}
		}
		t = next
	}
}

func noMessage() *failure {
	return fail(a2a.ErrInvalidParams, "Give a message with a messageId and at least one part.")
}

// checkSend also gives the request a configuration, if it has none.
func checkSend(c *call, r *a2a.SendMessageRequest) *failure {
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
	t, fault := s.Relay.Submit(ctx, c.caller, submission)
	c.concerns(t)
	return t, refusedByRelay(fault)
}

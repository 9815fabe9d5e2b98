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

// SendMessage opens or continues a task, and by default waits until that has ended
// or waits for the caller.
func (s *Server) SendMessage(ctx context.Context, r *sendRequest) (a2aconv.Event, error) {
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
	for !r.returnImmediately && !t.State.Settled() {
		var err error
		if t, err = s.Relay.Await(ctx, c.caller, t); err != nil {
			return nil, err
		}
	}
	return s.show(ctx, c, t, r.historyLength)
}

// SendStreamingMessage is SendMessage with the task first, and then its events.
func (s *Server) SendStreamingMessage(ctx context.Context, r *sendRequest, send func(a2aconv.Event) error) error {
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
	return s.stream(ctx, c, t, r.historyLength, provenance.TaskState.Settled, send)
}

// SubscribeToTask gives a task and then its events, through any questions to its
// end.
func (s *Server) SubscribeToTask(ctx context.Context, r *taskRequest, send func(a2aconv.Event) error) error {
	c := callOf(ctx)
	t, f := s.ownTask(ctx, c, r.tenant, r.id)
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

// submit stores a request's message. It then lets go of the message and its memory, since the call can go on for days.
func (s *Server) submit(ctx context.Context, c *call, r *sendRequest) (*task.Task, *failure) {
	if f := c.check(r.tenant); f != nil {
		return nil, f
	}
	submission := relay.Submission{Envelope: r.envelope, To: c.agent.ID, Act: uai.ActRequest}
	submission.Traceparent, submission.Task.Extensions = c.traceparent, c.extensions
	if r.webhook != nil {
		var f *failure
		submission.Webhook, f = s.webhook(c, r.webhook)
		if f != nil {
			return nil, f
		}
	}
	r.envelope, r.webhook = provenance.Envelope{}, nil
	t, fault := s.Relay.Submit(ctx, c.caller, submission)
	c.held.Release()
	c.concerns(t)
	return t, refusedByRelay(fault)
}

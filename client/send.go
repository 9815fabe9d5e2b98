package client

import (
	"context"
	"errors"
	"fmt"
	"io"

	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/observe/spans"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// ErrMayBeStored is joined to the error of an envelope that had gone out on a
// stream that broke. Even a refusal is then the answer to the resend alone.
var ErrMayBeStored = errors.New("an earlier attempt may have been stored")

// Send sends a message and waits until the gateway has it on disk.
//
// A refusal is a [*uai.Error]. The message may be stored all the same if the
// error is uai.Busy, [ErrMayBeStored] or the context's: to try again safely, send
// the same bytes in an envelope with the receipt's ID. For a group or a broadcast
// the error is nil if any member got a copy, and the receipt tells of each.
func (c *Client) Send(ctx context.Context, m *uai.Message) (provenance.Receipt, error) {
	encoded, err := c.Encode(m)
	if err != nil {
		return provenance.Receipt{}, err
	}
	return c.SendEnvelope(ctx, provenance.Envelope{Message: encoded})
}

// Answer sends a reply to a delivery, within its task if it is in one.
func (c *Client) Answer(ctx context.Context, d *Delivery, m *uai.Message, parts ...provenance.Part) (receipt provenance.Receipt, err error) {
	e := provenance.Envelope{Parts: parts}
	e.SetTraceContext(answering(ctx, d))
	if d.Task != nil {
		e.Task = &provenance.TaskRef{ID: d.Task.ID}
		if d.Task.Agent == c.ID() {
			ctx = asAgent(ctx)
		}
	}
	if e.Message, err = c.Encode(m); err != nil {
		return receipt, err
	}
	return c.SendEnvelope(ctx, e)
}

// Encode returns a message as [Client.Send] sends it, which is signed if the
// client has a signing key.
func (c *Client) Encode(m *uai.Message) ([]byte, error) {
	encoded, err := m.Encode()
	if err != nil || c.options.SigningKey == nil {
		return encoded, err
	}
	return uai.Sign(encoded, c.options.SigningKey)
}

// SendEnvelope is [Client.Send] for a message as bytes, with an ID of the
// caller's choice or with parts. The envelope's bytes must not change afterwards.
func (c *Client) SendEnvelope(ctx context.Context, e provenance.Envelope) (provenance.Receipt, error) {
	return c.Post(ctx, e).Wait()
}

// Post is [Client.SendEnvelope] without the wait, so that one goroutine can keep
// many envelopes in flight, in order. It blocks while 4,096 of them, or 32 MiB,
// have no receipt. Once ctx ends the envelope is not sent, or not sent again.
func (c *Client) Post(ctx context.Context, e provenance.Envelope) *Pending {
	return c.post(ctx, e, nil)
}

// stepOptions go beside an envelope in a task, in the protocol's fields of these names.
type stepOptions struct {
	follows string
	note    []byte
}

// post is [Client.Post] with options, which may be nil.
func (c *Client) post(ctx context.Context, e provenance.Envelope, step *stepOptions) *Pending {
	if e.ID == "" {
		e.ID = c.outbox.newID()
	}
	span := c.traceSending(ctx, &e)
	p := &Pending{ctx: ctx, span: span, envelope: e, step: step, outbox: c.outbox, done: make(chan struct{})}
	var fault *uai.Error
	if p.token, fault = c.userToken(ctx); fault != nil {
		p.finish(provenance.Receipt{Refusal: fault}, nil)
	} else {
		c.outbox.add(p)
	}
	return p
}

// A Pending is an envelope that was posted.
type Pending struct {
	ctx      context.Context
	span     *spans.Span
	envelope provenance.Envelope
	step     *stepOptions // or nil
	token    string       // a user's, or empty
	outbox   *outbox
	orphaned bool // it went out on a stream that gave no receipt; guarded by outbox.mu

	done    chan struct{}
	receipt provenance.Receipt
	err     error
}

// Wait returns what [Client.Send] would.
func (p *Pending) Wait() (provenance.Receipt, error) {
	if !chans.Closed(p.done) { // which is far cheaper than a select
		chans.Receive(p.ctx, p.done)
	}
	if chans.Closed(p.done) {
		return p.receipt, p.err
	}
	return provenance.Receipt{ID: p.envelope.ID}, p.outbox.whyWaiting(context.Cause(p.ctx))
}

func (p *Pending) finish(receipt provenance.Receipt, err error) {
	receipt.ID = p.envelope.ID
	if receipt.Refusal != nil {
		err = receipt.Refusal
	}
	if err != nil && p.orphaned {
		err = fmt.Errorf("%w (%w)", err, ErrMayBeStored)
	}
	p.receipt, p.err = receipt, err
	p.span.End(err)
	close(p.done)
}

// sendLoop keeps a stream open from the first envelope on, and opens another
// whenever there is something to send and none.
func (c *Client) sendLoop() {
	for chans.Receive(c.open, c.outbox.added) {
		err := c.retry(c.open, func(ctx context.Context) error {
			waiting := c.outbox.rewind()
			if !waiting {
				return nil
			}
			s, err := c.connect(ctx, &pb.Hello{})
			c.outbox.setConnectError(err)
			if err != nil {
				return err
			}
			defer s.close()
			defer s.queue.End()
			s.workers.Go(func() { c.writeEnvelopes(s) })
			err = c.readReceipts(s)
			if errors.Is(err, io.EOF) && s.connection.replaced() {
				return errMoved
			}
			return streamLost{err}
		})
		if err != nil {
			c.outbox.fail(err, false)
		}
	}
}

// writeEnvelopes sends the outbox's envelopes on a stream until the stream ends or its connection is replaced. It then
// closes only the sending side, so that every receipt is in before anything goes out on the next connection.
func (c *Client) writeEnvelopes(s *stream) {
	// An envelope that the gateway would refuse is refused here, since gRPC ends a stream that carries a frame past its size limit.
	check := func(e *provenance.Envelope) *uai.Error {
		welcome := s.welcome.Load()
		fault := uai.Limits{Size: welcome.MaxMessageSize}.CheckSize(len(e.Message))
		if fault == nil {
			fault = e.Check(welcome.MaxEnvelopeSize)
		}
		if fault != nil {
			fault.To = c.ID()
		}
		return fault
	}
	defer s.queue.CloseSend()
	for s.ctx.Err() == nil && !s.connection.replaced() {
		if envelopes := c.outbox.nextFrame(check); len(envelopes) > 0 {
			s.queue.Send(&pb.ConnectRequest{Envelopes: envelopes})
			continue
		}
		select {
		case <-c.outbox.added:
		case <-s.connection.current.Done():
		case <-s.ctx.Done():
		}
	}
}

func (c *Client) readReceipts(s *stream) error {
	for {
		frame, err := s.recv()
		if err != nil {
			return err
		}
		for _, receipt := range s.queue.Take(frame.GetReceipts()) {
			expected := c.outbox.answer(wire.ToReceipt(receipt))
			if !expected {
				return fmt.Errorf("the gateway sent a receipt out of turn, for %q", receipt.GetId())
			}
		}
	}
}

// traceSending gives an envelope the trace and the baggage of ctx, each unless it has its own. An ill-formed trace
// context is left as it is, for the envelope's check to refuse. It returns the span of the sending, or nil.
func (c *Client) traceSending(ctx context.Context, e *provenance.Envelope) *spans.Span {
	given := e.TraceContext().Or(spans.Of(ctx))
	e.SetTraceContext(given)
	if c.options.Tracer == nil || given.Check() != nil {
		return nil
	}
	_, span := spans.Start(spans.Under(ctx, given), c.options.Tracer, "send", trace.SpanKindProducer, c.profile.Name)
	span.About(e)
	e.SetTraceContext(span.Continue(given))
	return span
}

// answering returns the trace context of an answer, which keeps the trace and the baggage of
// its delivery if it is sent with a context that has none.
func answering(ctx context.Context, d *Delivery) provenance.TraceContext {
	return spans.Of(ctx).Or(d.Envelope.TraceContext())
}

package admission

import (
	"context"
	"log/slog"

	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/internal/observe/audit"
	"github.com/uaigateway/uai-gateway/internal/observe/spans"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file tells the audit log and the tracer of each decision. An envelope is stored under the span of its acceptance, so
// that a trace needs no memory until the delivery, and outlasts a restart. Without a tracer an envelope stays as it came.

// begin notes the envelope's ID and starts its span. It leaves an ill-formed trace context as it is, for the checks to refuse. A trace that
// is not sampled is passed on only in a task, where more spans would follow, since most mail under load is outside tasks.
func (c *candidate) begin() {
	if len(c.ID) <= provenance.MaxIDSize {
		c.decision.ID = c.ID
	}
	given := c.TraceContext()
	if given.Traceparent == "" && given.Tracestate != "" && given.Check() == nil {
		c.Tracestate = "" // as W3C Trace Context requires
	}
	if c.Tracer == nil {
		return
	}
	_, span := spans.Start(spans.Under(context.Background(), given), c.Tracer, "accept", trace.SpanKindServer, c.decision.caller.Name)
	c.decision.span = span
	if (span.Recorded() || c.Task != nil) && given.Check() == nil {
		c.continueTrace(span)
	}
}

// continueTraceToPeer gives a trace context to mail for a peer that has none, so that the next gateway follows this one's decision not to sample it.
func (c *candidate) continueTraceToPeer() {
	if span := c.decision.span; span != nil && c.Traceparent == "" && c.caller.ID != uai.Gateway && c.snapshot.PeerOf(c.message.Receiver) != nil {
		c.continueTrace(span)
	}
}

func (c *candidate) continueTrace(span *spans.Span) {
	c.SetTraceContext(span.Continue(c.TraceContext()))
	c.Encoded = nil
}

// record ends an envelope's span. It writes an audit event for each refusal, and for an envelope stored on behalf of a user.
func (b *batch) record(ctx context.Context, d *decision) {
	b.endSpan(d)
	event := func(to uai.ID) audit.Event {
		return audit.Event{Kind: audit.Delegated, Agent: d.caller.Name, Certificate: d.caller.Serial, User: d.caller.User, To: b.snapshot.NameOf(to), ID: d.ID}
	}
	for _, o := range d.Outcomes {
		if o.Refusal != nil {
			b.Audit.Record(event(o.Receiver).Because(o.Refusal))
		}
	}
	if d.Refusal == nil {
		if d.caller.User != (provenance.User{}) && !d.Duplicate {
			b.Audit.Record(event(d.receiver))
		}
		return
	}
	if len(d.Outcomes) == 0 {
		b.Audit.Record(event(d.receiver).Because(d.Refusal))
	}
	b.Log.LogAttrs(ctx, slog.LevelDebug, "refused a message", slog.String("agent", d.caller.Name), slog.String("id", d.ID), slog.Any("error", d.Refusal))
}

func (b *batch) endSpan(d *decision) {
	s := d.span
	if !s.Recorded() {
		return
	}
	s.Set(spans.MessageID, d.ID)
	s.Set(spans.Receiver, b.snapshot.NameOf(d.receiver))
	if d.trace != (uai.TraceID{}) {
		s.Set(spans.Trace, d.trace.String())
	}
	if d.step != nil {
		s.Set(spans.Task, d.step.ID)
	}
	switch {
	case d.Refusal != nil:
		s.Set(spans.Outcome, "refused")
		s.Fail(spans.ClassName(d.Refusal.Class))
	case d.Duplicate:
		s.Set(spans.Outcome, "duplicate")
	default:
		s.Set(spans.Outcome, "accepted")
	}
	s.End(nil)
}

package client

import (
	"cmp"
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/internal/spans"
	"github.com/uaigateway/uai-gateway/provenance"
)

// traceSending puts an envelope into the trace of ctx, unless it names one itself.
func (c *Client) traceSending(ctx context.Context, e *provenance.Envelope) *spans.Span {
	if e.Traceparent == "" {
		e.Traceparent = spans.Traceparent(ctx)
	}
	if c.options.Tracer == nil || e.Traceparent != "" && !provenance.IsTraceparent(e.Traceparent) {
		return nil
	}
	_, span := spans.Start(spans.Under(ctx, e.Traceparent), c.options.Tracer, "send", trace.SpanKindProducer, c.profile.Name)
	span.About(e)
	e.Traceparent = span.Or(e.Traceparent)
	return span
}

// traceHandling runs a handler in the trace of its delivery.
func (c *Client) traceHandling(ctx context.Context, d *Delivery, handle Handler) error {
	ctx, span := spans.Start(spans.Under(ctx, d.Envelope.Traceparent), c.options.Tracer, "process", trace.SpanKindConsumer, c.profile.Name)
	span.About(&d.Envelope)
	err := handle(ctx, d)
	span.End(err)
	return err
}

// answering returns the traceparent of an answer, which stays in the trace of its delivery
// even if it is sent with a context that is in none.
func answering(ctx context.Context, d *Delivery) string {
	return cmp.Or(spans.Traceparent(ctx), d.Envelope.Traceparent)
}

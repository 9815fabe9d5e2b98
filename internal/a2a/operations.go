package a2a

import (
	"context"
	"iter"
	"runtime/debug"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/spans"
)

// Every binding calls the same operations, with the SDK's types between their JSON
// and the handlers. The SDK's own HTTP handlers are not used: they round numbers and
// request IDs, and answer some bad requests with a panic, a stream or plain text.

// An operation reads its parameters and sends its results: one, unless it streams.
type operation struct {
	name    string
	streams bool
	run     func(ctx context.Context, params []byte, send func(result any) error) error
}

// currentOperations returns those of version 1.0, by their names.
func (s *Server) currentOperations() map[string]operation {
	event := func(e a2a.Event) any { return a2a.StreamResponse{Event: e} }
	send := readSend(read[a2a.SendMessageRequest])
	return map[string]operation{
		"SendMessage":          single(send, s.SendMessage, func(r a2a.SendMessageResult) any { return event(r) }),
		"SendStreamingMessage": streaming(send, s.SendStreamingMessage, event),
		"SubscribeToTask":      streaming(read, s.SubscribeToTask, event),
		"GetTask":              single(read, s.GetTask, asItIs),
		"ListTasks":            single(readList, s.ListTasks, asItIs),
		"CancelTask":           single(readCancel(read), s.CancelTask, asItIs),
		"GetExtendedAgentCard": single(read, s.GetExtendedAgentCard, asItIs),

		"CreateTaskPushNotificationConfig": single(read, s.CreateTaskPushConfig, asItIs),
		"GetTaskPushNotificationConfig":    single(read, s.GetTaskPushConfig, asItIs),
		"ListTaskPushNotificationConfigs":  single(read, s.ListTaskPushConfigs, asItIs),
		"DeleteTaskPushNotificationConfig": single(read, s.deleteWebhook, asItIs),
	}
}

func named(operations map[string]operation) map[string]operation {
	for name, op := range operations {
		op.name = name
		operations[name] = op
	}
	return operations
}

func asItIs[Result any](result Result) Result { return result }

func (s *Server) deleteWebhook(ctx context.Context, r *a2a.DeleteTaskPushConfigRequest) (struct{}, error) {
	return struct{}{}, s.DeleteTaskPushConfig(ctx, r)
}

func single[Request, Result, Shown any](
	read reader[Request], handle func(context.Context, *Request) (Result, error), show func(Result) Shown,
) operation {
	return operation{run: func(ctx context.Context, params []byte, send func(any) error) error {
		request, f := read(params)
		if f != nil {
			return f
		}
		result, err := handle(ctx, request)
		if err != nil {
			return err
		}
		return send(show(result))
	}}
}

func streaming[Request any](read reader[Request], handle func(context.Context, *Request) iter.Seq2[a2a.Event, error], show func(a2a.Event) any) operation {
	return operation{streams: true, run: func(ctx context.Context, params []byte, send func(any) error) error {
		request, f := read(params)
		if f != nil {
			return f
		}
		for event, err := range handle(ctx, request) {
			if err == nil {
				err = send(show(event))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}}
}

// perform runs an operation, and sends each result as JSON.
func (s *Server) perform(ctx context.Context, c *call, op operation, params []byte, send func(result []byte) error) (f *failure) {
	_, span := spans.Start(spans.Under(context.Background(), c.traceparent), s.Relay.Tracer, "a2a", trace.SpanKindServer, c.caller.Name)
	c.traceparent, c.span = span.Or(c.traceparent), span
	if span.Set(spans.Operation, op.name); c.agent != nil {
		span.Set(spans.Receiver, c.agent.Name)
	}
	defer func() {
		if f != nil {
			span.Fail(strings.ToLower(a2a.ErrorReason(f.kind)))
		}
		span.End(nil)
	}()
	defer func() {
		if cause := recover(); cause != nil { // which under gRPC would end the process
			s.Log.Error("an A2A call has panicked", "cause", cause, "stack", string(debug.Stack()))
			f = fail(a2a.ErrInternalError, "Tell the operator: the call has failed within the gateway.")
		}
	}()
	if fault := c.caller.Expired(); fault != nil { // while the request was on its way
		return unauthenticated(fault).audit(ctx)
	}
	if len(params) == 0 {
		params = []byte("{}")
	}
	if err := op.run(context.WithValue(ctx, callKey{}, c), params, func(result any) error {
		return send(a2aconv.JSON(result))
	}); err != nil {
		return interrupted(err).audit(ctx)
	}
	return nil
}

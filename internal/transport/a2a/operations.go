package a2a

import (
	"context"
	"runtime/debug"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/memory/grpcmem"
	"github.com/uaigateway/uai-gateway/internal/observe/spans"
)

// Every binding calls the same operations, which read their parameters from JSON. The SDK's own HTTP handlers are
// not used: they round numbers and request IDs, and answer some bad requests with a panic, a stream or plain text.

// An operation reads its parameters and gives its results to [call.send]: one, unless it streams.
type operation struct {
	name, legacyName string // in version 1.0, and in 0.3 if that has it
	streams          bool
	run              runner
}

type runner = func(ctx context.Context, c *call, params *a2aconv.Field) error

func (s *Server) operations() []operation {
	return []operation{
		{"SendMessage", "message/send", false, handler(readSend, s.sendMessage)},
		{"SendStreamingMessage", "message/stream", true, handler(readSend, s.sendMessage)},
		{"SubscribeToTask", "tasks/resubscribe", true, handler(readTask, s.subscribeToTask)},
		{"GetTask", "tasks/get", false, handler(readTask, s.getTask)},
		{"ListTasks", "", false, handler(readList, s.listTasks)},
		{"CancelTask", "tasks/cancel", false, handler(readTask, s.cancelTask)},
		{"GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard", false, handler(readTenant, s.getExtendedAgentCard)},

		{"CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set", false, s.onWebhooks(readWebhookToCreate, s.createWebhook)},
		{"GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get", false, s.onWebhooks(readWebhook, getWebhook)},
		{"ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list", false, s.onWebhooks(readWebhookList, listWebhooks)},
		{"DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete", false, s.onWebhooks(readWebhook, s.deleteWebhook)},
	}
}

// handler makes a runner that reads an operation's parameters with read, and passes them to handle. If
// read records a fault in the parameters' document, the call is refused instead.
func handler[Request any](read func(*call, *a2aconv.Field) Request, handle func(context.Context, *call, Request) error) runner {
	return func(ctx context.Context, c *call, params *a2aconv.Field) error {
		request := read(c, params)
		c.lifted = nil
		if err := params.Err(); err != nil {
			return invalidParams(err)
		}
		return handle(ctx, c, request)
	}
}

// perform runs an operation, or for a call that brings a cursor goes on from there, and sends each result.
func (s *Server) perform(ctx context.Context, c *call, op operation, params *a2aconv.Field, send func(...result) error) (f *failure) {
	c.op = op
	_, span := spans.Start(spans.Under(context.Background(), c.trace), s.Core.Tracer, "a2a", trace.SpanKindServer, c.caller.Name)
	c.trace, c.span = span.Continue(c.trace), span
	span.Set(spans.Operation, c.method())
	if c.agent != nil {
		span.Set(spans.Receiver, c.agent.Name)
	}
	defer func() {
		if f != nil {
			span.Fail(strings.ToLower(a2a.ErrorReason(f.Kind)))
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
	c.send = func(results ...result) error {
		if err := send(results...); err != nil {
			return err
		}
		s.markGiven(ctx, c)
		return nil
	}
	if c.cursor != "" {
		op.run = s.resume
	}
	if err := op.run(ctx, c, params); err != nil {
		return interrupted(err).audit(ctx)
	}
	return nil
}

// markGiven records that the caller has the results which it was just sent, unless it has gone. gRPC has only queued
// them by now, so over gRPC the record is made once they are written.
func (s *Server) markGiven(ctx context.Context, c *call) {
	for _, t := range c.toMarkGiven {
		switch {
		case !t.State.Final():
		case c.overGRPC:
			grpcmem.CallOf(ctx).AfterTaken(func() { s.Core.Tasks.ResultGiven(c.caller, t) })
		case ctx.Err() == nil:
			s.Core.Tasks.ResultGiven(c.caller, t)
		}
	}
	c.toMarkGiven = nil
}

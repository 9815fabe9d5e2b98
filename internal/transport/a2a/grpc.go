package a2a

import (
	"context"
	"errors"
	"path"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/transport/listener"
)

// GRPC returns the gRPC binding, for a server that gives each call its
// authenticated [listener.Call], its [grpcmem.Call] and its [memory.Reservation]. The tenant is the agent's name.
func (s *Server) GRPC() a2apb.A2AServiceServer { return grpcBinding{server: s} }

type grpcBinding struct {
	a2apb.UnimplementedA2AServiceServer
	server *Server
}

type tenanted interface {
	proto.Message
	GetTenant() string
}

// perform runs the operation that has the name of the call's method. It empties the request, which
// would otherwise be kept for as long as the call lasts.
func (b grpcBinding) perform(ctx context.Context, from tenanted, send func(result) error) error {
	s := b.server
	c, f := s.begin(ctx, listener.CallOf(ctx).Caller, from.GetTenant(), func(name string) []string { return metadata.ValueFromIncomingContext(ctx, name) }, false)
	if f != nil {
		return f
	}
	c.overGRPC, c.held = true, memory.ReservationOf(ctx)
	if sending, ok := from.(*a2apb.SendMessageRequest); ok {
		c.lifted = a2aconv.LiftProto(sending)
	}
	params, err := a2aconv.FromProto(from)
	proto.Reset(from)
	if err != nil {
		return invalidParams(err)
	}
	if len(c.extensions) > 0 {
		_ = grpc.SetTrailer(ctx, metadata.MD{"a2a-extensions": c.extensions}) // the call has ended
	}
	method, _ := grpc.Method(ctx)
	sendEach := func(results ...result) (err error) {
		for i := 0; i < len(results) && err == nil; i++ {
			err = send(results[i])
		}
		return err
	}
	if f := s.perform(ctx, c, s.current[path.Base(method)], a2aconv.ReadDocument(params), sendEach); f != nil {
		return f
	}
	return nil
}

// inconvertible returns the failure for an answer that has no form in protobuf, or nil for nil.
func inconvertible(err error) error {
	inexact, isInexact := errors.AsType[*a2aconv.InexactError](err)
	switch {
	case err == nil:
		return nil
	case isInexact:
		return fail(a2a.ErrUnsupportedOperation, "The answer cannot be given here: %v.", inexact)
	case errors.Is(err, a2aconv.ErrTooManyValues):
		return fail(a2a.ErrUnsupportedOperation, "Use JSON-RPC or HTTP+JSON: over gRPC an answer has at most %d JSON values.", a2aconv.MaxProtoValues)
	}
	return fail(a2a.ErrUnsupportedOperation, "Use JSON-RPC or HTTP+JSON: the answer has JSON that protobuf cannot hold.")
}

// built runs an operation whose one result is of the kind Result, and returns what build makes of that.
func built[Result result, Response any](
	ctx context.Context, b grpcBinding, from tenanted, build func(*a2aconv.ProtoBuilder, Result) Response,
) (response Response, err error) {
	err = b.perform(ctx, from, func(r result) error {
		var builder a2aconv.ProtoBuilder
		response = build(&builder, r.(Result))
		return inconvertible(builder.Err)
	})
	return response, err
}

// unary runs an operation whose result is JSON.
func unary[Response proto.Message](ctx context.Context, b grpcBinding, from tenanted, into Response) (Response, error) {
	return built(ctx, b, from, func(builder *a2aconv.ProtoBuilder, r jsonResult) Response {
		builder.Err = a2aconv.ToProto(r, into)
		return into
	})
}

func buildTask(builder *a2aconv.ProtoBuilder, r taskResult) *a2apb.Task { return builder.Task(r.Task) }

func (b grpcBinding) stream(from tenanted, to grpc.ServerStreamingServer[a2apb.StreamResponse]) error {
	return b.perform(to.Context(), from, func(r result) error {
		var builder a2aconv.ProtoBuilder
		event := builder.Event(r.(eventResult).Event)
		if builder.Err != nil {
			return inconvertible(builder.Err)
		}
		return to.Send(event)
	})
}

func (b grpcBinding) SendMessage(ctx context.Context, r *a2apb.SendMessageRequest) (*a2apb.SendMessageResponse, error) {
	return built(ctx, b, r, func(builder *a2aconv.ProtoBuilder, r eventResult) *a2apb.SendMessageResponse {
		event := builder.Event(r.Event)
		if reply := event.GetMessage(); reply != nil {
			return &a2apb.SendMessageResponse{Payload: &a2apb.SendMessageResponse_Message{Message: reply}}
		}
		return &a2apb.SendMessageResponse{Payload: &a2apb.SendMessageResponse_Task{Task: event.GetTask()}}
	})
}

func (b grpcBinding) SendStreamingMessage(r *a2apb.SendMessageRequest, to grpc.ServerStreamingServer[a2apb.StreamResponse]) error {
	return b.stream(r, to)
}

func (b grpcBinding) SubscribeToTask(r *a2apb.SubscribeToTaskRequest, to grpc.ServerStreamingServer[a2apb.StreamResponse]) error {
	return b.stream(r, to)
}

func (b grpcBinding) GetTask(ctx context.Context, r *a2apb.GetTaskRequest) (*a2apb.Task, error) {
	return built(ctx, b, r, buildTask)
}

func (b grpcBinding) ListTasks(ctx context.Context, r *a2apb.ListTasksRequest) (*a2apb.ListTasksResponse, error) {
	return built(ctx, b, r, func(builder *a2aconv.ProtoBuilder, r pageResult) *a2apb.ListTasksResponse {
		return builder.TaskPage(r.TaskPage)
	})
}

func (b grpcBinding) CancelTask(ctx context.Context, r *a2apb.CancelTaskRequest) (*a2apb.Task, error) {
	return built(ctx, b, r, buildTask)
}

func (b grpcBinding) CreateTaskPushNotificationConfig(ctx context.Context, r *a2apb.TaskPushNotificationConfig) (*a2apb.TaskPushNotificationConfig, error) {
	return unary(ctx, b, r, new(a2apb.TaskPushNotificationConfig))
}

func (b grpcBinding) GetTaskPushNotificationConfig(ctx context.Context, r *a2apb.GetTaskPushNotificationConfigRequest) (*a2apb.TaskPushNotificationConfig, error) {
	return unary(ctx, b, r, new(a2apb.TaskPushNotificationConfig))
}

func (b grpcBinding) ListTaskPushNotificationConfigs(
	ctx context.Context, r *a2apb.ListTaskPushNotificationConfigsRequest,
) (*a2apb.ListTaskPushNotificationConfigsResponse, error) {
	return unary(ctx, b, r, new(a2apb.ListTaskPushNotificationConfigsResponse))
}

func (b grpcBinding) DeleteTaskPushNotificationConfig(ctx context.Context, r *a2apb.DeleteTaskPushNotificationConfigRequest) (*emptypb.Empty, error) {
	return unary(ctx, b, r, new(emptypb.Empty))
}

func (b grpcBinding) GetExtendedAgentCard(ctx context.Context, r *a2apb.GetExtendedAgentCardRequest) (*a2apb.AgentCard, error) {
	return unary(ctx, b, r, new(a2apb.AgentCard))
}

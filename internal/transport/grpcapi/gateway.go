package grpcapi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"

	"google.golang.org/grpc/status"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/admission"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/observe/inspect"
	"github.com/uaigateway/uai-gateway/internal/store"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

type gatewayService struct {
	pb.UnimplementedGatewayServer
	server *Server
}

// submission prepares an envelope for admission. If the envelope has a token of its own, the submission's caller comes from that token.
func (s *Server) submission(ctx context.Context, caller *auth.Caller, sent wire.Sent) admission.Submission {
	e := sent.Decoded
	submission := admission.Submission{Envelope: sent.Envelope(), Encoded: sent.Plain, Caller: caller, Follows: e.GetFollows(), Note: e.GetNote()}
	if e.GetToken() != "" {
		submission.Caller, submission.Refusal = s.Guard.Auth.Again(ctx, caller, e.GetToken())
	}
	if submission.Refusal != nil {
		submission.Caller = caller
	}
	return submission
}

func (g *gatewayService) Send(ctx context.Context, r *pb.SendRequest) (*pb.SendResponse, error) {
	receipt := g.server.Core.Admission.Accept(ctx, []admission.Submission{g.server.submission(ctx, auth.CallerOf(ctx), wire.Sent{Decoded: r.GetEnvelope()})})[0]
	if receipt.Refusal != nil {
		return nil, audited{wire.Status(receipt.Refusal)}
	}
	return &pb.SendResponse{Receipt: wire.FromReceipt(&receipt)}, nil
}

func (g *gatewayService) Negotiate(ctx context.Context, r *pb.NegotiateRequest) (*pb.NegotiateResponse, error) {
	terms, fault := g.server.Core.Admission.Negotiate(auth.CallerOf(ctx), r.GetCapabilities())
	if fault != nil {
		return nil, wire.Status(fault)
	}
	return &pb.NegotiateResponse{Terms: terms}, nil
}

func (g *gatewayService) Register(ctx context.Context, r *pb.RegisterRequest) (*pb.RegisterResponse, error) {
	listing, fault := g.server.Core.Registry.RegisterCard(ctx, auth.CallerOf(ctx), wire.ToCard(r.GetCard()))
	if fault != nil {
		return nil, wire.Status(fault)
	}
	return &pb.RegisterResponse{Listing: wire.FromListings(listing)[0]}, nil
}

func (g *gatewayService) Discover(ctx context.Context, r *pb.DiscoverRequest) (*pb.DiscoverResponse, error) {
	page, next, fault := g.server.Core.Discovery.Find(auth.CallerOf(ctx), wire.ToQuery(r.GetQuery()), r.GetPageToken(), int(r.GetPageSize()))
	if fault != nil {
		return nil, wire.Status(fault)
	}
	return &pb.DiscoverResponse{Agents: wire.FromListings(page...), NextPageToken: next}, nil
}

func (g *gatewayService) Watch(r *pb.WatchRequest, stream pb.Gateway_WatchServer) error {
	send := func(changes wire.Changes) error { return stream.Send(wire.FromChanges(changes)) }
	return g.server.Core.Discovery.Watch(stream.Context(), auth.CallerOf(stream.Context()), wire.ToQuery(r.GetQuery()), send)
}

func (g *gatewayService) Inspect(ctx context.Context, r *pb.InspectRequest) (*pb.InspectResponse, error) {
	found, fault := inspect.Inspect(ctx, g.server.Core, auth.CallerOf(ctx), r)
	if fault != nil {
		return nil, wire.Status(fault)
	}
	return found, nil
}

func (g *gatewayService) NoteTask(ctx context.Context, r *pb.NoteTaskRequest) (*pb.NoteTaskResponse, error) {
	if fault := g.server.Core.Tasks.SetNote(ctx, auth.CallerOf(ctx), r.GetId(), r.GetNote()); fault != nil {
		return nil, wire.Status(fault)
	}
	return new(pb.NoteTaskResponse), nil
}

func (g *gatewayService) ListAuthTasks(ctx context.Context, r *pb.ListAuthTasksRequest) (*pb.ListAuthTasksResponse, error) {
	ids, fault := g.server.Core.Tasks.AwaitingAuth(auth.CallerOf(ctx), r.GetAfter())
	if fault != nil {
		return nil, wire.Status(fault)
	}
	return &pb.ListAuthTasksResponse{Ids: ids}, nil
}

// Connect keeps the lease, and leaves the stream to a session on other goroutines. Returning is the one way to
// interrupt a stream's Send and Recv, so this goroutine must call neither.
func (g *gatewayService) Connect(stream pb.Gateway_ConnectServer) error {
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	s := &session{server: g.server, call: callOf(ctx), stream: stream, end: end, lease: g.server.Guard.Auth.NewLease(auth.CallerOf(ctx))}
	g.server.sessions.Go(func() { s.run(ctx) })
	s.lease.Keep(ctx, s.endUnauthenticated)
	return statusOf(context.Cause(ctx))
}

// statusOf returns how a stream ends for a cause.
func statusOf(cause error) error {
	if cause == nil || errors.Is(cause, io.EOF) {
		return nil
	}
	if refusal, ok := errors.AsType[*uai.Error](cause); ok {
		return wire.Status(refusal)
	}
	if _, isStatus := status.FromError(cause); isStatus {
		return cause
	}
	return status.FromContextError(cause).Err()
}

// ReadTask sends a task's log a page at a time, each as it is stored.
func (g *gatewayService) ReadTask(r *pb.ReadTaskRequest, stream pb.Gateway_ReadTaskServer) error {
	ctx, service := stream.Context(), g.server.Core.Tasks
	caller, held := auth.CallerOf(ctx), memory.ReservationOf(ctx)
	t, fault := service.Get(ctx, caller, r.GetId())
	if fault != nil {
		return fault
	}
	after, last := r.GetAfter(), cmp.Or(r.GetLast(), math.MaxUint64)
	for {
		var events []store.Event
		err := held.Run(ctx, func(meter *memory.Meter) (err error) {
			events, _, err = service.Events(t, after, min(t.Events, last), meter)
			return err
		})
		if err != nil {
			return err
		}
		page := &pb.ReadTaskResponse{Task: wire.FromTask(t.For(caller.ID))}
		for _, e := range events {
			page.Events = append(page.Events, &pb.TaskEvent{Number: e.Number, State: pb.TaskState(e.State), Envelope: wire.Undecoded(e.Body)})
			after = e.Number
		}
		hadEvents := len(events) > 0
		err = stream.Send(page)
		held.Release()
		if err != nil {
			return err
		}
		if hadEvents && after == t.Events && t.State.Final() && r.GetLast() == 0 {
			callOf(ctx).AfterTaken(func() { service.ResultGiven(caller, t) })
		}
		if after >= last || after >= t.Events && (t.State.Final() || !r.GetFollow()) {
			return nil
		}
		if after >= t.Events {
			t, err = service.Await(ctx, caller, t)
			if err != nil {
				return err
			}
		}
	}
}

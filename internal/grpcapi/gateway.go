package grpcapi

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/status"

	"github.com/uaigateway/uai-gateway/internal/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
)

type gatewayService struct {
	pb.UnimplementedGatewayServer
	server *Server
}

func (g *gatewayService) Send(ctx context.Context, r *pb.SendRequest) (*pb.SendResponse, error) {
	receipt := g.server.Relay.Accept(ctx, callerOf(ctx), []provenance.Envelope{wire.ToEnvelope(r.GetEnvelope())})[0]
	if receipt.Refusal != nil {
		return nil, wire.Status(receipt.Refusal)
	}
	return &pb.SendResponse{Receipt: wire.FromReceipt(&receipt)}, nil
}

func (g *gatewayService) Negotiate(ctx context.Context, r *pb.NegotiateRequest) (*pb.NegotiateResponse, error) {
	terms, fault := g.server.Relay.Negotiate(callerOf(ctx), r.GetCapabilities())
	if fault != nil {
		return nil, wire.Status(fault)
	}
	return &pb.NegotiateResponse{Terms: terms}, nil
}

// Connect only waits. Returning is the one way to interrupt a stream's Send and
// Recv, so the goroutine that can return must call neither.
func (g *gatewayService) Connect(stream pb.Gateway_ConnectServer) error {
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	s := &session{server: g.server, stream: stream, end: end, intake: newIntake()}
	s.caller.Store(callerOf(ctx))
	g.server.sessions.Go(func() { s.run(ctx) })
	<-ctx.Done()
	cause := context.Cause(ctx)
	if errors.Is(cause, io.EOF) {
		return nil
	}
	if _, isStatus := status.FromError(cause); isStatus {
		return cause
	}
	return status.FromContextError(cause).Err()
}

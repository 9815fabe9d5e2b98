package grpcapi

import (
	"context"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

func (g *gatewayService) Inspect(ctx context.Context, r *pb.InspectRequest) (*pb.InspectResponse, error) {
	found, fault := g.server.Relay.Inspect(auth.CallerOf(ctx), r)
	if fault != nil {
		return nil, wire.Status(fault)
	}
	return found, nil
}

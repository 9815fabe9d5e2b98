package grpcapi

import (
	"context"
	"errors"
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// These calls translate between a message and its readable form, and send nothing. So an
// agent needs no copy of the ontologies, and always has the labels that are in force.

func (g *gatewayService) Compose(ctx context.Context, r *pb.ComposeRequest) (*pb.ComposeResponse, error) {
	snapshot, caller := g.server.Core.Registry.Current(), auth.CallerOf(ctx)
	known, limits := snapshot.NamesKnownTo(caller), snapshot.Limits.Message
	base, fault := parseWithin(r.GetBase(), r.GetReceiverName(), limits)
	if fault != nil {
		fault.Revision = "Mend the base. " + fault.Revision
		return nil, wire.Status(fault)
	}
	known.Also(base.Receiver, r.GetReceiverName())
	draft, fault := snapshot.Readable(caller.ID, known).Translate(r.GetReadable(), r.GetBase(), limits, time.Now())
	if fault != nil {
		return nil, wire.Status(fault.About(base))
	}
	if _, fault := snapshot.ValidIDs.Validate(draft.Message, limits); fault != nil {
		draft.Relocate(fault)
		return nil, wire.Status(fault)
	}
	return &pb.ComposeResponse{Message: draft.Message}, nil
}

func (g *gatewayService) Explain(ctx context.Context, r *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	snapshot, caller := g.server.Core.Registry.Current(), auth.CallerOf(ctx)
	known, limits := snapshot.NamesKnownTo(caller), snapshot.Limits.Message
	limits.Size = max(limits.Size, uai.DefaultLimits().Size) // the limit may have been lowered since the message was accepted
	m, fault := parseWithin(r.GetMessage(), r.GetSenderName(), limits)
	if fault != nil {
		return nil, wire.Status(fault)
	}
	known.Also(m.Sender, r.GetSenderName())
	form, _ := snapshot.Readable(caller.ID, known).JSON(r.GetMessage()) // it was just parsed
	return &pb.ExplainResponse{Readable: form}, nil
}

// parseWithin parses a request's message, and checks the size of that and of the name that comes with it.
func parseWithin(message []byte, name string, limits uai.Limits) (*uai.Message, *uai.Error) {
	if fault := limits.CheckSize(len(message)); fault != nil {
		return nil, fault
	}
	if len(name) > directory.MaxNameSize {
		return nil, uai.Errorf(uai.LimitExceeded, "Keep the name within %d bytes.", directory.MaxNameSize)
	}
	m, err := uai.Parse(message)
	fault, _ := errors.AsType[*uai.Error](err)
	return m, fault
}

func (g *gatewayService) GetOntology(context.Context, *pb.GetOntologyRequest) (*pb.GetOntologyResponse, error) {
	return &pb.GetOntologyResponse{Json: g.server.Core.Registry.Current().Ontology()}, nil
}

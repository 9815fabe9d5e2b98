package sidecar

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/provenance"
)

// relay passes on a call that has one request.
func (s *sidecar) relay(method string, agent agentStream) (failed error) {
	ctx, request, held := agent.Context(), new(opaque), s.accounts.calls.Reservation()
	defer held.Release()
	if err := agent.receive(request, held, true); err != nil {
		return err
	}
	if header, _ := metadata.FromIncomingContext(ctx); strings.Contains(method, a2apb.A2AService_ServiceDesc.ServiceName) {
		given := provenance.ReadTraceContext(header.Get)
		if span := s.traceCall(given); span != nil {
			next := span.Continue(given)
			header.Set("traceparent", next.Traceparent)
			header.Set("tracestate", next.Tracestate)
			ctx = metadata.NewIncomingContext(ctx, header)
			defer func() { span.End(failed) }()
		}
	}
	adapt := s.adapter(method, request)
	out := &outcall{
		hub: s.hub, method: method, given: authorizationOf(ctx), resumer: newResumer(method, request), held: held,
		request: request, written: sync.OnceFunc(held.Detach().Release),
	}
	defer out.written()
	kept := s.accounts.resends.Reservation()
	out.resendable = kept.TryGrow(proto.Size(request))
	response, err := out.call(ctx)
	defer func() { out.line.Release() }()
	request.Reset()
	kept.Release()

	for ; err == nil; response, err = out.next(ctx) {
		if err := pass(ctx, response, out.resumer, adapt, func(m proto.Message) error { return agent.send(m, held) }); err != nil {
			return err
		}
		held.Release()
	}
	if out.stream != nil {
		trailer := metadata.MD{}
		for _, name := range extensionHeaders {
			trailer.Set(name, out.stream.Trailer().Get(name)...)
		}
		agent.SetTrailer(trailer)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return s.hub.explain(err, len(out.given) == 0)
}

// pass sends a response as the agent is to get it, if it is.
func pass(ctx context.Context, response *opaque, resumer resumer, adapt adapter, send func(proto.Message) error) error {
	response, err := resumer.pass(response)
	if response == nil {
		return err
	}
	adapted, err := adapt(ctx, response)
	if err != nil {
		return err
	}
	return send(adapted)
}

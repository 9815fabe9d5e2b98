package sidecar

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"golang.org/x/oauth2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/grpcmem"
	"github.com/uaigateway/uai-gateway/internal/memory"
)

// relay passes on a call that has one request.
func (s *sidecar) relay(method string, agent agentStream) (failed error) {
	ctx, request, held := agent.Context(), new(opaque), s.accounts.calls.Reservation()
	defer held.Release()
	if err := agent.receive(request, held, true); err != nil {
		return err
	}
	if header, _ := metadata.FromIncomingContext(ctx); strings.Contains(method, a2apb.A2AService_ServiceDesc.ServiceName) {
		if span := s.traceCall(header.Get("traceparent")); span != nil {
			header.Set("traceparent", span.Or(""))
			ctx = metadata.NewIncomingContext(ctx, header)
			defer func() { span.End(failed) }()
		}
	}
	adapt, given := s.adapter(method, request), authorizationOf(ctx)
	out := &outcall{method: method, request: request, written: sync.OnceFunc(held.Detach().Release)}
	defer out.written()
	kept := s.accounts.resends.Reservation()
	out.resendable = kept.TryGrow(proto.Size(request))

	var response *opaque
	line, err := s.hub.call(ctx, given, func(line client.Line, authorization []string, _ *oauth2.Token) (err error) {
		if out.stream != nil && !out.resendable {
			return s.hub.notResent()
		}
		if err = out.open(outgoing(ctx, authorization), line); err == nil {
			response, err = out.first(held)
		}
		return err
	})
	defer line.Release()
	request.Reset()
	kept.Release()

	for ; err == nil; response, err = out.next(held) {
		adapted, fault := adapt(ctx, response)
		if fault == nil {
			fault = agent.send(adapted, held)
		}
		if fault != nil {
			return fault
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
	return s.hub.explain(err, len(given) == 0)
}

// An outcall is the sidecar's call to the gateway for one of the agent's.
type outcall struct {
	method     string
	request    *opaque
	resendable bool   // there is memory to keep the request until the first response
	written    func() // releases the memory that the request has come in with

	// Of the latest attempt.
	ctx    context.Context
	stream grpc.ClientStream
}

func (o *outcall) open(ctx context.Context, line client.Line) error {
	stream, err := line.GRPC().NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, o.method,
		grpc.ForceCodecV2(grpcmem.Codec{}), grpc.MaxRetryRPCBufferSize(memory.Tiny/grpcmem.Copies)) // gRPC would keep a copy of its own
	if err != nil {
		return err
	}
	o.ctx, o.stream = ctx, stream
	_ = stream.SendMsg(grpcmem.NewOutgoing(o.request, o.written)) // a failure comes out of RecvMsg
	if !o.resendable {
		o.request.Reset()
	}
	return nil
}

// first reserves the size that the gateway announces before it reads the response. That can be a whole task.
func (o *outcall) first(held *memory.Reservation) (*opaque, error) {
	header, _ := o.stream.Header() // a failure comes out of RecvMsg
	size, _ := strconv.Atoi(strings.Join(header.Get(grpcmem.SizeHeader), ""))
	if err := o.reserve(held, size); err != nil {
		return nil, err
	}
	return o.next(held)
}

// next reserves after it has read, since nothing announces the size of a stream's later responses.
func (o *outcall) next(held *memory.Reservation) (*opaque, error) {
	response := new(opaque)
	if err := o.stream.RecvMsg(response); err != nil {
		return nil, err
	}
	return response, o.reserve(held, proto.Size(response))
}

func (o *outcall) reserve(held *memory.Reservation, size int) error {
	return status.FromContextError(held.Wait(o.ctx, grpcmem.Copies*size)).Err()
}

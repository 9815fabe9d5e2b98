package grpcapi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/transport/listener"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// A registrar registers services with each call behind its rule. It wraps the
// handlers, because an interceptor would run only after a unary request has been
// read and decoded.
type registrar struct {
	*grpc.Server
	server *Server
}

func (r registrar) RegisterService(desc *grpc.ServiceDesc, service any) {
	guarded := *desc
	guarded.Methods, guarded.Streams = nil, slices.Clone(desc.Streams)
	for _, m := range desc.Methods { // on the wire a unary call is a stream, whose handler gets to see what becomes of its response
		method := "/" + desc.ServiceName + "/" + m.MethodName
		guarded.Streams = append(guarded.Streams, grpc.StreamDesc{StreamName: m.MethodName, Handler: func(service any, stream grpc.ServerStream) error {
			return r.server.serve(stream.Context(), method, func(ctx context.Context, c *call) error {
				response, err := m.Handler(service, ctx, func(request any) error {
					return cmp.Or(c.receiveUpTo(ctx, c.maxSize, request.(proto.Message), c.held, true), r.server.stillValid(ctx))
				}, nil)
				if err == nil {
					err = stream.SendMsg(c.Outgoing(response.(proto.Message), c.held))
				}
				return c.finish(err)
			})
		}})
	}
	for i, s := range desc.Streams {
		method := "/" + desc.ServiceName + "/" + s.StreamName
		guarded.Streams[i].Handler = func(service any, stream grpc.ServerStream) error {
			return r.server.serve(stream.Context(), method, func(ctx context.Context, c *call) error {
				rule := rules[method]
				handle := func(stream grpc.ServerStream) error { return c.finish(s.Handler(service, stream)) }
				run := func(ctx context.Context) error {
					admitted := admittedStream{ServerStream: stream, ctx: ctx, call: c, oneRequest: !s.ClientStreams}
					if rule.follows {
						return r.server.follow(admitted, rule, handle)
					}
					return handle(admitted)
				}
				if !rule.token || rule.outlasts {
					return whileCertificateCounts(ctx, rule.scope, run)
				}
				return run(ctx)
			})
		}
	}
	r.Server.RegisterService(&guarded, service)
}

// whileCertificateCounts runs a stream that has no lease. It ends the stream's context when the
// caller's certificate is revoked or otherwise stops counting, or the grant of the call's scope
// is taken away, and then returns that refusal.
func whileCertificateCounts(ctx context.Context, scope string, run func(context.Context) error) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	listener.CallOf(ctx).WatchCertificate(ctx, scope, func(fault *uai.Error) { end(unauthenticated(fault)) })
	err := run(ctx)
	return cmp.Or(endingRefusal(ctx), err)
}

// endingRefusal returns the refusal with which the gateway has ended a stream's context, if any.
func endingRefusal(ctx context.Context) error {
	if cause := context.Cause(ctx); cause != nil && wire.RefusalOf(cause) != nil {
		return cause
	}
	return nil
}

// stillValid checks the caller's credentials again. Otherwise a caller could open a call with a good
// token, and hold its request back until the token has expired or its agent is removed.
func (s *Server) stillValid(ctx context.Context) error {
	if caller := auth.CallerOf(ctx); caller != nil {
		if fault := s.Guard.Auth.Recheck(ctx, caller); fault != nil {
			return unauthenticated(fault)
		}
	}
	return nil
}

// unauthenticated returns the status for a refused certificate or token. A token that cannot be checked
// yet, as when its issuer's keys are missing, keeps the status that tells the client to retry.
func unauthenticated(fault *uai.Error) error {
	if fault.Class == uai.Busy {
		return wire.Status(fault)
	}
	return wire.StatusWithCode(codes.Unauthenticated, fault)
}

// admit runs a call if the guard and its rule allow it, and audits its refusal. It gives end
// the function that stops the call from counting against its caller's quota.
func admit(ctx context.Context, conn *listener.Conn, method string, end func(leave func()), run func(context.Context) error) error {
	ctx, refusal := conn.Enter(ctx, method)
	if refusal != nil && refusal.RetryAfter > 0 {
		limited, _ := status.Convert(wire.StatusWithCode(codes.ResourceExhausted, refusal.Fault)).
			WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(refusal.RetryAfter)}) // it holds only a number
		return limited.Err()
	} else if refusal != nil {
		return unauthenticated(refusal.Fault)
	}
	guarded := listener.CallOf(ctx)
	defer end(guarded.Leave)
	rule, listed := rules[method]
	if rule.token {
		guarded.AllGrants = len(metadata.ValueFromIncomingContext(ctx, wire.AllGrantsHeader)) > 0
		if fault := authenticate(ctx, guarded, method); fault != nil {
			return unauthenticated(fault)
		}
		ctx = auth.WithCaller(ctx, guarded.Caller)
	}
	var err error
	switch {
	case !listed:
		err = wire.Status(guarded.Peer.Refuse("Use another call: %s is open to nobody.", method))
	case rule.scope != "" && !guarded.Caller.Scopes.Allows(rule.scope):
		err = wire.Status(guarded.Caller.Lacks("for this call", rule.scope))
	default:
		err = run(ctx)
	}
	if done, ok := errors.AsType[audited](err); ok {
		return done.error
	} else if fault := wire.RefusalOf(err); fault != nil {
		guarded.Refused(fault)
	}
	return err
}

// authenticate sets a call's caller by its token. For a Connect stream it uses a goroutine of its own, since verifying
// a signature would double the stack that the handler keeps for as long as the agent stays.
func authenticate(ctx context.Context, call *listener.Call, method string) (fault *uai.Error) {
	token := auth.BearerToken(metadata.ValueFromIncomingContext(ctx, "authorization"))
	if method != pb.Gateway_Connect_FullMethodName {
		return call.Authenticate(ctx, token)
	}
	var verifying sync.WaitGroup
	verifying.Go(func() { fault = call.Authenticate(ctx, token) })
	verifying.Wait()
	return fault
}

// audited marks a refusal that admission has recorded.
type audited struct{ error }

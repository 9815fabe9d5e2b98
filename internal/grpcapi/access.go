package grpcapi

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	reflectionalphapb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// A rule says what a call needs on top of a registered certificate.
type rule struct {
	token bool
	scope string
}

// rules has a row for every call. One without a row is refused to everybody.
var rules = map[string]rule{
	// The scopes of these depend on each message, so the relay checks them.
	pb.Gateway_Connect_FullMethodName:   {token: true},
	pb.Gateway_Send_FullMethodName:      {token: true},
	pb.Gateway_Negotiate_FullMethodName: {token: true},

	pb.Admin_ListDeadLetters_FullMethodName:   {token: true, scope: auth.ScopeAdmin},
	pb.Admin_ReplayDeadLetters_FullMethodName: {token: true, scope: auth.ScopeAdmin},
	pb.Admin_DropDeadLetters_FullMethodName:   {token: true, scope: auth.ScopeAdmin},

	healthpb.Health_Check_FullMethodName:                                   {},
	healthpb.Health_List_FullMethodName:                                    {},
	healthpb.Health_Watch_FullMethodName:                                   {},
	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:      {},
	reflectionalphapb.ServerReflection_ServerReflectionInfo_FullMethodName: {},
}

// A guard registers services with each call behind its rule. It wraps the
// handlers, because an interceptor would run only after a unary request has been
// read and decoded.
type guard struct {
	*grpc.Server
	auth *auth.Authenticator
	log  *slog.Logger
}

func (g guard) RegisterService(desc *grpc.ServiceDesc, service any) {
	guarded := *desc
	guarded.Methods, guarded.Streams = slices.Clone(desc.Methods), slices.Clone(desc.Streams)
	for i, m := range desc.Methods {
		method := "/" + desc.ServiceName + "/" + m.MethodName
		guarded.Methods[i].Handler = func(service any, ctx context.Context, recv func(any) error, next grpc.UnaryServerInterceptor) (any, error) {
			ctx, err := g.admit(ctx, method)
			if err != nil {
				return nil, err
			}
			return m.Handler(service, ctx, func(request any) error {
				return cmp.Or(decode(recv, request), stillValid(ctx))
			}, next)
		}
	}
	for i, s := range desc.Streams {
		method := "/" + desc.ServiceName + "/" + s.StreamName
		guarded.Streams[i].Handler = func(service any, stream grpc.ServerStream) error {
			ctx, err := g.admit(stream.Context(), method)
			if err != nil {
				return err
			}
			return s.Handler(service, admittedStream{stream, ctx})
		}
	}
	g.Server.RegisterService(&guarded, service)
}

type admittedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s admittedStream) Context() context.Context  { return s.ctx }
func (s admittedStream) RecvMsg(request any) error { return decode(s.ServerStream.RecvMsg, request) }

type callerKey struct{}

// callerOf returns the caller of a call whose rule asks for a token.
func callerOf(ctx context.Context) *auth.Caller { return ctx.Value(callerKey{}).(*auth.Caller) }

// stillValid keeps a call from being opened with a good token and held until
// that has expired.
func stillValid(ctx context.Context) error {
	if caller, ok := ctx.Value(callerKey{}).(*auth.Caller); ok {
		if fault := caller.Expired(); fault != nil {
			return wire.StatusWithCode(codes.Unauthenticated, fault)
		}
	}
	return nil
}

func (g guard) admit(ctx context.Context, method string) (context.Context, error) {
	refuse := func(code codes.Code, fault *uai.Error) (context.Context, error) {
		g.log.Debug("refused a call", "method", method, "error", fault)
		return nil, wire.StatusWithCode(code, fault)
	}
	var info credentials.TLSInfo
	if p, ok := peer.FromContext(ctx); ok {
		info, _ = p.AuthInfo.(credentials.TLSInfo)
	}
	who, fault := g.auth.Identify(&info.State)
	if fault != nil {
		return refuse(codes.Unauthenticated, fault)
	}
	rule, listed := rules[method]
	if !listed {
		return refuse(codes.PermissionDenied, who.Refuse("Use another call: %s is open to nobody.", method))
	}
	if !rule.token {
		return ctx, nil
	}
	caller, fault := g.auth.Authenticate(who, bearerToken(ctx))
	if fault != nil {
		return refuse(codes.Unauthenticated, fault)
	}
	if rule.scope != "" && !caller.Scopes.Allows(rule.scope) {
		return refuse(codes.PermissionDenied, caller.Lacks("for this call", rule.scope))
	}
	return context.WithValue(ctx, callerKey{}, caller), nil
}

func bearerToken(ctx context.Context) string {
	if values := metadata.ValueFromIncomingContext(ctx, "authorization"); len(values) == 1 {
		if scheme, token, _ := strings.Cut(values[0], " "); strings.EqualFold(scheme, "Bearer") {
			return strings.TrimSpace(token)
		}
	}
	return ""
}

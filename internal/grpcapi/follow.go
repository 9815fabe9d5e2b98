package grpcapi

import (
	"cmp"
	"context"
	"io"
	"time"

	"google.golang.org/grpc"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/door"
	"github.com/uaigateway/uai-gateway/uai"
)

// follow runs the handler of a stream of news beside it, since only returning
// interrupts a Send that its reader holds up.
func (s *Server) follow(stream admittedStream, rule rule, handle func(grpc.ServerStream) error) error {
	caller, stall := auth.CallerOf(stream.ctx), s.Stall()
	ctx, end := context.WithCancelCause(stream.ctx)
	defer end(nil)
	stream.ctx = ctx
	if !rule.outlasts {
		door.VisitOf(ctx).Lease(ctx, func(fault *uai.Error) { end(unauthenticated(fault)) })
	}
	s.sessions.Go(func() {
		end(cmp.Or(handle(watchedStream{stream, stall, func() {
			fault := uai.Errorf(uai.LimitExceeded, "Read the stream faster, and call again: it was held up for %s.", stall)
			fault.To = caller.ID
			end(fault)
		}}), io.EOF))
	})
	<-ctx.Done()
	return statusOf(context.Cause(ctx))
}

type watchedStream struct {
	admittedStream
	patience time.Duration
	stalled  func()
}

func (s watchedStream) SendMsg(message any) error {
	defer time.AfterFunc(s.patience, s.stalled).Stop()
	return s.admittedStream.SendMsg(message)
}

package grpcapi

import (
	"context"
	"errors"
	"io"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/delivery"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/memory/grpcmem"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// A frame is a request that the agent has sent on its stream, with the function that gives back its memory.
type frame struct {
	*wire.Request
	release func()
}

// receive returns the next frame. If that is still held after the stall timeout while other agents wait
// for memory, as when this agent reads no receipts, the stream ends.
func (s *session) receive() (frame, error) {
	request, held := &wire.Request{ConnectRequest: new(pb.ConnectRequest)}, s.call.requests.Reservation()
	if err := s.stream.RecvMsg(grpcmem.Message{Message: request, Held: held}); err != nil {
		return frame{}, err
	}
	stop := held.Watch(s.server.Stall(), memory.OtherAccounts, func() {
		s.excused.Store(true)
		s.end(s.refuse(uai.Busy, "Connect again, and read the receipts as they come: the stream has held memory for which others wait."))
	})
	return frame{request, func() {
		stop()
		held.Release()
	}}, nil
}

// listen reads frames, and lets go of the receiver once the stream has ended.
func (s *session) listen(ctx context.Context, first frame) {
	if err := s.read(first); errors.Is(err, io.EOF) {
		s.intake.close(err)
	} else {
		s.end(err)
	}
	<-ctx.Done()
	if s.receiver != nil {
		s.receiver.Close(s.server.closing.Err() == nil && !s.excused.Load() && !s.call.Disconnected())
		s.server.receiving.Done()
	}
	s.intake.close(ctx.Err()) // after which it starts no worker
}

func (s *session) read(next frame) (err error) {
	for ; err == nil; next, err = s.receive() {
		if err := s.apply(next.ConnectRequest); err != nil {
			next.release()
			return err
		}
		s.intake.put(next.Sent, next.release)
		*next.Request = wire.Request{} // or the first frame, to which listen still refers, would keep its envelopes in memory
		s.leaveIfAnswered()
	}
	return err
}

// apply does what a frame says, but for its envelopes.
func (s *session) apply(frame *pb.ConnectRequest) error {
	if frame.GetHello() != nil {
		return s.refuse(uai.Malformed, "Say hello once, in the first frame.")
	}
	if token := frame.GetToken(); token != "" {
		if err := s.renew(token); err != nil {
			return err
		}
	}
	if s.receiver != nil && frame.GetRevokeCredit() {
		s.receiver.RevokeCredit()
	}
	if s.receiver != nil && len(frame.GetAcks())+len(frame.GetNacks())+int(frame.GetCredit()) > 0 {
		nacks := make([]delivery.Nack, len(frame.GetNacks()))
		for i, nack := range frame.GetNacks() {
			nacks[i] = delivery.Nack{Tag: nack.GetTag(), Reason: nack.GetReason()}
		}
		s.receiver.Answer(frame.GetAcks(), nacks, frame.GetCredit())
	}
	return nil
}

// renew puts a new token in the stream's lease.
func (s *session) renew(token string) error {
	ctx := s.stream.Context()
	if err := paceAsCall(ctx); err != nil {
		return err
	}
	caller, fault := s.lease.Renew(ctx, token)
	if fault != nil {
		s.endUnauthenticated(fault)
		return fault
	}
	if s.receiver != nil && !caller.Scopes.Allows(auth.ScopeReceive) {
		return wire.Status(caller.Lacks("to receive", auth.ScopeReceive))
	}
	return nil
}

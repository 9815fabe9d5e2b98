package grpcapi

import (
	"context"
	"errors"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/delivery"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/memory/grpcmem"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// deliver writes deliveries until the gateway drains, and then says so.
func (s *session) deliver(ctx context.Context) {
	delivering, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(s.server.draining, stop)()
	for s.receiver != nil && delivering.Err() == nil {
		frame, err := s.receiver.Next(delivering)
		if fault, removed := errors.AsType[*uai.Error](err); removed {
			s.end(unauthenticated(fault))
			return
		} else if errors.Is(err, delivery.ErrClosed) {
			s.intake.close(s.refuse(uai.Conflict, "Give each receiver its own instance name: a newer stream has taken this one's."))
			return
		}
		if err == nil {
			s.sendDeliveries(frame)
		}
	}
	for delivering.Err() == nil { // a stream that only sends must hear of new limits too, even while it is idle
		if reloaded := chans.Receive(delivering, s.lease.Checked); reloaded {
			s.send(new(pb.ConnectResponse))
		}
	}
	if ctx.Err() == nil {
		s.send(&pb.ConnectResponse{GoingAway: true})
		s.goingAway.Store(true)
		s.leaveIfAnswered()
	}
}

// sendDeliveries writes a frame of deliveries. It closes the connection if the agent does not take the frame while other agents wait for memory.
func (s *session) sendDeliveries(frame delivery.Frame) {
	defer frame.Held.Release()
	defer frame.Held.Watch(s.server.Stall(), memory.OtherAccounts, s.call.Disconnect)()
	response := wire.NewResponse(0, len(frame.Deliveries))
	response.EndedTasks = frame.EndedTasks
	for i := range frame.Deliveries {
		d := &frame.Deliveries[i]
		if err := response.AddDelivery(d.Tag, d.Envelope(), d.Refusals, wire.FromTask(d.Task)); err != nil {
			s.end(err)
			return
		}
	}
	s.write(response, frame.Held)
}

// send writes a frame that has no receipts or deliveries.
func (s *session) send(frame *pb.ConnectResponse) {
	s.write(&wire.Response{ConnectResponse: frame}, s.call.account.Reservation())
}

// write adds a welcome to a frame if the limits or the hop keys have changed. All mail in the frame was
// signed before this, so the agent never gets mail before the key to verify it. An empty frame is not sent.
func (s *session) write(frame *wire.Response, held *memory.Reservation) {
	s.sending.Lock()
	defer s.sending.Unlock()
	now, told := s.server.Core.Registry.Current(), s.told
	s.told = now
	if told == nil || now != told &&
		(now.Limits.Message != told.Limits.Message || now.Limits.Envelope != told.Limits.Envelope || !slices.Equal(now.HopKeys, told.HopKeys)) {
		frame.Welcome = &pb.Welcome{
			Terms: frame.GetWelcome().GetTerms(), HopKeys: now.HopKeys.JWKS(),
			MaxMessageSize: uint32(now.Limits.Message.Size), MaxEnvelopeSize: uint32(now.Limits.Envelope),
		}
	}
	if frame.GetWelcome() == nil && !frame.GetGoingAway() && frame.Added()+len(frame.GetEndedTasks()) == 0 {
		return
	}
	if err := s.stream.SendMsg(grpcmem.Message{Message: frame, Held: held}); err != nil {
		s.end(err)
	}
}

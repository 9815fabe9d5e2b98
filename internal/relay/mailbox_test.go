package relay

import (
	"time"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// Rig gives a mailbox that is not in use yet a test's clock, and a smaller unit of bytes.
func (r *Relay) Rig(agent uai.ID, clock func() time.Time, byteUnit int) {
	m := r.mailbox(agent)
	m.clock, m.byteUnit = clock, byteUnit
}

// Poll returns all that Next would without waiting, and when Next would look again.
func (r *Receiver) Poll() (all []*pb.Delivery, retryAt time.Time) {
	for {
		deliveries, retryAt, _ := r.poll()
		all = append(all, deliveries...)
		select {
		case <-r.wake:
		default:
			if len(deliveries) == 0 && (retryAt.IsZero() || retryAt.After(r.mailbox.clock())) {
				return all, retryAt
			}
		}
	}
}

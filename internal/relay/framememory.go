package relay

import (
	"context"
	"time"

	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/store"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// Mail is read into memory that is reserved. If there is none for a queue's next mail, a take passes
// over that queue as if the store had failed, and the connection waits for the memory in the background.
// So other senders' small mail goes on meanwhile.

// pickUpTimeout is how long memory that was waited for is kept for a connection that is busy writing.
const pickUpTimeout = time.Second

// A Frame is what a connection is to write next.
type Frame struct {
	*pb.ConnectResponse

	// Held has the memory of its deliveries, for the connection to release.
	Held *memory.Reservation
}

// read is Store.Read within the take's memory.
func (t *take) read(want store.Range) ([]store.Mail, error) {
	var short error
	taken := 0
	want.Admit = func(size int) bool {
		short = t.meter.Take(readCopies * size)
		if short == nil {
			taken += readCopies * size
		}
		return short == nil
	}
	mail, err := t.relay.Store.Read(want)
	if short != nil { // a page that is cut short would pass for the end of its queue
		t.meter.Give(taken)
		return nil, short
	}
	return mail, err
}

// body is [change.body] within the take's memory.
func (t *take) body(h *held) ([]byte, error) { return h.readBy(t.read) }

// hand gives another connection a delivery that this take has read, with the memory of that.
func (t *take) hand(to *Receiver, d *pb.Delivery, size int) {
	to.handed = append(to.handed, d)
	to.handedMemory[d.GetTag()] = t.meter.Split(readCopies * size)
	to.wakeUp()
}

// takeHanded returns the first delivery that was handed to the connection, and makes its memory the frame's.
func (r *Receiver) takeHanded() []*pb.Delivery {
	first := r.handed[0]
	r.handed[0], r.handed = nil, r.handed[1:]
	if held := r.handedMemory[first.GetTag()]; held != nil {
		delete(r.handedMemory, first.GetTag())
		r.frame.Release()
		r.frame = held
	}
	return []*pb.Delivery{first}
}

// releaseHanded gives back the memory of a delivery that was handed over and will not be written.
func (r *Receiver) releaseHanded(tag uint64) {
	if held := r.handedMemory[tag]; held != nil {
		delete(r.handedMemory, tag)
		held.Release()
	}
}

// awaitMemory begins to wait for what the last take has lacked, unless there is such a wait. It ends with ctx.
func (r *Receiver) awaitMemory(ctx context.Context) {
	if r.lacking == 0 || !r.awaitsMemory.CompareAndSwap(false, true) {
		return
	}
	held, size := r.account.Reservation(), r.lacking
	go func() {
		defer r.awaitsMemory.Store(false)
		if held.Wait(ctx, size) != nil {
			return
		}
		select {
		case r.granted <- held:
			return
		case <-time.After(pickUpTimeout):
		case <-ctx.Done():
		}
		held.Release()
	}()
}

// pickUpMemory gives the next take what awaitMemory has got, if anything.
func (r *Receiver) pickUpMemory() {
	select {
	case held := <-r.granted:
		r.frame.Release()
		r.frame = held
	default:
	}
}

package relay

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/activity"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	// maxOutSize is how many bytes one connection may hold unanswered.
	maxOutSize = 64 << 20

	storeRetry = 250 * time.Millisecond
)

// ErrClosed is returned by a receiver that was closed, or whose place a new
// connection of the same instance has taken. If its agent was removed, the error
// wraps a [*uai.Error] too.
var ErrClosed = errors.New("the receiver is closed")

// A Nack refuses a delivery.
type Nack struct {
	Tag    uint64
	Reason string
}

// A Receiver is one connection's share of a mailbox. One goroutine may call
// Next while others call the rest.
type Receiver struct {
	mailbox  *mailbox
	takes    *intake
	instance string
	seat     store.Seat // its agent's, when it came
	wake     chan struct{}
	over     <-chan struct{} // closed when the connection has ended, which is before it is detached; may be nil

	// Guarded by mailbox.mu.
	credit  int64
	out     map[uint64]*held // by tag
	outSize int
	lastTag uint64
	closed  error
	handed  []*pb.Delivery // by other connections' takes, and out already

	// With replicas, and guarded by mailbox.mu too; see vouch.go.
	question uint64 // its first, or 0
	askAgain time.Time

	// Guarded by mailbox.newsMu.
	holds map[string]bool // tasks; true for one that it says it has kept working on
	ended []string        // tasks that it is yet to be told of
}

func (m *mailbox) attach(seat store.Seat, takes *intake, instance string, over <-chan struct{}) *Receiver {
	r := &Receiver{mailbox: m, takes: takes, instance: instance, seat: seat, over: over, wake: make(chan struct{}, 1), out: map[uint64]*held{}, holds: map[string]bool{}}
	m.change(func(c *change) {
		if i := slices.IndexFunc(m.receivers, func(old *Receiver) bool { return old.instance == instance }); i >= 0 && instance != "" {
			c.detach(m.receivers[i], true)
		}
		m.newsMu.Lock()
		defer m.newsMu.Unlock()
		m.receivers = append(m.receivers, r)
		if !takes.link {
			m.showPresence(true)
		}
	})
	return r
}

func (r *Receiver) wakeUp() { signal(r.wake) }

// room returns what the connection may still be given in one frame.
func (r *Receiver) room() store.Page {
	return store.Page{
		Count: int(min(r.credit, wire.FrameItems, int64(wire.MaxHeld-len(r.out)))),
		Size:  min(wire.FrameSize, maxOutSize-r.outSize),
	}
}

// misfit returns why the connection does not take an envelope, if so.
func (r *Receiver) misfit(stored *pb.Envelope) error {
	if r.takes.takesAnything() {
		return nil
	}
	m, err := uai.Parse(stored.GetMessage())
	if err != nil {
		return err
	}
	if fault := r.takes.fit(m, new(wire.ToEnvelope(stored))); fault != nil {
		return fault
	}
	return nil
}

func (r *Receiver) takeEnded() (ended []string) {
	r.mailbox.newsMu.Lock()
	defer r.mailbox.newsMu.Unlock()
	ended, r.ended = r.ended, nil
	return ended
}

// Next waits until there is mail and credit for it, or a task has ended, and
// returns a frame. It waits out a store that is unavailable.
func (r *Receiver) Next(ctx context.Context) (*pb.ConnectResponse, error) {
	for ctx.Err() == nil {
		deliveries, retryAt, closed := r.poll()
		if closed != nil {
			return nil, closed
		}
		if ended := r.takeEnded(); len(deliveries)+len(ended) > 0 {
			return &pb.ConnectResponse{Deliveries: deliveries, EndedTasks: ended}, nil
		}
		r.await(ctx, retryAt)
	}
	return nil, ctx.Err()
}

// poll returns the deliveries that there are now, and when to ask again at the latest.
func (r *Receiver) poll() (deliveries []*pb.Delivery, retryAt time.Time, closed error) {
	var t take
	r.mailbox.change(func(c *change) {
		c.evictIfUnseated(r)
		if t, closed = (take{change: c, to: r, room: r.room()}), r.closed; closed != nil {
			return
		} else if len(r.handed) > 0 {
			t.deliveries, r.handed = r.handed[:1], slices.Clone(r.handed[1:])
		} else {
			t.run()
		}
		if c.evictIfUnseated(r); r.closed != nil { // what it has just read may be the next agent's
			t.deliveries, closed = nil, r.closed
		}
		for _, d := range t.deliveries {
			if h := r.out[d.GetTag()]; h != nil {
				c.note(h, activity.Delivered, "")
			}
		}
	})
	return t.deliveries, t.retryAt, closed
}

func (r *Receiver) await(ctx context.Context, retryAt time.Time) {
	var due <-chan time.Time
	if !retryAt.IsZero() {
		due = time.After(time.Until(retryAt))
	}
	select {
	case <-r.wake:
	case <-due:
	case <-ctx.Done():
	}
}

// Answer settles deliveries and adds credit. Unknown tags are passed over.
func (r *Receiver) Answer(acks []uint64, nacks []Nack, credit uint32) {
	r.mailbox.change(func(c *change) {
		c.settled = make([]store.Settlement, 0, min(len(acks)+len(nacks), len(r.out)))
		for _, tag := range acks {
			if h := r.takeBack(tag); h != nil {
				c.settled = append(c.settled, store.Settlement{Ref: h.ref(), Fate: store.Removed})
				c.note(h, activity.Acknowledged, "")
			}
		}
		for _, nack := range nacks {
			if h := r.takeBack(nack.Tag); h != nil {
				h.seen = true
				c.refuse(h, wire.Reason(nack.Reason))
			}
		}
		r.credit = min(r.credit+int64(credit), 1<<40)
		if r.wakeUp(); len(nacks) > 0 {
			c.wakeAll()
		}
	})
}

// RevokeCredit leaves the connection with none.
func (r *Receiver) RevokeCredit() {
	r.mailbox.mu.Lock()
	defer r.mailbox.mu.Unlock()
	r.credit = 0
}

func (r *Receiver) takeBack(tag uint64) *held {
	h := r.out[tag]
	if h != nil {
		delete(r.out, tag)
		r.outSize -= h.size
	}
	return h
}

// Unanswered returns how many deliveries are out with the connection.
func (r *Receiver) Unanswered() int {
	r.mailbox.mu.Lock()
	defer r.mailbox.mu.Unlock()
	return len(r.out)
}

// Close gives unanswered deliveries back to the mailbox. If the connection
// broke, that counts as a refusal of the oldest, which may be what crashed the
// agent. Only the first call has an effect.
func (r *Receiver) Close(broken bool) {
	r.mailbox.change(func(c *change) { c.detach(r, broken) })
}

// Leave closes the receiver in good order, and waits until its answers are on
// disk.
func (r *Receiver) Leave(ctx context.Context) *uai.Error {
	r.Close(false)
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	if r.mailbox.relay.Store.Sync(ctx) == nil {
		return nil
	}
	fault := uai.Errorf(uai.Busy, "Expect acknowledged deliveries to come again: the gateway's store is unavailable.")
	fault.To = r.mailbox.owner
	return fault
}

func (c *change) detach(r *Receiver, broken bool) {
	if r.closed != nil {
		return
	}
	r.closed = ErrClosed
	for i, tag := range slices.Sorted(maps.Keys(r.out)) {
		if h := r.takeBack(tag); i == 0 && broken {
			c.refuse(h, "the connection broke")
		} else {
			c.note(h, activity.Waiting, "")
			c.putBack(h)
		}
	}
	c.newsMu.Lock()
	defer c.newsMu.Unlock()
	c.wakeAll()
	c.receivers = slices.DeleteFunc(c.receivers, func(other *Receiver) bool { return other == r })
	if !r.takes.link {
		c.showPresence(len(c.receivers) > 0)
	}
	for task := range r.holds {
		c.showHolders(task)
	}
}

// refuse has mail tried again after a backoff, or gives up on it.
func (c *change) refuse(h *held, reason string) {
	limits := c.limits
	wait := limits.RetryMin
	for i := 0; i < h.refusals && wait < limits.RetryMax; i++ {
		wait *= 2
	}
	h.refusals, h.reason, h.notBefore = h.refusals+1, reason, c.now.Add(min(wait, limits.RetryMax))
	c.note(h, activity.Declined, reason)
	if buried, _ := c.buryIfDead(h); buried { // if the store fails, the next take or sweep tries again
		return
	}
	c.putBack(h)
}

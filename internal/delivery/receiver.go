package delivery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/delivery/poison"
	"github.com/uaigateway/uai-gateway/internal/delivery/queue"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/observe/activity"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/registry/presence"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// ErrClosed is returned by a receiver that was closed, or whose place a new connection of the same instance
// has taken. If the gateway has closed it for a reason that the agent should hear, the error wraps a [*uai.Error] too.
var ErrClosed = errors.New("the receiver is closed")

// A Delivery is one piece of mail on its way to a connection.
type Delivery struct {
	store.Ref
	Tag      uint64 // by which the connection answers it
	Accepted time.Time
	Refusals int
	Task     *provenance.Task // or nil
	Body     []byte           // as it is stored

	trace *provenance.TraceContext // the trace context of the delivery's span, or nil
}

// Envelope returns the encoded envelope that is to be sent. It is the body, under the span of its delivery if there is one.
func (d *Delivery) Envelope() []byte {
	if d.trace == nil {
		return d.Body
	}
	return wire.WithTrace(d.Body, *d.trace)
}

// A Frame is what a connection is to write next.
type Frame struct {
	Deliveries []Delivery
	EndedTasks []string
	Held       *memory.Reservation // has the memory of the deliveries, for the connection to release
}

// A Nack refuses a delivery.
type Nack struct {
	Tag    uint64
	Reason string
}

// A Receiver is one connection's share of a mailbox. One goroutine may call Next while others call the rest.
type Receiver struct {
	mailbox    *mailbox
	takes      *directory.Declaration
	isLink     bool   // it forwards to a peer, and so is no presence of the agent and holds no tasks
	name       string // the agent's name when it connected
	generation uint64
	consumer   store.Consumer
	wake       chan struct{}

	// The goroutine that polls owns these. If there is no memory for a queue's next mail, a fetch passes over that
	// queue, and the receiver waits for the memory in the background. So other senders' small mail goes on meanwhile.
	frame      *memory.Reservation // the memory of the last poll's deliveries, or memory granted for the next poll
	background *memory.Background

	// Guarded by mailbox.mu.
	credit     int64
	mostCredit int64                     // the most credit that it has had at once
	draining   bool                      // its credit was revoked, and none given since
	out        map[uint64]*queue.Pending // by tag
	outSize    int
	bytes      ledger // counts the bytes of what is out
	trials     poison.Trials
	lastTag    uint64
	closed     error
	handed     []handover // deliveries that other connections' fetches have read for it; they count as out

	// concurrent says that the agent does not wait for its credit to be used up before it answers.
	// Only then can a part of that credit be kept from a sender of plain mail.
	concurrent bool
}

// attach adds a new receiver, in place of any earlier one of the same instance. Done is closed when its connection has ended.
func (m *mailbox) attach(r *Receiver, instance string, done <-chan struct{}) {
	account := m.all.Memory.Account(m.all.Registry.Current().Registrations.AccountOf(m.owner)).Deliveries()
	r.mailbox, r.wake, r.out = m, make(chan struct{}, 1), map[uint64]*queue.Pending{}
	r.consumer, r.frame, r.background = store.Consumer{Instance: instance, Since: time.Now(), Done: done}, account.Reservation(), account.Background()
	m.change(func(c *change) {
		if i := slices.IndexFunc(m.receivers, func(old *Receiver) bool { return old.consumer.Instance == instance }); i >= 0 && instance != "" {
			c.detach(m.receivers[i], true)
		}
		m.newsMu.Lock()
		m.receivers = append(m.receivers, r)
		m.newsMu.Unlock()
		m.showPresence()
	})
}

// showPresence tells the presence tracker whether the agent has connections, and whether any is serving. It needs mu.
func (m *mailbox) showPresence() {
	var c presence.Connections
	for _, r := range m.receivers {
		c.Open, c.Serving = c.Open || !r.isLink, c.Serving || !r.isLink && !r.draining
	}
	m.all.Presence.SetConnections(m.owner, c)
}

// Next waits until there is mail and credit for it, or a task has ended, and returns a frame. It waits out a store that is unavailable.
func (r *Receiver) Next(ctx context.Context) (Frame, error) {
	defer func() { r.frame.Release() }()
	for ctx.Err() == nil {
		deliveries, retryAt, closed := r.poll(ctx)
		if closed != nil {
			return Frame{}, closed
		}
		ended := r.mailbox.holders.TakeEnded(r)
		if len(deliveries)+len(ended) > 0 {
			return Frame{deliveries, ended, r.frame.Detach()}, nil
		}
		r.await(ctx, retryAt)
	}
	return Frame{}, ctx.Err()
}

// poll returns the deliveries that there are now, whose memory r.frame has, and when to ask again at the latest.
func (r *Receiver) poll(ctx context.Context) (_ []Delivery, retryAt time.Time, closed error) {
	select {
	case held := <-r.background.Granted:
		r.frame.Release()
		r.frame = held
	default:
	}
	f, size := fetch{meter: r.frame.Meter(), to: r}, 0
	r.mailbox.change(func(c *change) {
		c.closeIfPurged(r)
		if len(r.handed) > 0 {
			f.deliveries = r.takeHanded()
		} else if r.closed == nil {
			f.run(c)
		}
		c.closeIfPurged(r) // again, since what it has just read may be for the next agent with this ID
		closed = r.closed
		for i := 0; i < len(f.deliveries) && closed == nil; i++ {
			c.note(r.out[f.deliveries[i].Tag], activity.Delivered, "")
			size += len(f.deliveries[i].Body)
		}
	})
	r.frame.Shrink(memory.StoredCopies * size)
	if closed != nil {
		return nil, retryAt, closed
	}
	r.background.Wait(ctx, f.lacking)
	return f.deliveries, f.retryAt, nil
}

func (r *Receiver) await(ctx context.Context, retryAt time.Time) {
	var due <-chan time.Time
	if !retryAt.IsZero() {
		due = time.After(time.Until(retryAt))
	}
	select {
	case <-r.wake:
	case r.frame = <-r.background.Granted: // the poll before has left nothing in r.frame
	case <-due:
	case <-ctx.Done():
	}
}

// Answer settles deliveries and adds credit. Unknown tags are passed over.
func (r *Receiver) Answer(acks []uint64, nacks []Nack, credit uint32) {
	r.mailbox.change(func(c *change) {
		c.settled = make([]store.Settlement, 0, min(len(acks)+len(nacks), len(r.out)))
		for _, tag := range acks {
			p := r.takeBack(tag)
			if p == nil {
				continue
			}
			c.remove(p, activity.Acknowledged, "")
			if p.Cancels != "" { // until now the task was kept, since an agent reads it to stop its work
				c.all.Store.MarkGiven(p.Cancels, task.ByAgent)
			}
		}
		for _, nack := range nacks {
			p := r.takeBack(nack.Tag)
			if p != nil {
				p.Seen = true
				c.poison.Acquit(p.Ref())
				c.refuse(p, wire.Reason(nack.Reason))
			}
		}
		r.concurrent = r.concurrent || len(c.settled) > 0 && r.credit > 0
		r.credit = min(r.credit+int64(credit), 1<<40)
		r.mostCredit = max(r.mostCredit, r.credit)
		if credit > 0 && r.draining {
			r.draining = false
			c.showPresence()
		}
		if len(c.turns) > 0 { // or there is nothing to fetch, and new mail will wake the receiver by itself
			chans.Signal(r.wake)
		}
		if len(nacks) > 0 || len(acks) > int(credit) && len(c.turns) > 0 { // a sender's share may have room that only another connection can use
			c.wakeAll()
		}
	})
}

// RevokeCredit takes away all the connection's credit, and marks it as draining until it gives credit again.
func (r *Receiver) RevokeCredit() {
	r.mailbox.mu.Lock()
	defer r.mailbox.mu.Unlock()
	r.credit, r.mostCredit, r.draining = 0, 0, true
	r.mailbox.showPresence()
}

// Unanswered returns how many deliveries are out with the connection.
func (r *Receiver) Unanswered() int {
	r.mailbox.mu.Lock()
	defer r.mailbox.mu.Unlock()
	return len(r.out)
}

// Close gives unanswered deliveries back to the mailbox. If the connection broke, one of
// them may have crashed the agent; see package poison. Only the first call has an effect.
func (r *Receiver) Close(broken bool) { r.mailbox.change(func(c *change) { c.detach(r, broken) }) }

// Leave closes the receiver in good order, and waits until its answers are on disk.
func (r *Receiver) Leave(ctx context.Context) *uai.Error {
	ctx, cancel := context.WithTimeout(ctx, store.Timeout)
	defer cancel()
	r.learnOfSuccessor(ctx)
	r.Close(false)
	if err := r.mailbox.all.Store.Sync(ctx); err != nil {
		return wire.Refuse(r.mailbox.owner, uai.Busy, "Expect acknowledged deliveries to come again: the gateway's store is unavailable.")
	}
	return nil
}

func (c *change) detach(r *Receiver, broken bool) {
	defer c.holders.Remove(r)
	if r.closed != nil {
		return
	}
	r.closed = ErrClosed
	var out []*queue.Pending
	for _, tag := range slices.Sorted(maps.Keys(r.out)) {
		out = append(out, r.takeBack(tag))
	}
	c.giveBack(out, broken)
	c.newsMu.Lock()
	c.wakeAll()
	c.receivers = slices.DeleteFunc(c.receivers, func(other *Receiver) bool { return other == r })
	c.newsMu.Unlock()
	c.showPresence()
}

// close detaches a receiver that is still open, for a reason that its agent is told.
func (c *change) close(r *Receiver, why *uai.Error) {
	if r.closed == nil {
		c.detach(r, false)
		r.closed = fmt.Errorf("%w: %w", ErrClosed, why)
	}
}

// closeIfPurged closes a receiver whose agent was purged from start to end while this process was cut off from the store.
func (c *change) closeIfPurged(r *Receiver) {
	if c.snapshot.Registrations.Get(c.owner).Generation != r.generation {
		c.close(r, registry.Removed(c.owner, r.name))
	}
}

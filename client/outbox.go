package client

import (
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// The window bounds the bytes and the number of envelopes that have no receipt yet. Each envelope counts for at least
// windowSize/windowItems bytes, so that one semaphore enforces both bounds.
const (
	windowSize  = 32 << 20
	windowItems = 4096
)

// An outbox holds the envelopes that have no receipt, in order.
type outbox struct {
	window *semaphore.Weighted
	added  chan struct{}
	prefix string
	lastID atomic.Uint64

	mu         sync.Mutex
	sent       []*Pending // on the current stream
	unsent     []*Pending
	connectErr error // why there is no stream
	closed     bool
}

func newOutbox() *outbox {
	o := &outbox{window: semaphore.NewWeighted(windowSize), added: make(chan struct{}, 1), prefix: strconv.FormatInt(time.Now().UnixMilli(), 36) + rand.Text()[:12] + "-"}
	o.lastID.Store(36 * 36 * 36 * 36 * 36 * 36 * 36) // start at 36^7, so that all IDs have eight digits and sort as text
	return o
}

// newID returns IDs in ascending order, also after a restart, which costs a gateway's store less than
// random ones do.
func (o *outbox) newID() string { return o.prefix + strconv.FormatUint(o.lastID.Add(1), 36) }

func (p *Pending) size() int {
	size := p.envelope.Size() + p.envelope.TraceContext().Size() + len(p.token)
	if p.step != nil {
		size += len(p.step.note)
	}
	return size
}

func (p *Pending) weight() int64 {
	return int64(min(max(p.size(), windowSize/windowItems), windowSize))
}

func (o *outbox) add(p *Pending) {
	if err := o.window.Acquire(p.ctx, p.weight()); err != nil {
		p.finish(provenance.Receipt{}, o.whyWaiting(context.Cause(p.ctx)))
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		o.finish(p, provenance.Receipt{}, ErrClosed)
		return
	}
	o.unsent = append(o.unsent, p)
	chans.Signal(o.added)
}

func (o *outbox) finish(p *Pending, receipt provenance.Receipt, err error) {
	o.window.Release(p.weight())
	p.finish(receipt, err)
}

// dropIfAbandoned finishes an envelope if its context has ended.
func (o *outbox) dropIfAbandoned(p *Pending) bool {
	if p.ctx.Err() == nil {
		return false
	}
	o.finish(p, provenance.Receipt{}, withConnectError(context.Cause(p.ctx), o.connectErr))
	return true
}

// rewind puts all that has no receipt back in line for a new stream, and reports whether there is anything to send.
func (o *outbox) rewind() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.unsent = slices.DeleteFunc(o.takeAll(), o.dropIfAbandoned)
	return len(o.unsent) > 0
}

// takeAll empties the outbox after a stream has ended.
func (o *outbox) takeAll() (all []*Pending) {
	for _, p := range o.sent {
		p.orphaned = true
	}
	all, o.sent, o.unsent = slices.Concat(o.sent, o.unsent), nil, nil
	return all
}

// nextFrame takes what is waiting, up to a frame, and refuses what fails check.
func (o *outbox) nextFrame(check func(*provenance.Envelope) *uai.Error) (frame []*pb.Envelope) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for size, items := 0, 0; len(o.unsent) > 0 && size < wire.FrameSize && items < wire.FrameItems; {
		p := pop(&o.unsent)
		dropped := o.dropIfAbandoned(p)
		if dropped {
			continue
		}
		if fault := check(&p.envelope); fault != nil {
			o.finish(p, provenance.Receipt{Refusal: fault}, nil)
			continue
		}
		envelope := wire.FromEnvelope(&p.envelope)
		envelope.Token = p.token
		if p.step != nil {
			envelope.Follows, envelope.Note = p.step.follows, p.step.note
		}
		o.sent, frame = append(o.sent, p), append(frame, envelope)
		size, items = size+p.size(), items+1+len(p.envelope.Parts)
	}
	return frame
}

// answer finishes the oldest envelope that was sent. It reports false, and does nothing, if the receipt is for another.
func (o *outbox) answer(receipt provenance.Receipt) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.sent) == 0 || o.sent[0].envelope.ID != receipt.ID {
		return false
	}
	o.finish(pop(&o.sent), receipt, nil)
	return true
}

// fail finishes every envelope with err. With forGood, those that are posted later fail too.
func (o *outbox) fail(err error, forGood bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, p := range o.takeAll() {
		o.finish(p, provenance.Receipt{}, err)
	}
	o.closed = o.closed || forGood
}

func (o *outbox) setConnectError(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.connectErr = err
}

func (o *outbox) whyWaiting(cause error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return withConnectError(cause, o.connectErr)
}

func pop(queue *[]*Pending) *Pending {
	p := (*queue)[0]
	(*queue)[0], *queue = nil, (*queue)[1:]
	return p
}

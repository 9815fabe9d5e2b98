package grpcmem

import (
	"context"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
)

// SizeHeader is the response header that has the size of a call's first response, if that is large.
// A proxy can then reserve memory before it reads the response.
const SizeHeader = "uai-response-size"

// maxUnwritten is how many responses of one call may wait to be written. gRPC bounds their bytes on
// the wire, but a tiny response takes a hundred times its encoded size in memory.
const maxUnwritten = 16

// transportStream is what grpc-go's stream of a server offers beyond the interface that it is
// handed out as. The tests of this package fail if a new version changes that.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(size int) (mem.BufferSlice, error)
	RecvCompress() string
	WriteStatus(*status.Status) error
}

// A Message is a protobuf message together with the memory that is reserved for it. A handler passes
// it to RecvMsg or SendMsg when the message is to use a reservation of its own, and not the call's.
type Message struct {
	proto.Message
	Held *memory.Reservation
}

// A Call is one stream of a [Conn]. One goroutine may receive while others send.
type Call struct {
	conn   *Conn
	ctx    context.Context
	stream transportStream
	stall  time.Duration

	mu        sync.Mutex
	unwritten int
	large     bool          // a response was more than tiny
	progress  chan struct{} // closed when the next response is written; nil unless somebody waits for that
	taken     []func()      // see [Call.AfterTaken]
	over      func()        // set once the handler has returned
}

// Begin returns the call that a handler's context belongs to. Stall is how long one of its
// messages may sit on memory for which others wait.
func (c *Conn) Begin(ctx context.Context, stall time.Duration) *Call {
	stream := grpc.ServerTransportStreamFromContext(ctx).(transportStream)
	if stream.RecvCompress() != "" {
		// gRPC would compress the answer too, into a buffer of its own whose release cannot be observed.
		_ = grpc.SetSendCompressor(ctx, encoding.Identity) // nothing is sent yet
	}
	return &Call{conn: c, ctx: ctx, stream: stream, stall: stall}
}

// Outgoing returns what to give gRPC for a response. It moves memory for the encoded form out of
// held, and releases that once it is written. If the client leaves it unread while the budget is
// exhausted, the connection is closed: nothing less makes gRPC let go of it.
func (c *Call) Outgoing(message proto.Message, held *memory.Reservation) *Outgoing {
	c.awaitUnwritten(maxUnwritten - 1)
	o := &Outgoing{message: message, size: wire.Size(message)}
	if o.size > memory.Tiny {
		_ = grpc.SetHeader(c.ctx, metadata.Pairs(SizeHeader, strconv.Itoa(o.size))) // fails for every response but the first, whose headers have gone
		c.mu.Lock()
		c.large = true
		c.mu.Unlock()
	}
	own := held.Split(o.size)
	stopWatching := own.Watch(c.stall, memory.OtherAccounts, c.Disconnect)
	c.count(+1)
	o.written = func() {
		c.conn.untrack(o)
		stopWatching()
		own.Release()
		c.count(-1)
	}
	c.conn.track(o)
	return o
}

// Disconnect closes the call's connection, with all the calls on it.
func (c *Call) Disconnect() {
	c.conn.disconnected.Store(true)
	_ = c.conn.Close()
}

// Disconnected reports whether [Call.Disconnect] has closed the connection, for this call or another.
func (c *Call) Disconnected() bool { return c.conn.disconnected.Load() }

// awaitUnwritten returns once at most so many responses are unwritten, or the call has ended.
func (c *Call) awaitUnwritten(most int) {
	for c.ctx.Err() == nil {
		c.mu.Lock()
		if c.unwritten <= most {
			c.mu.Unlock()
			return
		}
		if c.progress == nil {
			c.progress = make(chan struct{})
		}
		progress := c.progress
		c.mu.Unlock()
		chans.Receive(c.ctx, progress)
	}
}

// AfterTaken has [Call.Confirm] call taken if the client takes all of the call's responses.
func (c *Call) AfterTaken(taken func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.taken = append(c.taken, taken)
}

// Confirm runs the functions given to [Call.AfterTaken], unless the client has gone. A handler that has succeeded
// calls it after its last response. If there are such functions and a response was large, it first waits until all
// are written: a client resets a call whose response is over its limit. That is the most that a server can learn.
func (c *Call) Confirm() {
	c.mu.Lock()
	taken, large := c.taken, c.large
	c.mu.Unlock()
	if len(taken) > 0 && large {
		c.awaitUnwritten(0)
	}
	if c.ctx.Err() != nil || c.conn.isClosed() {
		return
	}
	for _, f := range taken {
		f()
	}
}

type callKey struct{}

// WithCall returns a context in which [CallOf] finds the call.
func WithCall(ctx context.Context, c *Call) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

// CallOf returns what [WithCall] has put into ctx.
func CallOf(ctx context.Context) *Call { return ctx.Value(callKey{}).(*Call) }

// End is called when the handler returns. It calls over once all responses are written, which is when
// the call stops taking memory. That may be on a goroutine of gRPC's, so over must not block.
func (c *Call) End(over func()) {
	c.mu.Lock()
	c.over = over
	c.mu.Unlock()
	c.count(0)
}

func (c *Call) count(change int) {
	c.mu.Lock()
	c.unwritten += change
	if change < 0 && c.progress != nil {
		close(c.progress)
		c.progress = nil
	}
	var over func()
	if c.unwritten == 0 {
		over, c.over = c.over, nil
	}
	c.mu.Unlock()
	if over != nil {
		over()
	}
}

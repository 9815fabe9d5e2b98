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

	"github.com/uaigateway/uai-gateway/internal/memory"
)

// SizeHeader is the response header that has the size of a call's first response, if that is large.
// A proxy can then reserve memory before it reads the response.
const SizeHeader = "uai-response-size"

// transportStream is what grpc-go's stream of a server offers beyond the interface that it is
// handed out as. The tests of this package fail if a new version changes that.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	Read(size int) (mem.BufferSlice, error)
	RecvCompress() string
	WriteStatus(*status.Status) error
}

// A Message is one with the memory that is reserved for it. A handler gives one to RecvMsg or
// SendMsg when the message is to have a reservation of its own, and not that of the call.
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
	over      func() // set once the handler has returned
}

// Begin returns the call that a handler's context belongs to. Stall is how long one of its
// messages may sit on memory for which others wait.
func (c *Conn) Begin(ctx context.Context, stall time.Duration) *Call {
	stream := grpc.ServerTransportStreamFromContext(ctx).(transportStream)
	if stream.RecvCompress() != "" {
		// gRPC would answer in kind, from a buffer of its own whose end nobody learns of.
		_ = grpc.SetSendCompressor(ctx, encoding.Identity) // nothing is sent yet
	}
	return &Call{conn: c, ctx: ctx, stream: stream, stall: stall}
}

// Outgoing returns what to give gRPC for a response. It moves memory for the encoded form out of
// held, and releases that once it is written. If the client leaves it unread while the budget is
// exhausted, the connection is closed: nothing less makes gRPC let go of it.
func (c *Call) Outgoing(message proto.Message, held *memory.Reservation) *Outgoing {
	o := &Outgoing{message: message, size: proto.Size(message)}
	if o.size > memory.Tiny {
		_ = grpc.SetHeader(c.ctx, metadata.Pairs(SizeHeader, strconv.Itoa(o.size))) // which is too late for all but the first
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
func (c *Call) Disconnect() { _ = c.conn.Close() }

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
	var over func()
	if c.unwritten == 0 {
		over, c.over = c.over, nil
	}
	c.mu.Unlock()
	if over != nil {
		over()
	}
}

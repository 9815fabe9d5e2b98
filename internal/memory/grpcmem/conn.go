// Package grpcmem makes the messages of a gRPC server draw on a budget of memory.
//
// grpc-go alone would not allow that. It reads a whole request before any hook sees its length, and
// keeps a response that its reader does not take for as long as the connection lasts, also after the
// handler has returned. Here a request is reserved between its length prefix and its body, and a
// response stays reserved until it is written.
package grpcmem

import (
	"net"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
)

// idleWindow is what a client may send on a stream that is not being read, which no reservation covers.
// It is the least that HTTP/2 begins with. Reading a message widens the window by that message's size.
const idleWindow = 64 << 10

// ServerOptions returns what a server needs for [Call] to work. It must also get its connections from [NewConn].
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(Codec),
		experimental.BufferPool(wire.Buffers),
		grpc.StaticStreamWindowSize(idleWindow),
		grpc.StaticConnWindowSize(wire.ConnectionWindow),
	}
}

// A Conn is a server's connection that knows which messages it has yet to write. gRPC drops these
// messages silently when a connection ends, so Close releases their memory.
type Conn struct {
	net.Conn
	disconnected atomic.Bool

	mu        sync.Mutex
	unwritten map[*Outgoing]struct{} // nil once it is closed
}

// NewConn returns the connection to give to gRPC in place of conn.
func NewConn(conn net.Conn) *Conn { return &Conn{Conn: conn, unwritten: map[*Outgoing]struct{}{}} }

// Close implements net.Conn.
func (c *Conn) Close() error {
	c.mu.Lock()
	unwritten := c.unwritten
	c.unwritten = nil
	c.mu.Unlock()
	for o := range unwritten {
		o.finish()
	}
	return c.Conn.Close()
}

func (c *Conn) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unwritten == nil
}

// track notes a message as unwritten. On a closed connection it is done with at once.
func (c *Conn) track(o *Outgoing) {
	c.mu.Lock()
	open := c.unwritten != nil
	if open {
		c.unwritten[o] = struct{}{}
	}
	c.mu.Unlock()
	if !open {
		o.finish()
	}
}

func (c *Conn) untrack(o *Outgoing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.unwritten, o)
}

// An Outgoing is a message on its way out, for [Codec] to encode. It is the pool of its own buffer, and
// so learns when gRPC is done with that.
type Outgoing struct {
	message proto.Message
	size    int
	once    sync.Once
	written func()
}

// NewOutgoing wraps a request that a gRPC client is to send; a server uses [Call.Outgoing]. The function written is called once gRPC is done
// with the encoded message. If the connection breaks first that may never be, so the caller must also release its memory when the call ends.
func NewOutgoing(message proto.Message, written func()) *Outgoing {
	return &Outgoing{message: message, size: wire.Size(message), written: written}
}

func (o *Outgoing) finish() { o.once.Do(o.written) }

// Get implements mem.BufferPool.
func (*Outgoing) Get(size int) *[]byte { return wire.Buffers.Get(size) }

// Put implements mem.BufferPool.
func (o *Outgoing) Put(buffer *[]byte) {
	wire.Buffers.Put(buffer)
	o.finish()
}

// Codec is a gRPC codec for protobuf that can also encode an [*Outgoing].
var Codec encoding.CodecV2 = codec{wire.Codec(func(encoded []byte, into any) error { return proto.Unmarshal(encoded, into.(proto.Message)) })}

type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	o, tracked := v.(*Outgoing)
	if !tracked {
		return c.CodecV2.Marshal(v)
	}
	buffer := o.Get(o.size)
	_, err := wire.Append((*buffer)[:0], o.message)
	o.message = nil // which would otherwise live until the buffer is written
	if err != nil {
		o.Put(buffer)
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(buffer, o)}, nil
}

package bridge

import (
	"context"
	"net"
	"sync"
	"time"
)

// A greetedConn knows whether its server has said anything yet, which in HTTP/2 it does
// before it takes a request. A forwarded port may accept a connection for a server that is
// down, and a message that was written to that would count as one that may have arrived.
type greetedConn struct {
	net.Conn
	once    sync.Once
	known   chan struct{} // closed after the first read
	greeted bool
}

type dialer = func(ctx context.Context, network, address string) (net.Conn, error)

func watchGreeting(dial dialer) dialer {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &greetedConn{Conn: conn, known: make(chan struct{})}, nil
	}
}

func (c *greetedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.once.Do(func() {
		c.greeted = n > 0
		close(c.known)
	})
	return n, err
}

// awaitGreeting reports whether the server has spoken, and else closes the connection.
func (c *greetedConn) awaitGreeting(ctx context.Context) bool {
	select {
	case <-c.known:
		return c.greeted
	case <-time.After(dialTimeout):
		_ = c.Close() // nothing was sent on it
	case <-ctx.Done():
	}
	return false
}

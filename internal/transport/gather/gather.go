// Package gather has the TLS records of one write go out in one system call. Package tls makes a call for each
// record, which is at most 16 KiB, and the calls cost more than the encryption.
package gather

import (
	"net"
	"sync/atomic"

	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
)

// WriteSize is the size for the write buffer of a server or client above TLS. The records of such a write fit into 64 KiB.
const WriteSize = 60 << 10

// A Conn is the connection under TLS. Until [Conn.Above] is used, it passes each write on.
type Conn struct {
	net.Conn

	// due is how many more bytes the present write above TLS is sure to bring. Its records are longer than its
	// text, so the last of them is never held back.
	due  atomic.Int64
	held *[]byte // or nil; TLS writes one record at a time
}

// Write implements net.Conn.
func (c *Conn) Write(record []byte) (int, error) {
	due := c.due.Add(-int64(len(record)))
	if c.held == nil && due <= 0 {
		return c.Conn.Write(record)
	}
	if c.held == nil {
		c.held = wire.Buffers.Get(len(record) + int(due))
		*c.held = (*c.held)[:0]
	}
	*c.held = append(*c.held, record...)
	if due > 0 {
		return len(record), nil
	}
	_, err := c.Conn.Write(*c.held)
	wire.Buffers.Put(c.held)
	c.held = nil
	if err != nil {
		return 0, err
	}
	return len(record), nil
}

// Above returns what to use in place of secured, which is the TLS connection over c. It takes one write at a time.
func (c *Conn) Above(secured net.Conn) net.Conn { return above{secured, c} }

type above struct {
	net.Conn
	under *Conn
}

func (a above) Write(text []byte) (int, error) {
	a.under.due.Store(int64(len(text)))
	return a.Conn.Write(text)
}

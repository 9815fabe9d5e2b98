package bridge

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
)

// smallBody is a size that no server finds too large. One that hangs up on a larger
// request may do so each time, and must not pass for down.
const smallBody = 16 << 10

// A departure holds back an HTTP request until it is announced, and knows how far it
// has come.
type departure struct {
	// These belong to the goroutine that makes the request.
	announce func() error // as in a [call]
	conn     net.Conn     // the latest; nil until there is one
	withheld error        // why the request has not left

	// The transport writes in a goroutine of its own. Whichever comes first holds: its
	// first read of the body, or stop.
	decide   sync.Once
	begun    bool
	cutShort atomic.Bool
}

func (d *departure) gotConn(ctx context.Context, conn net.Conn, b body) {
	d.conn = conn
	if d.announce == nil || d.withheld != nil {
		return
	}
	if plain, watched := conn.(*greetedConn); watched && !plain.awaitGreeting(ctx) {
		d.withheld = outage{errors.New("it takes the connection, and does not speak HTTP/2 on it"), true}
	}
	if d.withheld == nil && b.ready != nil {
		d.withheld = b.ready()
	}
	if d.withheld == nil {
		d.withheld = d.announce()
	}
	if d.withheld != nil {
		d.withheld = d.holdBack(d.withheld)
	}
}

// holdBack stops the request. An earlier attempt of the transport may have sent it already.
func (d *departure) holdBack(why error) error {
	if down, ok := errors.AsType[outage](why); ok {
		return outage{down.error, d.stop()}
	}
	d.stop()
	return why
}

func (d *departure) wroteRequest(w httptrace.WroteRequestInfo) { d.cutShort.Store(w.Err != nil) }

// stop reports whether none of a watched body has been read, in which case none will be.
func (d *departure) stop() bool {
	d.decide.Do(func() {})
	return !d.begun
}

// unheard reports whether a request that got no response has certainly not arrived.
func (d *departure) unheard(err error, size int) bool {
	if d.conn == nil || d.announce != nil && d.stop() {
		return true
	}
	// In TLS 1.3 a refused certificate shows only once the client writes: as an alert,
	// for which package tls has no type, or as a write that fails.
	return refusesCertificate(err) || d.cutShort.Load() && size <= smallBody
}

// refusesCertificate reports whether an error is a server's TLS alert about the client's certificate.
func refusesCertificate(err error) bool {
	alert, ok := errors.AsType[*net.OpError](err)
	return ok && alert.Op == "remote error" && strings.Contains(alert.Err.Error(), "certificate")
}

type watchedBody struct {
	*departure
	io.ReadCloser
}

func (w watchedBody) Read(p []byte) (int, error) {
	if w.decide.Do(func() { w.begun = true }); !w.begun {
		return 0, errors.New("the request is withheld")
	}
	return w.ReadCloser.Read(p)
}

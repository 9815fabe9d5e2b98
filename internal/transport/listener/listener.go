package listener

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/observe/audit"
	"github.com/uaigateway/uai-gateway/internal/transport/gather"
	"github.com/uaigateway/uai-gateway/internal/transport/handshake"
)

const (
	handshakeTimeout = 10 * time.Second
	maxHandshakes    = 1024 // at once, on each listener
)

var errEvicted = errors.New("too many were under way, and its address had the most")

// Listen returns a listener of TLS connections whose handshakes are done. Only then
// has a client proved its certificate, so only then can it count against an agent.
// Each handshake has the settings that config gives at that moment.
func (g *Guard) Listen(inner net.Listener, config func() *tls.Config) net.Listener {
	return g.listen(inner, config, handshakeTimeout)
}

func (g *Guard) listen(inner net.Listener, config func() *tls.Config, timeout time.Duration) net.Listener {
	l := &tlsListener{
		Listener: inner, timeout: timeout, handshakes: handshake.Limiter{Max: maxHandshakes},
		ready: make(chan net.Conn), failed: make(chan error),
	}
	l.open, l.close = context.WithCancel(context.Background())
	go func() {
		for l.open.Err() == nil {
			conn, err := inner.Accept()
			if err == nil {
				l.handshakes.Enter(conn)
				go l.handshake(&Conn{Conn: gather.Conn{Conn: conn}, guard: g, address: conn.RemoteAddr().String()}, config())
				continue
			}
			chans.Send(l.open, l.failed, err) // the server that calls Accept decides whether to go on
		}
	}()
	return l
}

type tlsListener struct {
	net.Listener
	timeout    time.Duration // of one handshake
	handshakes handshake.Limiter
	ready      chan net.Conn
	failed     chan error
	open       context.Context
	close      context.CancelFunc
}

func (l *tlsListener) handshake(guarded *Conn, config *tls.Config) {
	ctx, cancel := context.WithTimeout(l.open, l.timeout)
	defer cancel()
	conn := tls.Server(guarded, config)
	err := conn.HandshakeContext(ctx)
	if kept := l.handshakes.Leave(guarded.Conn.Conn); !kept {
		err = errEvicted
	}
	if err != nil {
		if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
			_, _ = io.WriteString(guarded, "HTTP/1.0 400 Bad Request\r\n\r\nUse TLS, with a client certificate.\n")
		}
		_ = guarded.Close()
		if !errors.Is(err, io.EOF) && l.open.Err() == nil { // not a probe of the port
			e := guarded.event(audit.Refused, auth.Peer{})
			e.Why = "TLS handshake: " + err.Error()
			guarded.guard.Audit.Record(e)
		}
		return
	}
	guarded.state = conn.ConnectionState()
	guarded.identify()
	if sent := chans.Send(l.open, l.ready, net.Conn(conn)); !sent {
		_ = guarded.Close()
	}
}

func (l *tlsListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.ready:
		return conn, nil
	case err := <-l.failed:
		return nil, err
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *tlsListener) Close() error {
	l.close()
	return l.Listener.Close()
}

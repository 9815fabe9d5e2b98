package listener

import (
	"crypto/tls"
	"net"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/auth/issuer"
	"github.com/uaigateway/uai-gateway/internal/observe/audit"
	"github.com/uaigateway/uai-gateway/internal/transport/gather"
)

// closeDelay is how long a connection that is not admitted stays open, so that its
// calls can be told why.
const closeDelay = 5 * time.Second

// A Conn is one connection, past its handshake.
type Conn struct {
	gather.Conn // under the TLS
	guard       *Guard
	address     string
	state       tls.ConnectionState
	local       *auth.Caller // set instead of the above for a caller within this process

	peer    auth.Peer // who it was when the connection was admitted; zero until then
	checked auth.Peer // who it was at the last sweep
	extra   *extra    // nil unless its agent had no connection to spare at the handshake
}

// Local returns the stand-in for a connection of a caller within this process.
func (g *Guard) Local(caller *auth.Caller) *Conn { return &Conn{guard: g, local: caller} }

// ConnOf returns the guard's side of a connection from [Guard.Listen].
func ConnOf(conn net.Conn) *Conn { return conn.(*tls.Conn).NetConn().(*Conn) }

func (c *Conn) event(kind audit.Kind, peer auth.Peer) audit.Event {
	e := audit.Event{Kind: kind, Certificate: peer.Serial, Address: c.address}
	if peer.Client != nil {
		e.Agent = peer.Name
	}
	return e
}

// identify decides, after the handshake, whether the connection is admitted, is an extra, or is to be closed.
func (c *Conn) identify() {
	g := c.guard
	peer, fault := g.Auth.Identify(&c.state)
	if fault != nil {
		g.Audit.Record(c.event(audit.Refused, peer).Because(fault))
		c.closeSoon()
		return
	}
	admitted := c.admit(peer)
	if !admitted {
		c.keepAsExtra(peer)
	}
}

// admit counts the connection against its agent's quota, and reports false if that is used up.
func (c *Conn) admit(peer auth.Peer) bool {
	g := c.guard
	g.mu.Lock()
	u := g.usageOf(peer.Client)
	if u.connections >= peer.Quota.Connections {
		g.mu.Unlock()
		return false
	}
	u.connections++
	c.peer, c.checked, g.conns[c] = peer, peer, struct{}{}
	g.mu.Unlock()
	g.Audit.Record(c.event(audit.Connected, peer))
	g.WarnOfExpiry("agent "+peer.Name, c.state.VerifiedChains[0]...)
	return true
}

func (c *Conn) closeSoon() *time.Timer { return time.AfterFunc(closeDelay, func() { _ = c.Close() }) }

// release stops counting the connection against its agent's quota. It may be called again.
func (c *Conn) release(why string) {
	g := c.guard
	g.mu.Lock()
	_, admitted := g.conns[c]
	delete(g.conns, c)
	if admitted {
		g.usage[c.peer.Name].connections--
	}
	g.mu.Unlock()
	if admitted {
		e := c.event(audit.Disconnected, c.peer)
		e.Why = why
		g.Audit.Record(e)
	}
}

// Close closes the connection, and audits that if it was admitted.
func (c *Conn) Close() error {
	c.endExtra()
	c.release("")
	return c.Conn.Close()
}

// An extra is the state of a connection that was opened while its agent had all the connections that its
// quota allows. It can fetch tokens, or the streams on the other connections would expire, and make no
// other call. It is closed after closeDelay, unless the quota has had room for it at one of its calls.
type extra struct {
	peer auth.Peer

	mu       sync.Mutex
	timer    *time.Timer // closes it
	called   bool
	admitted bool
	closed   bool
}

func tooManyConnections(peer auth.Peer) *Refusal {
	return busy(peer, time.Second, "Close a connection, and try again in a second: %s may have %d.", peer.Name, peer.Quota.Connections)
}

func (c *Conn) keepAsExtra(peer auth.Peer) {
	e := &extra{peer: peer}
	e.mu.Lock()
	defer e.mu.Unlock()
	c.extra = e
	e.timer = c.closeSoon()
}

// admitIfExtra refuses a call on an extra connection, unless the call fetches a token or the agent's quota has room by now.
func (c *Conn) admitIfExtra(peer auth.Peer, method string) *Refusal {
	e := c.extra
	if e == nil {
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.called = true
	if e.admitted || method == issuer.TokenPath {
		return nil
	}
	e.admitted = !e.closed && c.admit(peer)
	if !e.admitted {
		return tooManyConnections(peer)
	}
	e.timer.Stop()
	return nil
}

// endExtra keeps an extra connection that is being closed from being admitted. It audits the connection if
// it has made no call: the others have fetched tokens, or got refusals that are audited themselves.
func (c *Conn) endExtra() {
	e := c.extra
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.closed && !e.called {
		c.guard.Audit.Record(c.event(audit.Refused, e.peer).Because(tooManyConnections(e.peer).Fault))
	}
	e.closed = true
	e.timer.Stop()
}

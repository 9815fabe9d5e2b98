// Package door is what every connection and call passes, whichever way in it takes.
// It does the TLS handshake, holds each agent to its quota, closes the connections
// of those who are no longer admitted, and audits all that.
package door

import (
	"crypto/tls"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/audit"
	"github.com/uaigateway/uai-gateway/uai"
)

// lastWords is how long a connection that is not admitted stays open, so that its
// calls can be told why.
const lastWords = 5 * time.Second

// A Door is safe for concurrent use.
type Door struct {
	Auth  *auth.Authenticator
	Audit *audit.Log
	log   *slog.Logger

	mu      sync.Mutex
	links   map[*Link]struct{}   // that are admitted
	dialled map[*Visit]struct{}  // the links that this gateway has opened to peers
	usage   map[string]*usage    // by agent
	warned  map[string]time.Time // by the thumbprint of a certificate
}

// usage is what one agent has of its quota. Its calls and its streams' envelopes are
// counted apart, so that a busy stream leaves room to fetch a token.
type usage struct {
	connections, streams int
	calls, envelopes     *rate.Limiter
}

// New returns a door.
func New(authenticator *auth.Authenticator, record *audit.Log, log *slog.Logger) *Door {
	return &Door{
		Auth: authenticator, Audit: record, log: log,
		links: map[*Link]struct{}{}, dialled: map[*Visit]struct{}{}, usage: map[string]*usage{}, warned: map[string]time.Time{},
	}
}

// usageOf needs mu.
func (d *Door) usageOf(client *auth.Client) *usage {
	perSecond, u := client.Quota.Rate, d.usage[client.Name]
	if u == nil {
		u = new(usage)
		d.usage[client.Name] = u
	}
	if u.calls == nil || u.calls.Burst() != perSecond {
		u.calls, u.envelopes = rate.NewLimiter(rate.Limit(perSecond), perSecond), rate.NewLimiter(rate.Limit(perSecond), perSecond)
	}
	return u
}

// Connections returns how many each agent and peer has opened, by its name.
func (d *Door) Connections() map[string]int {
	d.mu.Lock()
	defer d.mu.Unlock()
	counts := map[string]int{}
	for name, u := range d.usage {
		if u.connections > 0 {
			counts[name] = u.connections
		}
	}
	return counts
}

// Peers returns who is at the other end of each open connection, whichever side has dialled.
// It leaves out those whose certificates no longer count, which are about to be closed.
func (d *Door) Peers() []auth.Peer {
	d.mu.Lock()
	peers := make([]auth.Peer, 0, len(d.links)+len(d.dialled))
	for l := range d.links {
		peers = append(peers, l.peer)
	}
	for v := range d.dialled {
		peers = append(peers, v.Peer)
	}
	d.mu.Unlock()
	return slices.DeleteFunc(peers, func(peer auth.Peer) bool {
		_, fault := d.Auth.Reidentify(peer)
		return fault != nil
	})
}

// A Link is one connection, past its handshake.
type Link struct {
	net.Conn // under the TLS
	door     *Door
	address  string
	state    tls.ConnectionState
	local    *auth.Caller // in place of the above

	// Set as it arrives, or for an extra link once it is admitted.
	peer auth.Peer // of then; it has no client if the link was not admitted

	extra *extra // nil unless it was one too many when it arrived

	checked auth.Peer // by the last sweep
}

// Local returns the link of a caller within this process.
func (d *Door) Local(caller *auth.Caller) *Link { return &Link{door: d, local: caller} }

// LinkOf returns the link of a connection from [Door.Listen].
func LinkOf(conn net.Conn) *Link { return conn.(*tls.Conn).NetConn().(*Link) }

func (l *Link) event(kind audit.Kind, peer auth.Peer) audit.Event {
	e := audit.Event{Kind: kind, Certificate: peer.Serial, Address: l.address}
	if peer.Client != nil {
		e.Agent = peer.Name
	}
	return e
}

func (l *Link) arrive() {
	d := l.door
	peer, fault := d.Auth.Identify(&l.state)
	if fault != nil {
		d.Audit.Record(l.event(audit.Refused, peer).Because(fault))
		l.dismiss()
		return
	}
	admitted := l.admit(peer)
	if !admitted {
		l.keepAsExtra(peer)
	}
}

// admit gives the link a place among its agent's connections, if one is free.
func (l *Link) admit(peer auth.Peer) bool {
	d := l.door
	d.mu.Lock()
	u := d.usageOf(peer.Client)
	if u.connections >= peer.Quota.Connections {
		d.mu.Unlock()
		return false
	}
	u.connections++
	l.peer, l.checked, d.links[l] = peer, peer, struct{}{}
	d.mu.Unlock()
	d.Audit.Record(l.event(audit.Connected, peer))
	d.WarnOfExpiry("agent "+peer.Name, l.state.VerifiedChains[0]...)
	return true
}

func (l *Link) dismiss() { time.AfterFunc(lastWords, func() { _ = l.Close() }) }

// release gives back the link's place, once.
func (l *Link) release(why string) {
	d := l.door
	d.mu.Lock()
	_, admitted := d.links[l]
	if delete(d.links, l); admitted {
		d.usage[l.peer.Name].connections--
	}
	d.mu.Unlock()
	if admitted {
		e := l.event(audit.Disconnected, l.peer)
		e.Why = why
		d.Audit.Record(e)
	}
}

// Close closes the connection.
func (l *Link) Close() error {
	l.endExtra()
	l.release("")
	return l.Conn.Close()
}

// Sweep closes the connections whose certificates no longer count, so that their
// clients come back with the ones that they have now. Calls must not overlap.
func (d *Door) Sweep() {
	d.mu.Lock()
	links := slices.Collect(maps.Keys(d.links))
	d.mu.Unlock()
	for _, l := range links {
		if l.checked.Current() {
			continue
		}
		var fault *uai.Error
		if l.checked, fault = d.Auth.Reidentify(l.checked); fault != nil {
			l.release(fault.Revision)
			l.dismiss()
		}
	}
}

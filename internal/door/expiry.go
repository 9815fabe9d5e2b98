package door

import (
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/certs"
)

// An Expiry is how some certificates stand.
type Expiry struct {
	First time.Time // when the first of them expires, or zero
	Near  bool      // one of them is due for renewal
}

// With returns the expiry of those and these together.
func (e Expiry) With(chain ...*x509.Certificate) Expiry {
	for _, cert := range chain {
		if e.First.IsZero() || cert.NotAfter.Before(e.First) {
			e.First = cert.NotAfter
		}
		e.Near = e.Near || certs.NearsExpiry(cert, time.Now())
	}
	return e
}

// ExpiryOfAgents returns that of the agents and peers that have connected.
func (d *Door) ExpiryOfAgents() (e Expiry) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for l := range d.links {
		e = e.With(l.state.VerifiedChains[0]...)
	}
	return e
}

// WarnOfExpiry logs, once a day, each of the certificates that will soon expire.
func (d *Door) WarnOfExpiry(of string, chain ...*x509.Certificate) {
	for _, cert := range chain {
		if !certs.NearsExpiry(cert, time.Now()) {
			continue
		}
		d.mu.Lock()
		key := certs.Thumbprint(cert)
		_, warned := d.warned[key]
		if !warned {
			d.warned[key] = time.Now()
		}
		d.mu.Unlock()
		if !warned {
			d.log.Warn("a certificate nears its expiry: renew it", "of", of, "subject", cert.Subject.String(), "ca", cert.IsCA, "expires", cert.NotAfter.UTC())
		}
	}
}

// WarnOfAgents does that for the agents that are connected.
func (d *Door) WarnOfAgents() {
	d.mu.Lock()
	maps.DeleteFunc(d.warned, func(_ string, at time.Time) bool { return time.Since(at) > 24*time.Hour })
	links := slices.Collect(maps.Keys(d.links))
	d.mu.Unlock()
	for _, l := range links {
		d.WarnOfExpiry("agent "+l.peer.Name, l.state.VerifiedChains[0]...)
	}
}

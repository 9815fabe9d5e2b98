package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/netip"
	"os"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/internal/bridge"
	"github.com/uaigateway/uai-gateway/internal/wire"
)

// An Upstream is an existing A2A server that the gateway serves as an agent, as
// docs/bridge.md describes.
type Upstream struct {
	Card        string   `yaml:"card"`
	Hosts       []string `yaml:"hosts"`
	Binding     string   `yaml:"binding"`
	Concurrency Count    `yaml:"concurrency"`
	Resend      Switch   `yaml:"resend"`

	CA        string `yaml:"ca"`
	Cert      string `yaml:"cert"`
	Key       string `yaml:"key"`
	TokenFile string `yaml:"token_file"`
	Keys      string `yaml:"keys"`
}

func (c *checker) checkUpstream(a *Agent) {
	u, at := a.Upstream, a.at.Key("upstream")
	for _, key := range []string{"identity", "ca", "client_id", "grants", "limits"} {
		if a.at.Key(key).Written() {
			c.fail(a.at.Key(key), "remove it: an agent with an upstream connects within the gateway, with %s", auth.ScopeReceive)
		}
	}
	for i, skill := range a.Skills {
		if len(skill.Requires) > 0 {
			c.fail(a.at.Key("skills").Index(i).Key("requires"), "move these to the agent's own requires: an A2A server cannot be held to one skill")
		}
	}
	if err := bridge.CheckCardURL(u.Card); err != nil {
		c.fail(at.Key("card"), "%w", err)
	}
	for i, host := range u.Hosts {
		if _, err := netip.ParseAddr(host); err != nil && !certs.IsDNSName(host) {
			c.fail(at.Key("hosts").Index(i), "write a host's name or IP address, with no scheme or port")
		}
	}
	if err := bridge.CheckBinding(u.Binding); err != nil && u.Binding != "" {
		c.fail(at.Key("binding"), "%w", err)
	}
	if u.Concurrency > wire.MaxHeld {
		c.fail(at.Key("concurrency"), "keep it within %d", wire.MaxHeld)
	}
	if (u.Cert == "") != (u.Key == "") {
		c.fail(at, "give both cert and key, or neither")
	}
}

// loadUpstreams returns what the settings say of each bridge.
func (s *Settings) loadUpstreams() (map[*Agent]bridge.Options, error) {
	all := map[*Agent]bridge.Options{}
	var faults []error
	for i := range s.Agents {
		if a := &s.Agents[i]; a.Upstream != nil {
			o, err := a.loadUpstream()
			o.MaxTaskSize, o.Grace = int(s.Limits.TaskSize), min(time.Duration(s.Limits.Shutdown)/5, 5*time.Second)
			o.Stall = time.Duration(s.Limits.Stall)
			all[a], faults = o, append(faults, err)
		}
	}
	return all, errors.Join(faults...)
}

func (a *Agent) loadUpstream() (bridge.Options, error) {
	if a.opened != nil {
		return *a.opened.upstream, nil
	}
	u := a.Upstream
	o := bridge.Options{
		Card: u.Card, Hosts: u.Hosts, Binding: a2a.TransportProtocol(u.Binding), Concurrency: int(u.Concurrency),
		Resend: bool(u.Resend), TokenFile: u.TokenFile, TLS: &tls.Config{MinVersion: tls.VersionTLS12},
	}
	var faults []error
	load := func(key, file string, read func() error) {
		if file == "" {
			return
		}
		if err := read(); err != nil {
			faults = append(faults, a.at.Key("upstream").Key(key).Errorf("%w", err))
		}
	}
	load("ca", u.CA, func() error {
		cas, err := certs.LoadCerts(u.CA)
		o.TLS.RootCAs = x509.NewCertPool()
		for _, ca := range cas {
			o.TLS.RootCAs.AddCert(ca)
		}
		return err
	})
	load("cert", u.Cert, func() error {
		own, err := certs.LoadKeyPair(u.Cert, u.Key)
		o.TLS.Certificates = []tls.Certificate{own}
		return err
	})
	load("token_file", u.TokenFile, func() error {
		_, err := bridge.ReadToken(u.TokenFile)
		return err
	})
	load("keys", u.Keys, func() error {
		jwks, err := os.ReadFile(u.Keys)
		if err == nil {
			o.Keys, err = bridge.ParseKeys(jwks)
		}
		return err
	})
	return o, errors.Join(faults...)
}

// secretFiles returns those that a bridge reads only as it starts.
func (u *Upstream) secretFiles() []string { return []string{u.CA, u.Cert, u.Key, u.Keys} }

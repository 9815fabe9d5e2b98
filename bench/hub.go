package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/gateway"
	"github.com/uaigateway/uai-gateway/internal/cli/setup"
	"github.com/uaigateway/uai-gateway/internal/testkit/harness"
	"github.com/uaigateway/uai-gateway/uai"
)

// A hub is a gateway's folder as "gateway init" writes it, with numbered agents. The
// servers that it is compared with use its CA and its certificate.
type hub struct {
	dir         string
	settings    string // the file
	listen      gateway.Addresses
	ca          certs.Authority
	profile     client.Profile // of the one agent that has a folder
	environment []string       // of its gateway alone
	slowDisk    bool           // its store is on a [slowDisk]
	process     process
}

const (
	hubCA   = "ca.pem"
	hubCert = "gateway.pem"
	hubKey  = "gateway-key.pem"

	raisedRate = "\nlimits: {rate: 100000000}"
)

func agentID(n int) uai.ID       { return uai.ID(30000 + n) }
func agentName(n int) string     { return fmt.Sprintf("a%05d", n) }
func agentIdentity(n int) string { return "spiffe://bench/agent/" + agentName(n) }

// agentSkill is shared by ten agents, however many there are.
func agentSkill(n int) string { return fmt.Sprint("skill", n/10) }

func agentEntry(n int) string {
	return fmt.Sprintf(`{name: %s, id: %d, identity: %q, grants: [uai:receive, uai:discover, "uai:send:*"], skills: [{id: %s}]}`,
		agentName(n), agentID(n), agentIdentity(n), agentSkill(n))
}

// newHub writes a hub whose settings are the defaults but for limits.rate. Each of more is
// one more entry under agents.
func (b *bench) newHub(ctx context.Context, agents int, more ...string) *hub {
	parent, err := os.MkdirTemp(b.dir, "hub")
	b.check(err)
	h := &hub{dir: filepath.Join(parent, "bench"), listen: b.listenAddresses(ctx)}
	h.settings = h.file(setup.SettingsFile)
	ontologyFile := filepath.Join(parent, "ontology.yaml")
	b.check(os.WriteFile(ontologyFile, []byte(ontology), 0o600))
	b.check(setup.Init(setup.Plan{Dir: h.dir, Listen: h.listen, Ontologies: []string{ontologyFile}, Agents: []setup.Agent{{Name: "first", ID: 9001}}}))
	h.ca, err = certs.LoadAuthority(h.file(hubCA), h.file("ca-key.pem"))
	b.check(err)
	h.profile, err = client.LoadProfile(setup.ProfileDir(h.dir, "first"))
	b.check(err)
	var text strings.Builder
	text.WriteString(raisedRate + "\nagents:\n")
	for n := range agents {
		fmt.Fprintf(&text, "  - %s\n", agentEntry(n))
	}
	for _, entry := range more {
		fmt.Fprintf(&text, "  - %s\n", entry)
	}
	b.check(h.edit("\nagents:\n", text.String()))
	return h
}

func (b *bench) listenAddresses(ctx context.Context) gateway.Addresses {
	addresses := b.freeAddresses(ctx, 3)
	return gateway.Addresses{GRPC: addresses[0], HTTPS: addresses[1], Admin: addresses[2]}
}

func (h *hub) file(name string) string { return filepath.Join(h.dir, name) }

// edit replaces the first occurrence of a text in the settings.
func (h *hub) edit(old, replacement string) error {
	text, err := os.ReadFile(h.settings)
	if err != nil {
		return err
	}
	before, after, found := strings.Cut(string(text), old)
	if !found {
		return fmt.Errorf("the settings have no %q", old)
	}
	return os.WriteFile(h.settings, []byte(before+replacement+after), 0o600) //nolint:gosec // in its own folder
}

// serve runs the gateway, waits until it is ready, and from then on scrapes its metrics.
func (b *bench) serve(ctx context.Context, h *hub) {
	h.process = b.startGateway(ctx, h)
	b.awaitReady(ctx, h.listen.Admin)
	b.scrape(ctx, h)
}

func (b *bench) awaitReady(ctx context.Context, admin string) {
	b.check(await(ctx, func() error { return harness.Get(ctx, admin, "/readyz") }))
}

func (b *bench) startHub(ctx context.Context, agents int, more ...string) *hub {
	h := b.newHub(ctx, agents, more...)
	b.serve(ctx, h)
	return h
}

// clientTLS issues a certificate to an agent.
func (b *bench) clientTLS(h *hub, n int) *tls.Config {
	pair, err := h.ca.Issue(certs.Request{Name: agentName(n), Identity: agentIdentity(n)})
	b.check(err)
	return certs.ClientTLS(pair.TLS(), []*x509.Certificate{h.ca.Cert})
}

// client returns an agent's client, which lasts until the part ends.
func (b *bench) client(h *hub, n int) *client.Client {
	return b.loggingClient(h, n, slog.DiscardHandler)
}

func (b *bench) loggingClient(h *hub, n int, log slog.Handler) *client.Client {
	config := b.clientTLS(h, n)
	profile := client.Profile{Name: agentName(n), ID: agentID(n), ClientID: agentName(n), GRPC: h.listen.GRPC, URL: h.profile.URL, TLS: config}
	c, err := client.New(profile, client.Options{Patience: timeout, Log: slog.New(log)})
	b.check(err)
	b.atEnd(c.Close)
	return c
}

// Package setup writes the files of a new gateway, adds agents to them, and
// replaces their certificates and keys.
package setup

import (
	"bytes"
	"cmp"
	"crypto/ed25519"
	_ "embed"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/internal/settings"
	"github.com/uaigateway/uai-gateway/internal/settings/loader"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// The names that Init gives to files and folders.
const (
	SettingsFile = "gateway.yaml"
	Operator     = "operator"

	agentsDir = "agents"
	caKeyFile = "ca-key.pem"
)

// A Refused error says that the request was wrong, and nothing was changed.
type Refused struct{ error }

func (r Refused) Unwrap() error { return r.error }

func refuse(format string, args ...any) error { return Refused{fmt.Errorf(format, args...)} }

// An Agent is the name and ID of an agent to register.
type Agent struct {
	Name string
	ID   uai.ID // 0 to have a free one chosen
}

// ParseAgent reads NAME or NAME=ID.
func ParseAgent(text string) (Agent, error) {
	name, number, found := strings.Cut(text, "=")
	if err := settings.CheckName(name); err != nil {
		return Agent{}, Refused{err}
	}
	if !found {
		return Agent{Name: name}, nil
	}
	id, err := uai.DecimalID(number)
	if err != nil {
		return Agent{}, Refused{err}
	}
	if id == 0 {
		return Agent{}, refuse("give %s an ID above 0, or write its name alone to have one chosen", name)
	}
	return Agent{name, id}, nil
}

// ProfileDir returns where an agent's profile lies in a gateway's folder.
func ProfileDir(dir, agent string) string { return filepath.Join(dir, agentsDir, agent) }

// OntologyFile returns the name in a gateway's folder for a copy of an ontology, the first of which has the index 0.
func OntologyFile(index int) string {
	if index == 0 {
		return "ontology.yaml"
	}
	return fmt.Sprintf("ontology-%d.yaml", index+1)
}

// A Plan describes a new gateway.
type Plan struct {
	Dir        string
	Agents     []Agent
	Grants     []string // for each agent, beside the usual ones
	Ontologies []string // files to copy
	Hosts      []string // under which others reach it
	Listen     settings.Addresses
}

//go:embed gateway.yaml.tmpl
var settingsText string

var settingsTemplate = template.Must(template.New("").Funcs(template.FuncMap{"text": yamlText, "list": yamlList}).Parse(settingsText))

// Init writes a gateway's folder: all of it, or nothing. It overwrites nothing.
func Init(p Plan) error {
	hosts, err := p.certificateHosts()
	if err != nil {
		return err
	}
	var b bundle
	s, err := p.draftSettings(&b)
	if err != nil {
		return err
	}
	ca, err := certs.NewAuthority(s.Name)
	if err != nil {
		return err
	}
	own, err := ca.Issue(certs.Request{Name: s.Name, Identity: "spiffe://" + s.Name + "/gateway", Hosts: hosts})
	if err != nil {
		return err
	}
	issuerKey, err := certs.NewKey()
	if err != nil {
		return err
	}
	_, hopKey, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	b.addKey(s.Provenance.Key, hopKey)
	b.addPair(s.TLS.CA, filepath.Join(p.Dir, caKeyFile), ca.Pair)
	b.addPair(s.TLS.Cert, s.TLS.Key, own)
	b.addKey(s.Auth.Builtin.Key, issuerKey)
	for i := range s.Agents {
		a := &s.Agents[i]
		dir := profileOf(p.Dir, a)
		b.addProfile(dir, s, a, ca, ca.Cert)
		b.addHopKeys(dir, provenance.Keys{provenance.NewSigner(hopKey).Key()})
	}
	return b.write()
}

// draftSettings adds the settings and the ontologies to the bundle, and returns
// them as a gateway would read them.
func (p Plan) draftSettings(b *bundle) (*settings.Settings, error) {
	dir, err := filepath.Abs(p.Dir)
	if err != nil {
		return nil, err
	}
	draft := settings.Settings{Name: trustDomain(filepath.Base(dir)), Listen: p.Listen, PublicURL: p.publicURL()}
	drafts := map[string][]byte{}
	ontologies := make([]*uai.Ontology, len(p.Ontologies))
	for i, source := range p.Ontologies {
		data, err := os.ReadFile(source)
		if err != nil {
			return nil, err
		}
		if ontologies[i], err = uai.ParseOntology(source, data); err != nil {
			return nil, Refused{err}
		}
		name := OntologyFile(i)
		copied := filepath.Join(p.Dir, name)
		if there, _ := os.ReadFile(copied); !bytes.Equal(there, data) { // it may be the source itself
			b.add(copied, data, public)
		}
		draft.Ontologies, drafts[copied] = append(draft.Ontologies, name), data
	}
	draft.Agents = []settings.Agent{{Name: Operator, Identity: "spiffe://" + draft.Name + "/operator", Grants: []string{auth.ScopeAdmin}}}
	agents, err := withIDs(p.Agents, ontologies)
	if err != nil {
		return nil, err
	}
	for _, a := range agents {
		entry := newEntry(draft.Name, a)
		entry.Grants = append(entry.Grants, p.Grants...)
		for _, other := range agents {
			if other != a {
				entry.Grants = append(entry.Grants, auth.SendScope(other.Name))
			}
		}
		draft.Agents = append(draft.Agents, entry)
	}

	var text bytes.Buffer
	if err := settingsTemplate.Execute(&text, draft); err != nil {
		return nil, err
	}
	file := filepath.Join(p.Dir, SettingsFile)
	drafts[file] = text.Bytes()
	b.add(file, text.Bytes(), public)
	s, err := loader.LoadWith(file, drafts)
	if err != nil {
		return nil, refuse("the settings would not be valid:\n%w", err)
	}
	return s, nil
}

func newEntry(domain string, a Agent) settings.Agent {
	return settings.Agent{
		Name: a.Name, ID: settings.ID(a.ID), Identity: "spiffe://" + domain + "/agent/" + a.Name,
		Grants: []string{auth.ScopeReceive, auth.ScopeDiscover},
	}
}

var (
	domainLabel = regexp.MustCompile(`[a-z0-9_-]+`)
	notInDomain = regexp.MustCompile(`[^a-z0-9_.-]+`)
)

// trustDomain returns the nearest thing to a name that SPIFFE allows.
func trustDomain(name string) string {
	labels := domainLabel.FindAllString(notInDomain.ReplaceAllString(strings.ToLower(name), "-"), -1)
	return cmp.Or(strings.Trim(strings.Join(labels, "."), "-."), "gateway")
}

// certificateHosts returns every name under which a profile may dial the gateway.
func (p Plan) certificateHosts() ([]string, error) {
	hosts := append([]string{"localhost", "127.0.0.1"}, p.Hosts...)
	for _, address := range []string{p.Listen.GRPC, p.Listen.HTTPS} {
		host, port, err := net.SplitHostPort(address)
		if err != nil || port == "0" {
			return nil, refuse("write %q as host:port, with a port that agents can dial", address)
		}
		if !everywhere(host) && !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	for _, host := range hosts {
		if net.ParseIP(host) == nil && !certs.IsDNSName(host) {
			return nil, refuse("write the host %q as a DNS name or an IP address, with no scheme or port", host)
		}
	}
	return hosts, nil
}

// publicURL returns the new gateway's public_url. Its host is the first of Hosts, unless there is none or HTTPS listens only on loopback.
func (p Plan) publicURL() string {
	host, port, _ := net.SplitHostPort(p.Listen.HTTPS) // certificateHosts has checked it
	switch ip, _ := netip.ParseAddr(host); {
	case len(p.Hosts) > 0 && !ip.IsLoopback() && host != "localhost":
		host = p.Hosts[0]
	case everywhere(host) || host == "127.0.0.1":
		host = "localhost"
	}
	return "https://" + net.JoinHostPort(host, port)
}

// everywhere reports whether a listener's host stands for all interfaces.
func everywhere(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

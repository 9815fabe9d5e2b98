// Package gateway reads a gateway's settings and runs it.
package gateway

import (
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/uaigateway/uai-gateway/internal/directory"
	"github.com/uaigateway/uai-gateway/internal/watch"
	"github.com/uaigateway/uai-gateway/internal/yamlfile"
	"github.com/uaigateway/uai-gateway/uai"
)

// Settings are the content of a settings file, which docs/settings.md describes.
// Get them from [Load], which resolves their paths.
type Settings struct {
	Name       string     `yaml:"name"`
	Listen     Addresses  `yaml:"listen"`
	PublicURL  string     `yaml:"public_url"`
	PublicGRPC string     `yaml:"public_grpc"`
	TLS        TLSFiles   `yaml:"tls"`
	Provenance Provenance `yaml:"provenance"`
	Ontologies []string   `yaml:"ontologies"`
	Store      Store      `yaml:"store"`
	Auth       Auth       `yaml:"auth"`
	Agents     []Agent    `yaml:"agents"` // those under AgentsDir follow the file's own
	AgentsDir  string     `yaml:"agents_dir"`
	Groups     []Group    `yaml:"groups"`
	Peers      []Peer     `yaml:"peers"`
	Webhooks   Webhooks   `yaml:"webhooks"`
	Audit      Audit      `yaml:"audit"`
	Limits     Limits     `yaml:"limits"`

	at       yamlfile.Place
	registry *uai.Registry
	seen     watch.State // every file, just before it was read
}

// Addresses are where a gateway listens, each as host:port.
type Addresses struct {
	GRPC  string `yaml:"grpc"`
	HTTPS string `yaml:"https"`
	Admin string `yaml:"admin"`
}

// DefaultAddresses returns those of a gateway whose settings name none.
func DefaultAddresses() Addresses {
	return Addresses{GRPC: "127.0.0.1:7443", HTTPS: "127.0.0.1:8443", Admin: "127.0.0.1:9464"}
}

// TLSFiles are the gateway's certificate and key and its agents' CA, or else the
// address of a SPIFFE Workload API that gives them.
type TLSFiles struct {
	Cert string `yaml:"cert"`
	Key  string `yaml:"key"`
	CA   string `yaml:"ca"`

	SPIFFE string `yaml:"spiffe"`

	// Admin has the admin listener take TLS too, with the same certificate.
	Admin Switch `yaml:"admin"`
}

// Provenance names the key that signs hop records, and the public keys that did.
type Provenance struct {
	Key     string   `yaml:"key"`
	Retired []string `yaml:"retired"`
}

// Webhooks say where the events of tasks may be posted.
type Webhooks struct {
	Enabled Switch   `yaml:"enabled"`
	Allow   []string `yaml:"allow"`
	CA      string   `yaml:"ca"`
}

// Audit says where the audit log goes, and how much of it is kept.
type Audit struct {
	File string `yaml:"file"` // "-" for standard output
	Size Size   `yaml:"size"`
}

// A Quota bounds what one agent does at a time.
type Quota struct {
	Rate        Count `yaml:"rate"`
	Streams     Count `yaml:"streams"`
	Connections Count `yaml:"connections"`
}

// An Agent is a party that may connect. One without an ID is an operator, who
// has no mail.
type Agent struct {
	Name         string    `yaml:"name"`
	ID           ID        `yaml:"id"`
	Identity     string    `yaml:"identity"`
	CA           string    `yaml:"ca"`
	Issuer       string    `yaml:"issuer"`
	ClientID     string    `yaml:"client_id"`
	Keys         []string  `yaml:"keys"`
	Grants       []string  `yaml:"grants"`
	Requires     []string  `yaml:"requires"`
	Skills       []Skill   `yaml:"skills"`
	DefaultSkill string    `yaml:"default_skill"`
	Upstream     *Upstream `yaml:"upstream"`
	Limits       Quota     `yaml:"limits"`

	Description string   `yaml:"description"`
	Version     string   `yaml:"version"`
	InputModes  []string `yaml:"input_modes"`
	OutputModes []string `yaml:"output_modes"`

	at yamlfile.Place
}

// File returns the name of the file that lists the agent.
func (a *Agent) File() string { return a.at.File() }

// A Skill is something that an agent does, and the scopes that it takes.
type Skill struct {
	ID        string   `yaml:"id"`
	Relations []ID     `yaml:"relations"`
	Requires  []string `yaml:"requires"`

	Name        string   `yaml:"name"`
	Description string   `yaml:"description"`
	Tags        []string `yaml:"tags"`
	Examples    []string `yaml:"examples"`
	InputModes  []string `yaml:"input_modes"`
	OutputModes []string `yaml:"output_modes"`
}

// A Group is one receiver ID for several agents.
type Group struct {
	Name    string   `yaml:"name"`
	ID      ID       `yaml:"id"`
	Members []string `yaml:"members"`
}

// Limits bound what a gateway takes and keeps.
type Limits struct {
	MessageSize   Size     `yaml:"message_size"`
	EnvelopeSize  Size     `yaml:"envelope_size"`
	Claims        Count    `yaml:"claims"`
	Depth         Count    `yaml:"depth"`
	Hops          Count    `yaml:"hops"`
	MailboxSize   Size     `yaml:"mailbox_size"`
	SenderShare   Percent  `yaml:"sender_share"`
	Retention     Duration `yaml:"retention"`
	Refusals      Count    `yaml:"refusals"`
	RetryMin      Duration `yaml:"retry_min"`
	RetryMax      Duration `yaml:"retry_max"`
	Deduplication Duration `yaml:"deduplication"`
	Shutdown      Duration `yaml:"shutdown"`
	TaskSize      Size     `yaml:"task_size"`
	TasksSize     Size     `yaml:"tasks_size"`
	TaskSilence   Duration `yaml:"task_silence"`
	TaskRetention Duration `yaml:"task_retention"`
	KeepAlive     Duration `yaml:"keep_alive"`
	Stall         Duration `yaml:"stall"`
	Quota         `yaml:",inline"`
}

// Message returns the limits of one message.
func (l *Limits) Message() uai.Limits {
	return uai.Limits{Size: int(min(l.MessageSize, l.EnvelopeSize)), Claims: int(l.Claims), Depth: int(l.Depth)}
}

func defaults() *Settings {
	message := uai.DefaultLimits()
	return &Settings{
		Name:     "gateway",
		Listen:   DefaultAddresses(),
		Store:    Store{Dir: "data"},
		Webhooks: Webhooks{Enabled: true},
		Audit:    Audit{Size: 64 << 20},
		Auth:     defaultAuth(),
		Limits: Limits{
			MessageSize: Size(message.Size), EnvelopeSize: 16 << 20, Claims: Count(message.Claims), Depth: Count(message.Depth),
			Hops: 8, MailboxSize: 1 << 30, SenderShare: 50, Retention: Duration(7 * 24 * time.Hour),
			Refusals: 10, RetryMin: Duration(time.Second), RetryMax: Duration(5 * time.Minute),
			Deduplication: Duration(10 * time.Minute), Shutdown: Duration(10 * time.Second),
			TaskSize: 64 << 20, TasksSize: 1 << 30, TaskSilence: Duration(7 * 24 * time.Hour), TaskRetention: Duration(7 * 24 * time.Hour),
			KeepAlive: Duration(15 * time.Second), Stall: Duration(30 * time.Second),
			Quota: Quota{Rate: 10_000, Streams: 4096, Connections: 512},
		},
	}
}

// Load reads and checks a settings file, its agents and its ontologies. It opens
// no key or certificate. The error names every fault, each with its line.
func Load(file string) (*Settings, error) { return LoadWith(file, nil) }

// LoadWith is [Load] as if the files that drafts names had that content. It
// checks a change before the change is saved.
func LoadWith(file string, drafts map[string][]byte) (*Settings, error) {
	return load(file, drafts, watch.State{})
}

// load notes in seen the files that it comes to, even if it fails.
func load(file string, drafts map[string][]byte, seen watch.State) (*Settings, error) {
	read := func(name string) ([]byte, error) {
		seen.Look(name)
		if draft, ok := drafts[name]; ok {
			return draft, nil
		}
		return os.ReadFile(name)
	}
	s := defaults()
	s.seen = seen
	var err error
	if s.at, err = decode(read, file, s); err != nil {
		return nil, err
	}
	for i := range s.Agents {
		s.Agents[i].at = s.at.Key("agents").Index(i)
	}
	resolve(file, &s.TLS.Cert, &s.TLS.Key, &s.TLS.CA, &s.Provenance.Key, &s.AgentsDir, &s.Webhooks.CA)
	s.completeStore(file)
	resolveAll(file, s.Provenance.Retired)
	resolve(file, s.Auth.files()...)
	if s.Audit.File == "" {
		s.Audit.File = filepath.Join(s.Store.Dir, "audit.log")
	} else if s.Audit.File != "-" {
		resolve(file, &s.Audit.File)
	}
	seen.Look(s.AgentsDir)
	if err := errors.Join(s.readAgentsDir(read), s.readOntologies(read)); err != nil {
		return nil, err
	}
	for i := range s.Agents {
		resolve(s.Agents[i].File(), &s.Agents[i].CA)
		resolveAll(s.Agents[i].File(), s.Agents[i].Keys)
		if u := s.Agents[i].Upstream; u != nil {
			resolve(s.Agents[i].File(), &u.CA, &u.Cert, &u.Key, &u.TokenFile, &u.Keys)
		}
	}
	for i := range s.Peers {
		resolve(file, &s.Peers[i].CA)
	}
	if s.PublicURL = strings.TrimSuffix(s.PublicURL, "/"); s.PublicURL == "" {
		_, port, _ := net.SplitHostPort(s.Listen.HTTPS) // check reports a bad address
		s.PublicURL = "https://localhost:" + port
	}
	if public, err := url.Parse(s.PublicURL); s.PublicGRPC == "" && err == nil {
		_, port, _ := net.SplitHostPort(s.Listen.GRPC)
		s.PublicGRPC = net.JoinHostPort(public.Hostname(), port)
	}
	seen.Look(s.secretFiles()...)
	if err := s.check(); err != nil {
		return nil, err
	}
	s.registry = s.registry.WithAgents(directory.New(s.directory()).Names())
	for _, p := range s.Peers {
		s.registry = s.registry.WithAgentBlocks("behind "+p.Name, p.blocks()...)
	}
	return s, nil
}

// Registry returns the ontologies' IDs together with the agents, the groups and the peers' blocks.
func (s *Settings) Registry() *uai.Registry { return s.registry }

func decode[T any](read func(string) ([]byte, error), name string, v *T) (yamlfile.Place, error) {
	data, err := read(name)
	if err != nil {
		return yamlfile.Place{}, err
	}
	f, err := yamlfile.Parse(name, data)
	if err != nil {
		return yamlfile.Place{}, err
	}
	return f.Lines(), f.Decode(v, "ontologies", "agents", "groups", "peers", "limits")
}

// resolve makes paths relative to the file that they stand in.
func resolve(file string, paths ...*string) {
	for _, path := range paths {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(filepath.Dir(file), *path)
		}
	}
}

func resolveAll(file string, paths []string) {
	for i := range paths {
		resolve(file, &paths[i])
	}
}

func (s *Settings) readAgentsDir(read func(string) ([]byte, error)) error {
	if s.AgentsDir == "" {
		return nil
	}
	entries, err := os.ReadDir(s.AgentsDir)
	if err != nil {
		return s.at.Key("agents_dir").Errorf("%w", err)
	}
	var faults []error
	for _, entry := range entries {
		// Editors and Kubernetes keep their own files under names with a leading dot.
		name := entry.Name()
		if ext := strings.ToLower(filepath.Ext(name)); name[0] == '.' || ext != ".yaml" && ext != ".yml" {
			continue
		}
		var agent Agent
		agent.at, err = decode(read, filepath.Join(s.AgentsDir, name), &agent)
		s.Agents, faults = append(s.Agents, agent), append(faults, err)
	}
	return errors.Join(faults...)
}

func (s *Settings) readOntologies(read func(string) ([]byte, error)) (err error) {
	ontologies := make([]*uai.Ontology, len(s.Ontologies))
	resolveAll(s.at.File(), s.Ontologies)
	for i := range s.Ontologies {
		data, err := read(s.Ontologies[i])
		if err != nil {
			return s.at.Key("ontologies").Index(i).Errorf("%w", err)
		}
		if ontologies[i], err = uai.ParseOntology(s.Ontologies[i], data); err != nil {
			return err
		}
	}
	s.registry, err = uai.NewRegistry(ontologies...)
	return err
}

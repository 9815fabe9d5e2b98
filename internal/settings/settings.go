// Package settings defines a gateway's settings, their defaults and their checks. It reads no file:
// package loader does that, and package secrets opens the keys and certificates that they name.
//
// To add a setting:
//
//  1. Add a field with a yaml tag, of a type from units.go if it is a number or a switch.
//     A new type also needs an alias in gateway/gateway.go.
//  2. Give it a default in [Defaults]. If it is a path, list it in resolvePaths.
//  3. Check it in check.go, or beside its section's type.
//  4. Hand it to the part that uses it, in gateway/parts.go. The core gets it as a field of
//     registry.Settings or registry.Limits, which follow each reload. Other parts are updated by enact
//     in gateway/reload.go. If it cannot change while the gateway runs, list it in the loader's checkNeedsRestart.
//  5. Describe it in docs/settings.md, which a test compares with these types.
//
// Package gateway publishes the types as aliases, and with them their methods. So what only the
// gateway itself needs is a function here, such as [PlaceOf], and not a method.
package settings

import (
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/uai"
)

// Settings are the content of a settings file, which docs/settings.md describes key by key.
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

	RenamedFrom string `yaml:"renamed_from"` // an earlier Name, under which a cluster's store knows the hub

	at       Place
	registry *uai.Registry
	origin   *origin // nil unless they were loaded for a caller, who may change them
}

// Registry returns the ontologies' IDs together with the agents, the groups and the peers' blocks.
// It returns nil for settings that were not loaded.
func (s *Settings) Registry() *uai.Registry { return s.registry }

// Defaults returns the settings of a file that says nothing. The defaults that follow from other
// settings are filled in later, by [Parse].
func Defaults() *Settings {
	message := uai.DefaultLimits()
	return &Settings{
		Name:     "gateway",
		Listen:   Addresses{GRPC: "127.0.0.1:7443", HTTPS: "127.0.0.1:8443", Admin: "127.0.0.1:9464"},
		Store:    Store{Dir: "data"},
		Webhooks: Webhooks{Enabled: true},
		Audit:    Audit{Size: 64 << 20},
		Auth:     Auth{Audience: "uai-gateway", Builtin: Builtin{TokenLifetime: Duration(10 * time.Minute)}},
		Limits: Limits{
			MessageSize: Size(message.Size), EnvelopeSize: 16 << 20, Claims: Count(message.Claims), Depth: Count(message.Depth),
			Hops: 8, MailboxSize: 1 << 30, SenderShare: 50, Retention: Duration(7 * 24 * time.Hour),
			Refusals: 10, RetryMin: Duration(time.Second), RetryMax: Duration(5 * time.Minute),
			Deduplication: Duration(10 * time.Minute), Shutdown: Duration(10 * time.Second),
			TaskSize: 128 << 20, TasksSize: 1 << 30, TaskSilence: Duration(7 * 24 * time.Hour), TaskRetention: Duration(7 * 24 * time.Hour),
			KeepAlive: Duration(15 * time.Second), Stall: Duration(30 * time.Second),
			Quota: Quota{Rate: 10_000, Streams: 4096, Connections: 512},
		},
	}
}

// Addresses are where a gateway listens, each as host:port.
type Addresses struct {
	GRPC  string `yaml:"grpc"`
	HTTPS string `yaml:"https"`
	Admin string `yaml:"admin"`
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

// Provenance names the key that signs hop records, and the public halves of earlier such keys.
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
	Memory        Size     `yaml:"memory"` // 0 for a part of what the process may use
	Quota         `yaml:",inline"`
}

// Message returns the limits of one message.
func (l *Limits) Message() uai.Limits {
	return uai.Limits{Size: int(min(l.MessageSize, l.EnvelopeSize)), Claims: int(l.Claims), Depth: int(l.Depth)}
}

// A Quota bounds what one agent does at a time.
type Quota struct {
	Rate        Count `yaml:"rate"`
	Streams     Count `yaml:"streams"`
	Connections Count `yaml:"connections"`
}

// An Agent is a party that may connect. One without an ID is an operator, who
// has no mailbox.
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

	at Place
}

// File returns the name of the file that lists the agent.
func (a *Agent) File() string { return a.at.File() }

// IdentityOf returns what the store knows an agent by, beside its ID and its name.
func IdentityOf(a *Agent) string {
	if a.Upstream != nil {
		return a.Upstream.Card
	}
	return auth.IdentityKey(a.Identity)
}

// GrantsOf returns the scopes of an agent. One with an upstream only receives.
func GrantsOf(a *Agent) []string {
	if a.Upstream != nil {
		return []string{auth.ScopeReceive}
	}
	return a.Grants
}

// CardOf returns what an agent's entry says of its card.
func CardOf(a *Agent) capability.Card {
	card := capability.Card{Description: a.Description, Version: a.Version, InputModes: a.InputModes, OutputModes: a.OutputModes}
	for _, s := range a.Skills {
		card.Skills = append(card.Skills, skillOf(s))
	}
	return card
}

func skillOf(s Skill) capability.Skill {
	ids := func(written []ID) (converted []uai.ID) {
		for _, id := range written {
			converted = append(converted, uai.ID(id))
		}
		return converted
	}
	return capability.Skill{
		ID: s.ID, Name: s.Name, Description: s.Description, Tags: s.Tags, Examples: s.Examples,
		InputModes: s.InputModes, OutputModes: s.OutputModes, Requires: s.Requires,
		Relations: ids(s.Relations), Required: ids(s.Required), Gives: ids(s.Gives),
	}
}

// A Skill is something that an agent does, and the scopes that a caller needs for it.
type Skill struct {
	ID        string   `yaml:"id"`
	Relations []ID     `yaml:"relations"`
	Required  []ID     `yaml:"required"`
	Gives     []ID     `yaml:"gives"`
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

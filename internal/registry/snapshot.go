package registry

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/encoding/readable"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Snapshot is one version of the settings, together with what peers export. A call is judged
// by one snapshot from start to end. Its fields must not be changed.
type Snapshot struct {
	Settings
	Addresses    *directory.AddressBook // the agents and groups that are served
	Capabilities capability.Declaration // the gateway's own
	OwnHops      *provenance.Verifier

	// ValidIDs is the vocabulary together with the agents that are not served. So an answer to such an
	// agent is taken, and mail for one is told to wait rather than that its ID is unknown.
	ValidIDs *uai.Registry

	// Registrations is shared with the registry. Unlike the rest of the snapshot, it goes on changing.
	Registrations *Registrations

	// Ontology returns the labels and types of the vocabulary as JSON, which the caller must not change.
	Ontology func() []byte
	labels   func() *readable.Vocabulary // both are made when they are first needed

	registry *Registry
	peers    map[string]*Peer
	exports  map[uai.ID]*Export // all that peers export under their own IDs
	dormant  map[uai.ID]*Export // what was exported by peers whose entries are missing now

	// What the settings list, whether or not it is served.
	entries    map[uai.ID]*directory.Agent
	groups     map[uai.ID]string
	identities map[string][]*directory.Agent // the entries, by their identity

	// absent has the IDs of the agents that the store knows and the settings lack, each with the
	// stranger who claims it, if any. Nobody is served under those IDs.
	absent      map[uai.ID]string
	formerNames map[string][]uai.ID // the IDs of the agents that are not served, by their last names

	outdated chan struct{}

	// Whoever stores something on this snapshot's word holds this for reading. The next
	// reload locks it for good, and so learns when the last of those is done.
	inUse sync.RWMutex
}

// adopt makes a snapshot and puts it in force.
func (r *Registry) adopt(settings Settings, exports map[uai.ID]*Export) {
	s := &Snapshot{
		Settings: settings, Capabilities: capability.Of(settings.Vocabulary, settings.Limits.Message), OwnHops: provenance.NewVerifier(settings.HopKeys),
		Registrations: r.Registrations, registry: r, peers: map[string]*Peer{}, outdated: make(chan struct{}), groups: map[uai.ID]string{},
		entries: make(map[uai.ID]*directory.Agent, len(settings.Agents)), identities: make(map[string][]*directory.Agent, len(settings.Agents)),
	}
	s.labels = sync.OnceValue(func() *readable.Vocabulary { return readable.NewVocabularyWithoutAgents(s.ValidIDs) })
	s.Ontology = sync.OnceValue(func() []byte { return s.labels().Ontology() })
	for _, agent := range settings.Agents {
		s.entries[agent.ID], s.identities[agent.Identity] = agent, append(s.identities[agent.Identity], agent)
	}
	for _, g := range settings.Groups {
		s.groups[g.ID] = g.Name
	}
	for _, p := range settings.Peers {
		s.peers[p.Name] = &Peer{Peer: p}
	}
	s.sortExports(exports)
	s.absent = s.findAbsent()
	s.nameUnserved()
	for _, p := range s.peers {
		p.Shared = s.ValidIDs.Sharing(p.Ontologies...)
	}
	r.store.SetLimits(settings.Limits.Store)
	s.Addresses = r.Directory.Replace(s.served())
	r.current.Store(s)
}

// nameUnserved fills in ValidIDs and formerNames.
func (s *Snapshot) nameUnserved() {
	s.ValidIDs, s.formerNames = s.Vocabulary, map[string][]uai.ID{}
	unknown := map[uai.ID]string{}
	for id, registration := range s.unserved() {
		s.formerNames[registration.Name] = append(s.formerNames[registration.Name], id)
		if !s.Vocabulary.Has(uai.KindAgent, id) {
			unknown[id] = registration.Name
		}
	}
	if len(unknown) > 0 {
		s.ValidIDs = s.Vocabulary.WithAgents(unknown)
	}
}

// served returns the agents and groups whose IDs are not those of absent agents.
func (s *Snapshot) served() ([]*directory.Agent, []directory.Group) {
	agents := slices.Clone(s.Agents)
	for _, e := range s.exports {
		agents = append(agents, e.agent)
	}
	return slices.DeleteFunc(agents, func(a *directory.Agent) bool { return s.IsAbsent(a.ID) }),
		slices.DeleteFunc(slices.Clone(s.Groups), func(g directory.Group) bool { return s.IsAbsent(g.ID) })
}

// Release undoes [Registry.Hold].
func (s *Snapshot) Release() { s.inUse.RUnlock() }

// Outdated is closed when the next snapshot is in force.
func (s *Snapshot) Outdated() <-chan struct{} { return s.outdated }

// NameOf returns the name of an agent or a group, or else its ID in decimal, or nothing for 0.
func (s *Snapshot) NameOf(id uai.ID) string {
	if address := s.Addresses.Lookup(id); address != nil {
		return address.Name
	}
	if name := s.UnservedName(id); name != "" || id == 0 {
		return name
	}
	return fmt.Sprintf("%d", id)
}

// Facts returns what the gateway knows of a message when it evaluates the constraints. A message is relayed if it is from a peer or for one.
func (s *Snapshot) Facts(now time.Time, signed, relayed bool) uai.Facts {
	return uai.Facts{Now: now, Signed: uai.VerdictOf(signed), Relayed: uai.VerdictOf(relayed), Registry: s.ValidIDs}
}

// OwnerOf returns the owner of the tasks that a caller opens. It refuses an agent that this snapshot
// does not serve, however recently it was authenticated.
func (s *Snapshot) OwnerOf(caller *auth.Caller) (owner task.Owner, fault *uai.Error) {
	owner = task.Owner{Agent: caller.ID, User: caller.User}
	if caller.ID == uai.UnknownParty { // an operator
		return owner, nil
	}
	agent := s.Addresses.Agent(caller.ID)
	if entry := s.entries[caller.ID]; agent == nil && entry != nil && entry.Name == caller.Name {
		return owner, caller.Refuse(`Have the operator mend the entry of %s, or run "gateway agent purge %d": that ID is still another agent's.`, caller.Name, caller.ID)
	}
	if agent == nil || agent.Name != caller.Name {
		return owner, Removed(caller.ID, caller.Name)
	}
	owner.Generation, fault = s.Registrations.GenerationOf(agent)
	if fault != nil {
		fault.To = caller.ID
	}
	return owner, fault
}

// Removed returns the refusal for an agent that the settings no longer have.
func Removed(id uai.ID, name string) *uai.Error {
	return wire.Refuse(id, uai.NotAuthorized, "Have the operator admit the agent %s again: the settings no longer take this one.", name)
}

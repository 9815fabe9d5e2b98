package directory

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/uai"
)

// An Agent is a receiver, and what it asks of those who send to it. Its fields are
// from the settings, or from the peer that it is behind, and never change.
type Agent struct {
	Name         string
	ID           uai.ID
	Identity     string // in its certificate, or its upstream's card URL; empty behind a peer
	Grants       auth.Scopes
	OnlyGrants   bool     // its tokens are the gateway's own, so they have no other scopes
	Receives     bool     // it is granted uai:receive
	TasksOnly    bool     // it is an A2A server, which has no use for other mail
	Requires     []string // the scopes that a sender needs for any mail to it
	Settings     capability.Card
	DefaultSkill string
	CardURL      string
	Vocabulary   *uai.Registry // which tells the typed relations on a card that it registers; may be nil

	// EnforcedModes, for an agent behind a peer, has the modes that its own gateway
	// enforces. It is nil if those are the ones in Settings.
	EnforcedModes *capability.Card

	card     atomic.Pointer[capability.Card] // nil until the agent registers a card
	modes    atomic.Pointer[capability.Card] // the modes to enforce; nil unless the registered ones are only advisory
	presence atomic.Pointer[Presence]        // nil until it is in a directory
}

// A Presence says whether an agent is there to take work.
type Presence struct {
	Online   bool
	Unusable string // as in a [capability.Listing]
}

// Presence returns the agent's current presence.
func (a *Agent) Presence() Presence {
	if p := a.presence.Load(); p != nil {
		return *p
	}
	return Presence{}
}

// Card returns the card that the agent has registered, overridden by its settings. The caller must
// not change it.
func (a *Agent) Card() *capability.Card { return cmp.Or(a.card.Load(), &a.Settings) }

// Enforced returns the card by whose modes messages are refused. That is the agent's own,
// unless some of its modes only inform callers. The caller must not change it.
func (a *Agent) Enforced() *capability.Card {
	if a.EnforcedModes != nil {
		return a.EnforcedModes
	}
	card := a.Card() // first, since register stores it last
	return cmp.Or(a.modes.Load(), card)
}

func (a *Agent) register(registered *capability.Card) {
	var card, modes *capability.Card
	if registered != nil {
		card = new(a.Settings.Over(registered))
		a.takeFields(card, registered)
	}
	if registered != nil && (registered.AdvisoryModes || a.TasksOnly) {
		modes = a.Settings.OnlyModes()
		for _, skill := range card.Skills[len(modes.Skills):] { // each has the settings' default modes, and no other skill's
			modes.Skills = append(modes.Skills, capability.Skill{ID: skill.ID})
		}
	}
	a.modes.Store(modes)
	a.card.Store(card)
}

// takeFields gives each skill of the settings that names no relation the fields that the agent has registered for it. So an
// operator who only gives a skill scopes does not take its types away.
func (a *Agent) takeFields(card, registered *capability.Card) {
	for i := range a.Settings.Skills {
		skill, theirs := &card.Skills[i], registered.Skill(card.Skills[i].ID)
		if theirs == nil || a.Vocabulary == nil {
			continue
		}
		if len(skill.Relations) == 0 {
			skill.Relations, skill.Required = nil, theirs.Required
			for _, t := range theirs.Takes(a.Vocabulary).Allowed {
				skill.Relations = append(skill.Relations, t.ID)
			}
		}
		if len(skill.Gives) == 0 {
			skill.Gives = theirs.Gives
		}
	}
}

// Skills returns the skills on the agent's card.
func (a *Agent) Skills() capability.Skills {
	return capability.Skills{List: a.Card().Skills, Default: a.DefaultSkill}
}

// Listing returns the agent as it is now.
func (a *Agent) Listing() capability.Listing {
	p := a.Presence()
	return capability.Listing{Name: a.Name, ID: a.ID, Online: p.Online, Unusable: p.Unusable, Requires: a.Requires, CardURL: a.CardURL, Card: *a.Card()}
}

// A Group is a name for several agents.
type Group struct {
	Name    string
	ID      uai.ID
	Members []*Agent
}

// An Address is what a receiver slot stands for.
type Address struct {
	Name   string
	Scope  string // the scope that a sender needs
	Agents []*Agent
	Single bool // it is one agent's own ID
}

// An AddressBook is the agents and groups of one version of the settings. It is safe
// for concurrent use.
type AddressBook struct {
	addresses map[uai.ID]*Address
	agents    []*Agent // by name
	groups    map[string]uai.ID
}

// Everyone is the name of the broadcast address.
const Everyone = "everyone"

func newAddressBook(agents []*Agent, groups []Group) *AddressBook {
	everyone := &Address{Name: Everyone, Scope: auth.ScopeBroadcast}
	b := &AddressBook{addresses: make(map[uai.ID]*Address, 1+len(agents)+len(groups)), groups: map[string]uai.ID{}}
	b.addresses[uai.Broadcast] = everyone
	for _, a := range agents {
		b.addresses[a.ID] = &Address{a.Name, auth.SendScope(a.Name), []*Agent{a}, true}
		// An agent that can never read its mail would turn each broadcast into a dead letter.
		if a.Receives && !a.TasksOnly {
			everyone.Agents = append(everyone.Agents, a)
		}
	}
	for _, g := range groups {
		b.addresses[g.ID], b.groups[g.Name] = &Address{g.Name, auth.SendScope(g.Name), g.Members, false}, g.ID
	}
	b.agents = slices.Clone(agents)
	slices.SortFunc(b.agents, func(a, b *Agent) int { return cmp.Compare(a.Name, b.Name) })
	return b
}

// Lookup returns the agent, group or broadcast with this ID, or nil.
func (b *AddressBook) Lookup(id uai.ID) *Address { return b.addresses[id] }

// IDOf returns the ID of the agent or group with this name.
func (b *AddressBook) IDOf(name string) (id uai.ID, known bool) {
	if a := b.Named(name); a != nil {
		return a.ID, true
	}
	id, known = b.groups[name]
	return id, known
}

// Agent returns the agent with this ID, or nil.
func (b *AddressBook) Agent(id uai.ID) *Agent {
	if a := b.addresses[id]; a != nil && a.Single {
		return a.Agents[0]
	}
	return nil
}

// From returns the agents whose names are not before this one, in order.
func (b *AddressBook) From(name string) []*Agent {
	i, _ := position(b.agents, name)
	return b.agents[i:]
}

// Named returns the agent with this name, or nil.
func (b *AddressBook) Named(name string) *Agent {
	if from := b.From(name); len(from) > 0 && from[0].Name == name {
		return from[0]
	}
	return nil
}

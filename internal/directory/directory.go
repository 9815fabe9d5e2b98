// Package directory knows the agents and groups that can be sent to.
package directory

import (
	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/uai"
)

// An Agent is a receiver, and what it asks of those who send to it.
type Agent struct {
	Name     string
	ID       uai.ID
	Receives bool     // it is granted uai:receive
	Requires []string // scopes, for all that it is sent
	Skills   capability.Skills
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
	Scope  string // for sending to it
	Agents []*Agent
	Single bool // it is one agent's own ID
}

// A Directory never changes, so it is safe for concurrent use.
type Directory struct{ addresses map[uai.ID]*Address }

// New returns the directory of these agents and groups, whose IDs must differ.
func New(agents []*Agent, groups []Group) Directory {
	everyone := &Address{Name: "everyone", Scope: auth.ScopeBroadcast}
	addresses := map[uai.ID]*Address{uai.Broadcast: everyone}
	for _, a := range agents {
		addresses[a.ID] = &Address{a.Name, auth.SendScope(a.Name), []*Agent{a}, true}
		// One that can never read its mail would turn each broadcast into a dead letter.
		if a.Receives {
			everyone.Agents = append(everyone.Agents, a)
		}
	}
	for _, g := range groups {
		addresses[g.ID] = &Address{g.Name, auth.SendScope(g.Name), g.Members, false}
	}
	return Directory{addresses}
}

// Lookup returns the agent, group or broadcast with this ID, or nil.
func (d Directory) Lookup(id uai.ID) *Address { return d.addresses[id] }

// Names returns the name of each address.
func (d Directory) Names() map[uai.ID]string {
	names := make(map[uai.ID]string, len(d.addresses))
	for id, a := range d.addresses {
		names[id] = a.Name
	}
	return names
}

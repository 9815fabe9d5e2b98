package registry

import (
	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/encoding/readable"
	"github.com/uaigateway/uai-gateway/uai"
)

// Readable returns the snapshot's vocabulary for one caller's readable forms, with only these agents' names.
func (s *Snapshot) Readable(caller uai.ID, agents readable.Agents) *readable.Vocabulary {
	return s.labels().With(agents).For(caller)
}

// KnownNames are the names of the agents and groups that one caller may use in the readable form: its
// own, and those that it may send to. So neither a translation nor a refusal reveals any other.
type KnownNames struct {
	snapshot *Snapshot
	caller   *auth.Caller
	others   readable.Names
}

// NamesKnownTo returns the names that a caller may use.
func (s *Snapshot) NamesKnownTo(caller *auth.Caller) KnownNames {
	return KnownNames{s, caller, readable.Names{caller.ID: caller.Name}}
}

// Also adds a name that the caller has learnt otherwise, as from a hop record, unless that is empty.
func (k KnownNames) Also(id uai.ID, name string) {
	if name != "" {
		k.others[id] = name
	}
}

// Name implements [readable.Agents].
func (k KnownNames) Name(id uai.ID) string {
	if address := k.snapshot.Addresses.Lookup(id); address != nil && k.caller.Scopes.Allows(address.Scope) {
		return address.Name
	}
	return k.others[id]
}

// ID implements [readable.Agents].
func (k KnownNames) ID(name string) (uai.ID, bool) {
	if id, known := k.snapshot.Addresses.IDOf(name); known && k.Name(id) == name {
		return id, true
	}
	return k.others.ID(name)
}

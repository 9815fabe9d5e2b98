package relay

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/directory"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A version is the relay under one set of rules. A call is judged by one version
// from start to end.
type version struct {
	*Relay
	rules    Rules
	edition  *directory.Edition
	own      capability.Declaration
	ownHops  *provenance.Verifier
	peers    map[string]*neighbour
	foreign  map[uai.ID]*foreign
	outdated chan struct{} // closed when the next one is in force

	// Whoever stores something on this version's word holds it for reading. The next
	// reload locks it for good, and so learns when the last of those is done.
	inUse sync.RWMutex
}

// hold returns the version in force, which the caller must release soon.
func (r *Relay) hold() *version {
	for {
		if v := r.current.Load(); v.inUse.TryRLock() {
			return v
		}
	}
}

func (v *version) release() { v.inUse.RUnlock() }

// Rules returns those that are in force, which never change.
func (r *Relay) Rules() *Rules { return &r.current.Load().rules }

// reloadPatience is how long a reload works on removing agents, before it leaves the
// rest to [Relay.Run].
const reloadPatience = time.Second

// Reload puts other rules in force, and returns once nothing more is stored under
// those before. The agents in them must be new values.
//
// It fails only if ctx has ended already, and then changes nothing. A store that is
// unavailable keeps no removed agent in: it only makes new ones wait.
func (r *Relay) Reload(ctx context.Context, rules Rules) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.reloading.Lock()
	defer r.reloading.Unlock()
	r.enact(ctx, rules, r.current.Load().foreign)
	return nil
}

// enact needs r.reloading.
func (r *Relay) enact(ctx context.Context, rules Rules, foreigners map[uai.ID]*foreign) {
	before := r.current.Load()
	v := r.adopt(rules, foreigners)
	close(before.outdated)
	before.inUse.Lock()
	v.unseat()
	for start, more := time.Now(), true; more && time.Since(start) < reloadPatience; {
		more, _ = r.advanceRoster(ctx) // Run tries again, and logs why
	}
}

// adopt leaves out the foreign agents that no peer in the rules speaks for.
func (r *Relay) adopt(rules Rules, foreigners map[uai.ID]*foreign) *version {
	v := &version{
		Relay: r, rules: rules, own: capability.Of(rules.Registry, rules.Limits.Message), ownHops: provenance.NewVerifier(rules.HopKeys),
		peers: map[string]*neighbour{}, foreign: map[uai.ID]*foreign{}, outdated: make(chan struct{}),
	}
	for _, p := range rules.Peers {
		v.peers[p.Name] = newNeighbour(p, rules.Registry)
	}
	agents := slices.Clone(rules.Agents)
	for id, f := range foreigners {
		if n := v.peers[f.peer]; n != nil && n.Has(id) {
			v.foreign[id], agents = f, append(agents, f.agent)
		}
	}
	r.Store.SetLimits(rules.Limits.Store)
	v.edition = r.Directory.Replace(agents, rules.Groups)
	r.current.Store(v)
	return v
}

package federation

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/uai"
)

// Advertise sends what the peer may see, and then each change, until send fails or ctx ends. The IDs are
// of agents that are no longer exported. It sends something, if only empty lists, after each change of the settings or the terms.
func (l *Link) Advertise(ctx context.Context, send func(gone []uai.ID, changed []*wire.Export) error) error {
	current := l.service.Registry.Current
	watcher := l.service.Directory.WatchOnly(func(name string) bool { // filtered, or the watcher could grow without bound for a peer that reads nothing
		p := current().Peer(l.peer)
		return p != nil && p.Exports[name]
	})
	defer watcher.Close()
	shown := map[string]*wire.Export{}
	var last *state
	var lastRegistrations <-chan struct{}
	for {
		registrations := current().Registrations.Changed()
		names, now := watcher.Take(), l.under(current())
		if now.peer == nil {
			return uai.Errorf(uai.NotAuthorized, "Have the operator admit %s again: the settings no longer have this peer.", l.peer)
		}
		anew := last == nil || last.snapshot != now.snapshot || last.terms != now.terms
		if anew || registrations != lastRegistrations {
			names = slices.AppendSeq(slices.Collect(maps.Keys(shown)), maps.Keys(now.peer.Exports))
		}
		last, lastRegistrations = now, registrations
		gone, changed := now.update(shown, names)
		if anew || len(gone)+len(changed) > 0 {
			if err := send(gone, changed); err != nil {
				return err
			}
		}
		select {
		case <-watcher.Wake:
		case <-now.snapshot.Outdated():
		case <-registrations:
		case <-l.agreed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// update brings what is shown of these names up to date, and returns the difference.
func (s *state) update(shown map[string]*wire.Export, names []string) (gone []uai.ID, changed []*wire.Export) {
	for _, name := range names {
		was, is := shown[name], s.export(name)
		if was != nil && (is == nil || was.Listing.ID != is.Listing.ID) {
			gone = append(gone, was.Listing.ID)
			delete(shown, name)
		}
		if is != nil && !reflect.DeepEqual(was, is) {
			changed, shown[name] = append(changed, is), is
		}
	}
	return gone, changed
}

// export returns an agent as the peer may see it, or nil. It has only IDs that cross the link.
func (s *state) export(name string) *wire.Export {
	agent := s.snapshot.Addresses.Named(name)
	if agent == nil || !s.peer.Exports[name] {
		return nil
	}
	registration := s.snapshot.Registrations.Get(agent.ID)
	if !registry.IsRegisteredAs(agent, registration) {
		return nil
	}
	listing, shared := agent.Listing(), s.peer.Shared
	listing.CardURL, listing.Skills = "", slices.Clone(listing.Skills)
	for i := range listing.Skills {
		skill := &listing.Skills[i]
		for _, relations := range []*[]uai.ID{&skill.Relations, &skill.Required, &skill.Gives} {
			*relations = slices.DeleteFunc(slices.Clone(*relations), func(id uai.ID) bool { return !shared.Has(uai.KindRelation, id) })
		}
	}
	declared, limits := cmp.Or(s.snapshot.Declared(agent.ID), new(directory.Declaration)), &s.snapshot.Limits
	m := capability.Of(shared, limits.Message).Intersect(declared.Declaration).Within(shared).Message(agent.ID, uai.Gateway, uai.ActCapability)
	m.Provenance.Time, m.Provenance.Trace = time.Unix(0, 0).UTC(), uai.TraceID{} // so that the same declaration has the same bytes
	capabilities, _ := m.Encode()                                                // it holds only what valid messages held
	holder := registry.HolderOf(agent, registration)
	e := &wire.Export{
		Listing: listing, DefaultSkill: agent.DefaultSkill, TasksOnly: agent.TasksOnly, Capabilities: capabilities,
		MaxEnvelope: min(cmp.Or(declared.MaxEnvelope, limits.Envelope), limits.Envelope),
		Fingerprint: holder.Fingerprint, Generation: holder.Generation, Purged: registration.Purged,
	}
	if enforced := agent.Enforced(); enforced != agent.Card() {
		e.EnforcedModes = enforced.OnlyModes()
	}
	return e
}

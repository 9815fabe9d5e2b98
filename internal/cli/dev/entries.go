package dev

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/gateway"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/cli/setup"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/settings"
	"github.com/uaigateway/uai-gateway/uai"
)

// A serverRecord tells a server again in a later run, when its port or its entry's name may have changed.
type serverRecord struct {
	Title string `json:"title"` // the name in its card
	Card  string `json:"card"`  // the URL in its entry
}

// nowhere is the card URL of an agent whose address another server has taken. Nothing can listen on port 0, so the
// agent's tasks wait, and its entry stays for when its server is named again.
const nowhere = "http://localhost:0/"

// credentialsFor returns how an earlier run's settings, which may be nil, say that a server is reached.
func credentialsFor(s *gateway.Settings, t Target) (upstream.Options, error) {
	if s == nil {
		return upstream.Options{}, nil
	}
	i := slices.IndexFunc(s.Agents, func(a gateway.Agent) bool { return a.Upstream != nil && a.Name == t.Name })
	if i < 0 {
		i = slices.IndexFunc(s.Agents, func(a gateway.Agent) bool { return a.Upstream != nil && sameServer(a.Upstream.Card, t.URL) })
	}
	if i < 0 {
		return upstream.Options{}, nil
	}
	o, faults := settings.BridgeOf(&s.Agents[i]).Load()
	if len(faults) > 0 {
		return o, NotUsable{settings.LocateUpstreamFaults(&s.Agents[i], faults)[0]}
	}
	return o, nil
}

// register gives each server its entry in the settings, and with that its name and ID.
func (f *folder) register(servers []*server, log *journal) error {
	s, err := f.load()
	if err != nil {
		return err
	}
	entries := f.match(s, servers)
	if err := assignNames(s, servers, entries); err != nil {
		return err
	}
	if err := setup.ChangeUpstreams(f.settingsFile(), changesFor(s, servers, entries, log)); err != nil {
		return err
	}
	for _, v := range servers {
		if entries[v] != nil {
			continue
		}
		add := setup.Addition{Agent: setup.Agent{Name: v.Name}, Upstream: v.cards.Card, Callers: []string{callerName}}
		if id, removed := f.removed(s, v); removed { // its ID and its URL bring a suspended agent back
			add.ID, add.Upstream = id, f.record.Servers[id].Card
			delete(f.record.Servers, id)
		}
		if _, err := setup.AddAgent(f.settingsFile(), add); err != nil {
			return err
		}
	}
	return f.remember(servers)
}

// match returns the entry that each server has from an earlier run, if any. The surest signs are tried first, for all
// servers. A URL alone is no sign, since one port serves many an agent in turn while they are being written.
func (f *folder) match(s *gateway.Settings, servers []*server) map[*server]*gateway.Agent {
	sameName := func(v *server, a *gateway.Agent) bool { return v.Name == a.Name }
	sameURL := func(v *server, a *gateway.Agent) bool { return sameServer(a.Upstream.Card, v.URL) }
	sameTitle := func(v *server, a *gateway.Agent) bool {
		was, known := f.record.Servers[uai.ID(a.ID)]
		if !known { // the user has written the entry
			return sameURL(v, a)
		}
		return was.Title == v.card.Name()
	}
	entries, matched := map[*server]*gateway.Agent{}, map[*gateway.Agent]bool{}
	for _, fits := range []func(*server, *gateway.Agent) bool{
		sameName,
		func(v *server, a *gateway.Agent) bool { return sameURL(v, a) && sameTitle(v, a) },
		// A new name and a new URL at once make another agent, as they do for the gateway.
		func(v *server, a *gateway.Agent) bool { return v.Name == "" && sameTitle(v, a) },
	} {
		for _, v := range servers {
			for i := range s.Agents {
				if a := &s.Agents[i]; entries[v] == nil && !matched[a] && a.Upstream != nil && fits(v, a) {
					entries[v], matched[a] = a, true
				}
			}
		}
	}
	return entries
}

// assignNames gives a name to each server that the user has not named: that of its entry, or else one from its card.
func assignNames(s *gateway.Settings, servers []*server, entries map[*server]*gateway.Agent) error {
	taken := map[string]bool{directory.Everyone: true}
	for _, a := range s.Agents {
		taken[strings.ToLower(a.Name)] = true
	}
	for _, g := range s.Groups {
		taken[strings.ToLower(g.Name)] = true
	}
	for _, v := range servers {
		name, entry := strings.ToLower(v.Name), entries[v]
		if name != "" && taken[name] && (entry == nil || !strings.EqualFold(entry.Name, name)) {
			return NotUsable{fmt.Errorf("give the server at %s another name than %s, which the gateway has already", v.URL, v.Name)}
		}
		taken[name] = true
	}
	for _, v := range servers {
		if entry := entries[v]; entry != nil {
			v.Name = cmp.Or(v.Name, entry.Name)
		} else if v.Name == "" {
			v.Name = nameFor(v.card.Name(), func(name string) bool { return taken[name] })
			taken[v.Name] = true
		}
	}
	return nil
}

// changesFor returns what the entries of earlier runs need to fit the servers as they are now.
func changesFor(s *gateway.Settings, servers []*server, entries map[*server]*gateway.Agent, log *journal) (changes []setup.UpstreamChange) {
	isNewThere := func(v *server) bool { return entries[v] == nil || !sameServer(entries[v].Upstream.Card, v.URL) }
	for i := range s.Agents {
		a := &s.Agents[i]
		if a.Upstream == nil {
			continue
		}
		next := setup.UpstreamChange{ID: uai.ID(a.ID), Name: a.Name, Card: a.Upstream.Card}
		own := slices.IndexFunc(servers, func(v *server) bool { return entries[v] == a })
		there := slices.IndexFunc(servers, func(v *server) bool { return sameServer(a.Upstream.Card, v.URL) })
		switch {
		case own >= 0 && isNewThere(servers[own]):
			next.Card = distinctCard(s, a, servers[own].cards.Card)
			log.printf("%s has moved to %s, and keeps its tasks", a.Name, servers[own].URL)
		case own >= 0 && servers[own].Name != a.Name:
			next.Name = servers[own].Name
			log.printf("%s is now called %s, and keeps its tasks", a.Name, next.Name)
		case own < 0 && there >= 0 && isNewThere(servers[there]):
			next.Card = nowhere + a.Name
			log.printf("%s has no address, since %s is now at %s: its tasks wait until you give %[1]s=URL", a.Name, servers[there].Name, servers[there].URL)
		default:
			continue
		}
		changes = append(changes, next)
	}
	return changes
}

// distinctCard returns the card URL for an agent that has moved. The gateway knows an upstream by that URL, and would take
// two agents for mixed up if one got the other's. So it then has a fragment, which is not sent to the server.
func distinctCard(s *gateway.Settings, moved *gateway.Agent, card string) string {
	if slices.ContainsFunc(s.Agents, func(a gateway.Agent) bool { return a.Upstream != nil && a.Upstream.Card == card }) {
		return card + "#" + moved.Name
	}
	return card
}

// removed returns the ID that a server had in an earlier run at the same URL, if the user has removed its entry since.
func (f *folder) removed(s *gateway.Settings, v *server) (uai.ID, bool) {
	for id, was := range f.record.Servers {
		if sameServer(was.Card, v.URL) && was.Title == v.card.Name() && !setup.IsTaken(s, id) {
			return id, true
		}
	}
	return 0, false
}

func (f *folder) remember(servers []*server) error {
	s, err := f.load()
	if err != nil {
		return err
	}
	for _, a := range s.Agents {
		if i := slices.IndexFunc(servers, func(v *server) bool { return v.Name == a.Name }); i >= 0 && a.Upstream != nil {
			f.record.Servers[uai.ID(a.ID)] = serverRecord{servers[i].card.Name(), a.Upstream.Card}
		}
	}
	return f.saveRecord()
}

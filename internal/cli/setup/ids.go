package setup

import (
	"math/rand/v2"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/settings"
	"github.com/uaigateway/uai-gateway/internal/settings/loader"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	// firstAgentID is where the IDs of a new gateway's agents begin.
	firstAgentID uai.ID = 9001

	// An agent that is added later gets an ID at random from this range. The next free number may well be that of an agent
	// that was just removed, which only the store knows, and a newcomer on it would not be served until that is purged.
	leastRandomID, mostRandomID uai.ID = 100_000, 999_999
)

// IDs returns the ID of each agent in a gateway's settings by its name, so also those that [Init] and [AddAgent] have chosen.
func IDs(settingsFile string) (map[string]uai.ID, error) {
	s, err := loader.Load(settingsFile)
	if err != nil {
		return nil, err
	}
	ids := make(map[string]uai.ID, len(s.Agents))
	for _, a := range s.Agents {
		ids[a.Name] = uai.ID(a.ID)
	}
	return ids, nil
}

// chooseID returns the ID for a new agent. That is the one which an ontology gives the agent's name, unless
// it is taken, and otherwise the first from a number on that the registry does not have.
func chooseID(registry *uai.Registry, name string, taken func(uai.ID) bool, from uai.ID) (uai.ID, error) {
	for _, label := range registry.Labels() {
		id := label.From
		if label.Kind == uai.KindAgent && label.Text == name && label.To == id && id != 0 && !id.Reserved() && !taken(id) {
			return id, nil
		}
	}
	for _, start := range []uai.ID{from, 1} {
		if id, found := registry.FreeID(start); found {
			return id, nil
		}
	}
	return 0, refuse("write %s=ID, with an ID that the ontologies have for agents: they leave none free", name)
}

// withIDs returns a new gateway's agents, each of which has an ID.
func withIDs(given []Agent, ontologies []*uai.Ontology) ([]Agent, error) {
	registry, err := uai.NewRegistry(ontologies...)
	if err != nil {
		return nil, Refused{err}
	}
	agents, names := slices.Clone(given), map[uai.ID]string{}
	for _, a := range agents {
		names[a.ID] = a.Name
	}
	delete(names, 0)
	taken := func(id uai.ID) bool { return names[id] != "" }
	for i := range agents {
		if a := &agents[i]; a.ID == 0 {
			if a.ID, err = chooseID(registry.WithAgents(names), a.Name, taken, firstAgentID); err != nil {
				return nil, err
			}
			names[a.ID] = a.Name
		}
	}
	return agents, nil
}

// chooseLaterID returns the ID for an agent that is added to settings.
func chooseLaterID(s *settings.Settings, name string) (uai.ID, error) {
	from := leastRandomID + rand.N(mostRandomID-leastRandomID+1) //nolint:gosec // an ID is no secret
	return chooseID(s.Registry(), name, func(id uai.ID) bool { return IsTaken(s, id) }, from)
}

// IsTaken reports whether an agent, a group or a peer of the settings has an ID.
func IsTaken(s *settings.Settings, id uai.ID) bool {
	return slices.ContainsFunc(s.Agents, func(a settings.Agent) bool { return uai.ID(a.ID) == id }) ||
		slices.ContainsFunc(s.Groups, func(g settings.Group) bool { return uai.ID(g.ID) == id }) ||
		slices.ContainsFunc(s.Peers, func(p settings.Peer) bool {
			return slices.ContainsFunc(settings.BlocksOf(&p), func(b uai.Block) bool { return b.Has(id) })
		})
}

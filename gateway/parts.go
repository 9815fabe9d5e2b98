package gateway

import (
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/directory"
	"github.com/uaigateway/uai-gateway/internal/relay"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file gives each part of a gateway its share of the settings.

func (s *Settings) directory() directory.Directory {
	var agents []*directory.Agent
	byName := map[string]*directory.Agent{}
	for _, a := range s.Agents {
		if a.ID == 0 {
			continue
		}
		agent := &directory.Agent{
			Name: a.Name, ID: uai.ID(a.ID), Requires: a.Requires,
			Receives: auth.NewScopes(a.Grants...).Allows(auth.ScopeReceive),
			Skills:   capability.Skills{Default: a.DefaultSkill},
		}
		for _, skill := range a.Skills {
			relations := make([]uai.ID, len(skill.Relations))
			for i, id := range skill.Relations {
				relations[i] = uai.ID(id)
			}
			agent.Skills.List = append(agent.Skills.List, capability.Skill{ID: skill.ID, Relations: relations, Requires: skill.Requires})
		}
		agents, byName[a.Name] = append(agents, agent), agent
	}
	groups := make([]directory.Group, len(s.Groups))
	for i, g := range s.Groups {
		groups[i] = directory.Group{Name: g.Name, ID: uai.ID(g.ID)}
		for _, member := range g.Members {
			groups[i].Members = append(groups[i].Members, byName[member])
		}
	}
	return directory.New(agents, groups)
}

func (l *Limits) relay() relay.Limits {
	return relay.Limits{
		Message: l.Message(), Envelope: int(l.EnvelopeSize), Retention: time.Duration(l.Retention),
		Refusals: int(l.Refusals), RetryMin: time.Duration(l.RetryMin), RetryMax: time.Duration(l.RetryMax),
	}
}

func (l *Limits) store() store.Limits {
	return store.Limits{
		Mailbox:       int64(l.MailboxSize),
		Share:         int64(l.MailboxSize) * int64(l.SenderShare) / 100,
		Deduplication: time.Duration(l.Deduplication),
	}
}

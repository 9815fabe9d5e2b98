package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/auth/issuer"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/observe/audit"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/settings"
	"github.com/uaigateway/uai-gateway/internal/settings/loader"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/pebble"
	"github.com/uaigateway/uai-gateway/internal/store/postgres"
	"github.com/uaigateway/uai-gateway/internal/task/webhook"
	"github.com/uaigateway/uai-gateway/internal/transport/a2a"
	"github.com/uaigateway/uai-gateway/internal/transport/peer"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file gives each part of a gateway its share of the settings.

func coreSettings(v *loader.Snapshot) registry.Settings {
	rules := registry.Settings{Name: v.Name, HopKey: provenance.NewSigner(v.HopKey), HopKeys: v.HopKeys, Vocabulary: v.Vocabulary, Peers: peersOf(v.Settings), Limits: coreLimits(&v.Limits)}
	rules.Agents, rules.Groups = agentsAndGroups(v.Settings, v.Vocabulary)
	return rules
}

func coreLimits(l *Limits) registry.Limits {
	return registry.Limits{
		Message: l.Message(), Envelope: int(l.EnvelopeSize), Hops: int(l.Hops), Retention: time.Duration(l.Retention), Store: storeLimits(l),
		Refusals: int(l.Refusals), RetryMin: time.Duration(l.RetryMin), RetryMax: time.Duration(l.RetryMax),
		TaskSilence: time.Duration(l.TaskSilence), TaskRetention: time.Duration(l.TaskRetention), Stall: time.Duration(l.Stall),
	}
}

func storeLimits(l *Limits) store.Limits {
	return store.Limits{
		Mailbox:       int64(l.MailboxSize),
		Share:         int64(l.MailboxSize) * int64(l.SenderShare) / 100,
		Task:          int64(l.TaskSize),
		Tasks:         int64(l.TasksSize),
		Remnants:      4 * int64(max(l.TasksSize, 1<<30)), // at least 4 GiB, however small tasks_size is
		Deduplication: time.Duration(l.Deduplication),
	}
}

func agentsAndGroups(s *Settings, vocabulary *uai.Registry) ([]*directory.Agent, []directory.Group) {
	agents := make([]*directory.Agent, 0, len(s.Agents))
	byName := make(map[string]*directory.Agent, len(s.Agents))
	for i := range s.Agents {
		a := &s.Agents[i]
		if a.ID == 0 {
			continue
		}
		grants := auth.NewScopes(settings.GrantsOf(a)...)
		agent := &directory.Agent{
			Name: a.Name, ID: uai.ID(a.ID), Identity: settings.IdentityOf(a), Grants: grants,
			OnlyGrants: cmp.Or(a.Issuer, s.PublicURL) == s.PublicURL, Requires: a.Requires, Settings: settings.CardOf(a), DefaultSkill: a.DefaultSkill,
			Receives: grants.Allows(auth.ScopeReceive), TasksOnly: a.Upstream != nil,
			CardURL: cardURL(s.PublicURL, a.Name), Vocabulary: vocabulary,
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
	return agents, groups
}

func cardURL(publicURL, agent string) string {
	return a2a.AgentURL(publicURL, agent) + a2a.CardPath
}

func peersOf(s *Settings) []directory.Peer {
	peers := make([]directory.Peer, len(s.Peers))
	for i, p := range s.Peers {
		peers[i] = directory.Peer{
			Name: p.Name, Identity: auth.IdentityKey(p.Identity), Agents: settings.BlocksOf(&p),
			Exports: map[string]bool{}, Ontologies: p.Ontologies, Issuers: p.Issuers,
			Scopes: auth.NewScopes(auth.NewScopes(p.Scopes...).Foreign()...), // without uai: scopes, which exports replace
		}
		for _, name := range p.Exports {
			peers[i].Exports[name] = true
		}
	}
	return peers
}

func peersToDial(v *loader.Snapshot) map[string]peer.Target {
	targets := map[string]peer.Target{}
	for _, p := range v.Peers {
		if p.Address != "" {
			targets[p.Name] = peer.Target{Address: p.Address, Own: v.Own, CAs: v.ByName[audit.PeerName(p.Name)].CAs}
		}
	}
	return targets
}

func a2aSettings(v *loader.Snapshot) a2a.Settings {
	a := a2a.Settings{
		PublicURL: v.PublicURL, PublicGRPC: v.PublicGRPC, KeysURL: v.PublicURL + hopKeysPath, Key: v.HopKey,
		KeepAlive: time.Duration(v.Limits.KeepAlive), Stall: time.Duration(v.Limits.Stall),
	}
	if v.Issuer != nil {
		a.TokenURL = v.PublicURL + issuer.TokenPath
	}
	return a
}

// memorySize returns the size of the budget that large work draws on.
func memorySize(l *Limits) int64 {
	if l.Memory == 0 {
		return memory.DefaultSize()
	}
	return int64(l.Memory)
}

func webhookRetries(l *Limits) webhook.Retries {
	return webhook.Retries{Min: time.Duration(l.RetryMin), Max: time.Duration(l.RetryMax), Refusals: int(l.Refusals)}
}

func webhookPolicy(w *Webhooks) *webhook.Policy {
	policy := new(webhook.Policy)
	for _, entry := range w.Allow {
		_ = policy.Allow(entry) // the settings have been checked
	}
	return policy
}

func pebbleOptions(s *Settings, log *slog.Logger) pebble.Options {
	return pebble.Options{Dir: s.Store.Dir, Limits: storeLimits(&s.Limits), Log: log}
}

func postgresOptions(s *Settings, log *slog.Logger) postgres.Options {
	return postgres.Options{Server: settings.DatabaseOf(s), Limits: storeLimits(&s.Limits), Log: log}
}

func openStore(ctx context.Context, s *Settings, log *slog.Logger) (store.Store, error) {
	if !settings.Clustered(s) {
		return pebble.Open(pebbleOptions(s, log))
	}
	shared, err := postgres.Open(ctx, postgresOptions(s, log))
	if err != nil {
		return nil, err
	}
	if err := claimStore(ctx, s, shared); err != nil {
		return nil, errors.Join(err, shared.Close())
	}
	return shared, nil
}

// hubNameKey is the key under which a cluster's store records the name of its hub.
const hubNameKey = "hub"

// claimStore records the hub's name in a cluster's store, and refuses a store that has another's.
// Otherwise a mistyped schema would suspend all the agents of the hub that uses it.
func claimStore(ctx context.Context, s *Settings, shared store.Values) error {
	values, err := shared.Values(hubNameKey)
	if err != nil {
		return err
	}
	switch owner := string(values[hubNameKey]); owner {
	case s.Name:
		return nil
	case "", s.RenamedFrom:
		return shared.SetValue(ctx, hubNameKey, []byte(s.Name))
	default:
		return settings.PlaceOf(s).Key("store").Key("postgres").Errorf("give the hub %q a schema of its own: %q belongs to the hub %q. "+
			"If this is that hub under a new name, add renamed_from: %q to the settings",
			s.Name, s.Store.Postgres.Schema, owner, owner)
	}
}

func importer(s *Settings, log *slog.Logger) store.Importer {
	if settings.Clustered(s) {
		return postgresOptions(s, log).Import
	}
	return pebbleOptions(s, log).Import
}

package registry

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file keeps what agents say of themselves: their cards, and their declarations of what they take.

const maxCardSize = 64 << 10

// A declaration holds what one agent last said that it takes, and orders the writes of that and of its card.
type declaration struct {
	latest atomic.Pointer[directory.Declaration] // nil if the agent has never declared

	mu       sync.Mutex // is held while the agent's declaration or card is stored
	isStored bool       // latest is known to be what the store has
}

// Declared returns what an agent last said that it takes, or nil if it never has.
func (s *Snapshot) Declared(id uai.ID) *directory.Declaration {
	if e := s.servedExport(id); e != nil {
		return e.takes
	}
	return s.registry.declarations.Get(id).latest.Load()
}

// Declare stores what an agent takes, along with the capability message that says so. The caller must hold the snapshot.
func (s *Snapshot) Declare(ctx context.Context, id uai.ID, takes *directory.Declaration, capabilities []byte) error {
	ctx, cancel := context.WithTimeout(ctx, store.Timeout)
	defer cancel()
	r, d := s.registry, s.registry.declarations.Get(id)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.isStored && reflect.DeepEqual(d.latest.Load(), takes) {
		return nil
	}
	err := r.store.Declare(ctx, id, store.Declaration{Capabilities: capabilities, MaxEnvelope: takes.MaxEnvelope})
	d.isStored = err == nil
	if d.isStored {
		d.latest.Store(takes)
		r.Directory.Changed(id)
	}
	return err
}

// RegisterCard replaces the caller's card, and returns its listing.
func (r *Registry) RegisterCard(ctx context.Context, caller *auth.Caller, card capability.Card) (listing capability.Listing, _ *uai.Error) {
	s := r.Hold()
	defer s.Release()
	if _, fault := s.OwnerOf(caller); fault != nil {
		return listing, fault
	}
	agent := s.Addresses.Agent(caller.ID)
	if agent == nil || !caller.Scopes.Allows(auth.ScopeReceive) {
		return listing, caller.Lacks("to register a card", auth.ScopeReceive)
	}
	if len(wire.MarshalCard(&card)) > maxCardSize {
		return listing, wire.Refuse(caller.ID, uai.LimitExceeded, "Keep the card within %d bytes.", maxCardSize)
	}
	err := card.Check()
	if err == nil {
		card, err = card.WithFields(s.Vocabulary)
	}
	if err != nil {
		return listing, wire.Refuse(caller.ID, uai.BadValue, "Mend the card: %v.", err)
	}
	for _, skill := range card.Skills {
		// To pass over the scopes on a card in silence would leave the agent thinking itself guarded.
		set := cmp.Or(agent.Settings.Skill(skill.ID), new(capability.Skill))
		if missing := auth.NewScopes(set.Requires...).Missing(skill.Requires); missing != nil {
			return listing, caller.Refuse("Have the operator require %.200q for the skill %.80q: only the gateway's settings give scopes.", missing, skill.ID)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, store.Timeout)
	defer cancel()
	d := r.declarations.Get(caller.ID)
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := r.store.Register(ctx, caller.ID, wire.MarshalCard(&card)); err != nil {
		fault := store.Unavailable()
		fault.To = caller.ID
		return listing, fault
	}
	r.Directory.Register(caller.ID, &card)
	return cmp.Or(r.Directory.Named(agent.Name), agent).Listing(), nil
}

// loadCards puts the stored cards into the directory. It returns the exports of peers, which are stored in place of cards.
func (r *Registry) loadCards() (map[uai.ID]*Export, error) {
	all, err := r.store.Cards()
	exports := map[uai.ID]*Export{}
	for id, stored := range all {
		if peer := r.Registrations.Get(id).Peer(); peer != "" {
			if e := r.readStoredExport(peer, id, stored); e != nil {
				exports[id] = e
			}
			continue
		}
		card, err := wire.UnmarshalCard(stored)
		if err != nil {
			return nil, fmt.Errorf("reading the stored card of agent %d: %w", id, err)
		}
		r.Directory.Register(id, card)
	}
	return exports, err
}

func (r *Registry) loadDeclarations() error {
	all, err := r.store.Declarations()
	for id, stored := range all {
		declared, err := directory.ReadDeclaration(stored.Capabilities, stored.MaxEnvelope)
		if err != nil {
			return fmt.Errorf("reading the stored declaration of agent %d: %w", id, err)
		}
		r.declarations.Get(id).latest.Store(declared)
	}
	return err
}

// reloadDeclaration takes up the card and the declaration that another replica may have stored for an agent.
func (r *Registry) reloadDeclaration(id uai.ID) {
	d := r.declarations.Get(id)
	d.mu.Lock()
	defer d.mu.Unlock()
	storedCard, stored, err := r.store.About(id)
	var card *capability.Card
	var declared *directory.Declaration
	if storedCard != nil {
		card, err = wire.UnmarshalCard(storedCard)
	}
	if stored != nil && err == nil {
		declared, err = directory.ReadDeclaration(stored.Capabilities, stored.MaxEnvelope)
	}
	if err != nil {
		r.options.Log.Error("the stored card or declaration of an agent cannot be read", "id", id, "error", err)
		return
	}
	r.Directory.Register(id, card)
	d.isStored = declared != nil
	before := d.latest.Swap(declared)
	if !reflect.DeepEqual(before, declared) {
		r.Directory.Changed(id)
	}
}

// forgetDeclaration drops the card and the declaration of an agent that is leaving.
func (r *Registry) forgetDeclaration(id uai.ID) {
	d := r.declarations.Get(id)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isStored = false
	d.latest.Store(nil)
	r.Directory.Register(id, nil)
}

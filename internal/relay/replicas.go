package relay

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/directory"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file keeps the directory in step with those of other replicas.

// rumours are the agents that the store has news of.
type rumours struct {
	mu     sync.Mutex
	agents map[uai.ID]bool
	wake   chan struct{}
}

func (r *Relay) agentChanged(agent uai.ID, seat *store.Seat) {
	if seat != nil {
		r.roster.hear(agent, *seat)
	}
	r.rumours.mu.Lock()
	defer r.rumours.mu.Unlock()
	r.rumours.agents[agent] = true
	signal(r.rumours.wake)
}

// followAgents takes up what the store has news of, until ctx ends.
func (r *Relay) followAgents(ctx context.Context) {
	for {
		select {
		case <-r.rumours.wake:
			r.takeUpRumours(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (r *Relay) takeUpRumours(ctx context.Context) {
	r.rumours.mu.Lock()
	agents := slices.Collect(maps.Keys(r.rumours.agents))
	clear(r.rumours.agents)
	r.rumours.mu.Unlock()
	r.copyForeign(ctx, agents)
	for _, agent := range agents {
		m, seat := r.mailbox(agent), r.roster.all()[agent]
		if _, foreign := directory.PeerIn(seat.Name); !foreign && !seat.Leaving {
			m.copyOwnWords()
		}
		m.vouch()
		m.newsMu.Lock()
		m.showPresence()
		m.wakeAll() // a receiver may have lost its seat
		m.newsMu.Unlock()
	}
}

// copyOwnWords takes up the card and the declaration that the store has for an agent.
func (m *mailbox) copyOwnWords() {
	m.declaring.Lock()
	defer m.declaring.Unlock()
	storedCard, declaration := m.relay.Store.About(m.owner)
	var card *capability.Card
	var declared *intake
	var err error
	if storedCard != nil {
		card, err = readCard(storedCard)
	}
	if declaration != nil && err == nil {
		declared, err = readDeclaration(*declaration)
	}
	if err != nil {
		m.relay.Log.Error("what another replica has stored for an agent is damaged", "id", m.owner, "error", err)
		return
	}
	m.relay.Directory.Register(m.owner, card)
	if m.declarationStored = declared != nil; !reflect.DeepEqual(m.declared.Swap(declared), declared) {
		m.relay.Directory.Changed(m.owner)
	}
}

// copyForeign takes up what peers have exported to the replicas that serve their links.
func (r *Relay) copyForeign(ctx context.Context, agents []uai.ID) {
	r.reloading.Lock()
	defer r.reloading.Unlock()
	v := r.current.Load()
	next := maps.Clone(v.offers)
	for _, id := range agents {
		n := v.peerOf(id)
		if n == nil || r.serves(n.Name) {
			continue
		}
		delete(next, id)
		export, _ := r.Store.About(id)
		if old := v.offers[id]; old.is(export) {
			next[id] = old
		} else if f, fault := r.readForeign(n.Name, export); fault == nil && v.speaksFor(n, r.roster.all()[id]) {
			f.storedIn, next[id] = r.Tenure(id)+1, f
		}
	}
	if !maps.Equal(next, v.offers) {
		v.enactForeign(ctx, next)
	}
}

// serves reports whether this replica is the one that hears a peer's catalogue. Only that
// gives and takes seats on the peer's word.
func (r *Relay) serves(peer string) bool {
	_, serving := r.serving.Load(peer)
	return serving
}

// list tells the other replicas whom this version has. names has the holder of each served
// seat without an entry, and the entries are added to it.
func (v *version) list(names map[uai.ID]string) {
	settings := make([]string, 0, len(v.rules.Agents)+len(v.rules.Peers))
	for _, agent := range v.rules.Agents {
		names[agent.ID] = store.Seat{Name: agent.Name, Registration: store.Registration{Identity: agent.Identity}}.Holder()
		settings = append(settings, agent.Name+"="+decimal(uint64(agent.ID)))
	}
	for _, p := range v.rules.Peers {
		settings = append(settings, fmt.Sprintf("%s=%d", p.Name, p.Agents))
	}
	slices.Sort(settings)
	v.Store.List("["+strings.Join(settings, " ")+"]", names)
}

// spares reports whether a seat that this version would change is left to other replicas. One
// that changes on the word of its own peer never is.
func (v *version) spares(id uai.ID, seat store.Seat) bool {
	n := v.peerOf(id)
	return (n == nil || n.Name != seat.Peer() || n.Identity != seat.Identity) && v.Store.Spared(id)
}

package jetstream

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file has a replica's roles, signs and list of agents.

// Lead implements store.Store.
func (s *Store) Lead(ctx context.Context, name string, work func(context.Context)) {
	id := hash(name)
	// set gives the role to a session, if it is free or this one's.
	set := func(t *txn, session string) bool {
		holder := t.view.roles[id].session
		if holder != t.session && t.view.members[holder] {
			return false
		}
		t.fromView(key(kindRole, id), func(v *view) uint64 { return v.roles[id].version })
		t.put(key(kindRole, id), new(value(session)))
		return true
	}
	defer s.owe(0, 1, func(t *txn, _ int) { set(t, "") })
	for again := true; again; again = pause(ctx, retryPause) {
		s.self.mu.Lock()
		lease := s.self.lease
		s.self.mu.Unlock()
		var won bool
		if lease.Err() != nil || s.await(ctx, 0, 1, func(t *txn, _ int) { won = set(t, t.session) }) != nil || !won {
			continue
		}
		leading, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(lease, cancel)
		work(leading)
		if cancel(); stop() {
			return
		}
	}
}

func signKey(session string, sign store.Sign) string {
	return key(kindSign, session, sign.Agent, hash(sign.Task+" "+sign.Peer+sign.Trouble))
}

// presences end the keys of the signs that name only an agent, or its trouble too.
var presences = []string{hash(" "), hash(" " + store.UpstreamOut), hash(" " + store.UpstreamUnusable)}

func isPresence(key string) bool {
	return slices.ContainsFunc(presences, func(end string) bool { return strings.HasSuffix(key, end) })
}

// Show implements store.Store.
func (s *Store) Show(sign store.Sign, up bool) {
	s.self.mu.Lock()
	defer s.self.mu.Unlock()
	if s.self.signs[sign] == up {
		return
	}
	if s.self.signs[sign] = up; !up {
		delete(s.self.signs, sign)
	}
	s.oweSign(sign)
}

// oweSign needs self.mu.
func (s *Store) oweSign(sign store.Sign) {
	if s.self.stale[sign] {
		return
	}
	s.self.stale[sign] = true
	s.owe(uint64(sign.Agent), 1, func(t *txn, _ int) {
		s.self.mu.Lock()
		defer s.self.mu.Unlock()
		if delete(s.self.stale, sign); s.self.signs[sign] {
			t.put(signKey(s.self.session, sign), new(value))
		} else {
			t.put(signKey(s.self.session, sign), nil)
		}
	})
}

// showAgain has a new session show and list what the last one did.
func (s *Store) showAgain() {
	s.self.mu.Lock()
	defer s.self.mu.Unlock()
	for sign := range s.self.signs {
		s.oweSign(sign)
	}
	if s.self.agents != nil {
		s.oweList()
	}
}

// Elsewhere implements store.Store.
func (s *Store) Elsewhere(sign store.Sign) (up bool) {
	self := s.session()
	s.look(func(v *view) {
		for session := range v.members {
			up = up || session != self && v.belongings[session][signKey(session, sign)] != 0
		}
	})
	return up
}

func listing(agent uai.ID, name string) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s", agent, name))
	return binary.BigEndian.Uint64(sum[:]) >> 8
}

func (a agentList) has(listing uint64) bool {
	_, found := slices.BinarySearch(a, listing)
	return found
}

// List implements store.Store.
func (s *Store) List(settings string, agents map[uai.ID]string) {
	list, added := agentList{}, []uai.ID{}
	s.self.mu.Lock()
	for agent, name := range agents {
		l := listing(agent, name)
		if list, s.self.listed[l] = append(list, l), true; !s.self.agents.has(l) {
			added = append(added, agent)
		}
	}
	slices.Sort(list)
	if id := hash(settings); id != s.self.settings || !slices.Equal(list, s.self.agents) {
		s.self.agents, s.self.names, s.self.settings = list, agents, id
		s.oweList()
	}
	s.self.mu.Unlock()
	s.tell(&news{agents: added})
}

// oweList needs self.mu.
func (s *Store) oweList() {
	agents, id := s.self.agents, s.self.settings
	s.owe(0, 1, func(t *txn, _ int) {
		if t.put(key(kindAgents, t.session), &agents); t.view.lists[id] == 0 {
			t.fromView(key(kindList, id), func(v *view) uint64 { return v.lists[id] })
			t.put(key(kindList, id), new(value))
		}
	})
}

// Spared implements store.Store. Settings count as older than a seat if the cluster had seen
// them by the time that the seat was taken. That does not hold if this
// replica has seen the agent go from them, or needs the seat for another.
func (s *Store) Spared(agent uai.ID) (spared bool) {
	if s.down() != nil {
		return true
	}
	s.look(func(v *view) {
		s.self.mu.Lock()
		defer s.self.mu.Unlock()
		seat := v.seats[agent]
		l, firstSeen := listing(agent, seat.Holder()), v.lists[s.self.settings]
		spared = firstSeen < seat.version && !s.self.listed[l] && s.self.names[agent] == ""
		for session := range v.members {
			agents, said := v.agents[session] // one that is starting has not
			spared = spared || session != s.self.session && (!said || agents.has(l))
		}
	})
	return spared
}

package jetstream

import (
	"context"
	"maps"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file keeps the agents' seats, cards and declarations.

// Seats implements store.Store.
func (s *Store) Seats() (map[uai.ID]store.Seat, error) {
	seats := map[uai.ID]store.Seat{}
	s.look(func(v *view) {
		owners := slices.AppendSeq(slices.Collect(maps.Keys(v.cards)), maps.Keys(v.declared))
		for receiver, mailbox := range v.mailboxes {
			for sender, q := range mailbox {
				if q.waiting()+q.place.dead > 0 {
					owners = append(owners, receiver, sender)
				}
			}
		}
		for room := range v.tasks.rooms {
			owners = append(owners, room.Agent, room.Owner)
		}
		for _, agent := range owners {
			seats[agent] = store.Seat{Leaving: true}
		}
		delete(seats, uai.Gateway)
		for agent, seat := range v.seats {
			seats[agent] = seat.Seat
		}
	})
	return seats, s.down()
}

// SetSeats implements store.Store.
func (s *Store) SetSeats(ctx context.Context, seats map[uai.ID]store.Seat) error {
	agents := slices.Collect(maps.Keys(seats))
	return s.await(ctx, 0, len(agents), func(t *txn, i int) { t.setSeat(agents[i], seats[agents[i]]) })
}

// setSeat leaves keys and dead letters alone: they name the tenures that they belong to.
func (t *txn) setSeat(agent uai.ID, next store.Seat) {
	at, before := key(kindSeat, agent), t.view.seats[agent].Seat
	t.fromView(at, func(v *view) uint64 { return v.seats[agent].version })
	if staged := load[seat](t, at); staged != nil {
		before = staged.Seat
	}
	if !next.Follows(before) {
		return
	}
	if t.put(at, &seat{Seat: next}); next.Tenure > before.Tenure {
		t.put(key(kindCard, agent), nil)
		t.put(key(kindValue, hash(store.CardStampKey(agent))), nil)
		t.put(key(kindDeclared, agent), nil)
	}
}

// Declare implements store.Store.
func (s *Store) Declare(ctx context.Context, agent uai.ID, d store.Declaration) error {
	return s.await(ctx, uint64(agent), 1, func(t *txn, _ int) { t.putSized(key(kindDeclared, agent), (*declaration)(&d), len(d.Capabilities)) })
}

// Register implements store.Store.
func (s *Store) Register(ctx context.Context, agent uai.ID, card []byte) error {
	return s.await(ctx, uint64(agent), 1, func(t *txn, _ int) { t.putSized(key(kindCard, agent), new(value(card)), len(card)) })
}

// Declarations implements store.Store.
func (s *Store) Declarations() (declared map[uai.ID]store.Declaration, err error) {
	s.look(func(v *view) { declared = maps.Clone(v.declared) })
	return declared, s.down()
}

// Cards implements store.Store.
func (s *Store) Cards() (cards map[uai.ID][]byte, err error) {
	s.look(func(v *view) { cards = maps.Clone(v.cards) })
	return cards, s.down()
}

// WatchAgents implements store.Store.
func (s *Store) WatchAgents(changed func(uai.ID, *store.Seat)) { s.agentChanged.Store(&changed) }

// About implements store.Store.
func (s *Store) About(agent uai.ID) (card []byte, d *store.Declaration) {
	s.look(func(v *view) {
		if declared, ok := v.declared[agent]; ok {
			d = &declared
		}
		card = v.cards[agent]
	})
	return card, d
}

package jetstream

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

type remnant store.Remnant

func (r *remnant) code(c *coder) {
	number(c, &r.Agent)
	number(c, &r.Owner)
	sum := r.Hash[:]
	c.bytes(&sum)
	copy(r.Hash[:], sum)
	c.time(&r.Ended)
	c.bytes(&r.Value)
	room := r.Room[:]
	c.bytes(&room)
	copy(r.Room[:], room)
}

func remnantKey(k store.RemnantKey) string { return key(kindRemnant, hex.EncodeToString(k.Hash[:])) }

func (t *txn) keepRemnants(k *task.Task) {
	for _, r := range t.limits.RemnantsOf(k, t.view.seats[k.Owner.Agent].Seat, t.view.seats[k.Agent].Seat, t) {
		t.keepRemnant(r)
	}
}

func (t *txn) keepRemnant(r store.Remnant) {
	at := remnantKey(r.RemnantKey)
	if earlier := load[remnant](t, at); earlier == nil || !earlier.Ended.After(r.Ended) {
		t.putSized(at, new(remnant(r)), len(r.Value))
	}
}

// HasRemnant implements store.Ledger.
func (t *txn) HasRemnant(k store.RemnantKey) bool {
	at := remnantKey(k)
	if staged := t.records[at]; staged != nil && staged.written {
		return staged.record != nil
	}
	return t.view.remnants[at] != nil
}

// RemnantSize implements store.Ledger. It leaves out what this txn has added.
func (t *txn) RemnantSize(room store.RoomID) int64 { return t.view.remnantSizes[room] }

// setRemnant takes nil for one that is gone.
func (v *view) setRemnant(at string, r *remnant) {
	if old := v.remnants[at]; old != nil {
		v.remnantSizes[old.Room] -= (*store.Remnant)(old).Size()
		delete(v.remnants, at)
	}
	if r != nil {
		v.remnants[at] = r
		v.remnantSizes[r.Room] += (*store.Remnant)(r).Size()
	}
}

// Remnant implements store.Store.
func (s *Store) Remnant(k store.RemnantKey) (found *store.Remnant, err error) {
	s.look(func(v *view) {
		if r := v.remnants[remnantKey(k)]; r != nil {
			found = new(store.Remnant(*r))
		}
	})
	return found, s.down()
}

// ExpireRemnants implements store.Store.
func (s *Store) ExpireRemnants(ctx context.Context, before time.Time) error {
	return s.dropRemnants(ctx, func(r *remnant) bool { return r.Ended.Before(before) })
}

// DropLinks implements store.Store.
func (s *Store) DropLinks(ctx context.Context, parties []uai.ID) error {
	wanted := zeroCounts(parties)
	return s.dropRemnants(ctx, func(r *remnant) bool {
		_, agent := wanted[r.Agent]
		_, owner := wanted[r.Owner]
		return agent || owner
	})
}

func (s *Store) dropRemnants(ctx context.Context, drop func(*remnant) bool) error {
	var keys []string
	s.look(func(v *view) {
		for at, r := range v.remnants {
			if drop(r) {
				keys = append(keys, at)
			}
		}
	})
	return s.await(ctx, 0, len(keys), func(t *txn, i int) {
		if r := load[remnant](t, keys[i]); r != nil && drop(r) {
			t.put(keys[i], nil)
		}
	})
}

// CountLinks implements store.Store.
func (s *Store) CountLinks(parties []uai.ID) (map[uai.ID]int, error) {
	counts := zeroCounts(parties)
	s.look(func(v *view) {
		for _, r := range v.remnants {
			for _, party := range []uai.ID{r.Agent, r.Owner} {
				if _, wanted := counts[party]; wanted {
					counts[party]++
				}
			}
		}
	})
	return counts, s.down()
}

func zeroCounts(parties []uai.ID) map[uai.ID]int {
	counts := make(map[uai.ID]int, len(parties))
	for _, party := range parties {
		counts[party] = 0
	}
	return counts
}

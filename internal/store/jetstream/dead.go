package jetstream

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// addDead stores a dead letter. Those of one txn get their IDs in the order of the calls.
func (t *txn) addDead(d *deadLetter) {
	if d.tenures = t.view.tenures(d.queue); !d.orphan {
		p := t.place(d.queue)
		p.dead, p.tenures = p.deadUnder(d.tenures)+d.charge(), d.tenures
	}
	t.putSized(key(kindDead, fmt.Sprintf("%04d%s", t.written, rand.Text())), d, len(d.inline)+len(d.tail))
}

func (v *view) orphan(d *deadLetter) bool { return d.orphan || d.tenures != v.tenures(d.queue) }

// deadLetters visits those with IDs above after, until visit says to stop or fails.
func (s *Store) deadLetters(
	next func(context.Context, string, uint64) (stored, error), after uint64, visit func(id uint64, d *deadLetter, orphan bool) (more bool, err error),
) error {
	for more := after < math.MaxUint64; more; {
		m, err := next(s.open, kindDead, after)
		if err != nil {
			return err
		}
		d, err := decode[deadLetter](m.data)
		if d == nil {
			return err
		}
		var orphan bool
		s.look(func(v *view) { orphan = v.orphan(d) })
		if more, err = visit(m.version, d, orphan); err != nil {
			return err
		}
		after = m.version
	}
	return nil
}

// DeadLetters implements store.Store.
func (s *Store) DeadLetters(after uint64, page store.Page) (letters []store.DeadLetter, err error) {
	err = s.ask(func() error {
		return s.deadLetters(s.next, after, func(id uint64, d *deadLetter, orphan bool) (bool, error) {
			content, err := s.content(&d.letter)
			if errors.Is(err, errGone) { // it was just dropped
				return true, nil
			}
			letters = append(letters, store.DeadLetter{
				ID: id, Queue: d.queue, Body: content, Accepted: d.accepted, Died: d.died, Refusals: d.refusals, Reason: d.reason, Orphan: orphan,
			})
			return spend(&page, content), err
		})
	})
	if err != nil {
		return nil, err
	}
	return letters, nil
}

// Replay implements store.Store.
func (s *Store) Replay(ctx context.Context, ids []uint64) ([]uint64, error) {
	return s.exhume(ctx, ids, true)
}

// Drop implements store.Store.
func (s *Store) Drop(ctx context.Context, ids []uint64) ([]uint64, error) {
	return s.exhume(ctx, ids, false)
}

func (s *Store) exhume(ctx context.Context, ids []uint64, replay bool) ([]uint64, error) {
	keys, found := make([]string, len(ids)), make([]uint64, len(ids))
	err := s.ask(func() error {
		return each(ctx, len(ids), func(_ context.Context, i int) error {
			m, err := s.next(s.open, kindDead, ids[i]-1)
			if m.version == ids[i] {
				keys[i] = m.key
			}
			return err
		})
	})
	if err == nil {
		err = s.await(ctx, 0, len(ids), func(t *txn, i int) {
			if found[i] = 0; keys[i] != "" && t.exhume(keys[i], replay) {
				found[i] = ids[i]
			}
		})
	}
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(found, func(id uint64) bool { return id == 0 }), nil
}

func (t *txn) exhume(key string, replay bool) bool {
	d := load[deadLetter](t, key)
	if d == nil || replay && t.view.orphan(d) {
		return false
	}
	if t.put(key, nil); !t.view.orphan(d) {
		t.place(d.queue).dead -= d.charge()
	}
	if replay {
		d.accepted, d.admitted = t.now, d.tenures
		t.enqueue(d.queue, d.letter)
	}
	t.use(&d.letter, -1)
	return true
}

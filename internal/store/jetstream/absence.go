package jetstream

import (
	"cmp"
	"context"
	"errors"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file checks answers that must not be taken on trust. A server that no longer leads may
// still answer, and one whose disk fails says that it has no such message.

var errBehind = errors.New("a NATS server has answered with less than this replica already knows")

// versionOf returns that of a task or of a queue's end, or 0 for any other key.
func (v *view) versionOf(key string) uint64 {
	switch kind, tokens := splitKey(key); kind {
	case kindTask:
		if summary := v.tasks.byHash[tokens[0]]; summary != nil {
			return summary.version
		}
	case kindTail:
		return v.ends(queueIn(tokens)).tailVersion
	case kindPlace:
		return v.ends(queueIn(tokens)).placeVersion
	}
	return 0
}

func queueIn(tokens []string) store.Queue {
	return store.Queue{Receiver: uai.ID(numberIn(tokens, 0)), Sender: uai.ID(numberIn(tokens, 1))}
}

// getChecked is getAll, but refuses an answer that is older than the view, and the lack of a
// segment whose mail is not gone.
func (s *Store) getChecked(ctx context.Context, keys []string) ([]stored, error) {
	known := make([]uint64, len(keys))
	s.look(func(v *view) {
		for i, key := range keys {
			known[i] = v.versionOf(key)
		}
	})
	found, err := s.getSince(ctx, keys, known)
	// The view follows any server, which may apply a write before the leader does. The leader has
	// applied it once it confirms a later one.
	if errors.Is(err, errBehind) && s.catchUp(ctx, 0) == nil {
		return s.getSince(ctx, keys, known)
	}
	return found, err
}

func (s *Store) getSince(ctx context.Context, keys []string, known []uint64) ([]stored, error) {
	found, err := s.getAll(ctx, keys)
	for i := 0; i < len(keys) && err == nil; i++ {
		if kind, tokens := splitKey(keys[i]); found[i].version < known[i] {
			err = errBehind
		} else if kind == kindMail && found[i].version == 0 {
			err = s.checkGone(ctx, queueIn(tokens), numberIn(tokens, 2))
		}
	}
	return found, err
}

func (s *Store) checkGone(ctx context.Context, q store.Queue, segment uint64) error {
	var written bool
	if s.look(func(v *view) { written = segment <= v.ends(q).tail.segments }); !written {
		return nil
	}
	p, err := s.placeOf(ctx, q)
	if numbers := segmentSpan(segment); err == nil && p.gone.skip(numbers.from) <= numbers.to {
		return errBehind
	}
	return err
}

// placeOf asks the stream's leader.
func (s *Store) placeOf(ctx context.Context, q store.Queue) (*place, error) {
	found, err := s.getChecked(ctx, []string{queueKey(kindPlace, q)})
	if err != nil {
		return nil, err
	}
	p, err := decode[place](found[0].data)
	return cmp.Or(p, new(place)), err
}

// nextChecked is next, but believes that there is no more only once it has come to a deletion
// which it has just written for that purpose.
func (s *Store) nextChecked(ctx context.Context, kind string, after uint64) (m stored, err error) {
	if m, err = s.next(ctx, kind, after); err != nil || m.version != 0 {
		return m, err
	}
	end, err := s.write(ctx, change{key: key(kind, "end"), ttl: "60"})
	for ; err == nil && after < end; after = m.version {
		if m, err = s.following(ctx, kind, after); err == nil && m.version == 0 {
			err = errBehind
		} else if len(m.data) > 0 {
			return m, nil
		}
	}
	return stored{}, err
}

package jetstream

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	js "github.com/nats-io/nats.go/jetstream"
)

// A body stands in each letter if it is small, or all its copies together are. Any other is
// stored once, in chunks, before the batch that first uses it.
const (
	smallBody = 4 << 10
	maxInline = 128 << 10
	chunkSize = 512 << 10 // part of the format
)

// maxTransfers is how many chunks a replica has under way.
const maxTransfers = 8

// errGone is for a record that a view has named and the stream no longer has.
var errGone = errors.New("a record has gone while it was being read")

// newLetter returns one without a tail, for a body of which there will be so many. Unless it
// is inline, its body stays until it is let go of.
func (s *Store) newLetter(ctx context.Context, content []byte, copies int) (letter, error) {
	if len(content) <= smallBody || len(content)*copies <= maxInline {
		return letter{size: len(content), inline: content}, nil
	}
	return s.upload(ctx, content)
}

func (s *Store) upload(ctx context.Context, content []byte) (letter, error) {
	l := letter{size: len(content), shared: rand.Text()}
	err := s.await(ctx, 0, 1, func(t *txn, _ int) { t.put(key(kindBody, l.shared), &body{session: t.session}) })
	if err != nil {
		return l, err
	}
	chunks := slices.Collect(slices.Chunk(content, chunkSize))
	return l, unavailable(each(ctx, len(chunks), func(ctx context.Context, i int) error {
		return s.transfer(ctx, func(ctx context.Context) error {
			_, err := s.write(ctx, change{key: key(kindChunk, l.shared, i), data: chunks[i]})
			return err
		})
	}))
}

// transfer moves one chunk. Few are under way at a time, so that large bodies hold up
// neither beats nor other mail on the one connection.
func (s *Store) transfer(ctx context.Context, move func(context.Context) error) error {
	if err := s.transfers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.transfers.Release(1)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return move(ctx)
}

// letGo leaves the bodies of new letters to their uses.
func (s *Store) letGo(lane uint64, letters []letter) {
	var ids []string
	for i := range letters {
		if letters[i].shared != "" {
			ids = append(ids, letters[i].shared)
		}
	}
	if ids == nil {
		return
	}
	s.owe(lane, len(ids), func(t *txn, i int) {
		if b := load[body](t, key(kindBody, ids[i])); b != nil {
			b.session = ""
			t.put(key(kindBody, ids[i]), b)
		} else if !t.records[key(kindBody, ids[i])].guessed { // it was deleted with its session, perhaps before its last chunk came
			t.put(key(kindBody, ids[i]), new(body))
		}
	})
}

// use counts a use of a letter's body, or with -1 the end of one.
func (t *txn) use(l *letter, change int) {
	if l.shared == "" {
		return
	}
	switch b := load[body](t, key(kindBody, l.shared)); {
	case b != nil && (b.uses > 0 || b.session != ""):
		b.uses += change
		t.put(key(kindBody, l.shared), b)
	case change > 0:
		t.fail(errGone)
	}
}

// deleteBodies first takes each from the session that was storing it, so that it gains no
// use once its chunks begin to go.
func (s *Store) deleteBodies(ids []string) error {
	unused := make([]bool, len(ids))
	err := s.await(s.open, 0, len(ids), func(t *txn, i int) {
		b := load[body](t, key(kindBody, ids[i]))
		if unused[i] = b != nil && b.uses == 0; unused[i] && b.session != "" {
			t.put(key(kindBody, ids[i]), new(body))
		}
	})
	for i := 0; i < len(ids) && err == nil; i++ {
		if unused[i] {
			err = s.purge(ids[i])
		}
	}
	return err
}

// purge deletes a body's chunks, and then its record. If that was let go of meanwhile, a
// chunk may have come late, so it stays for the next time.
func (s *Store) purge(id string) error {
	before, err := s.get(s.open, key(kindBody, id))
	if err == nil {
		err = s.reads.Purge(s.open, js.WithPurgeSubject(s.subject(key(kindChunk, id, "*"))))
	}
	if err == nil {
		unlessLetGo := deletion(key(kindBody, id))
		unlessLetGo.version = &before.version
		_, err = s.write(s.open, unlessLetGo)
	}
	return err
}

// content returns a letter's body and tail.
func (s *Store) content(l *letter) ([]byte, error) {
	if l.shared == "" {
		return slices.Concat(l.inline, l.tail), nil
	}
	content := make([]byte, l.size, l.size+len(l.tail))
	chunks := slices.Collect(slices.Chunk(content, chunkSize))
	err := each(s.open, len(chunks), func(ctx context.Context, i int) error {
		return s.transfer(ctx, func(ctx context.Context) error {
			chunk, err := s.get(ctx, key(kindChunk, l.shared, i))
			if err == nil && len(chunk.data) != len(chunks[i]) {
				err = errGone
			}
			copy(chunks[i], chunk.data)
			return err
		})
	})
	return append(content, l.tail...), err
}

package pebble

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
)

const (
	maxWaitingWrites = 1024
	fullBatch        = 4 << 20 // bytes after which a batch takes no further write

	// Nobody waits for a settlement, so it waits this long to share an fsync. Otherwise
	// each message of a conversation would find the disk busy with the last one's.
	settlementTimeout = 20 * time.Millisecond

	upkeepInterval = 250 * time.Millisecond
	maxReopenWait  = 15 * time.Second
)

// A write is one caller's part of a batch.
type write struct {
	apply func(*txn)

	// done is nil for a settlement, for which nobody waits. A settlement is applied
	// again after a failure, so it must do no harm twice.
	done chan<- error
}

// await has the writer apply a change, and waits until it is on disk.
func await[T any](ctx context.Context, s *Store, change func(*txn) T) (result T, err error) {
	var changed T
	done := make(chan error, 1)
	w := write{done: done, apply: func(t *txn) {
		if ctx.Err() == nil {
			changed = change(t)
		}
	}}
	for writes := s.writes; ; writes = nil {
		select {
		case writes <- w:
			continue
		case err = <-done:
		case <-s.closed:
			err = store.ErrUnavailable
		case <-ctx.Done():
		}
		err = cmp.Or(err, ctx.Err())
		if err == nil {
			result = changed
		}
		return result, err
	}
}

// do is await for a change without a result.
func (s *Store) do(ctx context.Context, change func(*txn)) error {
	_, err := await(ctx, s, func(t *txn) struct{} {
		change(t)
		return struct{}{}
	})
	return err
}

// writer runs until the store is closed, and opens it again after each failure.
func (s *Store) writer() {
	defer close(s.closed)
	var owed []write
	for e := s.engine; e != nil; e, owed = s.reopen(e.seq, owed) {
		var failure error
		opened := time.Now()
		owed, failure = s.serve(e, owed)
		if e.fuse.err() == nil {
			// What failed is a read. It may have been for one of the settlements, which would fail again.
			// So those are dropped, and their mail is delivered again after a restart.
			owed = nil
		}
		if time.Since(opened) > 2*s.reopenWait {
			s.reopenWait = 0
		}
		s.publish(nil, failure)
		closeErr := e.close()
		if failure == nil {
			s.publish(nil, closeErr)
			return
		}
		s.options.Log.Error("the store has failed: senders are refused until it opens again", "error", failure.Error())
	}
}

func (s *Store) publish(e *engine, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.engine, s.failure = e, failure
}

// serve commits writes until the store is closed or fails. It takes the
// settlements that a failure left undone, and returns those that it leaves.
func (s *Store) serve(e *engine, owed []write) ([]write, error) {
	upkeep := time.NewTicker(upkeepInterval)
	defer upkeep.Stop()
	for batch := owed; ; batch = batch[:0] {
		if len(batch) == 0 {
			select {
			case w := <-s.writes:
				batch = append(batch, w)
			case <-upkeep.C:
				e.handoff.expire()
				e.witness(s.options)
			case <-e.fuse.blown.Done():
			case <-s.closing:
				if len(s.writes) == 0 && !s.given.waiting() {
					e.witness(s.options)
					return nil, nil
				}
			}
		}
		var err error
		if batch, err = s.commit(e, batch); err != nil {
			return refuse(nil, batch...), err
		}
		for _, w := range batch {
			if w.done != nil {
				w.done <- nil
			}
		}
		clear(batch)
	}
}

// commit applies the given writes and any others that are waiting, and returns
// them all.
func (s *Store) commit(e *engine, batch []write) ([]write, error) {
	e.adopt(*s.limits.Load())
	t := newTxn(e, s.options)
	s.given.take().Apply(t)
	for _, w := range batch {
		w.apply(t)
	}
	if len(batch) == 1 && batch[0].done == nil {
		batch = s.holdSettlements(t, batch)
	}
	for len(s.writes) > 0 && t.batch.Len() < fullBatch && len(batch) < maxWaitingWrites {
		w := <-s.writes
		s.given.take().Apply(t) // the write's caller may just have read a result, and need the room that this frees
		w.apply(t)
		batch = append(batch, w)
	}
	if err := t.commit(); err != nil {
		return batch, err
	}
	e.recent.update(t.newEvents, t.tasks)
	s.synced.Store(e.seq)
	e.handoff.add(t.offered, t.start, e.seq) // only now, since mail that is taken from it may at once be read again from the database
	s.evictions.Add(t.evictions)
	changes := store.Changes{Tasks: t.changed}
	for q, grew := range t.touched {
		if grew {
			changes.Queues = append(changes.Queues, q)
		}
	}
	s.Publish(changes)
	return batch, nil
}

// holdSettlements keeps a txn of settlements open for a moment, until there is a write that somebody waits for. It applies
// each write as it comes, so that the last one does not wait for that work, and returns the batch with them.
func (s *Store) holdSettlements(t *txn, batch []write) []write {
	late := time.NewTimer(settlementTimeout)
	defer late.Stop()
	for batch[len(batch)-1].done == nil && t.batch.Len() < fullBatch && len(batch) < maxWaitingWrites {
		select {
		case w := <-s.writes:
			t.adopt(*s.limits.Load())
			t.refresh(s.options)
			s.given.take().Apply(t)
			w.apply(t)
			batch = append(batch, w)
		case <-late.C:
			return batch
		}
	}
	return batch
}

// refuse fails the writes that somebody waits for. It adds the settlements to owed, to be applied once the store is back.
func refuse(owed []write, writes ...write) []write {
	for _, w := range writes {
		if w.done == nil {
			owed = append(owed, w)
		} else {
			w.done <- store.ErrUnavailable
		}
	}
	return owed
}

// reopen refuses writes until the database opens again, or returns nil when the
// store is closed first. No number up to seq is given out again.
func (s *Store) reopen(seq uint64, owed []write) (*engine, []write) {
	backOff := func() <-chan time.Time {
		s.reopenWait = min(max(2*s.reopenWait, upkeepInterval), maxReopenWait)
		return time.After(s.reopenWait)
	}
	for retry := backOff(); ; {
		select {
		case w := <-s.writes:
			owed = refuse(owed, w)
		case <-s.closing:
			return nil, nil
		case <-retry:
			e, err := openEngine(s.options)
			if err != nil {
				retry = backOff()
				s.options.Log.Error("the store does not open", "error", err.Error(), "retry_in", s.reopenWait)
				s.publish(nil, err)
				continue
			}
			e.seq, e.origin = max(e.seq, seq), s.origin
			s.synced.Store(e.seq)
			s.publish(e, nil)
			s.options.Log.Info("the store is open again")
			s.Publish(store.Changes{Queues: slices.Collect(maps.Keys(e.usage))}) // the batch that failed may be there after all
			return e, owed
		}
	}
}

// view runs a read while the engine cannot be closed under it.
func (s *Store) view(read func(*engine) error) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	err := s.failure
	if s.engine != nil {
		err = cmp.Or(read(s.engine), s.engine.fuse.err())
		if err == nil {
			return nil
		}
	}
	return fmt.Errorf("%w: %w", store.ErrUnavailable, cmp.Or(err, errors.New("it is closed")))
}

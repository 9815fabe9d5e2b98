// Package pebble is the embedded store. One goroutine does all the writing: it
// takes whatever is waiting and commits it as one batch, so that every sender
// shares each fsync.
package pebble

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
)

// Options describe a store.
type Options struct {
	Dir    string
	Limits store.Limits
	Log    *slog.Logger
	FS     vfs.FS // nil for the real disk
}

// A Store implements store.Store in one folder.
type Store struct {
	store.Feed
	store.Locks
	options Options
	origin  string
	writes  chan write
	closing chan struct{}
	closed  chan struct{}
	limits  atomic.Pointer[store.Limits]

	given     givenTasks
	evictions atomic.Int64
	flags     sync.Map // the store.Flags that are up

	// synced is the last number on disk. Pebble shows a batch to readers before
	// its fsync ends, and they must not see mail that could still be lost.
	synced atomic.Uint64

	reopenWait time.Duration // the writer's own; it grows while failures follow each other

	// Set by the writer. Readers hold mu for as long as they use the engine.
	mu      sync.RWMutex
	engine  *engine // nil while the store is unavailable
	failure error
}

var _ store.Store = (*Store)(nil)

// Open opens the store in o.Dir, making one if there is none.
func Open(o Options) (*Store, error) {
	if o.FS == nil {
		o.FS = vfs.Default
	}
	e, err := openEngine(o)
	if err != nil {
		return nil, fmt.Errorf("opening the store in %s: %w", o.Dir, err)
	}
	e.origin = cmp.Or(e.origin, rand.Text())
	s := &Store{
		options: o, origin: e.origin, engine: e,
		writes: make(chan write, maxWaitingWrites), closing: make(chan struct{}), closed: make(chan struct{}),
	}
	s.synced.Store(e.seq)
	s.SetLimits(o.Limits)
	go s.writer()
	return s, nil
}

// SetLimits implements store.Store.
func (s *Store) SetLimits(limits store.Limits) { s.limits.Store(&limits) }

// Origin implements store.Store.
func (s *Store) Origin() string { return s.origin }

// Append implements store.Store.
func (s *Store) Append(ctx context.Context, entries []store.Entry) ([]store.Result, error) {
	return await(ctx, s, func(t *txn) []store.Result {
		return store.AppendAll(entries, t, func(i int, results []store.Result) []store.Result { return t.append(&entries[i], results) })
	})
}

// Replay implements store.Store.
func (s *Store) Replay(ctx context.Context, ids []uint64) ([]uint64, error) {
	return await(ctx, s, func(t *txn) []uint64 { return t.takeDeadLetters(ids, false, t.replay) })
}

// Drop implements store.Store.
func (s *Store) Drop(ctx context.Context, ids []uint64) ([]uint64, error) {
	return await(ctx, s, func(t *txn) []uint64 {
		return t.takeDeadLetters(ids, true, func(d *deadRecord) { t.release(&d.record) })
	})
}

// Err implements store.Store.
func (s *Store) Err() error {
	return s.view(func(*engine) error { return nil })
}

// Close implements store.Store. Call it once.
func (s *Store) Close() error {
	close(s.closing)
	<-s.closed
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.failure
}

// One process has the folder to itself, so neither claims nor flags are on disk.

// syncTimeout is how long a claim waits for a task whose last change is being synced.
const syncTimeout = 30 * time.Second

// A claim here has only one epoch, which lasts while the store is open. So the caller's own cursor in the
// queue says what is out, and all mail is free again when the process is gone.
type claim struct{ store *Store }

func (claim) Epoch() uint64        { return 0 }
func (claim) DeadLettered() uint64 { return 0 }

func (c claim) Read(want store.Range) (mail []store.Mail, err error) {
	var found bool
	err = c.store.view(func(e *engine) error {
		mail, found = e.handoff.take(want, c.store.synced.Load())
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case found:
		return mail, nil
	}
	return c.store.Read(want)
}

func (claim) OutElsewhere(string) bool { return false }

func (c claim) Task(id string) (*task.Task, error) {
	ctx, cancel := context.WithTimeout(context.Background(), syncTimeout)
	defer cancel()
	return c.store.Task(ctx, id)
}

// Claim implements store.Store.
func (s *Store) Claim(_ store.Queue, _ *store.Consumer, choose func(store.Claim) []store.Taken) error {
	choose(claim{s})
	return nil
}

// Settle implements store.Store.
func (s *Store) Settle(settlements []store.Settlement) {
	if len(settlements) == 0 {
		return
	}
	select {
	case s.writes <- write{apply: func(t *txn) { t.settle(settlements) }}:
	case <-s.closed:
	}
}

// Sync implements store.Store.
func (s *Store) Sync(ctx context.Context) error { return s.do(ctx, func(*txn) {}) }

// SetFlag implements store.Store.
func (s *Store) SetFlag(flag store.Flag, up bool) {
	if up {
		s.flags.Store(flag, true)
	} else {
		s.flags.Delete(flag)
	}
}

// Flagged implements store.Store.
func (s *Store) Flagged(flag store.Flag) bool {
	_, up := s.flags.Load(flag)
	return up
}

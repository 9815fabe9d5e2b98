package jetstream

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// A replica commits one batch at a time in each of its lanes, with all that is waiting
// there. Appends go by their sender and settlements by their receiver, so a replica's own
// batches seldom meet in one record.
const laneCount = 4

// maxYield bounds the pause with which a lane lets another replica in.
const maxYield = 50 * time.Millisecond

type lane struct {
	index int
	wake  chan struct{}
	yield atomic.Bool // another replica keeps losing in this lane

	blocked atomic.Pointer[error] // why a write that it owes has failed for a while, or nil
	failing time.Time             // since when, or zero; this is its worker's

	mu     sync.Mutex
	writes []*write
}

// A write is one caller's steps. Each is atomic and they take effect in order, but they
// may take several batches. A step runs again whenever its batch has to be worked out anew.
type write struct {
	next, steps int
	step        func(t *txn, i int)

	// These are nil if nobody waits. Such a write is tried until it succeeds, so it must do
	// no harm twice.
	ctx  context.Context
	done chan error
}

func (s *Store) enqueue(agent uint64, w *write) {
	l := &s.lanes[agent%laneCount]
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writes = append(l.writes, w)
	signal(l.wake)
}

// owe has steps taken in an agent's lane, now or once the store is back.
func (s *Store) owe(agent uint64, steps int, step func(*txn, int)) {
	s.enqueue(agent, &write{steps: steps, step: step})
}

// await has steps taken in an agent's lane, and waits until they are stored.
func (s *Store) await(ctx context.Context, agent uint64, steps int, step func(*txn, int)) error {
	if err := cmp.Or(ctx.Err(), s.down()); err != nil || steps == 0 {
		return err
	}
	w := &write{steps: steps, step: step, ctx: ctx, done: make(chan error, 1)}
	s.enqueue(agent, w)
	select {
	case err := <-w.done:
		return unavailable(err)
	case <-ctx.Done():
		return ctx.Err()
	case <-s.open.Done():
		return unavailable(s.open.Err())
	}
}

func (s *Store) work(l *lane) {
	var writes []*write
	for took := time.Duration(0); s.open.Err() == nil; {
		if l.yield.Swap(false) {
			pause(s.open, min(2*took, maxYield))
		}
		l.mu.Lock()
		writes, l.writes = append(writes, l.writes...), nil
		l.mu.Unlock()
		if writes = slices.DeleteFunc(writes, func(w *write) bool { return w.ctx != nil && w.ctx.Err() != nil }); len(writes) == 0 {
			l.note(nil, false)
			select {
			case <-l.wake:
			case <-s.open.Done():
			}
			continue
		}
		start := time.Now()
		writes = s.advance(l, writes)
		took = time.Since(start)
	}
}

// advance commits one batch, and returns the writes that are not done with.
func (s *Store) advance(l *lane, writes []*write) []*write {
	taken, err := 0, s.down()
	down := err != nil
	if !down {
		taken, err = s.commit(l, writes)
	}
	if hopeless(err) && len(writes) > 1 { // one of them is at fault, and must not fail the others
		half := len(writes) / 2
		if rest := s.advance(l, slices.Clone(writes[:half])); len(rest) > 0 {
			return append(rest, writes[half:]...)
		}
		return s.advance(l, writes[half:])
	}
	writes = slices.DeleteFunc(writes, func(w *write) bool {
		steps := min(taken, w.steps-w.next)
		w.next, taken = w.next+steps, taken-steps
		if w.done != nil && (w.next == w.steps || err != nil) {
			w.done <- err
			return true
		}
		return w.next == w.steps || hopeless(err)
	})
	if !down && l.note(err, len(writes) > 0) {
		s.log.Error("a write to NATS keeps failing: this replica is not ready until it has passed", "error", err)
	}
	if errors.Is(err, errDamaged) {
		s.log.Error("the store is damaged", "error", err)
	} else if err != nil && !hopeless(err) {
		s.log.Debug("a write to NATS has failed", "error", err)
		if _, answered := errors.AsType[*js.APIError](err); answered {
			s.refusals.Do(func() {
				s.log.Warn("NATS refuses a write: if senders stay refused as busy, check the stream's settings and the servers' limits", "error", err)
			})
		}
		pause(s.open, retryPause)
	}
	return writes
}

// note takes the outcome of a batch, and whether that has left writes to try again. It
// reports whether the lane has just become blocked.
func (l *lane) note(err error, left bool) bool {
	switch {
	case err == nil || !left:
		l.failing = time.Time{}
		l.blocked.Store(nil)
	case l.failing.IsZero():
		l.failing = time.Now()
	case time.Since(l.failing) >= beatInterval:
		return l.blocked.Swap(&err) == nil
	}
	return false
}

// hopeless reports whether a write would fail in the same way again.
func hopeless(err error) bool {
	return errors.Is(err, errDamaged) || errors.Is(err, errGone) || errors.Is(err, store.ErrNoRoom)
}

// commit stores as many steps of the writes as fit a batch, and returns how many.
func (s *Store) commit(l *lane, writes []*write) (int, error) {
	known := map[string]stored{}
	var current, careful bool
	room := fullBatch
	for start, lost := time.Now(), 0; ; {
		t, taken := s.prepare(writes, known, room)
		var err error
		switch unknown := t.unknown(careful); {
		case len(unknown) > 0:
			err = s.fetch(unknown, known)
		case t.doubtful && !current:
			current, err = true, s.catchUp(s.open, 0)
		case t.err != nil:
			return 0, t.err
		default:
			if err = s.store(t); err == nil {
				return taken, nil
			}
			if hasCode(err, codeLargeBatch) && room > 1 {
				room = max(min(room, t.written)/2, 1)
				continue
			}
			if !hasCode(err, js.JSErrCodeStreamWrongLastSequence, js.JSErrCodeStreamWrongLastSequenceConstant, codeBatchBroken, codeManyBatches) || time.Since(start) > 2*patience {
				return 0, err
			}
			if hasCode(err, codeBatchBroken) { // as is also said of one that went on beyond a server's limit
				room = max(t.written/2, 1)
			}
			stuck := 0
			if lost++; lost > 1 {
				stuck = l.index + 1
				pause(s.open, rand.N(time.Duration(min(lost, 8))*time.Millisecond/2)) //nolint:gosec // not a secret
			}
			current, err = true, s.catchUp(s.open, stuck)
			// A wrong guess can hide behind a race that is lost each time.
			s.look(func(v *view) { careful = careful || lost > 2 || !t.overtaken(v) })
			clear(known)
		}
		if err != nil {
			return 0, err
		}
	}
}

func (s *Store) prepare(writes []*write, known map[string]stored, room int) (t *txn, taken int) {
	s.look(func(v *view) {
		t = s.newTxn(v, known)
		for _, w := range writes {
			for i := w.next; i < w.steps && !t.full(room); i, taken = i+1, taken+1 {
				w.step(t, i)
			}
		}
	})
	return t, taken
}

func (s *Store) fetch(keys []string, known map[string]stored) error {
	found, err := s.getChecked(s.open, keys)
	for i := range found {
		known[keys[i]] = found[i]
	}
	return err
}

// store writes a batch, and gives the view time to show it.
func (s *Store) store(t *txn) error {
	ctx, cancel := context.WithTimeout(s.open, patience)
	defer cancel()
	changes := t.changes()
	if slices.ContainsFunc(changes, func(c change) bool { return len(c.data) > maxRecord }) {
		return store.ErrNoRoom
	}
	version, err := s.write(ctx, changes...)
	if err != nil || len(changes) == 0 {
		return err
	}
	for _, c := range changes {
		if kind, _ := splitKey(c.key); kind == kindMail && len(c.data) > 0 {
			_, _ = s.segments.add(c.key, c.data) // it was just encoded
		}
	}
	if inView(changes[len(changes)-1].key) {
		_ = s.reach(ctx, version) // it is stored either way
	}
	return nil
}

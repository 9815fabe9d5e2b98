package jetstream

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/uaigateway/uai-gateway/internal/store"
)

const (
	// A deletion is an empty message, which the stream keeps for this many seconds. A
	// replica that was not up to date for half as long builds its view anew.
	deletionSeconds = 600
	maxAbsence      = deletionSeconds * time.Second / 2

	followBuffer = 8 << 20
)

// A follower keeps a replica's view, through a consumer of its own.
type follower struct {
	mu   sync.RWMutex
	view *view

	progress atomic.Pointer[progress]
	heard    atomic.Uint64 // how many messages it has had
	current  atomic.Int64  // when it was last known to be up to date
	replaced atomic.Bool   // the stream is no longer the one that the view is of
	restart  chan struct{}
}

// A progress is how far the watchers have been told.
type progress struct {
	version uint64
	passed  chan struct{}
}

func (f *follower) init() {
	f.view, f.restart = newView(), make(chan struct{}, 1)
	f.progress.Store(&progress{passed: make(chan struct{})})
	f.current.Store(nanos(time.Now()))
}

// look runs read on the view, which does not change meanwhile.
func (s *Store) look(read func(*view)) {
	s.follower.mu.RLock()
	defer s.follower.mu.RUnlock()
	read(s.follower.view)
}

// reach waits until the view has passed a version under state. A consumer that gives
// nothing meanwhile is replaced, since the server that had it may be gone.
func (s *Store) reach(ctx context.Context, version uint64) error {
	f := &s.follower
	check := time.NewTicker(2 * beatInterval)
	defer check.Stop()
	for heard := f.heard.Load(); ; {
		at := f.progress.Load()
		if at.version >= version {
			return nil
		}
		select {
		case <-at.passed:
		case <-check.C:
			if f.heard.CompareAndSwap(heard, heard+1) { // so that one of those who wait asks for it
				signal(f.restart)
			}
			heard = f.heard.Load()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Store) follow() {
	f := &s.follower
	for v := f.view; s.open.Err() == nil && !f.replaced.Load(); {
		var loaded uint64
		if v != f.view || time.Since(moment(f.current.Load())) > maxAbsence {
			last, err := s.get(s.open, "state.>")
			if err != nil {
				pause(s.open, retryPause)
				continue
			}
			v, loaded = newView(), last.version
		}
		if err := s.followOnce(v, loaded); s.open.Err() == nil {
			s.log.Debug("the store needs a new consumer", "error", err)
			pause(s.open, retryPause/10)
		}
	}
}

// followOnce applies messages to a view until its consumer fails. A new view is put in
// force once it has been loaded up to a version.
func (s *Store) followOnce(v *view, loaded uint64) error {
	f := &s.follower
	creating, cancel := context.WithTimeout(s.open, 2*beatInterval)
	defer cancel()
	consumer, err := s.consume(creating, "state", v.version+1)
	if err == nil {
		err = s.checkOrigin(creating)
	}
	if err != nil {
		pause(s.open, retryPause)
		return err
	}
	messages, err := consumer.Messages(js.PullMaxBytes(followBuffer))
	if err != nil {
		return err
	}
	var watching sync.WaitGroup
	defer watching.Wait()
	following, stop := context.WithCancel(s.open)
	defer stop()
	select {
	case <-f.restart: // that was meant for the last one
	default:
	}
	watching.Go(func() {
		defer messages.Stop()
		select {
		case <-f.restart:
		case <-following.Done():
		}
	})
	for count := uint64(1); ; count++ {
		next, err := messages.Next()
		if err != nil {
			return err
		}
		m, err := s.consumed(next, count)
		if err != nil {
			return err
		}
		s.apply(v, m, loaded)
	}
}

// checkOrigin comes after each new consumer, since none outlives its stream.
func (s *Store) checkOrigin(ctx context.Context) error {
	found, err := s.api.Stream(ctx, s.prefix)
	if err == nil && found.CachedInfo().Config.Metadata[metaOrigin] != s.Origin() {
		s.follower.replaced.Store(true)
		return errReplaced
	}
	return err
}

func (s *Store) apply(v *view, m stored, loaded uint64) {
	f, self := &s.follower, s.session()
	f.heard.Add(1)
	f.mu.Lock()
	n, err := v.apply(m, self)
	f.mu.Unlock()
	if err != nil {
		s.log.Error("the store is damaged", "subject", s.subject(m.key), "error", err)
	}
	if s.tell(&n); v != f.view {
		if m.version < loaded {
			return
		}
		s.replaceView(v)
	}
	close(f.progress.Swap(&progress{m.version, make(chan struct{})}).passed)
}

func (s *Store) replaceView(v *view) {
	f := &s.follower
	f.mu.Lock()
	v.departures, f.view = f.view.departures+1, v
	f.mu.Unlock()
	f.current.Store(nanos(time.Now()))
	var n news
	for q := range v.queues {
		n.queues = append(n.queues, q)
	}
	for agent := range v.seats {
		n.agents = append(n.agents, agent)
	}
	n.values = slices.Collect(maps.Keys(v.values))
	s.tell(&n)
}

func (s *Store) tell(n *news) {
	for _, agent := range n.agents {
		(*s.agentChanged.Load())(agent, n.seat)
	}
	for _, name := range n.values {
		(*s.valueChanged.Load())(name)
	}
	for _, q := range n.queues {
		(*s.arrived.Load())(q)
	}
	if n.task != nil {
		(*s.taskChanged.Load())(n.task)
	}
	if n.stuck > 0 && n.stuck <= laneCount {
		s.lanes[n.stuck-1].yield.Store(true)
	}
}

// Queues implements store.Store.
func (s *Store) Queues() (queues []store.Queue, err error) {
	s.look(func(v *view) {
		for q := range v.queues {
			queues = append(queues, q)
		}
	})
	return queues, s.down()
}

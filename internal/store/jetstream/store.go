// Package jetstream is the store of a cluster. Replicas share one JetStream stream, and
// change it by atomic batches that name the version of each record that they replace. So
// the stream's leader decides every race, and the loser works its change out again.
package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	patience   = 5 * time.Second // for one answer from NATS
	retryPause = 250 * time.Millisecond

	// startPatience is how long a store waits for NATS as it opens.
	startPatience = time.Minute

	atOnce = 16 // requests of one call
)

// Options describe a store.
type Options struct {
	Servers
	Prefix string // the stream's name, and the start of its subjects
	Copies int
	Size   int64 // of the stream, from which on it takes no new mail; 0 for any
	Limits store.Limits
	Log    *slog.Logger
}

// A Store implements store.Store as one replica.
type Store struct {
	stream
	log    *slog.Logger
	full   atomic.Bool // the stream has reached its size
	limits atomic.Pointer[store.Limits]

	evictions atomic.Int64

	arrived      atomic.Pointer[func(store.Queue)]
	taskChanged  atomic.Pointer[func(*task.Task)]
	valueChanged atomic.Pointer[func(string)]
	agentChanged atomic.Pointer[func(uai.ID, *store.Seat)]

	lanes     [laneCount]lane
	refusals  rate.Sometimes // logs those of NATS
	segments  segmentCache
	transfers *semaphore.Weighted
	follower  follower
	self      self

	open       context.Context // ends once the last write is done
	stop       context.CancelFunc
	background sync.WaitGroup
}

var _ store.Store = (*Store)(nil)

// Open joins the replicas of a store, making one if there is none. It waits for a while
// if no server answers.
func Open(ctx context.Context, o Options) (*Store, error) {
	s, err := open(ctx, o, streamConfig(o.Prefix, o.Copies), false)
	if err != nil {
		return nil, fmt.Errorf("opening the stream %s at %s: %w", o.Prefix, o.URLs, err)
	}
	return s, nil
}

func open(ctx context.Context, o Options, want js.StreamConfig, importing bool) (_ *Store, err error) {
	starting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	s := &Store{stream: stream{prefix: o.Prefix, asking: semaphore.NewWeighted(maxAsked)}, log: o.Log, transfers: semaphore.NewWeighted(maxTransfers)}
	if s.conn, err = o.connect(starting, o.Log); err != nil {
		return nil, err
	}
	if s.api, err = js.New(s.conn, js.WithDefaultTimeout(patience)); err == nil {
		err = s.find(starting, want)
	}
	if err == nil && !importing && s.config.Metadata[metaImporting] != "" {
		err = store.ErrIncomplete
	}
	if err != nil {
		s.conn.Close()
		return nil, err
	}
	s.refusals.Interval = time.Minute
	s.SetLimits(o.Limits)
	s.Watch(func(store.Queue) {})
	s.WatchTasks(func(*task.Task) {})
	s.WatchValues(func(string) {})
	s.WatchAgents(func(uai.ID, *store.Seat) {})
	s.open, s.stop = context.WithCancel(context.Background())
	s.follower.init()
	s.self.init()
	for i := range s.lanes {
		s.lanes[i].index, s.lanes[i].wake = i, make(chan struct{}, 1)
		s.background.Go(func() { s.work(&s.lanes[i]) })
	}
	s.background.Go(s.follow)
	if err := s.join(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	// A beat that went to a server which has vanished waits too long to save the session.
	s.conn.SetReconnectHandler(func(*nats.Conn) { _ = s.catchUp(s.open, 0) })
	s.background.Go(s.keepAlive)
	s.background.Go(s.tidy)
	if o.Size > 0 {
		s.background.Go(func() { s.measure(o.Size) })
	}
	return s, nil
}

// measure keeps new mail from filling the servers' disks. A full one would also refuse the
// acknowledgements that free it.
func (s *Store) measure(size int64) {
	for again := true; again; again = pause(s.open, beatInterval) {
		found, err := s.api.Stream(s.open, s.prefix)
		if err != nil {
			continue
		}
		if full := found.CachedInfo().State.Bytes >= uint64(size); !s.full.Swap(full) && full {
			s.log.Warn("the stream has reached store.nats.size: senders are refused until mail is acknowledged")
		}
	}
}

// SetLimits implements store.Store.
func (s *Store) SetLimits(limits store.Limits) { s.limits.Store(&limits) }

// Origin implements store.Store.
func (s *Store) Origin() string { return s.config.Metadata[metaOrigin] }

// Watch implements store.Store.
func (s *Store) Watch(arrived func(store.Queue)) { s.arrived.Store(&arrived) }

// Sync implements store.Store.
func (s *Store) Sync(ctx context.Context) error {
	return each(ctx, laneCount, func(ctx context.Context, i int) error {
		return s.await(ctx, uint64(i), 1, func(*txn, int) {})
	})
}

// Err implements store.Store. It also tells of one lane that is blocked, while the others go on.
func (s *Store) Err() error {
	err := s.down()
	for i := range s.lanes {
		if blocked := s.lanes[i].blocked.Load(); blocked != nil && err == nil {
			err = unavailable(fmt.Errorf("a write to NATS keeps failing: %w", *blocked))
		}
	}
	return err
}

// down returns why nothing can be read or written, or nil.
func (s *Store) down() error {
	if !s.conn.IsConnected() {
		return unavailable(errNoServer)
	} else if s.follower.replaced.Load() {
		return unavailable(errReplaced)
	}
	s.self.mu.Lock()
	defer s.self.mu.Unlock()
	return unavailable(s.self.failure)
}

// Close implements store.Store. Call it once. What it cannot finish is as after a crash:
// mail that was settled comes back.
func (s *Store) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	healthy := s.Sync(ctx) == nil
	s.halt()
	if healthy {
		_, err := s.write(ctx, deletion(key(kindMember, s.session())))
		healthy = err == nil
	}
	if !healthy && s.session() != "" {
		s.log.Warn("the store is closed without NATS, so acknowledged mail may come again")
	}
	s.conn.Close()
	return nil
}

// halt ends all that a store does by itself, as a crash would.
func (s *Store) halt() {
	s.stop()
	s.background.Wait()
	_ = s.self.renew(time.Time{}, errEnded)
}

var errNoServer = errors.New("no NATS server is connected")

func unavailable(cause error) error {
	if cause == nil || errors.Is(cause, store.ErrUnavailable) {
		return cause
	}
	return fmt.Errorf("%w: %w", store.ErrUnavailable, cause)
}

// ask runs a read of the stream, unless the store is known to be down.
func (s *Store) ask(read func() error) error {
	if err := s.down(); err != nil {
		return err
	}
	return unavailable(read())
}

// each calls do for the numbers below count, several at once, and returns the first error.
func each(ctx context.Context, count int, do func(ctx context.Context, i int) error) error {
	if count == 1 {
		return do(ctx, 0)
	}
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i := 0; i < count && running.Err() == nil; i++ {
		group.Go(func() error { return do(running, i) })
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

// signal wakes the one goroutine that waits on c, which has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

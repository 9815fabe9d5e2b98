package jetstream

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// A session is a replica's time as a member. It beats, and another ends it after making
// so many beats of its own without seeing one. So no clocks are compared, and an outage
// of NATS ends nobody's. A replica gives up its roles by itself a beat earlier.
const (
	beatInterval = time.Second
	silentBeats  = 5
	leaseTime    = (silentBeats - 1) * beatInterval
)

var (
	errEnded    = errors.New("the other replicas have ended this one's session")
	errReplaced = errors.New("the stream was deleted and made anew: restart the gateway")
)

// self is what a replica knows of itself.
type self struct {
	mu      sync.Mutex
	session string
	failure error

	lease    context.Context // ends when the session may have
	cancel   context.CancelFunc
	expiring *time.Timer

	signs    map[store.Sign]bool // those that are up
	stale    map[store.Sign]bool // those for which a write is waiting
	agents   agentList           // nil until it has listed any
	names    map[uai.ID]string
	settings string          // the hash of those that it has listed them under
	listed   map[uint64]bool // all that it ever has
}

func (s *self) init() {
	s.failure, s.signs, s.stale, s.listed = errEnded, map[store.Sign]bool{}, map[store.Sign]bool{}, map[uint64]bool{}
	s.lease, s.cancel = context.WithCancel(context.Background())
	s.expiring = time.AfterFunc(0, s.cancel)
	s.cancel()
}

// renew takes the outcome of a beat that began at a time, and returns that of the last.
func (s *self) renew(began time.Time, failure error) (before error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if before, s.failure = s.failure, failure; errors.Is(failure, errEnded) {
		s.cancel()
	} else if failure == nil {
		if !s.expiring.Stop() || s.lease.Err() != nil {
			s.lease, s.cancel = context.WithCancel(context.Background())
		}
		s.expiring = time.AfterFunc(leaseTime-time.Since(began), s.cancel)
	}
	return before
}

func (s *Store) session() string {
	s.self.mu.Lock()
	defer s.self.mu.Unlock()
	return s.self.session
}

// catchUp beats, and waits until the view has that and so all that was written before.
func (s *Store) catchUp(ctx context.Context, stuck int) (err error) {
	if s.follower.replaced.Load() {
		return errReplaced
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	session, began, passed := s.session(), time.Now(), s.follower.progress.Load().version
	version, err := s.write(ctx, change{key: key(kindBeat, session), data: encode(&beat{stuck})})
	if err == nil && version <= passed {
		err = errReplaced
	} else if err == nil {
		err = s.reach(ctx, version)
	}
	if err != nil {
		return err
	}
	s.follower.current.Store(nanos(began))
	s.look(func(v *view) {
		if !v.members[session] {
			err = errEnded
		}
	})
	return err
}

// beat starts a session first if the last has ended.
func (s *Store) beat(ended bool) error {
	if ended {
		session := rand.Text()
		if _, err := s.write(s.open, change{key: key(kindMember, session), data: encode(new(value))}); err != nil {
			return errors.Join(errEnded, err)
		}
		s.self.mu.Lock()
		s.self.session = session
		s.self.mu.Unlock()
		s.showAgain()
	}
	return s.catchUp(s.open, 0)
}

// join starts the first session, and waits for as long as the view keeps loading.
func (s *Store) join(ctx context.Context) error {
	err := errEnded
	for start := time.Now(); err != nil; {
		began, passed := time.Now(), s.follower.progress.Load().version
		if err = s.beat(errors.Is(err, errEnded)); err == nil {
			err = s.catchUp(ctx, 0) // for what was replaced while it loaded
		}
		if _ = s.self.renew(began, err); s.follower.progress.Load().version > passed {
			start = time.Now()
		}
		if err != nil && (time.Since(start) > startPatience || !pause(ctx, retryPause)) {
			return err
		}
	}
	return nil
}

func (s *Store) keepAlive() {
	silent := silences{}
	for wait, err := beatInterval, error(nil); pause(s.open, wait) && !errors.Is(err, errReplaced); {
		began := time.Now()
		if err = s.beat(errors.Is(err, errEnded)); s.open.Err() != nil {
			return
		}
		switch before := s.self.renew(began, err); {
		case err != nil && before == nil, errors.Is(err, errReplaced):
			s.log.Error("the store is unavailable: senders are refused until it is back", "error", err)
		case err == nil && before != nil:
			s.log.Info("the store is back")
		}
		if wait = beatInterval; err != nil {
			wait = retryPause
			clear(silent)
		} else {
			s.endSilent(silent)
		}
	}
}

// silences have, for each session, its last beat and how many of this one's have followed.
type silences map[string]struct {
	version uint64
	beats   int
}

func (s *Store) endSilent(silent silences) {
	s.look(func(v *view) {
		for _, session := range slices.Collect(maps.Keys(silent)) {
			if !v.members[session] {
				delete(silent, session)
			}
		}
		for session := range v.members {
			last := silent[session]
			if last.beats++; last.version != v.belongings[session][key(kindBeat, session)] {
				last.version, last.beats = v.belongings[session][key(kindBeat, session)], 0
			}
			silent[session] = last
		}
	})
	for session, last := range silent {
		if last.beats < silentBeats {
			continue
		}
		unlessItBeats := deletion(key(kindBeat, session))
		unlessItBeats.version = &last.version
		if _, err := s.write(s.open, unlessItBeats, deletion(key(kindMember, session))); err == nil {
			s.log.Warn("a replica has fallen silent: its deliveries go to others", "session", session)
		}
	}
}

// tidy deletes what ended sessions have left, and the bodies that nothing uses.
func (s *Store) tidy() {
	for pause(s.open, beatInterval) {
		var keys, bodies []string
		session := s.session()
		s.look(func(v *view) {
			if !v.members[session] || session != slices.Min(slices.Collect(maps.Keys(v.members))) { // one is enough
				return
			}
			for owner, belongings := range v.belongings {
				if !v.members[owner] {
					keys = slices.AppendSeq(keys, maps.Keys(belongings))
				}
			}
			for id, owner := range v.unused {
				if !v.members[owner] {
					bodies = append(bodies, id)
				}
			}
		})
		err := errors.Join(s.await(s.open, 0, len(keys), func(t *txn, i int) { t.put(keys[i], nil) }), s.deleteBodies(bodies))
		if err != nil {
			s.log.Debug("the store is tidied later", "error", err)
		}
	}
}

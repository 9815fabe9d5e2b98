package client

import (
	"context"
	"slices"
	"sync"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/delivery/fairshare"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// An inbox has the deliveries that wait for a handler. The gateway shares a stream's credit fairly among callers. With
// prefetching there is more credit than there are handlers, so the inbox shares the handlers by the same rule. It is
// safe for concurrent use, but only one goroutine may call take at a time.
type inbox struct {
	credit  int
	shared  bool          // handlers are shared out among callers; if not, deliveries begin in the order of their arrival
	changed chan struct{} // signalled when take may find more

	mu       sync.Mutex
	handlers fairshare.Slots
	waiting  int
	arrivals uint64
	lanes    []*lane           // only lanes that have deliveries
	lastOf   map[string]waiter // the latest delivery that waits, by its task
	running  fairshare.Ledger[uai.ID, provenance.User]
	beyond   map[uai.ID]bool // the callers that have a handler beyond their share
}

// A lane is the waiting deliveries of one caller and user, which begin in the order of their arrival.
type lane struct {
	laneKey
	arrivals []arrival
}

type laneKey struct {
	caller    uai.ID
	user      provenance.User // zero outside tasks
	followsUp bool            // they are in tasks that have begun
}

type waiter struct {
	lane   laneKey
	number uint64
}

// A slot is a handler that runs a delivery.
type slot struct {
	laneKey
	beyondShare bool
}

func newInbox(handlers, credit int, tasks bool) *inbox {
	return &inbox{
		credit: credit, shared: credit > handlers && (handlers > 1 || tasks), changed: make(chan struct{}, 1),
		handlers: fairshare.Slots{Size: handlers, Free: handlers}, lastOf: map[string]waiter{}, beyond: map[uai.ID]bool{},
	}
}

// put adds a delivery. It adds nothing and reports false if the gateway had no credit for it.
func (in *inbox) put(a arrival) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.waiting == in.credit {
		return false
	}
	in.waiting++
	in.arrivals++
	a.number = in.arrivals
	key := in.laneFor(a)
	i := slices.IndexFunc(in.lanes, func(l *lane) bool { return l.laneKey == key })
	if i < 0 {
		i, in.lanes = len(in.lanes), append(in.lanes, &lane{laneKey: key})
	}
	in.lanes[i].arrivals = append(in.lanes[i].arrivals, a)
	if in.shared && a.Task != nil {
		in.lastOf[a.Task.ID] = waiter{key, a.number}
	}
	chans.Signal(in.changed)
	return true
}

func (in *inbox) laneFor(a arrival) laneKey {
	if !in.shared || len(a.Envelope.Hops) == 0 {
		return laneKey{}
	}
	origin := &a.Envelope.Hops[len(a.Envelope.Hops)-1]
	if a.Task == nil {
		return laneKey{caller: origin.Sender}
	}
	if earlier, waits := in.lastOf[a.Task.ID]; waits {
		return earlier.lane
	}
	return laneKey{origin.Sender, origin.User, a.Task.Events > 1}
}

// take waits for a delivery that may begin, or reports false once ctx has ended. The caller owes a
// call of release.
func (in *inbox) take(ctx context.Context) (a arrival, s slot, ok bool) {
	for ctx.Err() == nil {
		a, s, ok = in.next()
		if ok {
			return a, s, true
		}
		chans.Receive(ctx, in.changed)
	}
	return a, s, false
}

func (in *inbox) next() (a arrival, s slot, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	var best *lane
	for _, l := range in.lanes {
		if (in.withinShare(l) || in.mayExceedShare(l)) && (best == nil || in.goesBefore(l, best)) {
			best = l
		}
	}
	if best == nil {
		return a, s, false
	}
	a, s = best.arrivals[0], slot{best.laneKey, !in.withinShare(best)}
	best.arrivals[0], best.arrivals = arrival{}, best.arrivals[1:]
	if len(best.arrivals) == 0 {
		in.lanes = slices.DeleteFunc(in.lanes, func(l *lane) bool { return l == best })
	}
	in.waiting--
	if in.shared {
		in.occupy(a, s)
	}
	return a, s, true
}

func (in *inbox) withinShare(l *lane) bool {
	return !in.shared || in.handlers.Admits(in.running.Of(l.caller, l.user))
}

// mayExceedShare gives a caller one handler beyond its share for a message in a task that has begun, since its running
// turns may be waiting for that task.
func (in *inbox) mayExceedShare(l *lane) bool {
	return l.followsUp && !in.beyond[l.caller] && in.handlers.AdmitsAnswer()
}

// goesBefore orders lanes: the caller with fewer handlers first, then tasks that have begun, then the user with fewer
// handlers, and then by arrival.
func (in *inbox) goesBefore(a, b *lane) bool {
	hasA, hasB := in.running.Of(a.caller, a.user), in.running.Of(b.caller, b.user)
	switch {
	case hasA.Caller != hasB.Caller:
		return hasA.Caller < hasB.Caller
	case a.followsUp != b.followsUp:
		return a.followsUp
	case hasA.User != hasB.User:
		return hasA.User < hasB.User
	}
	return a.arrivals[0].number < b.arrivals[0].number
}

func (in *inbox) occupy(a arrival, s slot) {
	if a.Task != nil && in.lastOf[a.Task.ID].number == a.number {
		delete(in.lastOf, a.Task.ID)
	}
	in.handlers.Free--
	in.running.Add(s.caller, s.user, 1)
	if s.beyondShare {
		in.beyond[s.caller] = true
	}
}

// release says that a handler is free again.
func (in *inbox) release(s slot) {
	if !in.shared {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.handlers.Free++
	in.running.Add(s.caller, s.user, -1)
	if s.beyondShare {
		delete(in.beyond, s.caller)
	}
	chans.Signal(in.changed)
}

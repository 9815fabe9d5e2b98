package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/uaigateway/uai-gateway/internal/testkit/harness"
)

// A publisher is the sending half of a [link].
type publisher interface {
	// post sends messages in order, each with an ID, and waits for no receipt of them. The
	// bytes of a message's part follow its own.
	post(ctx context.Context, burst [][]byte) error

	// flush waits until the server has said that it has all that was posted.
	flush(ctx context.Context) error
}

// A link is one sender and its receiver, each with a connection of its own to a server.
type link interface {
	publisher

	// receive returns once the receiver is ready. That calls handle for one message at a
	// time, and then acknowledges it. finish returns once the server has taken in every
	// acknowledgement, or ctx has ended.
	receive(ctx context.Context, handle func(message, part []byte)) (finish func() error, err error)
}

// A load is what both sides of a comparison are given.
type load struct {
	pairs    int
	size     int           // of a message
	partSize int           // of the one part that comes with each message, or 0 for none
	inFlight int           // for each pair, from the sending until the receiver acknowledges
	pause    time.Duration // before each message, for one that is to be alone
}

// burst is how many messages a sender posts at once, as soon as there is room for them.
func (l load) burst() int { return max(l.inFlight/4, 1) }

// split separates the bytes of a message from those of its part.
func (l load) split(both []byte) (message, part []byte) {
	at := max(len(both)-l.partSize, 0)
	return both[:at], both[at:]
}

// A lane is a link, with counts of what has gone over it in all runs.
type lane struct {
	link
	series    series
	sent      int
	delivered atomic.Int64
}

// checkOff counts a message as delivered. It fails unless that is the next of the series, unchanged.
func (l *lane) checkOff(message, part []byte) error {
	next := int(l.delivered.Load())
	switch n, intact := l.series.number(message, part); {
	case !intact:
		return fmt.Errorf("message %d arrived with other bytes", next)
	case n < next:
		return fmt.Errorf("message %d arrived twice", n)
	case n > next:
		return fmt.Errorf("message %d is missing: %d arrived in its place", next, n)
	}
	l.delivered.Add(1)
	return nil
}

func (l *lane) send(ctx context.Context, count int) error {
	burst := make([][]byte, count)
	for i := range burst {
		burst[i] = l.series.message(l.sent + i)
	}
	l.sent += count
	return l.post(ctx, burst)
}

// A flow is lanes under a load. Both sides of a comparison are driven by this one code.
type flow struct {
	load
	lanes []*lane
	stall time.Duration // without a delivery, after which messages count as missing
}

func newFlow(l load, messages []series, open func(pair int) link) *flow {
	f := &flow{load: l, stall: timeout}
	for i, s := range messages {
		f.lanes = append(f.lanes, &lane{link: open(i), series: s})
	}
	return f
}

func (f *flow) delivered() (sum int) {
	for _, l := range f.lanes {
		sum += int(l.delivered.Load())
	}
	return sum
}

// watch returns a context that ends if deliveries cease.
func (f *flow) watch(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, fail := context.WithCancelCause(ctx)
	go func() {
		for seen := f.delivered(); harness.Sleep(ctx, f.stall) == nil; {
			before := seen
			seen = f.delivered()
			if seen == before {
				fail(fmt.Errorf("messages are missing: none has arrived for %v, after %d", f.stall, seen))
			}
		}
	}()
	return ctx, fail
}

// run sends for a time. Its clock stops when every message has its receipt, and has been
// delivered and acknowledged.
func (f *flow) run(ctx context.Context, d time.Duration) (r result, err error) {
	ctx, fail := f.watch(ctx)
	defer fail(nil)
	windows := make([]*window, len(f.lanes))
	for i, l := range f.lanes {
		if windows[i], err = openWindow(ctx, fail, f.load, l); err != nil {
			return r, err
		}
	}
	before, start := f.delivered(), time.Now()
	var senders errgroup.Group
	for _, w := range windows {
		senders.Go(func() error {
			if err := w.run(ctx, start.Add(d)); err != nil {
				fail(err)
			}
			return context.Cause(ctx)
		})
	}
	if err := senders.Wait(); err != nil {
		return r, err
	}
	r.elapsed, r.count = time.Since(start), f.delivered()-before
	for _, w := range windows {
		r.waits = append(r.waits, w.waits...)
	}
	return r, nil
}

// A window keeps a lane's messages in flight for one run.
type window struct {
	load
	lane   *lane
	room   chan struct{}  // a value for each burst that may be sent
	posted chan time.Time // when each burst that has not begun to arrive was sent
	finish func() error
	waits  []time.Duration // the receiver's, until finish
}

func openWindow(ctx context.Context, fail context.CancelCauseFunc, l load, lane *lane) (w *window, err error) {
	burst := l.burst()
	w = &window{load: l, lane: lane, room: make(chan struct{}, l.inFlight/burst), posted: make(chan time.Time, l.inFlight/burst)}
	for range cap(w.room) {
		w.room <- struct{}{}
	}
	var posted time.Time
	const sampled = 17 // a prime, so that each place in a burst has its turn
	arrived := 0
	w.finish, err = lane.receive(ctx, func(message, part []byte) {
		if err := lane.checkOff(message, part); err != nil {
			fail(err)
			return
		}
		if arrived%burst == 0 {
			posted, _ = take(ctx, w.posted) // if ctx has ended, so has the run
		}
		if burst == 1 || arrived%sampled == 0 {
			w.waits = append(w.waits, time.Since(posted))
		}
		arrived++
		if arrived%burst == 0 {
			w.room <- struct{}{}
		}
	})
	return w, err
}

func (w *window) run(ctx context.Context, until time.Time) error {
	for more := true; more; more = time.Now().Before(until) {
		if _, err := take(ctx, w.room); err != nil {
			return err
		}
		time.Sleep(w.pause)
		w.posted <- time.Now()
		if err := w.lane.send(ctx, w.burst()); err != nil {
			return err
		}
	}
	if err := w.lane.flush(ctx); err != nil {
		return err
	}
	for range cap(w.room) {
		if _, err := take(ctx, w.room); err != nil {
			return err
		}
	}
	return w.finish()
}

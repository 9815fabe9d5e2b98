package bridge

import (
	"context"
	"sync"
	"time"
)

// A shift is one call of Serve, for as long as the server is there. One that has been
// relieved takes no more tasks but finishes its turns, as a server that is stopping
// does after it has closed its port. So it may overlap with the next.

// runShifts reads the card, and begins and relieves shifts by what it finds. It returns
// when ctx ends or all is drained, and calls fail if the gateway refuses the agent.
func (b *bridge) runShifts(ctx context.Context, fail func(error)) {
	var shifts, reading sync.WaitGroup
	watching, stop := context.WithCancel(ctx)
	defer reading.Wait()
	defer stop()
	usable := make(chan bool)
	reading.Go(func() { b.watchCard(watching, usable) })

	var relief chan struct{} // of the shift that takes tasks, if there is one
	for over := false; !over; {
		wanted := false
		select {
		case wanted = <-usable:
		case <-b.Drain:
			over = true
		case <-ctx.Done():
			over = true
		}
		if wanted && relief == nil {
			drain := make(chan struct{})
			relief = drain
			shifts.Go(func() {
				if err := b.serve(ctx, drain); err != nil {
					fail(err)
				}
			})
		} else if !wanted && relief != nil {
			close(relief)
			relief = nil
		}
	}
	reading.Go(func() { // the last turns still need to know when the server goes away
		for range usable {
		}
	})
	shifts.Wait()
}

// watchCard tells after each reading whether the server can be given tasks, and closes
// the channel when ctx ends.
func (b *bridge) watchCard(ctx context.Context, usable chan<- bool) {
	defer close(usable)
	for pause := (backoff{}); ctx.Err() == nil; {
		b.refresh(ctx)
		now, wait := b.server.Load() != nil && !b.away.Load(), b.Refresh
		usable <- now
		if pause.most = longestRetry; b.away.Load() {
			pause.most = time.Second
		}
		if now {
			pause.last = 0
		} else {
			wait = pause.next()
		}
		select {
		case <-time.After(wait):
		case <-b.doubt:
		case <-ctx.Done():
		}
	}
}

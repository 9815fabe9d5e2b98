package bridge

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/client"
)

// A turn can outlast its task: it waits for the server's ID of that, to cancel it there. This file
// moves such a turn into the background, so that its slot serves the next task.

const (
	// lingerAfter is how long a turn keeps its slot after its task has ended.
	lingerAfter = time.Second

	// The background holds lingerFactor times the server's concurrency in turns. A turn counts
	// for at least its part of maxLingerSize. One that finds no room keeps its slot.
	lingerFactor  = 4
	maxLingerSize = 48 << 20
)

// A background is the turns of one shift that have given up their slots.
type background struct {
	*bridge
	turns sync.WaitGroup

	mu   sync.Mutex
	size int // of their messages
}

// run is [bridge.work], except that it returns soon after the task has ended.
func (b *background) run(ctx context.Context, turn *client.Turn) error {
	id, size := turn.Task.ID, max(turn.Envelope.Size(), maxLingerSize/(lingerFactor*b.Concurrency))
	done := make(chan error, 1)
	go func() { done <- b.work(ctx, turn) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	for errors.Is(context.Cause(ctx), client.ErrTaskEnded) {
		select {
		case err := <-done:
			return err
		case <-time.After(lingerAfter):
		}
		if b.reserve(size) {
			b.turns.Go(func() {
				defer b.reserve(-size)
				<-done
				b.cancelLate(id)
			})
			return context.Cause(ctx)
		}
	}
	return <-done
}

// reserve takes room if there is that much, or gives it back for a negative size.
func (b *background) reserve(size int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.size+size > maxLingerSize {
		return false
	}
	b.size += size
	return true
}

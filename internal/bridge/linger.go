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

	// The background holds lingerFactor times the server's concurrency in turns. One that finds
	// no room keeps its slot.
	lingerFactor = 4
)

// A background is the turns of one shift that have given up their slots.
type background struct {
	*bridge
	turns sync.WaitGroup

	room chan struct{} // has a value for each
}

func newBackground(b *bridge) *background {
	return &background{bridge: b, room: make(chan struct{}, lingerFactor*b.Concurrency)}
}

// run is [bridge.work], except that it returns soon after the task has ended.
func (b *background) run(ctx context.Context, turn *client.Turn) error {
	id, done := turn.Task.ID, make(chan error, 1)
	go func() { done <- b.work(ctx, turn) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	if !errors.Is(context.Cause(ctx), client.ErrTaskEnded) {
		return <-done
	}
	select {
	case err := <-done:
		return err
	case <-time.After(lingerAfter):
	}
	select {
	case err := <-done:
		return err
	case b.room <- struct{}{}:
	}
	b.turns.Go(func() {
		<-done //nolint:errcheck // the task has ended, so nobody is told
		b.cancelLate(id)
		<-b.room
	})
	return context.Cause(ctx)
}

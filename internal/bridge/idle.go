package bridge

import (
	"context"
	"time"
)

// An idleTimer runs a function once a stream has been without a reply for a time. The goroutine that
// reads the stream owns it.
type idleTimer struct {
	parent context.Context
	due    time.Time
	run    func(context.Context)

	timer  *time.Timer
	cancel context.CancelFunc
}

// start has run called on another goroutine after a time, unless a reply begins before.
// Its context ends when one does.
func (t *idleTimer) start(ctx context.Context, after time.Duration, run func(context.Context)) {
	t.parent, t.due, t.run = ctx, time.Now().Add(after), run
	t.resume()
}

// resume undoes stop, after a reply that has turned out to say nothing.
func (t *idleTimer) resume() {
	t.stop()
	if t.run == nil {
		return
	}
	ctx, cancel := context.WithCancel(t.parent)
	run := t.run
	t.timer, t.cancel = time.AfterFunc(time.Until(t.due), func() { run(ctx) }), cancel
}

func (t *idleTimer) stop() {
	if t.timer != nil {
		t.timer.Stop()
		t.cancel()
		t.timer = nil
	}
}

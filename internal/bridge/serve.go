package bridge

import (
	"context"

	"github.com/uaigateway/uai-gateway/client"
)

// serve takes the agent's tasks until ctx ends, or until drain is closed and the running turns are done.
func (b *bridge) serve(ctx context.Context, drain <-chan struct{}) error {
	aside := newBackground(b)
	defer aside.turns.Wait()
	return b.agent.ServeWith(ctx, client.ServeOptions{
		Skills: map[string]client.TaskHandler{"": aside.run}, Canceled: b.canceled, Concurrency: b.Concurrency, Drain: drain,
		SkipHistory: true, Connected: func(w client.Welcome) { b.maxEnvelope.Store(int64(w.MaxEnvelopeSize)) },
	}, nil)
}

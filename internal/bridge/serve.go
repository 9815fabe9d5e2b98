package bridge

import (
	"context"
	"sync"

	"github.com/uaigateway/uai-gateway/client"
)

// serve takes the agent's tasks until ctx ends, or until drain is closed and the running jobs are done.
func (b *bridge) serve(ctx context.Context, drain <-chan struct{}) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	jobs := newBackground(watching, b, drain)
	defer jobs.running.Wait()

	var listing sync.WaitGroup
	defer listing.Wait()
	serving, endListing := context.WithCancel(ctx)
	defer endListing()
	takeUp := sync.OnceFunc(func() { listing.Go(func() { jobs.takeUpWatches(serving) }) })

	err := b.agent.ServeWith(ctx, client.ServeOptions{
		Skills: map[string]client.TaskHandler{"": jobs.run}, Canceled: jobs.canceled, Concurrency: b.Concurrency, Drain: drain,
		SkipHistory: true, Connected: func(w client.Welcome) {
			b.maxEnvelope.Store(int64(w.MaxEnvelopeSize))
			takeUp()
		},
	}, nil)
	if err != nil {
		stop()
	}
	return err
}

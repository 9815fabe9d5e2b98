package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/uaigateway/uai-gateway/client"
)

// serveTasks runs one of a hub's agents in this process until the part ends, and returns once
// it is connected.
func (b *bench) serveTasks(ctx context.Context, h *hub, n int, handle client.TaskHandler) error {
	c, err := b.client(h, n)
	if err != nil {
		return err
	}
	connected := make(chan struct{})
	announce := sync.OnceFunc(func() { close(connected) })
	options := client.ServeOptions{Skills: map[string]client.TaskHandler{"": handle}, Connected: func(client.Welcome) { announce() }}
	var serving sync.WaitGroup
	b.atEnd(serving.Wait)
	fail := b.fail
	serving.Go(func() {
		if err := c.ServeWith(ctx, options, nil); err != nil {
			fail(fmt.Errorf("%s: %w", agentName(n), err))
		}
	})
	_, err = take(ctx, connected)
	return err
}

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A gatewayLink is two clients. The receiver's only option is how much it may fetch ahead,
// so it verifies each hop record and parses each message.
type gatewayLink struct {
	sender, receiver *client.Client
	load
	pending []*client.Pending
}

// pairSeries returns the messages of each pair. Agent 2n sends to agent 2n+1.
func (b *bench) pairSeries(l load) (all []series) {
	for i := range l.pairs {
		all = append(all, b.newSeries(agentID(2*i), agentID(2*i+1), l))
	}
	return all
}

// gatewayFlow has the senders at one gateway, and the receivers at the same or its replica.
func (b *bench) gatewayFlow(from, to *hub, l load, messages []series) *flow {
	return newFlow(l, messages, func(pair int) link {
		return &gatewayLink{sender: b.client(from, 2*pair), receiver: b.client(to, 2*pair+1), load: l}
	})
}

func (l *gatewayLink) post(ctx context.Context, burst [][]byte) error {
	for _, both := range burst {
		message, part := l.split(both)
		envelope := provenance.Envelope{Message: message}
		if len(part) > 0 {
			envelope.Parts = []provenance.Part{{Kind: provenance.File, Data: part}}
		}
		l.pending = append(l.pending, l.sender.Post(ctx, envelope))
	}
	return l.collect(l.inFlight)
}

func (l *gatewayLink) flush(context.Context) error { return l.collect(0) }

// collect reads the oldest receipts, until so many are left.
func (l *gatewayLink) collect(left int) error {
	for ; len(l.pending) > left; l.pending = l.pending[1:] {
		if _, err := l.pending[0].Wait(); err != nil {
			return err
		}
	}
	return nil
}

// receive finishes by leaving the stream, which the gateway ends once the acknowledgements
// are on disk.
func (l *gatewayLink) receive(ctx context.Context, handle func(message, part []byte)) (finish func() error, err error) {
	connected, drain, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	announce := sync.OnceFunc(func() { close(connected) })
	options := client.ServeOptions{Prefetch: l.inFlight, Drain: drain, Connected: func(client.Welcome) { announce() }}
	go func() {
		ended <- l.receiver.ServeWith(ctx, options, func(_ context.Context, d *client.Delivery) error {
			var part []byte
			if len(d.Envelope.Parts) == 1 {
				part = d.Envelope.Parts[0].Data
			}
			handle(d.Envelope.Message, part)
			return nil
		})
	}()
	select {
	case err := <-ended:
		return nil, errors.Join(errors.New("the receiver did not connect"), err)
	case <-connected:
	}
	return func() error {
		close(drain)
		return <-ended
	}, nil
}

// echoTask returns a call that opens a task with a text of its own, and fails unless the agent completes it with that text.
func echoTask(owner *client.Client, agent uai.ID) call {
	return func(ctx context.Context) error {
		text := strings.Repeat(rand.Text(), 8)[:smallSize]
		task, err := owner.OpenTask(ctx, agent, "", provenance.TextPart(text))
		if err == nil {
			err = task.Wait(ctx)
		}
		if err == nil && task.Last().Envelope.Text() != text {
			err = fmt.Errorf("a task has ended with %q, and not with the text that was sent", task.Last().Envelope.Text())
		}
		return err
	}
}

// serveTasks has one of a hub's agents handle tasks until the part ends, and returns once it is connected.
func (b *bench) serveTasks(ctx context.Context, h *hub, n int, handle client.TaskHandler) {
	options := client.ServeOptions{Skills: map[string]client.TaskHandler{"": handle}, Concurrency: b.callers}
	b.check(b.connect(ctx, b.client(h, n), n, options, func() {}))
}

// connect runs an agent in this process until the part ends, and returns once it is connected.
// It calls reconnected for each connection after the first. Any goroutine may use it.
func (b *bench) connect(ctx context.Context, c *client.Client, n int, options client.ServeOptions, reconnected func()) error {
	connected := make(chan struct{})
	options.Connected = func(client.Welcome) {
		if chans.Closed(connected) {
			reconnected()
		} else {
			close(connected)
		}
	}
	b.running.Go(func() {
		if err := c.ServeWith(ctx, options, nil); err != nil {
			b.fail(fmt.Errorf("%s: %w", agentName(n), err))
		}
	})
	_, err := take(ctx, connected)
	return err
}

package main

import (
	"context"
	"errors"
	"sync"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/provenance"
)

// A gatewayLink is two clients. The receiver's only option is how much it may fetch ahead,
// so it verifies each hop record and parses each message.
type gatewayLink struct {
	sender, receiver *client.Client
	inFlight         int
	pending          []*client.Pending
}

// pairSeries returns the messages of each pair. Agent 2n sends to agent 2n+1.
func pairSeries(l load) (all []series, err error) {
	all = make([]series, l.pairs)
	for i := range all {
		if all[i], err = newSeries(agentID(2*i), agentID(2*i+1), l.size); err != nil {
			return nil, err
		}
	}
	return all, nil
}

// gatewayFlow has the senders at one gateway, and the receivers at the same or its replica.
func (b *bench) gatewayFlow(from, to *hub, l load, messages []series) (*flow, error) {
	return newFlow(l, messages, func(pair int) (link, error) {
		sender, err := b.client(from, 2*pair)
		if err != nil {
			return nil, err
		}
		receiver, err := b.client(to, 2*pair+1)
		return &gatewayLink{sender: sender, receiver: receiver, inFlight: l.inFlight}, err
	})
}

func (l *gatewayLink) post(ctx context.Context, burst [][]byte) error {
	for _, m := range burst {
		l.pending = append(l.pending, l.sender.Post(ctx, provenance.Envelope{Message: m}))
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
func (l *gatewayLink) receive(ctx context.Context, handle func([]byte)) (finish func() error, err error) {
	connected, drain, ended := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	announce := sync.OnceFunc(func() { close(connected) })
	options := client.ServeOptions{Prefetch: l.inFlight, Drain: drain, Connected: func(client.Welcome) { announce() }}
	go func() {
		ended <- l.receiver.ServeWith(ctx, options, func(_ context.Context, d *client.Delivery) error {
			handle(d.Envelope.Message)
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

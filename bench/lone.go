package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/testkit/harness"
)

// lonePause comes before each lone message or call, so that the servers are done with the one before.
const lonePause = 2 * time.Millisecond

// loneCalls measures the time that the gateway adds for a caller who has it alone, against calling the upstream directly.
func (b *bench) loneCalls(ctx context.Context) {
	echoing, streaming := b.startUpstream(ctx, echoAgent), b.startUpstream(ctx, streamingAgent)
	h := b.startHub(ctx, 1, echoing.entry(), streaming.entry())
	slow := b.newHub(ctx, 1, echoing.entry())
	slow.slowDisk = true
	b.serve(ctx, slow)
	b.report.note("lone_load", fmt.Sprintf("one caller on JSON-RPC, or directly on plain HTTP; a slow sync takes %v longer", syncDelay))

	direct, ours := b.directSide(ctx, echoing, timeCall), b.gatewaySide(ctx, h, echoing, timeCall)
	slowed := b.gatewaySide(ctx, slow, echoing, timeCall)
	slowed.name = "slow_sync"
	b.alternate(ctx, b.run, direct, ours, slowed)
	if fastest := slices.Min(slowed.each(result.shortest)); fastest < micros(syncDelay) {
		b.check(fmt.Errorf("a call took %.0f µs, so it waited for no slow sync", fastest))
	}
	b.report.add("lone_call_added_us", differences(ours, direct, result.p50)...)
	b.report.add("lone_call_slow_sync_added_us", differences(slowed, direct, result.p50)...)
	b.describe("lone_call", direct, ours, slowed)

	direct, ours = b.directSide(ctx, streaming, timeFirstChunk), b.gatewaySide(ctx, h, streaming, timeFirstChunk)
	b.alternate(ctx, b.run, direct, ours)
	b.report.add("first_chunk_added_us", differences(ours, direct, result.p50)...)
	b.describe("first_chunk", direct, ours)
}

// A timedCall makes one call to an upstream, checks the answer, and returns how long the part of interest took.
type timedCall func(context.Context, caller, upstream) (time.Duration, error)

func timeCall(ctx context.Context, c caller, _ upstream) (time.Duration, error) {
	began := time.Now()
	err := c.send(ctx)
	return time.Since(began), err
}

// timeFirstChunk asks for a paced answer, so that the first chunk has nothing behind it.
func timeFirstChunk(ctx context.Context, c caller, u upstream) (first time.Duration, err error) {
	began := time.Now()
	_, err = c.stream(ctx, answer{seed: rand.Text(), chunks: 2, paced: true}, func() error {
		if first == 0 {
			first = time.Since(began)
		}
		return harness.Get(ctx, u.address, seenPath)
	})
	return first, err
}

func (b *bench) gatewaySide(ctx context.Context, h *hub, u upstream, timed timedCall) *side {
	c := b.caller(ctx, h, 0, h.jsonRPC(u.name), new(retries))
	return &side{name: "gateway", servers: []process{h.process}, behind: []process{u.process}, run: alone(c, u, timed)}
}

func (b *bench) directSide(ctx context.Context, u upstream, timed timedCall) *side {
	transport := new(http.Transport)
	b.atEnd(transport.CloseIdleConnections)
	c, err := newA2AClient(ctx, "http://"+u.address+"/a2a", transport)
	b.check(err)
	return &side{name: "direct", servers: []process{u.process}, run: alone(caller{c}, u, timed)}
}

// alone returns a run of one call after another, with pauses between. Its waits are the times that the calls return.
func alone(c caller, u upstream, timed timedCall) runner {
	return func(ctx context.Context, d time.Duration) (result, error) {
		var waits []time.Duration
		r, err := calling(func(ctx context.Context) error {
			time.Sleep(lonePause)
			took, err := timed(ctx, c, u)
			waits = append(waits, took)
			return err
		})(ctx, d)
		r.waits = waits
		return r, err
	}
}

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A comparison is the gateway against JetStream, under one load.
type comparison struct {
	key    string // of the ratio
	prefix string // of the other keys
	load   load
	sync   string // a line of JetStream's settings, or none
	figure func(result) float64
	plain  bool // asynchronous publishes are measured too, even if another way is faster
}

func (b *bench) smallLoad() load { return load{pairs: 1, size: smallSize, inFlight: b.inFlight} }

func (b *bench) onePair(ctx context.Context) {
	b.compare(ctx, comparison{key: "vs_jetstream_default", prefix: "default", load: b.smallLoad(), figure: result.rate})
}

func (b *bench) manyPairs(ctx context.Context) {
	l := load{pairs: b.pairs, size: smallSize, inFlight: 64}
	b.compare(ctx, comparison{key: "vs_jetstream_default_many", prefix: "many", load: l, figure: result.rate})
}

func (b *bench) synced(ctx context.Context) {
	b.compare(ctx, comparison{key: "vs_jetstream_fsync", prefix: "fsync", load: b.smallLoad(), sync: syncAlways, figure: result.rate, plain: true})
}

func (b *bench) latency(ctx context.Context) {
	l := load{pairs: 1, size: smallSize, inFlight: 1, pause: lonePause}
	b.compare(ctx, comparison{key: "latency_vs_jetstream_fsync", prefix: "latency", load: l, sync: syncAlways, figure: result.p50})
}

func (b *bench) mediumParts(ctx context.Context) {
	l := load{pairs: 1, size: smallSize, partSize: 4 << 10, inFlight: max(b.inFlight/4, minInFlight)}
	b.compare(ctx, comparison{key: "parts_4k_vs_jetstream", prefix: "parts_4k", load: l, figure: result.rate})
}

func (b *bench) largeParts(ctx context.Context) {
	l := load{pairs: 1, size: smallSize, partSize: 256 << 10, inFlight: max(b.inFlight/125, minInFlight)}
	b.compare(ctx, comparison{key: "parts_256k_vs_jetstream", prefix: "parts_256k", load: l, figure: result.rate})
}

// largeMessages are all claims, which the gateway and the receiver validate.
func (b *bench) largeMessages(ctx context.Context) {
	l := load{pairs: 1, size: 256 << 10, inFlight: max(b.inFlight/125, minInFlight)}
	b.compare(ctx, comparison{key: "vs_jetstream_default_256k", prefix: "size_256k", load: l, figure: result.rate})
}

func (b *bench) compare(ctx context.Context, m comparison) {
	h := b.startHub(ctx, 2*m.load.pairs)
	n := b.startNATS(ctx, h, m.sync)
	messages := b.pairSeries(m.load)
	f := b.gatewayFlow(h, h, m.load, messages)
	b.report.note(m.prefix+"_load", fmt.Sprintf("%d × one sender to one receiver, %d bytes, %d in flight for each", m.load.pairs, messages[0].size(), m.load.inFlight))
	best, plain := b.tryWays(ctx, h, n, m, messages)
	ours := &side{name: "gateway", servers: []process{h.process}, run: f.run}
	sides := []*side{ours, best}
	if m.plain && plain != best {
		plain.name, sides = "jetstream_async", append(sides, plain)
	}
	b.alternate(ctx, b.run, sides...)
	b.report.add(m.key, ratios(ours, best, m.figure)...)
	if m.plain {
		b.report.add(m.key+"_async", ratios(ours, plain, m.figure)...)
	}
	b.describe(m.prefix, sides...)
}

// tryWays returns the fastest way to use JetStream on this machine, and the plainest. Each
// is judged by the better of two short runs.
func (b *bench) tryWays(ctx context.Context, h *hub, n broker, m comparison, messages []series) (best, plain *side) {
	ways := natsWays(m.load)
	sides, rates := make([]*side, len(ways)), make([]float64, len(ways))
	for i, way := range ways {
		f := b.natsFlow(ctx, h, n, way, m.load, messages)
		sides[i] = &side{name: "jetstream", servers: []process{n.process}, run: f.run}
	}
	if len(ways) == 1 {
		return sides[0], sides[0]
	}
	for range 2 {
		for i, s := range sides {
			trial := *s
			trial.name = "jetstream with " + ways[i].String() // for an error
			r := b.once(ctx, &trial, b.run/3)
			rates[i] = max(rates[i], r.rate())
			b.sayResult("trying "+ways[i].String(), r)
		}
	}
	fastest, tried := slices.Index(rates, slices.Max(rates)), make([]string, len(ways))
	for i, rate := range rates {
		tried[i] = fmt.Sprintf("%s %.0f", ways[i], rate)
	}
	b.report.note(m.prefix+"_jetstream", fmt.Sprintf("%s (tried, a second: %s)", ways[fastest], strings.Join(tried, "; ")))
	return sides[fastest], sides[0]
}

package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A result is one run.
type result struct {
	count   int
	elapsed time.Duration
	waits   []time.Duration // of single messages or calls

	serverCPU, behindCPU, benchCPU time.Duration
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func (r result) rate() float64       { return float64(r.count) / r.elapsed.Seconds() }
func (r result) serverCost() float64 { return micros(r.serverCPU) / float64(r.count) }
func (r result) behindCost() float64 { return micros(r.behindCPU) / float64(r.count) }
func (r result) benchCost() float64  { return micros(r.benchCPU) / float64(r.count) }
func (r result) shortest() float64   { return r.wait(0) }
func (r result) p50() float64        { return r.wait(50) }
func (r result) p99() float64        { return r.wait(99) }

func (r result) wait(percentile int) float64 {
	slices.Sort(r.waits)
	return micros(r.waits[(len(r.waits)-1)*percentile/100])
}

// A runner starts work for a time, and returns once that is done.
type runner func(context.Context, time.Duration) (result, error)

// A side is something that is measured, and its results so far.
type side struct {
	name    string // as it stands in keys
	servers []process
	behind  []process // what the servers call, whose CPU time is counted apart
	run     runner
	results []result
}

// once makes one run of a side, and notes in the result the CPU time that it took.
func (b *bench) once(ctx context.Context, s *side, d time.Duration) result {
	self := process(os.Getpid())
	serversBefore, behindBefore, selfBefore := b.cpuOf(s.servers...), b.cpuWithChildren(s.behind...), b.cpuOf(self)
	r, err := s.run(ctx, d)
	if err != nil {
		b.check(fmt.Errorf("%s: %w", s.name, err))
	}
	r.benchCPU = b.cpuOf(self) - selfBefore
	r.serverCPU = b.settle(ctx, s.servers...) - serversBefore
	r.behindCPU = b.cpuWithChildren(s.behind...) - behindBefore
	return r
}

// each returns one figure of every run.
func (s *side) each(figure func(result) float64) (values []float64) {
	for _, r := range s.results {
		values = append(values, figure(r))
	}
	return values
}

// ratios divides a figure of one side by that of another, round by round.
func ratios(above, below *side, figure func(result) float64) []float64 {
	values := above.each(figure)
	for i, divisor := range below.each(figure) {
		values[i] /= divisor
	}
	return values
}

// differences subtracts a figure of one side from that of another, round by round.
func differences(from, less *side, figure func(result) float64) []float64 {
	values := from.each(figure)
	for i, subtrahend := range less.each(figure) {
		values[i] -= subtrahend
	}
	return values
}

// alternate warms the sides up, and then runs them in turns. Each round begins with another.
func (b *bench) alternate(ctx context.Context, d time.Duration, sides ...*side) {
	for _, s := range sides {
		b.once(ctx, s, d/2)
	}
	for round := range b.rounds {
		for i := range sides {
			s := sides[(round+i)%len(sides)]
			b.record(ctx, s, d, fmt.Sprintf("%d/%d %s", round+1, b.rounds, s.name))
		}
	}
}

// record makes one run of a side, and keeps its result.
func (b *bench) record(ctx context.Context, s *side, d time.Duration, what string) {
	defer b.profileClients(s)()
	r := b.once(ctx, s, d)
	s.results = append(s.results, r)
	b.sayResult(what, r)
}

func (b *bench) sayResult(what string, r result) {
	b.say("  %-42s %7.0f a second; CPU for each: server %.1f µs, bench %.1f µs", what, r.rate(), r.serverCost(), r.benchCost())
}

// describe reports the sides of a comparison.
func (b *bench) describe(prefix string, sides ...*side) {
	for _, s := range sides {
		key := prefix + "_" + s.name
		b.report.add(key+"_per_second", s.each(result.rate)...)
		b.report.add(key+"_p50_us", s.each(result.p50)...)
		b.report.add(key+"_p99_us", s.each(result.p99)...)
		b.report.add(key+"_server_cpu_us", s.each(result.serverCost)...)
		if len(s.behind) > 0 {
			b.report.add(key+"_behind_cpu_us", s.each(result.behindCost)...)
		}
		b.report.add(key+"_bench_cpu_us", s.each(result.benchCost)...)
	}
}

// sizeNames stand in keys for the two sizes of [tenfold].
var sizeNames = [2]string{"small", "large"}

// tenfold returns the two sizes whose costs are compared.
func tenfold(large int) [2]int { return [2]int{large / 10, large} }

// grow measures the same work on a small gateway and on one with ten times as much of
// something, in turns, and reports how many times as much CPU time the large one takes.
func (b *bench) grow(ctx context.Context, key string, hubs [2]*hub, work func(i int) runner) {
	b.say("  %s", key)
	var sides [2]*side
	for i, name := range sizeNames {
		sides[i] = &side{name: name, servers: []process{hubs[i].process}, run: work(i)}
	}
	// A run much shorter would mostly fall between two of the large one's garbage collections.
	b.alternate(ctx, b.run/2, sides[:]...)
	b.describeGrowth(key, sides)
}

func (b *bench) describeGrowth(key string, sides [2]*side) {
	b.report.add(key, ratios(sides[1], sides[0], result.serverCost)...)
	for _, s := range sides {
		b.report.add(fmt.Sprintf("%s_%s_cpu_us", key, s.name), s.each(result.serverCost)...)
	}
}

// A call makes one request, and checks its answer.
type call func(context.Context) error

// calling returns a run in which each caller makes one call after another.
func calling(callers ...call) runner {
	return func(ctx context.Context, d time.Duration) (result, error) {
		return makeCalls(ctx, d, math.MaxInt, callers)
	}
}

// makeCalls has the callers call until the time is up, or until they have made most calls together.
func makeCalls(ctx context.Context, d time.Duration, most int, callers []call) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, d+timeout)
	defer cancel()
	running, ctx := errgroup.WithContext(ctx)
	var begun atomic.Int64
	waits, start := make([][]time.Duration, len(callers)), time.Now()
	for i, call := range callers {
		running.Go(func() error {
			for more := true; more && begun.Add(1) <= int64(most); more = time.Since(start) < d {
				called := time.Now()
				if err := call(ctx); err != nil {
					return err
				}
				waits[i] = append(waits[i], time.Since(called))
			}
			return nil
		})
	}
	err := running.Wait()
	r := result{elapsed: time.Since(start), waits: slices.Concat(waits...)}
	r.count = len(r.waits)
	return r, err
}

// fillWith makes so many calls to prepare a store for a measurement.
func (b *bench) fillWith(ctx context.Context, count int, callers []call) {
	made, err := makeCalls(ctx, fillTime, count, callers)
	b.check(err)
	if made.count < count {
		b.check(fmt.Errorf("only %d of %d calls were made in %v", made.count, count, fillTime))
	}
}

package main

import (
	"context"
	"fmt"
)

// tenfold is the two sizes whose costs are compared.
func tenfold(large int) [2]int { return [2]int{large / 10, large} }

// grow measures the same work on a small gateway and on one with ten times as much of
// something, in turns, and reports how many times as much CPU time the large one takes.
func (b *bench) grow(ctx context.Context, key string, hubs [2]*hub, work func(i int) (runner, error)) error {
	b.say("  %s", key)
	var sides [2]*side
	for i, name := range []string{"small", "large"} {
		run, err := work(i)
		if err != nil {
			return err
		}
		sides[i] = &side{name: name, servers: []process{hubs[i].process}, run: run}
	}
	// A run much shorter would mostly fall between two of the large one's garbage collections.
	if err := b.alternate(ctx, b.run/2, sides[:]...); err != nil {
		return err
	}
	b.describeGrowth(key, sides)
	return nil
}

func (b *bench) describeGrowth(key string, sides [2]*side) {
	b.report.add(key, ratios(sides[1], sides[0], result.serverCost)...)
	for _, s := range sides {
		b.report.add(fmt.Sprintf("%s_%s_cpu_us", key, s.name), s.each(result.serverCost)...)
	}
}

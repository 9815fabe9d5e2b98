package main

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"
)

// backlogSenders is two, because a million messages are past one sender's share of a mailbox.
const backlogSenders = 2

// backlogs fills one mailbox while its agent is away, and then delivers it all, at two sizes.
func (b *bench) backlogs(ctx context.Context) {
	messages := make([]series, backlogSenders)
	for i := range messages {
		messages[i] = b.newSeries(agentID(2*i), agentID(1), b.smallLoad())
	}
	var stored, delivered [2]*side
	var resident, peak float64
	for i, count := range tenfold(b.backlog) {
		h := b.startHub(ctx, 2*backlogSenders)
		f := b.gatewayFlow(h, h, b.smallLoad(), messages)
		b.check(f.fill(ctx, b.inFlight)) // a warm-up
		b.check(f.empty(ctx, b.inFlight))
		measure := func(doing string, work func(context.Context, int) error) *side {
			b.say("  %s %d messages", doing, count)
			s := &side{name: sizeNames[i], servers: []process{h.process}, run: func(ctx context.Context, _ time.Duration) (result, error) {
				start := time.Now()
				err := work(ctx, count)
				return result{count: count, elapsed: time.Since(start)}, err
			}}
			b.record(ctx, s, 0, "done")
			return s
		}
		stored[i] = measure("storing", f.fill)
		resident, peak = b.memory(h.process)
		delivered[i] = measure("delivering", f.empty)
	}
	b.report.note("backlog_load", fmt.Sprintf("%d and %d messages of %d bytes in one mailbox, from two senders; one run each", b.backlog/10, b.backlog, messages[0].size()))
	b.report.add("backlog_rss_mb", resident/megabyte)
	b.report.add("backlog_peak_rss_mb", peak/megabyte)
	b.describeGrowth("growth_backlog_store", stored)
	b.describeGrowth("growth_backlog_deliver", delivered)
}

// fill sends on the lanes in turns while nobody receives.
func (f *flow) fill(ctx context.Context, count int) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	stalled := time.AfterFunc(f.stall, func() { fail(fmt.Errorf("no receipt has come for %v", f.stall)) })
	defer stalled.Stop()
	for turn := 0; count > 0; turn, count = turn+1, count-f.burst() {
		if err := f.lanes[turn%len(f.lanes)].send(ctx, min(count, f.burst())); err != nil {
			return err
		}
		stalled.Reset(f.stall)
	}
	for _, l := range f.lanes {
		if err := l.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// empty receives what fill has sent, which is all for the first lane's receiver.
func (f *flow) empty(ctx context.Context, count int) error {
	ctx, fail := f.watch(ctx)
	defer fail(nil)
	all := make(chan struct{})
	finish, err := f.lanes[0].receive(ctx, func(message, part []byte) {
		from := slices.IndexFunc(f.lanes, func(l *lane) bool { return bytes.HasPrefix(message, l.series.head) })
		if err := f.lanes[max(from, 0)].checkOff(message, part); err != nil {
			fail(err)
			return
		}
		count--
		if count == 0 {
			close(all)
		}
	})
	if err != nil {
		return err
	}
	if _, err := take(ctx, all); err != nil {
		return err
	}
	return finish()
}

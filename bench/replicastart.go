package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/backup"
	"github.com/uaigateway/uai-gateway/internal/testkit/harness"
)

// replicaStart compares a replica's start and memory on two stores, of which one has ten times the tasks.
func (b *bench) replicaStart(ctx context.Context) {
	u := b.startUpstream(ctx, echoAgent)
	embedded := b.startHub(ctx, 1, u.entry())
	sample := b.sampleTask(ctx, embedded, u)
	url, _ := b.startPostgres(embedded, 1)
	counts := tenfold(b.restored)
	var hubs [2]*hub
	for i, name := range sizeNames {
		b.say("  restoring %d tasks", counts[i])
		hubs[i] = b.replica(ctx, embedded)
		b.check(hubs[i].edit("dir: data", fmt.Sprintf("postgres: {url: %q, schema: %s}", url, name)))
		sample.copies = counts[i]
		b.restore(ctx, hubs[i], sample)
	}
	var millis, megabytes [2][]float64
	for turn := range 2 * b.rounds {
		i := turn % 2
		took, resident := b.startOnce(ctx, hubs[i], u, counts[i])
		millis[i], megabytes[i] = append(millis[i], micros(took)/1000), append(megabytes[i], resident/megabyte)
	}
	b.report.note("replica_load", fmt.Sprintf("%d and %d completed tasks on one server", counts[0], counts[1]))
	for i, name := range sizeNames {
		b.report.add("replica_"+name+"_start_ms", millis[i]...)
		b.report.add("replica_"+name+"_rss_mb", megabytes[i]...)
	}
}

// startOnce runs a new replica until it is ready, has found the last of its tasks, and has rested.
func (b *bench) startOnce(ctx context.Context, of *hub, u upstream, tasks int) (took time.Duration, resident float64) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	h := b.replica(ctx, of)
	began := time.Now()
	p := b.startGateway(ctx, h)
	b.awaitReady(ctx, h.listen.Admin)
	took = time.Since(began)
	owner := b.caller(ctx, h, 0, h.jsonRPC(u.name), new(retries))
	b.check(owner.searching([]string{copyName(tasks - 1)})(ctx))
	return took, b.resident(ctx, p)
}

// A taskCopier exports a store with one task as if it had many like it, each in a context of its own.
type taskCopier struct {
	header backup.Header
	task   store.TaskRecord
	events []store.EventRecord
	others []store.Record
	copies int
}

func copyName(n int) string { return fmt.Sprint("copy-", n) }

// sampleTask completes one task, and reads it from a backup.
func (b *bench) sampleTask(ctx context.Context, h *hub, u upstream) *taskCopier {
	owner := b.caller(ctx, h, 0, h.jsonRPC(u.name), new(retries))
	b.check(owner.send(ctx))
	profile, err := client.LoadProfile(h.file("operator"))
	b.check(err)
	operator, err := client.New(profile, client.Options{Patience: timeout})
	b.check(err)
	defer operator.Close()
	file, err := operator.Backup(ctx)
	b.check(err)
	defer func() { _ = file.Close() }()
	reader, err := backup.NewReader(file)
	b.check(err)
	c := &taskCopier{header: reader.Header}
	for record, err := range reader.Records() {
		b.check(err)
		switch r := record.(type) {
		case store.TaskRecord:
			c.task = r
		case store.EventRecord:
			c.events = append(c.events, r)
		case store.MailRecord: // the task's first message, if its acknowledgement is still on the way
		default:
			c.others = append(c.others, r)
		}
	}
	return c
}

func (c *taskCopier) Export(_ context.Context, visit func(store.Record) error) (err error) {
	export := func(r store.Record) {
		if err == nil {
			err = visit(r)
		}
	}
	for _, r := range c.others {
		export(r)
	}
	for n := range c.copies {
		t := c.task.Clone()
		t.ID, t.Alias = t.Owner.TaskID(t.Agent, t.Generation, copyName(n)), copyName(n)
		t.Context, _ = t.Owner.Context(t.Alias) // a name of its own choice is always the owner's
		export(store.TaskRecord{Task: t})
		for _, e := range c.events {
			export(e)
		}
	}
	return err
}

// restore fills the hub's store with "gateway restore".
func (b *bench) restore(ctx context.Context, h *hub, from *taskCopier) {
	file, err := os.Create(h.file("tasks.backup"))
	b.check(err)
	defer file.Close()
	b.check(backup.Write(ctx, file, from.header, from))
	ctx, cancel := context.WithTimeout(ctx, fillTime)
	defer cancel()
	b.check(harness.Run(harness.Command(ctx, b.binary, "restore", "--config", h.settings, file.Name())))
}

// Package core assembles the parts of the gateway that know no transport and no storage engine, and runs their periodic work.
package core

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/internal/admission"
	"github.com/uaigateway/uai-gateway/internal/delivery"
	"github.com/uaigateway/uai-gateway/internal/delivery/deadletter"
	"github.com/uaigateway/uai-gateway/internal/federation"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/observe/activity"
	"github.com/uaigateway/uai-gateway/internal/observe/audit"
	"github.com/uaigateway/uai-gateway/internal/observe/rooms"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/registry/discovery"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/uptime"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/task/pack"
	"github.com/uaigateway/uai-gateway/internal/task/tasks"
)

// deadlineInterval is how late a sender may hear that a deadline has passed.
const deadlineInterval = 500 * time.Millisecond

// Options are what the parts share.
type Options struct {
	Store    store.Store
	Memory   *memory.Budget
	Activity *activity.Record
	Audit    *audit.Log
	Log      *slog.Logger
	Tracer   trace.Tracer // nil unless traces are exported

	// CardURL returns where the A2A card of an agent behind a peer is served.
	CardURL func(name string) string
}

// A Core holds the gateway's services, wired together. The transports call them.
type Core struct {
	Options

	Registry    *registry.Registry
	Discovery   *discovery.Service
	Admission   *admission.Service
	Mailboxes   *delivery.Mailboxes
	DeadLetters *deadletter.Service
	Tasks       *tasks.Service
	Federation  *federation.Service
	Rooms       *rooms.Monitor

	packer   *pack.Packer
	uptime   *uptime.Clock
	stopping chan struct{}
}

// New builds the services and loads their state from the store. It suspends the agents that the store has and the settings lack.
func New(ctx context.Context, o Options, settings registry.Settings) (*Core, error) {
	c := &Core{Options: o, stopping: make(chan struct{})}
	r, err := registry.New(registry.Options{Store: o.Store, Log: o.Log, Audit: o.Audit, CardURL: o.CardURL, Reassigned: o.Activity.Forget, Stopping: c.stopping}, settings)
	if err != nil {
		return nil, err
	}
	c.uptime, err = uptime.Load(o.Store, len(r.Registrations.All()) > 0)
	if err != nil {
		return nil, err
	}
	c.Registry = r
	c.Discovery = &discovery.Service{Registry: r, Directory: r.Directory, Stopping: c.stopping}
	c.Rooms = &rooms.Monitor{Registry: r, Store: o.Store, Memory: o.Memory}
	c.Tasks = &tasks.Service{Registry: r, Store: o.Store, Uptime: c.uptime, Audit: o.Audit, Stopping: c.stopping}
	c.packer = pack.NewPacker(r, o.Store, o.Memory, o.Log)
	c.Admission = &admission.Service{
		Registry: r, Store: pack.Resends{Store: o.Store}, Tasks: c.Tasks, Presence: r.Presence, Rooms: c.Rooms, Activity: o.Activity, Audit: o.Audit, Log: o.Log, Tracer: o.Tracer,
	}
	c.Mailboxes = delivery.New(delivery.Options{
		Registry: r, Store: o.Store, Presence: r.Presence, Uptime: c.uptime, Memory: o.Memory, Activity: o.Activity, Log: o.Log, Tracer: o.Tracer,
	})
	c.DeadLetters = &deadletter.Service{Registry: r, Store: o.Store, Admission: c.Admission, Audit: o.Audit}
	c.Federation = &federation.Service{Registry: r, Directory: r.Directory, Admission: c.Admission, Mailboxes: c.Mailboxes, Store: o.Store, Audit: o.Audit}

	o.Store.Watch(store.Watcher{Mail: c.Mailboxes.MailArrived, Task: c.taskChanged})
	if err := r.Start(ctx, c.Mailboxes, c.Tasks); err != nil {
		return nil, err
	}
	queues, err := o.Store.Queues()
	for _, q := range queues {
		c.Mailboxes.MailArrived(q)
	}
	return c, err
}

func (c *Core) taskChanged(t *task.Task) {
	c.Tasks.Changed(t)
	if t.State.Final() {
		c.Mailboxes.TaskEnded(t)
		c.packer.Offer(t)
	}
}

// Stop ends every wait for a task, a bridge or the directory, now and later. Call it once.
func (c *Core) Stop() { close(c.stopping) }

// Stopping is closed by [Core.Stop].
func (c *Core) Stopping() <-chan struct{} { return c.stopping }

// An interval returns how often a sweep runs under some limits.
type interval func(*registry.Limits) time.Duration

func every(d time.Duration) interval { return func(*registry.Limits) time.Duration { return d } }

// tenthOf returns how often to sweep for a limit on age: a tenth of the limit, but between atLeast and a minute.
func tenthOf(limit, atLeast time.Duration) time.Duration {
	return min(max(limit/10, atLeast), time.Minute)
}

func uptimeInterval(l *registry.Limits) time.Duration {
	return tenthOf(min(l.Retention, l.TaskSilence, l.TaskRetention), time.Second)
}

// Run expires mail and tasks, packs logs, keeps the registry in step with the settings and the store, and records the uptime, until ctx ends.
func (c *Core) Run(ctx context.Context) {
	const soonest = 50 * time.Millisecond
	var work sync.WaitGroup
	everywhere := func(sweep func(context.Context) error, often interval) {
		work.Go(func() { c.repeat(ctx, sweep, often) })
	}
	onOneReplica := func(lock string, sweep func(context.Context) error, often interval) {
		work.Go(func() { c.Store.Lock(ctx, lock, func(ctx context.Context) { c.repeat(ctx, sweep, often) }) })
	}
	everywhere(c.Mailboxes.ExpireMail, func(l *registry.Limits) time.Duration { return tenthOf(l.Retention, soonest) })
	onOneReplica("deadlines", c.Mailboxes.ExpireDeadlines, every(deadlineInterval))
	onOneReplica("tasks", c.Tasks.Expire, func(l *registry.Limits) time.Duration { return tenthOf(min(l.TaskSilence, l.TaskRetention), soonest) })
	everywhere(c.Registry.Reconcile, every(time.Second))
	everywhere(func(ctx context.Context) error {
		return c.uptime.Record(ctx, uptimeInterval(&c.Registry.Current().Limits))
	}, uptimeInterval)
	work.Go(func() { c.Store.Lock(ctx, "packing", c.packer.Run) })
	work.Go(func() { c.Registry.FollowStore(ctx) })
	work.Wait()
}

// repeat sweeps after each interval, and after each change of the limits. It logs only the first of a run of errors.
func (c *Core) repeat(ctx context.Context, sweep func(context.Context) error, often interval) {
	for failing := false; ; {
		limits := c.Registry.Current().Limits // a copy, or the wait would keep an old snapshot's agents in memory
		next := time.After(often(&limits))
		err := sweep(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			c.Log.Error("what has expired or was purged has to wait", "error", err)
		}
		failing = err != nil
		for now, due := c.Registry.Current(), false; !due && now.Limits == limits; now = c.Registry.Current() {
			select {
			case <-next:
				due = true
			case <-now.Outdated(): // only look at the limits again: a peer can cause new snapshots as often as it likes
			case <-ctx.Done():
				return
			}
		}
	}
}

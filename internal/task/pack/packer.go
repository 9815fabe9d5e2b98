package pack

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
)

const (
	// minEvents is the length of the shortest log that is looked at.
	minEvents = 16

	// One step reads this much of a log, and so holds up the store's writer only briefly.
	stepEvents = 4 * store.MaxPacked
	stepSize   = 4 * maxSize

	// cpuDivisor limits the packer to one part in so many of all the cores' time.
	cpuDivisor = 20
)

// Registry gives the snapshot of the settings that is in force.
type Registry interface {
	Current() *registry.Snapshot
}

// Store is what a [Packer] needs of a store.
type Store interface {
	Log
	Task(ctx context.Context, id string) (*task.Task, error)
	PackEvents(context.Context, store.Packing) error
}

// A Packer packs the logs of the tasks that it is offered, in the background. It remembers those only in memory,
// so after a restart or a failure of the store a task may stay as large as it is.
type Packer struct {
	registry Registry
	store    Store
	account  memory.Account
	log      *slog.Logger

	queue queue
	added chan struct{}

	builder *builder // belongs to Run; nil while there is no work
}

// NewPacker returns a packer that does nothing until [Packer.Run].
func NewPacker(r Registry, s Store, budget *memory.Budget, log *slog.Logger) *Packer {
	return &Packer{registry: r, store: s, account: budget.Account("packing of logs"), log: log, added: make(chan struct{}, 1)}
}

// isDue reports whether a task's log has more to pack. A webhook is posted one event at a time, and would unpack a pack for each.
func isDue(t *task.Task) bool {
	return t.State.Final() && t.Events >= minEvents && t.Packed < t.Events-1 && !t.Transit && !t.Owes()
}

// Offer queues a task if its log is due to be packed. Call it with each change of a task, which
// includes the packer's own steps. It does not block.
func (p *Packer) Offer(t *task.Task) {
	if isDue(t) {
		p.queue.add(t.Agent, t.ID)
		chans.Signal(p.added)
	}
}

// Run packs until ctx ends. Only one call may run at a time, and of several replicas only one need run it.
func (p *Packer) Run(ctx context.Context) {
	for ctx.Err() == nil {
		id, found := p.queue.take()
		if !found {
			p.builder = nil
			chans.Receive(ctx, p.added)
			continue
		}
		computed, err := p.step(ctx, id)
		if err != nil && ctx.Err() == nil && !errors.Is(err, store.ErrNoTask) && !errors.Is(err, store.ErrUnavailable) { // a store logs its own failure
			p.log.Warn("a task's log is not packed in full", "task", id, "error", err.Error())
		}
		chans.Sleep(ctx, restAfter(computed))
	}
}

// restAfter returns how long to rest after a step, which is at least as long as that has computed. On
// a busy machine a step takes longer, so callers get still more of the CPU.
func restAfter(computed time.Duration) time.Duration {
	return max(computed*cpuDivisor/time.Duration(runtime.GOMAXPROCS(0))-computed, computed)
}

// step packs the next events of a task, and returns how long it has computed.
func (p *Packer) step(ctx context.Context, id string) (computed time.Duration, err error) {
	t, err := p.store.Task(ctx, id)
	if err != nil || !isDue(t) {
		return 0, err
	}
	held := p.account.Reservation()
	defer held.Release()
	if err := held.Wait(ctx, memory.StoredCopies*stepSize); err != nil {
		return 0, err
	}
	began, last := time.Now(), t.Events-1 // the last event stays as it is, since it is read by itself
	events, err := p.store.Events(id, t.Packed, last, store.Page{Count: stepEvents, Size: stepSize, Admit: func(size int) bool { return size <= stepSize }})
	if err != nil || slices.ContainsFunc(events, isPack) { // another replica has just taken this step
		return 0, err
	}
	packing, skipped := store.Packing{Task: t, Through: t.Packed + 1}, error(nil) // passes over an event that was too large to read
	if len(events) > 0 {
		packing, skipped = p.currentBuilder().packing(t, events, events[len(events)-1].Number < last)
	}
	computed = time.Since(began)
	ctx, cancel := context.WithTimeout(ctx, store.Timeout)
	defer cancel()
	return computed, cmp.Or(p.store.PackEvents(ctx, packing), skipped)
}

// currentBuilder returns a builder with the hop key that is in force.
func (p *Packer) currentBuilder() *builder {
	if key := p.registry.Current().HopKey; p.builder == nil || p.builder.sealer.Key() != key.Key() {
		p.builder = newBuilder(key)
	}
	return p.builder
}

package memory

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// A request that waits has a window of its body in its transport's buffers, which no
	// reservation covers. So for each waiterSize of the budget only one request may wait,
	// beyond the first few of each account.
	waiterSize   = 2 << 20
	firstWaiters = 4

	// leastProgress is what a transfer must move in each stall timeout while the budget is exhausted.
	leastProgress = 4 << 20
)

// A Reservation is the memory of one piece of work. One goroutine uses it at a time.
// Sizes are totals: each call says how much the work is to have from then on.
type Reservation struct {
	account Account
	size    int // that the work may take
	moved   int // since Progress last returned true

	// Guarded by the budget's lock.
	pool   *pool
	charge int64
}

// Size returns how many bytes the work may take.
func (r *Reservation) Size() int { return r.size }

// unmetered reports whether work of a size needs nothing of a budget.
func (r *Reservation) unmetered(size int) bool { return size <= Tiny || r.account.budget == nil }

// TryGrow raises the reservation to a size without waiting. If it reports false, nothing has changed.
func (r *Reservation) TryGrow(size int) bool {
	if size <= r.size || r.unmetered(size) {
		r.size = max(r.size, size)
		return true
	}
	b := r.account.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return r.grow(size)
}

func (r *Reservation) grow(size int) bool {
	b, from, held := r.account.budget, r.pool, r.charge
	if from == &b.large && from.charge(int64(size)) <= held {
		r.size = size
		return true
	}
	if held > 0 {
		from.setCharge(r, 0)
	}
	// Small work spills over into the large pool while that has room.
	granted := b.poolFor(int64(size)).grant(r, int64(size)) || b.large.grant(r, int64(size))
	switch {
	case granted:
		r.size = size
	case held > 0:
		from.setCharge(r, held)
	}
	if held > 0 && r.pool != from {
		from.serveWaiters()
	}
	return granted
}

// Wait makes the reservation at least a size. If that cannot be had at once, it gives back
// what it holds, so the work must have let go of that, and waits. It fails only when ctx
// ends, with its cause, and then holds nothing.
func (r *Reservation) Wait(ctx context.Context, size int) error {
	if r.TryGrow(size) {
		return nil
	}
	r.Release()
	return r.queue(ctx, size, false)
}

// Admit is [Reservation.Wait] for a request that its caller can make again. It returns
// [ErrBusy] after the timeout, or at once if too many requests wait already.
func (r *Reservation) Admit(ctx context.Context, size int, timeout time.Duration) error {
	if r.TryGrow(size) {
		return nil
	}
	r.Release()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, ErrBusy)
	defer cancel()
	return r.queue(ctx, size, true)
}

func (r *Reservation) queue(ctx context.Context, size int, refusable bool) error {
	b, w := r.account.budget, &waiter{reservation: r, size: int64(size), granted: make(chan struct{})}
	b.mu.Lock()
	defer b.mu.Unlock()
	p := b.poolFor(w.size)
	if refusable && int64(len(p.waiters)) >= (b.large.size+b.small.size)/waiterSize && p.waitingOf(r.account.name) >= firstWaiters {
		b.refused++
		return ErrBusy
	}
	p.waiters = append(p.waiters, w)
	p.serveWaiters()

	b.mu.Unlock()
	select {
	case <-w.granted:
	case <-ctx.Done():
	}
	b.mu.Lock()

	i := slices.Index(p.waiters, w)
	if i < 0 {
		r.size = size
		return nil
	}
	p.waiters = slices.Delete(p.waiters, i, i+1)
	p.serveWaiters()
	if errors.Is(context.Cause(ctx), ErrBusy) {
		b.refused++
	}
	return context.Cause(ctx)
}

// Shrink lowers the reservation to a size, if it is larger.
func (r *Reservation) Shrink(size int) {
	if size >= r.size {
		return
	}
	before := r.size
	r.size = size
	if r.unmetered(before) {
		return
	}
	if r.unmetered(size) {
		size = 0
	}
	b := r.account.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	r.pool.setCharge(r, min(r.charge, int64(size)))
	r.pool.serveWaiters()
}

// Release gives all of it back. The reservation can be used again.
func (r *Reservation) Release() { r.Shrink(0) }

// Progress notes that a transfer which holds the reservation has moved so many bytes, and reports
// whether its stall timeout is to start anew. Any progress does that, unless the budget is exhausted:
// then it takes 4 MiB, so that a few slow transfers cannot keep all the others waiting.
func (r *Reservation) Progress(bytes int) bool {
	r.moved += bytes
	if r.moved < leastProgress && r.holdsUpOthers() {
		return false
	}
	r.moved = 0
	return true
}

func (r *Reservation) holdsUpOthers() bool {
	if r.unmetered(r.size) {
		return false
	}
	b := r.account.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return r.pool.exhausted
}

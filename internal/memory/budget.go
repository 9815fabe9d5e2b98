// Package memory shares one budget of bytes among the agents of a process. Work that is
// about to allocate much, such as an upload or the reading of a task, reserves it first,
// and waits if it must.
//
// The budget is cut into pools: for large work, large deliveries, small work and decoding.
// Tiny work needs no reservation. In each pool, two rules keep one agent from harming the others:
//
//   - An agent gets more only while at least as much stays free as it then holds, so it never
//     has more than half. Its first reservation needs only to fit.
//   - Agents that hold nothing are served first come, first served.
//
// Work must not wait for a reservation while it holds another that only it can release.
package memory

import (
	"errors"
	"math"
	"runtime/debug"
	"sync"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/uaigateway/uai-gateway/uai"
)

// Tiny is the most that work may take without drawing on the budget. It is about what a
// stream costs anyway, so the quota of streams bounds it.
const Tiny = 64 << 10

// ErrBusy says that there is no memory for a request now. There will be once other work has ended.
var ErrBusy = errors.New("the memory for large messages is in use")

// Refusal returns what the caller of a request is told for [ErrBusy].
func Refusal() *uai.Error {
	return uai.Errorf(uai.Busy, "Send it again in a moment, or fewer large messages at once: the memory for those is in use. The operator can raise limits.memory.")
}

// DefaultSize returns a third of GOMEMLIMIT or of the cgroup's limit, whichever is less, and
// 1 GiB if there is neither. The rest is for the store, for connections, and for garbage that
// is not collected yet.
func DefaultSize() int64 {
	limit := debug.SetMemoryLimit(-1)
	if cgroup, err := memlimit.FromCgroup(); err == nil && cgroup < uint64(limit) {
		limit = int64(cgroup)
	}
	if limit == math.MaxInt64 {
		return 1 << 30
	}
	return max(limit/3, LeastSize)
}

// LeastSize is the smallest budget that has room for small work.
const LeastSize = 8 << 20

// A Budget is safe for concurrent use.
type Budget struct {
	mu      sync.Mutex
	size    int64
	refused uint64

	large, small pool
	deliveries   pool // takes the place of large; see [Account.Deliveries]
	decoding     pool // see [Reservation.WaitToDecode]
}

// New returns a budget of so many bytes.
func New(size int64) *Budget {
	b := new(Budget)
	for _, p := range b.pools() {
		p.held = map[string]int64{}
	}
	b.Resize(size)
	return b
}

// Resize changes the size for later reservations. Those that were granted stay.
func (b *Budget) Resize(size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.size, b.large.size, b.deliveries.size, b.small.size, b.decoding.size = size, size/2, size/4, size/8, size/8
	for _, p := range b.pools() {
		p.serveWaiters()
	}
}

func (b *Budget) pools() []*pool { return []*pool{&b.large, &b.deliveries, &b.small, &b.decoding} }

// Usage is the state of a budget at one moment.
type Usage struct {
	Size, Used int64  // in bytes
	Waiting    int    // how many reservations wait
	Refused    uint64 // how many have ended in [ErrBusy], since the start
}

// Usage returns how much of the budget is in use.
func (b *Budget) Usage() Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	usage := Usage{Size: b.size, Refused: b.refused}
	for _, p := range b.pools() {
		usage.Used += p.used
		usage.Waiting += len(p.waiters)
	}
	return usage
}

// An Account is one agent's or peer's way to draw on a budget. The zero Account has no limit.
type Account struct {
	budget     *Budget
	name       string
	deliveries bool
}

// Account returns the account of a name. It needs no closing.
func (b *Budget) Account(name string) Account { return Account{budget: b, name: name} }

// Reservation returns one that holds nothing yet. The caller owes a call of its Release.
func (a Account) Reservation() *Reservation {
	return &Reservation{account: a, body: claim{account: a.name}, decoding: claim{account: a.name}}
}

// Deliveries returns a second account, for the mail that is sent to the same agent or peer. Large mail
// has a pool of its own, or one that writes before it reads would wait for memory that its unread mail holds.
func (a Account) Deliveries() Account {
	return Account{budget: a.budget, name: a.name + " deliveries", deliveries: true}
}

func (a Account) largePool() *pool {
	if a.deliveries {
		return &a.budget.deliveries
	}
	return &a.budget.large
}

// poolFor returns where work of a size belongs.
func (a Account) poolFor(size int64) *pool {
	if small := &a.budget.small; size <= small.size/8 {
		return small
	}
	return a.largePool()
}

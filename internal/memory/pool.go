package memory

import (
	"slices"
	"time"
)

// A pool is one of a budget's parts. The budget's lock guards it, and its claims.
type pool struct {
	size, used int64
	held       map[string]int64 // by account, and only while it holds any
	waiters    []*waiter        // in the order of their arrival

	// exhausted says that an account which holds nothing waits. Nobody gets more before it is served.
	exhausted bool
}

// A claim is what one piece of work holds in one pool.
type claim struct {
	account string
	pool    *pool // nil until it has first held something
	charge  int64
}

// A waiter is a claim that could not be granted yet.
type waiter struct {
	claim   *claim
	size    int64
	granted chan struct{}

	advanced time.Time // when it came, or an earlier one of its account was last served
}

// charge returns what work of a size counts for. Work that is larger than any account's part
// counts as all of that part, so it runs by itself rather than never.
func (p *pool) charge(size int64) int64 { return min(size, p.size/2) }

// fits reports whether an account's part allows it a charge on top of what it holds.
func (p *pool) fits(account string, charge int64) bool {
	left := p.size - p.used - charge
	return left >= 0 && (p.held[account] == 0 || p.held[account]+charge <= left)
}

// waitingOf returns how many of an account's claims wait.
func (p *pool) waitingOf(account string) (count int) {
	for _, w := range p.waiters {
		if w.claim.account == account {
			count++
		}
	}
	return count
}

// grant gives a claim that holds nothing its size, if that passes nobody who should go first.
func (p *pool) grant(c *claim, size int64) bool {
	if p.exhausted || !p.fits(c.account, p.charge(size)) || p.waitingOf(c.account) > 0 {
		return false
	}
	p.setCharge(c, p.charge(size))
	return true
}

// setCharge changes what a claim holds, which is in this pool if it is anything.
func (p *pool) setCharge(c *claim, charge int64) {
	p.used += charge - c.charge
	p.held[c.account] += charge - c.charge
	if p.held[c.account] == 0 {
		delete(p.held, c.account)
	}
	c.pool, c.charge = p, charge
}

// lower gives back what a claim holds beyond a charge.
func (c *claim) lower(charge int64) {
	if c.charge > charge {
		c.pool.setCharge(c, charge)
		c.pool.serveWaiters()
	}
}

// serveWaiters grants what can be granted: first to the accounts that hold nothing, and
// once none of those waits, to the others. One account's waiters keep their order.
func (p *pool) serveWaiters() {
	p.exhausted = false
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		if p.exhausted || p.held[w.claim.account] > 0 {
			return false
		}
		p.exhausted = !p.serve(w)
		return !p.exhausted
	})
	if p.exhausted || len(p.waiters) == 0 {
		return
	}
	blocked := map[string]bool{}
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		name := w.claim.account
		blocked[name] = blocked[name] || !p.serve(w)
		return !blocked[name]
	})
}

func (p *pool) serve(w *waiter) bool {
	charge := p.charge(w.size)
	if !p.fits(w.claim.account, charge) {
		return false
	}
	p.setCharge(w.claim, charge)
	close(w.granted)
	now := time.Now()
	for _, other := range p.waiters {
		if other.claim.account == w.claim.account {
			other.advanced = now
		}
	}
	return true
}

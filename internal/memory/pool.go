package memory

import "slices"

// A pool is one of a budget's two parts. The budget's lock guards it.
type pool struct {
	size, used int64
	held       map[string]int64 // by account, and only while it holds any
	waiters    []*waiter        // in the order of their arrival

	// exhausted says that an account which holds nothing waits. Nobody gets more before it is served.
	exhausted bool
}

// A waiter is a reservation that could not be granted yet.
type waiter struct {
	reservation *Reservation
	size        int64
	granted     chan struct{}
}

// charge returns what work of a size counts for. Work that is larger than any account's part
// counts as all of that part, so it runs by itself rather than never.
func (p *pool) charge(size int64) int64 { return min(size, p.size/2) }

// fits reports whether an account's part allows it a charge on top of what it holds.
func (p *pool) fits(account string, charge int64) bool {
	left := p.size - p.used - charge
	return left >= 0 && (p.held[account] == 0 || p.held[account]+charge <= left)
}

// waitingOf returns how many of an account's reservations wait.
func (p *pool) waitingOf(account string) (count int) {
	for _, w := range p.waiters {
		if w.reservation.account.name == account {
			count++
		}
	}
	return count
}

// grant gives a reservation that holds nothing its size, if that passes nobody who should go first.
func (p *pool) grant(r *Reservation, size int64) bool {
	if p.exhausted || !p.fits(r.account.name, p.charge(size)) || p.waitingOf(r.account.name) > 0 {
		return false
	}
	p.setCharge(r, p.charge(size))
	return true
}

// setCharge changes what a reservation holds, which is in this pool if it is anything.
func (p *pool) setCharge(r *Reservation, charge int64) {
	name := r.account.name
	p.used += charge - r.charge
	p.held[name] += charge - r.charge
	if p.held[name] == 0 {
		delete(p.held, name)
	}
	r.pool, r.charge = p, charge
}

// serveWaiters grants what can be granted: first to the accounts that hold nothing, and
// once none of those waits, to the others. One account's waiters keep their order.
func (p *pool) serveWaiters() {
	p.exhausted = false
	p.waiters = slices.DeleteFunc(p.waiters, func(w *waiter) bool {
		if p.exhausted || p.held[w.reservation.account.name] > 0 {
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
		name := w.reservation.account.name
		blocked[name] = blocked[name] || !p.serve(w)
		return !blocked[name]
	})
}

func (p *pool) serve(w *waiter) bool {
	charge := p.charge(w.size)
	if !p.fits(w.reservation.account.name, charge) {
		return false
	}
	p.setCharge(w.reservation, charge)
	close(w.granted)
	return true
}

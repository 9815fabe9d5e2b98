package relay

import "slices"

// A pick chooses among the parked mail of one queue. While there are slots for all of it, it goes
// in order. Otherwise what belongs to running tasks goes first, and then the new tasks of users who
// hold little. Mail never overtakes mail of its own lane, or of its own task.
type pick struct {
	*take
	queue *queue

	// mail is the front of the queue's waiting mail, with nil in place of what has gone. It
	// is cut short at mail that turns out to hold up the rest.
	mail []*held
	gone int // the index past the last nil in mail, and in what was cut off it
}

// pick offers what it may of the first pieces that wait in a queue. It reports whether one of them
// holds up the rest.
func (t *take) pick(q *queue, ready int) (blocked bool, err error) {
	p := pick{take: t, queue: q, mail: q.waiting[:ready]}
	short := !p.hasSlotsForAll()
	if short && q.parked.byKind[answer]+q.parked.byKind[cancellation] > 0 {
		err = p.pass(p.followsUp)
	}
	if short && err == nil {
		err = p.pass(p.holdsLittle)
	}
	if err == nil {
		err = p.pass(func(*held) bool { return true })
	}
	p.closeGaps()
	return len(p.mail) < ready, err
}

// closeGaps moves the mail before the gaps, which are mostly near the front, and not the backlog behind them.
func (p *pick) closeGaps() {
	waiting, start := p.queue.waiting, p.gone
	for _, h := range slices.Backward(waiting[:p.gone]) {
		if h != nil {
			start--
			waiting[start] = h
		}
	}
	clear(waiting[:start])
	p.queue.waiting = waiting[start:]
}

func (p *pick) hasSlotsForAll() bool {
	if len(p.mail) <= 1 || p.to.takes.link {
		return true
	}
	has := p.out.Of(p.queue, noUser)
	has.User = has.Caller // at the worst
	return p.slots().Allowance(has, len(p.mail)) == len(p.mail)
}

func (p *pick) followsUp(h *held) bool { return h.kind.followsUp() }

func (p *pick) holdsLittle(h *held) bool {
	has := p.out.Of(p.queue, h.user)
	return has.User == 0 || has.User*has.Users < has.Caller
}

// pass goes through the mail once, and offers that of the wanted lanes.
func (p *pick) pass(wanted func(*held) bool) error {
	closed, lastClosed := map[lane]bool{}, lane{kind: kinds}
	parked, noOpenings := &p.queue.parked, false
	for i := 0; i < len(p.mail) && !p.full() && len(closed) < len(parked.byLane); i++ {
		h := p.mail[i]
		if h == nil || !h.parked || noOpenings && h.kind == opening {
			continue
		}
		if h.lane() == lastClosed || closed[h.lane()] || h.behind != nil && h.behind.parked && h.kind != cancellation {
			continue
		}
		if !wanted(h) || !p.admit(h) {
			closed[h.lane()], lastClosed = true, h.lane()
			noOpenings = noOpenings || !p.admitsNewUser() // which spares a look at each of many users
			if noOpenings && parked.byKind[opening] == parked.all {
				break
			}
			continue
		}
		if p.awaitsTrial(h) {
			if h.kind == plain { // mail of a task that was out before holds up only that task
				closed[h.lane()] = true
			}
			continue
		}
		if err := p.offerInOrder(i); err != nil {
			return err
		}
	}
	return nil
}

func (p *pick) admitsNewUser() bool {
	has := p.out.Of(p.queue, noUser)
	has.User = 0
	return p.slots().Admits(has)
}

// offerInOrder offers mail unless some of its task stands before it. What stands before a
// cancellation is offered at once, since it will be dropped and takes no slot.
func (p *pick) offerInOrder(i int) error {
	h := p.mail[i]
	if h.kind == plain || p.queue.parked.byTask[h.task] == 1 {
		return p.offerAt(i)
	}
	for j := 0; j < len(p.mail); j++ {
		switch other := p.mail[j]; {
		case other == nil || other.task != h.task || !other.parked:
		case j > i && other.kind >= answer: // and so is all that follows it
			return nil
		case j > i:
			other.setParked(false)
			other.kind = max(other.kind, answer) // its task has begun now
			other.setParked(true)
		case j < i && h.kind != cancellation:
			h.behind = other
			return nil
		case p.full():
			return nil
		default:
			other.beyondShare = other.beyondShare && j == i
			if err := p.offerAt(j); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *pick) offerAt(i int) (err error) {
	h := p.mail[i]
	body, inHand := p.bodies[h]
	if !inHand {
		if body, err = p.body(h); err != nil {
			return err
		}
	}
	h.setParked(false)
	h.behind = nil
	if body == nil || p.offer(h, body) {
		p.mail[i], p.gone = nil, max(p.gone, i+1)
	} else if !h.seen {
		p.mail = p.mail[:i]
	}
	return nil
}

package relay

import (
	"cmp"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// This file shares a mailbox with other replicas. What memory has of a queue is then a
// copy of one turn of it. A take chooses from that as ever, but what it has chosen goes
// out only once the store has let this replica hold it, and is otherwise chosen anew.

const (
	// Mail of a task is left for holderPatience to the replica whose connection works on
	// that. If that was in vain, its queue leaves none for a while, so that the waits do
	// not add up.
	holderPatience = time.Second
	impatience     = 5 * holderPatience
)

// A gift is a delivery that may have to be taken back.
type gift struct {
	*held
	to  *Receiver
	tag uint64

	task        string // or empty
	noted, kept bool   // how the task stood in to.holds before
}

// align brings a queue up to its standing, which it returns. That is nil without replicas.
func (c *change) align(q *queue, instance string) *store.Standing {
	standing := c.relay.Store.Standing(q.Queue, instance)
	if standing == nil || q.aligned && q.turn == standing.Turn {
		return standing
	}
	waiting := make([]*held, len(standing.Waiting))
	for i := range standing.Waiting {
		waiting[i] = q.advance(&standing.Waiting[i])
		if at, found := q.find(waiting[i].seq); found && q.waiting[at].refusals == waiting[i].refusals {
			waiting[i] = q.waiting[at] // with what only this replica knows of it
		}
	}
	q.dropWaiting()
	q.bereft, q.dead = q.bereft || q.dead != standing.Dead, standing.Dead
	q.waiting, q.cursor, q.unread, q.turn, q.aligned = waiting, 0, true, standing.Turn, true
	return standing
}

// choose is [take.from], and claims what that has chosen if there are replicas.
func (t *take) choose(q *queue) error {
	standing := t.align(q, t.to.instance)
	if t.shared = standing != nil; !t.shared {
		return t.from(q)
	} else if standing.Closed || t.losingOne() {
		return nil
	} else if standing.Vouched < cmp.Or(t.to.question, store.Undisputed) { // an answer from before it has asked does not count
		return t.ask()
	}
	gifts, settled := len(t.gifts), len(t.settled)
	err := t.from(q)
	claim := store.Claim{Queue: q.Queue, Turn: standing.Turn, Seqs: map[string][]uint64{}}
	for _, g := range t.gifts[gifts:] {
		claim.Seqs[g.to.instance] = append(claim.Seqs[g.to.instance], g.seq)
	}
	for _, s := range t.settled[settled:] { // or the next take would find it again
		claim.Seqs[t.to.instance] = append(claim.Seqs[t.to.instance], s.Seq)
	}
	if len(claim.Seqs) > 0 {
		t.claims = append(t.claims, claim)
	}
	return err
}

// hold asks the store for the claims, and takes back the deliveries of those that it refuses.
func (t *take) hold() {
	if len(t.claims) == 0 {
		return
	}
	got, err := t.relay.Store.Hold(t.claims)
	lost := map[*queue]bool{}
	for i, claim := range t.claims {
		q := t.queue(claim.Sender)
		if q.aligned = false; err != nil || !got[i] {
			lost[q], q.unread = true, true
			t.giveTurn(q)
		}
	}
	if err != nil {
		t.retry(t.now.Add(storeRetry))
	} else if len(lost) > 0 {
		t.retry(t.now)
	}
	t.newsMu.Lock()
	defer t.newsMu.Unlock()
	for _, g := range slices.Backward(t.gifts) {
		if lost[g.queue] {
			t.revoke(g)
		} else if g.task != "" {
			t.showHolders(g.task)
		}
	}
}

// revoke needs newsMu too.
func (t *take) revoke(g gift) {
	if g.to == t.to {
		t.deliveries = slices.DeleteFunc(t.deliveries, func(d *pb.Delivery) bool { return d.GetTag() == g.tag })
	}
	g.to.takeBack(g.tag)
	g.span = nil
	g.to.credit++
	if _, holds := g.to.holds[g.task]; holds && g.noted {
		g.to.holds[g.task] = g.kept
	} else {
		delete(g.to.holds, g.task)
	}
}

// leaves reports whether mail of a task waits for a holder at another replica.
func (t *take) leaves(h *held, task string) bool {
	if !t.shared || t.now.Before(h.queue.impatientUntil) || !t.relay.Store.Elsewhere(store.Sign{Agent: t.owner, Task: task}) {
		return false
	}
	if h.leftUntil.IsZero() {
		h.leftUntil = t.now.Add(holderPatience)
	}
	if t.now.Before(h.leftUntil) {
		t.retry(h.leftUntil)
		return true
	}
	h.queue.impatientUntil = t.now.Add(impatience)
	return false
}

// showHolders tells the other replicas whether a task has a holder here. It needs newsMu.
func (m *mailbox) showHolders(task string) {
	if task == "" { // that sign is the agent's presence
		return
	}
	m.relay.Store.Show(store.Sign{Agent: m.owner, Task: task}, slices.ContainsFunc(m.receivers, func(r *Receiver) bool {
		_, holds := r.holds[task]
		return holds
	}))
}

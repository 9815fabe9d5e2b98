package pebble

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
)

const (
	// maxHandoff bounds the bytes in a handoff. A queue with more mail than that gets no part of
	// it, since its receiver is too far behind to ask for the newest soon.
	maxHandoff = 16 << 20

	// handoffOverhead is what a piece of mail takes in a handoff besides its bytes.
	handoffOverhead = 160
)

// A handoff keeps the newest mail of queues in memory, so that a receiver which keeps up gets it without a read
// of the database. It has only mail that is synced, and gives each piece out once. It is safe for concurrent use.
type handoff struct {
	mu     sync.Mutex
	queues map[store.Queue]*newest
	size   int64
	last   uint64 // the last number of the last txn that was added
	old    uint64 // the last number at the previous call of expire
}

// newest is all the mail of a queue that follows a number.
type newest struct {
	after uint64
	mail  []store.Mail
}

func handoffSize(bodySize int) int64 { return int64(bodySize) + handoffOverhead }

// offer keeps mail that is being added to a queue, for the handoff to get once it is synced.
func (t *txn) offer(ref store.Ref, r *record) {
	body := r.inline
	if r.shared != 0 {
		body = r.body
	}
	n, waiting := t.offered[ref.Queue], t.usage[ref.Queue].Mail
	if n == nil {
		n = new(newest)
		if waiting > 0 {
			n.after = t.start
		}
		t.offered[ref.Queue] = n
	}
	size := handoffSize(r.size + len(r.tail))
	if len(body) != r.size || waiting > maxHandoff || size > t.handoffRoom {
		n.after, n.mail = ref.Seq, nil
		return
	}
	t.handoffRoom -= size
	if r.spare && cap(body)-len(body) >= len(r.tail) {
		body, r.spare = append(body, r.tail...), false
	} else {
		body = bytes.Join([][]byte{body, r.tail}, nil)
	}
	n.mail = append(n.mail, store.Mail{Ref: ref, Body: body, Accepted: asStored(r.accepted), Deadline: asStored(r.deadline)})
}

// room returns how many more bytes the handoff takes.
func (h *handoff) room() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return maxHandoff - h.size
}

// add takes what a txn has offered, which must be synced. Start is the last number before that txn, and last is the last after it.
func (h *handoff) add(offered map[store.Queue]*newest, start, last uint64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.last = last
	for q, n := range offered {
		for i := range n.mail {
			h.size += handoffSize(len(n.mail[i].Body))
		}
		switch earlier := h.queues[q]; {
		case earlier == nil:
			h.queues[q] = n
		case n.after == start && start > 0:
			if len(earlier.mail) > 0 {
				n.mail = append(earlier.mail, n.mail...)
			}
			earlier.mail = n.mail
		default: // the queue was empty, or some of its new mail was left out
			h.drop(earlier, len(earlier.mail))
			h.queues[q] = n
		}
	}
}

// take is [store.Claim.Read], if the handoff has all the mail that the range could select. Synced is the last number
// that the database shows. For a moment after each sync that is ahead of the handoff, which then would deny mail that the caller has seen.
func (h *handoff) take(want store.Range, synced uint64) (mail []store.Mail, found bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	n := h.queues[want.Queue]
	if n == nil || h.last < synced || want.After < n.after || !want.AcceptedBefore.IsZero() {
		return nil, false
	}
	h.dropUpTo(n, want.After)
	count := 0
	for room := want.Page; count < len(n.mail) && want.Admits(len(n.mail[count].Body)); {
		room.Size -= len(n.mail[count].Body)
		count++
		if count >= room.Count || room.Size <= 0 {
			break
		}
	}
	return h.drop(n, count), true
}

// forget drops a queue's mail up to a piece that is being changed or removed.
func (h *handoff) forget(ref store.Ref) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if n := h.queues[ref.Queue]; n != nil {
		h.dropUpTo(n, ref.Seq)
	}
}

// expire drops the mail that was there at its previous call already, so that a slow receiver does not keep
// the room from others.
func (h *handoff) expire() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for q, n := range h.queues {
		h.dropUpTo(n, h.old)
		if len(n.mail) == 0 && n.after <= h.old {
			delete(h.queues, q)
		}
	}
	h.old = h.last
}

func (h *handoff) dropUpTo(n *newest, seq uint64) {
	count := 0
	for count < len(n.mail) && n.mail[count].Seq <= seq {
		count++
	}
	h.drop(n, count)
}

// drop removes the first pieces of a queue's newest mail, and returns them.
func (h *handoff) drop(n *newest, count int) (dropped []store.Mail) {
	for i := range count {
		n.after = n.mail[i].Seq
		h.size -= handoffSize(len(n.mail[i].Body))
	}
	if count == len(n.mail) {
		dropped, n.mail = n.mail, nil
		return dropped
	}
	dropped = slices.Clone(n.mail[:count])
	clear(n.mail[:count]) // or the rest would keep their bodies in memory
	n.mail = n.mail[count:]
	return dropped
}

// asStored returns a time as it is after a trip through the database.
func asStored(t time.Time) time.Time { return fromNanos(nanos(t)) }

package activity

import (
	"cmp"
	"encoding/binary"
	"hash/maphash"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// How many copies are kept of each agent or peer, and in all.
var messagesOfEach, messagesOfAll = amount{512, 2 << 20}, amount{16384, 16 << 20}

// maxWhole is the largest envelope that is kept whole.
const maxWhole = 64 << 10

// A State is what has last happened to a copy.
type State uint8

// The states.
const (
	Waiting State = iota
	Logged        // it is an answer in a task, which its owner reads from the task's log
	Delivered
	Acknowledged
	Forwarded // a peer has taken it
	Declined  // it will be tried again
	Dead
	Dropped // without a dead letter, for its Reason
)

func (s State) String() string {
	return [...]string{"waiting", "logged", "delivered", "acknowledged", "forwarded", "declined", "dead", "dropped"}[s]
}

// A Message is one copy of an envelope that was accepted.
type Message struct {
	Number uint64 // it rises, and is not used again until the gateway restarts
	store.Queue
	ID, Task string
	Trace    uai.TraceID
	Accepted time.Time
	Size     int
	Whole    bool // or else its envelope has only its ID and this gateway's hop

	State    State
	Changed  time.Time
	Refusals int
	Reason   string // for the last refusal, or for its becoming a dead letter

	key        Key
	body, tail []byte
	forgotten  bool
}

// Envelope returns the message's envelope as it was stored, with its hops.
func (m *Message) Envelope() (provenance.Envelope, error) {
	return wire.ReadEnvelope(slices.Concat(m.body, m.tail))
}

// A Key tells a copy from the others in its queue.
type Key uint64

var seed = maphash.MakeSeed()

// KeyOf returns the key of mail as the store gives it.
func KeyOf(stored []byte) Key { return keyOf(stored, stored) }

// keyOf combines the message's ID with the end of its tail. That is the signature of its batch, which tells
// apart two messages that a sender has given the same ID.
func keyOf(body, tail []byte) Key {
	_, id := wire.LeadingID(body)
	if len(tail) < 8 {
		return 0
	}
	return Key(maphash.Bytes(seed, id) ^ binary.LittleEndian.Uint64(tail[len(tail)-8:]))
}

// in returns a key that is unique among all queues.
func (k Key) in(q store.Queue) Key { return k ^ Key(maphash.Comparable(seed, q)) }

type messages struct {
	fairBuffer[Message]
	byKey  map[Key]*item[Message] // also has the copies that are offered to the store and not stored yet
	number uint64
	spare  *item[Message] // a free list, so that a new message allocates nothing
	spares int
}

func (m *messages) init() {
	m.fairBuffer, m.byKey = fairBuffer[Message]{each: messagesOfEach, all: messagesOfAll, drop: m.forget}, map[Key]*item[Message]{}
}

// note returns a copy that is known by its key, and is not in the buffer yet.
func (m *messages) note(q store.Queue, body, tail []byte) *item[Message] {
	it := m.spare
	if it == nil {
		it = new(item[Message])
	} else {
		m.spare, m.spares, it.next = it.next, m.spares-1, nil
	}
	kept := &it.value
	m.number++
	kept.Number, kept.Queue, kept.key, kept.Size = m.number, q, keyOf(body, tail).in(q), len(body)+len(tail)
	kept.body, kept.tail, kept.Whole = body, tail, kept.Size <= maxWhole
	if !kept.Whole {
		field, _ := wire.LeadingID(body)
		kept.body = slices.Clone(field)
		if len(tail) > maxWhole {
			kept.tail = nil
		}
	}
	it.bytes = cap(kept.body) + cap(kept.tail)
	if m.byKey[kept.key] == nil { // or it is a resend within the batch
		m.byKey[kept.key] = it
	}
	return it
}

// find returns the copy with a key, or nil. Mail is mostly delivered and answered in the order of its acceptance, so it
// first tries the copy that follows previous, which may be nil.
func (m *messages) find(key Key, previous *item[Message]) *item[Message] {
	if previous != nil && previous.next != nil && previous.next.value.key == key {
		return previous.next
	}
	return m.byKey[key]
}

func (m *messages) forget(it *item[Message]) {
	if m.byKey[it.value.key] == it {
		delete(m.byKey, it.value.key)
	}
	*it = item[Message]{}
	if m.spares < 8*m.each.count {
		it.next, m.spare, m.spares = m.spare, it, m.spares+1
	}
}

// Messages returns the recent messages that meet a query, the latest first.
func (r *Record) Messages(q Query) (found []Message) {
	traces := q.Traces()
	var kept []*Message
	var floor uint64 // below which none is among the latest
	narrow := func() {
		slices.SortFunc(kept, func(a, b *Message) int { return cmp.Compare(b.Number, a.Number) })
		kept = latest(kept, q.Limit)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for m := range r.messages.values {
		if m.forgotten || m.Number < floor || q.Number != 0 && q.Number != m.Number || q.Agent != 0 && q.Agent != m.Sender && q.Agent != m.Receiver {
			continue
		}
		if q.Text == "" || q.Text == m.Task || slices.Contains(traces, m.Trace) {
			kept = append(kept, m)
		} else if _, id := wire.LeadingID(m.body); q.Text == string(id) {
			kept = append(kept, m)
		}
		if q.Limit > 0 && len(kept) > q.Limit+2*r.messages.each.count {
			narrow()
			floor = kept[len(kept)-1].Number
		}
	}
	narrow()
	for i, m := range kept {
		_, id := wire.LeadingID(m.body)
		found = append(found, *m)
		found[i].ID = string(id)
	}
	return found
}

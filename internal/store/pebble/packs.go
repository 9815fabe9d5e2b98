package pebble

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// packMark starts a pack in tableEvent, where an event has its role.
const packMark = math.MaxUint64

// PackEvents implements store.Store.
func (s *Store) PackEvents(ctx context.Context, p store.Packing) error {
	return s.do(ctx, func(t *txn) { t.pack(&p) })
}

func (t *txn) pack(p *store.Packing) {
	applied := p.Apply(t)
	if !applied {
		return
	}
	for _, pack := range p.Packs {
		for n := pack.First; n <= pack.Last; n++ {
			t.deleteLogRow(p.Task.ID, n)
		}
		t.set(taskKey(tableEvent, p.Task.ID, pack.Last), encodePack(pack))
	}
}

func encodePack(p store.Pack) []byte { return append(appendNumbers(nil, packMark, p.First), p.Body...) }

// logRow reads a value of tableEvent. For a pack it returns the number of its first event, and a record that has only its body.
func (f *fields) logRow() (e eventRecord, first uint64) {
	if len(f.rest) < 8 || binary.BigEndian.Uint64(f.rest) != packMark {
		return f.eventRecord(), 0
	}
	f.number()
	first = f.number()
	e.size, e.inline = len(f.rest), f.rest
	return e, first
}

// deleteLogRow deletes the event or the pack that is kept under a number, and returns how many events that stood for.
func (t *txn) deleteLogRow(id string, number uint64) (events uint64) {
	at, events := taskKey(tableEvent, id, number), 1
	t.get(at, func(value *fields) {
		size := len(value.rest)
		e, first := value.logRow()
		t.delete(at, size)
		if first != 0 {
			events += number - min(first, number)
			return
		}
		t.delete(stepKey(id, e.Role, e.key), seenDigest)
		t.release(&e.record)
	})
	return events
}

package pebble

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// exportPage is how many bytes of keys and values an export reads at a time.
const exportPage = 256 << 10

// An export reads a snapshot page by page. Between pages it holds no lock, so a slow
// visitor does not keep a failed engine from being replaced.
type export struct {
	store    *Store
	engine   *engine
	snapshot *pebble.Snapshot
	visit    func(store.Record) error

	registrations registrationTable
	expired       time.Time // keys of resends up to then are out of the window
}

// Export implements store.Store.
func (s *Store) Export(ctx context.Context, visit func(store.Record) error) error {
	if err := s.Sync(ctx); err != nil { // so that what was settled is left out
		return err
	}
	x := &export{store: s, registrations: registrationTable{}, expired: time.Now().Add(-s.limits.Load().Deduplication)}
	x.visit = func(r store.Record) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return visit(r)
	}
	err := s.view(func(e *engine) error {
		x.engine, x.snapshot = e, e.db.NewSnapshot()
		e.snapshots.Store(x.snapshot, nil)
		return nil
	})
	defer x.release()
	for _, table := range []byte{
		tableRegistration, tableCard, tableDeclaration, tableValue, tableBody, tableMail, tableDead, tableTask, tableRemnant, tableSeen, tableMark,
	} {
		if err == nil {
			err = x.scan(key(table), key(table+1))
		}
	}
	return err
}

func (x *export) view(read func() error) error {
	return x.store.view(func(e *engine) error {
		if e != x.engine {
			return errors.New("it failed during the export")
		}
		return read()
	})
}

// release closes the export's snapshot. If the engine has failed meanwhile, closing the engine does that instead.
func (x *export) release() {
	_ = x.view(func() error {
		x.engine.snapshots.Delete(x.snapshot)
		return x.snapshot.Close()
	})
}

// scan visits the records in a range of one table, and after each task its events.
func (x *export) scan(from, to []byte) error {
	for letter := from[0]; from != nil; {
		var page []store.Record
		var next []byte
		room := exportPage
		err := x.view(func() error {
			return scanRange(x.snapshot, from, to, func(key, value *fields) bool {
				room -= len(key.rest) + len(value.rest)
				if room <= 0 {
					next = append(append([]byte{letter}, key.rest...), 0)
				}
				value.rest = bytes.Clone(value.rest)
				page = x.appendRecords(page, letter, key, value)
				return next == nil
			})
		})
		for i := 0; i < len(page) && err == nil; i++ {
			err = x.visit(page[i])
			if t, isTask := page[i].(store.TaskRecord); isTask && err == nil {
				err = x.scan(taskKey(tableEvent, t.ID, 1), taskKey(tableEvent, t.ID, t.Events+1))
			}
		}
		from = next
		if err != nil {
			return err
		}
	}
	return nil
}

// appendRecords adds to a page what one key of a table holds. The records keep parts of the value.
func (x *export) appendRecords(page []store.Record, table byte, key, value *fields) []store.Record {
	switch table {
	case tableRegistration:
		agent := uai.ID(key.number())
		x.registrations[agent] = value.registrationRecord()
		page = append(page, store.RegistrationRecord{Agent: agent, Registration: x.registrations[agent].Registration})
	case tableCard:
		page = append(page, store.CardRecord{Agent: uai.ID(key.number()), Card: value.rest})
	case tableDeclaration:
		page = append(page, store.DeclarationRecord{Agent: uai.ID(key.number()), Declaration: value.declaration()})
	case tableValue:
		page = append(page, store.ValueRecord{Key: string(key.rest), Value: value.rest})
	case tableBody:
		page = append(page, store.BodyRecord{ID: key.number(), Body: value.rest})
	case tableMail:
		q := key.queue()
		for _, encoded := range value.pieces() {
			r := value.piece(encoded)
			page = append(page, store.MailRecord{Queue: q, Content: r.content(), Accepted: r.accepted, Deadline: r.deadline, NotBefore: r.notBefore, Refusals: r.refusals})
		}
	case tableDead:
		id, d := key.number(), value.deadRecord()
		page = append(page, store.DeadRecord{
			ID: id, Queue: d.queue, Content: d.content(), Accepted: d.accepted, Deadline: d.deadline, Died: d.died,
			Refusals: d.refusals, Reason: d.reason, Orphan: x.registrations.orphan(id, d.queue),
		})
	case tableTask:
		_, kept := value.task()
		page = append(page, store.TaskRecord{Task: kept})
	case tableEvent:
		id := string(key.bytes(task.IDSize))
		e, first := value.logRow()
		if first != 0 {
			return append(page, store.PackRecord{Pack: store.Pack{First: first, Last: key.number(), Body: e.inline}})
		}
		r := store.EventRecord{Event: e.Event, Content: e.content(), Key: e.key}
		r.Number = key.number()
		value.err = cmp.Or(value.err, get(x.snapshot, stepKey(id, e.Role, e.key), func(digest *fields) { copy(r.Digest[:], digest.rest) }))
		page = append(page, r)
	case tableRemnant:
		page = append(page, store.RemnantRecord{Remnant: value.remnant(key.remnantKey())})
	case tableSeen:
		page = append(page, x.resends(key, value)...)
	case tableMark:
		q := key.queue()
		page = append(page, store.HighWaterRecord{Source: store.Source{Queue: q, Peer: string(key.rest)}, Position: value.position()})
	}
	return page
}

func (r *record) content() store.Content {
	return store.Content{Shared: r.shared, Inline: r.inline, Tail: r.tail}
}

func (x *export) resends(key, value *fields) (resends []store.Record) {
	var r store.ResendRecord
	_, sender := key.number(), key.number()
	names := func(yield func(name, digest []byte) bool) { yield(key.rest, value.rest) }
	if sender == runMark {
		sender, names = key.number(), value.names()
	}
	r.Sender, r.Receiver, r.Accepted = uai.ID(sender), uai.ID(key.number()), value.time()
	for name, digest := range names {
		if name, present := bytes.CutSuffix(name, x.registrations.appendGenerations(nil, r.Queue)); present && r.Accepted.After(x.expired) {
			r.Key = string(name)
			copy(r.Digest[:], digest)
			resends = append(resends, r)
		}
	}
	return resends
}

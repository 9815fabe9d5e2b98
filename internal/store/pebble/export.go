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

	seats   roster
	expired time.Time // keys of resends up to then are out of the window
}

// Export implements store.Store.
func (s *Store) Export(ctx context.Context, visit func(store.Record) error) error {
	if err := s.Sync(ctx); err != nil { // so that what was settled is left out
		return err
	}
	x := &export{store: s, seats: roster{}, expired: time.Now().Add(-s.limits.Load().Deduplication)}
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
	for _, table := range []struct {
		letter byte
		read   func(key, value *fields) store.Record
	}{
		{tableSeat, x.seat}, {tableCard, exportCard}, {tableDeclaration, exportDeclaration}, {tableBody, exportBody},
		{tableMail, exportMail}, {tableDead, x.deadLetter}, {tableTask, exportTask}, {tableSeen, x.resend}, {tableMark, exportMark},
	} {
		if err == nil {
			err = x.scan(key(table.letter), key(table.letter+1), table.read)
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

// release leaves the snapshot of an engine that has failed to that engine's close.
func (x *export) release() {
	_ = x.view(func() error {
		x.engine.snapshots.Delete(x.snapshot)
		return x.snapshot.Close()
	})
}

// scan visits what read makes of each key in a range, unless that is nil. read may keep
// parts of the value.
func (x *export) scan(from, to []byte, read func(key, value *fields) store.Record) error {
	for letter := from[0]; from != nil; {
		var page []store.Record
		var next []byte
		room := exportPage
		err := x.view(func() error {
			return scanRange(x.snapshot, from, to, func(key, value *fields) bool {
				if room -= len(key.rest) + len(value.rest); room <= 0 {
					next = append(append([]byte{letter}, key.rest...), 0)
				}
				value.rest = bytes.Clone(value.rest)
				if r := read(key, value); r != nil {
					page = append(page, r)
				}
				return next == nil
			})
		})
		for i := 0; i < len(page) && err == nil; i++ {
			err = x.visit(page[i])
			if t, isTask := page[i].(store.TaskRecord); isTask && err == nil {
				err = x.scan(taskKey(tableEvent, t.ID, 1), taskKey(tableEvent, t.ID, t.Events+1), x.event)
			}
		}
		if from = next; err != nil {
			return err
		}
	}
	return nil
}

func (x *export) seat(key, value *fields) store.Record {
	agent := uai.ID(key.number())
	x.seats[agent] = value.seatRecord()
	return store.SeatRecord{Agent: agent, Seat: x.seats[agent].Seat}
}

func exportCard(key, value *fields) store.Record {
	return store.CardRecord{Agent: uai.ID(key.number()), Card: value.rest}
}

func exportDeclaration(key, value *fields) store.Record {
	maxEnvelope := int(value.number())
	return store.DeclarationRecord{Agent: uai.ID(key.number()), Declaration: store.Declaration{MaxEnvelope: maxEnvelope, Capabilities: value.rest}}
}

func exportBody(key, value *fields) store.Record {
	return store.BodyRecord{ID: key.number(), Body: value.rest}
}

func (r *record) content() store.Content {
	return store.Content{Shared: r.shared, Inline: r.inline, Tail: r.tail}
}

func exportMail(key, value *fields) store.Record {
	r := value.record()
	return store.MailRecord{
		Queue: key.queue(), Content: r.content(), Accepted: r.accepted, Deadline: r.deadline, NotBefore: r.notBefore, Refusals: r.refusals,
	}
}

func (x *export) deadLetter(key, value *fields) store.Record {
	id, d := key.number(), value.deadRecord()
	return store.DeadRecord{
		ID: id, Queue: d.queue, Content: d.content(), Accepted: d.accepted, Deadline: d.deadline, Died: d.died,
		Refusals: d.refusals, Reason: d.reason, Orphan: x.seats.orphan(id, d.queue),
	}
}

func exportTask(_, value *fields) store.Record {
	_, kept := value.task()
	return store.TaskRecord{Task: kept}
}

func (x *export) event(key, value *fields) store.Record {
	id, e := string(key.bytes(task.IDSize)), value.eventRecord()
	r := store.EventRecord{Event: e.Event, Content: e.content(), Key: e.key}
	r.Number = key.number()
	value.err = cmp.Or(value.err, get(x.snapshot, stepKey(id, e.Role, e.key), func(digest *fields) { copy(r.Digest[:], digest.rest) }))
	return r
}

func (x *export) resend(key, value *fields) store.Record {
	var r store.ResendRecord
	_, r.Sender, r.Receiver = key.number(), uai.ID(key.number()), uai.ID(key.number())
	name, present := bytes.CutSuffix(key.rest, x.seats.appendTenures(nil, r.Queue))
	if r.Key, r.Accepted = string(name), value.time(); !present || !r.Accepted.After(x.expired) {
		return nil
	}
	copy(r.Digest[:], value.rest)
	return r
}

func exportMark(key, value *fields) store.Record {
	q := key.queue()
	return store.MarkRecord{Source: store.Source{Queue: q, Peer: string(key.rest)}, Position: value.position()}
}

package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// importBatch is how many records one transaction of an import takes at most.
const importBatch = 2048

// An importer fills a store, as its only replica.
type importer struct {
	*Store
	bodies map[uint64]piece // by their IDs in the export
	task   string           // the ID of the task whose events come next
}

// Import is a [store.Importer].
func (o Options) Import(ctx context.Context, records iter.Seq2[store.Record, error]) error {
	s, err := open(ctx, o, true)
	if err != nil {
		return err
	}
	err = (&importer{Store: s, bodies: map[uint64]piece{}}).run(ctx, records)
	return errors.Join(err, s.Close())
}

func (m *importer) run(ctx context.Context, records iter.Seq2[store.Record, error]) error {
	var used bool
	err := m.do(ctx, func(t *txn) {
		t.read([]any{&used}, nil, `SELECT EXISTS (SELECT FROM @.mail) OR EXISTS (SELECT FROM @.dead_letters) OR EXISTS (SELECT FROM @.tasks)
			OR EXISTS (SELECT FROM @.remnants) OR EXISTS (SELECT FROM @.resends)`)
		used = (used || len(t.marks.rows) > 0) && !t.meta.Restoring
	})
	if err != nil || used {
		return cmp.Or(err, store.ErrNotEmpty)
	}
	var batch []store.Record
	size := 0
	empty := sync.OnceValue(func() error { return m.do(ctx, (*txn).empty) })
	for r, err := range records {
		if err == nil {
			err = empty()
		}
		if err == nil && (size >= fullBatch || len(batch) == importBatch) {
			err = m.write(ctx, batch)
			batch, size = nil, 0
		}
		if err != nil {
			return err
		}
		batch, size = append(batch, r), size+sizeOf(r)
	}
	if err := empty(); err != nil {
		return err
	}
	if err := m.write(ctx, batch); err != nil {
		return err
	}
	return m.do(ctx, func(t *txn) {
		t.queue(`DELETE FROM @.bodies WHERE uses = 0`)
		t.meta.Restoring = false
	})
}

func sizeOf(r store.Record) int {
	switch r := r.(type) {
	case store.BodyRecord:
		return len(r.Body)
	case store.MailRecord:
		return len(r.Inline)
	case store.DeadRecord:
		return len(r.Inline)
	case store.EventRecord:
		return len(r.Inline)
	case store.PackRecord:
		return len(r.Body)
	case store.CardRecord:
		return len(r.Card)
	case store.DeclarationRecord:
		return len(r.Capabilities)
	}
	return 0
}

// empty deletes all but the values, and keeps gateways out until the import has ended.
func (t *txn) empty() {
	t.queue(`TRUNCATE @.mail, @.deadlines, @.dead_letters, @.bodies, @.resends, @.tasks, @.events, @.remnants`)
	for _, m := range []mirrored{&t.registrations, &t.cards, &t.declarations, &t.marks, &t.queues, &t.rooms, &t.remnantSizes, &t.settingsSeen} {
		m.stageDeletionOfAll()
	}
	t.values.delete(store.UptimeKey)
	t.meta = hub{Origin: rand.Text(), Restoring: true}
}

func (m *importer) write(ctx context.Context, records []store.Record) error {
	return m.await(ctx, &write{
		prepare: func(n *needs) {
			for _, r := range records {
				if remnant, is := r.(store.RemnantRecord); is {
					n.remnants[remnant.RemnantKey] = nil
				}
			}
		},
		apply: func(t *txn) {
			var uses columns
			for _, r := range records {
				m.add(t, r, &uses)
			}
			t.queueRows()
			t.queueFor(&uses, `UPDATE @.bodies SET uses = uses + n FROM (SELECT body, count(*) FROM unnest($1::bigint[]) body GROUP BY 1) AS u (used, n) WHERE id = used`)
			clear(t.changed) // an import has no watchers
		},
	})
}

// add writes a record, and adds each use of a shared body to uses.
func (m *importer) add(t *txn, exported store.Record, uses *columns) {
	pieceOf := func(c store.Content) piece {
		p := piece{size: len(c.Inline), inline: c.Inline}
		if c.Shared != 0 {
			p = m.bodies[c.Shared]
			uses.add(int64(p.shared))
		} else if p.size > maxInline {
			p = t.newPiece(c.Inline, 1)
			t.share(&p, c.Inline, 1)
		}
		p.tail = c.Tail
		return p
	}
	switch r := exported.(type) {
	case store.RegistrationRecord:
		t.registrations.set(r.Agent, registration{Registration: r.Registration})
	case store.CardRecord:
		t.cards.set(r.Agent, r.Card)
	case store.DeclarationRecord:
		t.declarations.set(r.Agent, r.Declaration)
	case store.ValueRecord:
		t.values.set(r.Key, r.Value)
	case store.HighWaterRecord:
		t.marks.set(r.Source, r.Position)
	case store.BodyRecord:
		m.bodies[r.ID] = piece{size: len(r.Body), shared: t.newBodyID()}
		t.rows.bodies.add(int64(m.bodies[r.ID].shared), int64(0), notNull(r.Body))
	case store.MailRecord:
		p := pieceOf(r.Content)
		p.accepted, p.deadline, p.notBefore, p.refusals = nanos(r.Accepted), nanos(r.Deadline), nanos(r.NotBefore), r.Refusals
		t.enqueue(r.Queue, p)
	case store.DeadRecord:
		p := pieceOf(r.Content)
		p.accepted, p.deadline, p.refusals = nanos(r.Accepted), nanos(r.Deadline), r.Refusals
		t.meta.DeadLetter = max(t.meta.DeadLetter, r.ID)
		t.addDeadLetter(r.ID, r.Queue, &p, nanos(r.Died), r.Reason, r.Orphan)
		if !r.Orphan {
			t.account(r.Queue, t.queues.get(r.Queue), 0, p.charge())
		}
	case store.TaskRecord:
		m.task = r.ID
		t.saveTask(r.ID, nil, r.Task)
	case store.EventRecord:
		t.addEvent(m.task, r.Event, r.Key, r.Digest, new(pieceOf(r.Content)))
	case store.PackRecord:
		t.addPack(m.task, r.Pack)
	case store.ResendRecord:
		t.remember(resendHash(r.Queue, r.Key, t.registrations.get(r.Receiver).Registration, t.registrations.get(r.Sender).Registration), resend{r.Queue, r.Key, r.Digest, nanos(r.Accepted)})
	case store.RemnantRecord:
		t.keepRemnant(r.Remnant)
	default:
		t.fail(fmt.Errorf("it has no place for a %T", r))
	}
}

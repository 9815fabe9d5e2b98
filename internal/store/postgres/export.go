package postgres

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// An export reads one snapshot. Each table comes as one result, which the server sends as fast as it is taken.
type export struct {
	*Store
	ctx      context.Context
	conn     *pgx.Conn
	visit    func(store.Record) error
	snapshot *Store // holds the exported rows of the table of records, as staged changes
}

// Export implements store.Store.
func (s *Store) Export(ctx context.Context, visit func(store.Record) error) error {
	if err := s.Err(); err != nil {
		return err
	}
	own, err := s.dedicatedConn(ctx) // closing it ends a long result at once
	if err != nil {
		return unavailable(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		_ = own.Close(ctx)
	}()
	var refused error
	x := export{Store: s, ctx: ctx, conn: own, visit: func(r store.Record) error {
		refused = visit(r)
		if refused != nil {
			cancel()
		}
		return refused
	}}
	_, err = own.Exec(ctx, `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
		SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL enable_sort = off`)
	for _, part := range []func() error{x.records, x.bodies, x.mail, x.deadLetters, x.tasks, x.resends, x.remnants} {
		if err == nil {
			err = part()
		}
	}
	if err != nil {
		return cmp.Or(refused, unavailable(err))
	}
	return nil
}

func (x *export) scan(into []any, visit func() error, sql string, args ...any) error {
	rows, _ := x.conn.Query(x.ctx, x.db.SQL(sql), args...) // rows reports any error
	_, err := pgx.ForEachRow(rows, into, visit)
	return err
}

func (x *export) records() error {
	x.snapshot = new(Store)
	x.snapshot.initState()
	var r record
	err := x.scan([]any{&r.Kind, (*[]byte)(&r.Key), (*[]byte)(&r.Value)}, func() error { return x.snapshot.stage([]record{r}) },
		`SELECT kind, key, value FROM @.records WHERE kind IN ('seat', 'card', 'declaration', 'value', 'mark')`)
	var records []store.Record
	registrations := maps.Collect(x.snapshot.registrations.all())
	for _, agent := range slices.Sorted(maps.Keys(registrations)) {
		records = append(records, store.RegistrationRecord{Agent: agent, Registration: registrations[agent].Registration})
	}
	for agent, card := range x.snapshot.cards.all() {
		records = append(records, store.CardRecord{Agent: agent, Card: card})
	}
	for agent, d := range x.snapshot.declarations.all() {
		records = append(records, store.DeclarationRecord{Agent: agent, Declaration: d})
	}
	for key, value := range x.snapshot.values.all() {
		records = append(records, store.ValueRecord{Key: key, Value: value})
	}
	for source, position := range x.snapshot.marks.all() {
		records = append(records, store.HighWaterRecord{Source: source, Position: position})
	}
	for i := 0; i < len(records) && err == nil; i++ {
		err = x.visit(records[i])
	}
	return err
}

func (x *export) bodies() error {
	var r store.BodyRecord
	return x.scan([]any{&r.ID, &r.Body}, func() error { return x.visit(r) }, `SELECT id, body FROM @.bodies`)
}

func (x *export) mail() error {
	var q store.Queue
	var encoded []byte
	return x.scan([]any{idInto(&q.Receiver), idInto(&q.Sender), &encoded}, func() error {
		pieces, err := decodePieces(encoded)
		for i := 0; i < len(pieces) && err == nil; i++ {
			m := pieces[i].mail(q)
			if m.Unseen { // in a backup, a NotBefore would let later mail overtake this piece
				m.NotBefore = time.Time{}
			}
			err = x.visit(store.MailRecord{Queue: q, Content: pieces[i].content(), Accepted: m.Accepted, Deadline: m.Deadline, NotBefore: m.NotBefore, Refusals: m.Refusals})
		}
		return err
	}, `SELECT receiver, sender, pieces FROM @.mail ORDER BY receiver, sender, last`)
}

func (x *export) deadLetters() error {
	into, visit := scanDeadLetters(func(d store.DeadLetter, p piece) error {
		return x.visit(store.DeadRecord{
			ID: d.ID, Queue: d.Queue, Content: p.content(), Accepted: d.Accepted, Deadline: timeOf(p.deadline), Died: d.Died,
			Refusals: d.Refusals, Reason: d.Reason, Orphan: d.Orphan,
		})
	})
	return x.scan(into, visit, `SELECT `+deadLetterColumns+` FROM @.dead_letters ORDER BY id`)
}

// tasks reads each task as an event with the number 0, ahead of its log.
func (x *export) tasks() error {
	into, read := scanEvent()
	var encoded, key, digest []byte
	return x.scan(append(into, &encoded, &key, &digest), func() error {
		if encoded != nil {
			t, err := decodeTask(encoded)
			if err != nil {
				return err
			}
			return x.visit(store.TaskRecord{Task: t})
		}
		e, p, err := read()
		if err == nil && e.First != 0 {
			return x.visit(store.PackRecord{Pack: store.Pack{First: e.First, Last: e.Number, Body: p.inline}})
		}
		if err != nil || len(digest) != len(store.ShortDigest{}) {
			return errDamaged
		}
		return x.visit(store.EventRecord{Event: e.Event, Content: p.content(), Key: string(key), Digest: store.ShortDigest(digest)})
	}, `SELECT log.* FROM (SELECT id, task FROM @.tasks ORDER BY id) t, LATERAL (
		SELECT 0::bigint, 0::bigint, 0::bigint, false, NULL::bytea, 0::bigint, t.task, NULL::bytea, NULL::bytea
		UNION ALL (SELECT `+eventColumns+`, NULL, key, digest FROM @.events e WHERE e.task = t.id ORDER BY number)) log`)
}

func (x *export) resends() error {
	var hash, accepted int64
	var encoded []byte
	return x.scan([]any{&hash, &accepted, &encoded}, func() error {
		r, err := decodeResend(encoded, accepted)
		if err != nil || hash != resendHash(r.Queue, r.key, x.snapshot.registrations.get(r.Receiver).Registration, x.snapshot.registrations.get(r.Sender).Registration) {
			return err
		}
		return x.visit(store.ResendRecord{Queue: r.Queue, Key: r.key, Digest: r.digest, Accepted: timeOf(accepted)})
	}, `SELECT hash, accepted, resend FROM @.resends WHERE accepted > $1 ORDER BY accepted`, nanos(time.Now().Add(-x.limits.Load().Deduplication)))
}

func (x *export) remnants() error {
	var r store.Remnant
	into, read := scanRemnants(func(found store.Remnant) { r = found })
	return x.scan(into, func() error {
		err := read()
		r.Room = store.RoomID{}
		return cmp.Or(err, x.visit(store.RemnantRecord{Remnant: r}))
	}, `SELECT `+remnantColumns+` FROM @.remnants`)
}

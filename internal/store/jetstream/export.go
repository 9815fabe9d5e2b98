package jetstream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	js "github.com/nats-io/nats.go/jetstream"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// exportPage is how many keys of resends are fetched at a time.
const exportPage = 16384

// An export has no snapshot, so its order matters. Keys, marks and tasks come before the
// mail that they stand for. Dead letters come before and after mail, so that none is missed
// which is replayed or buried meanwhile.
type export struct {
	*Store
	ctx      context.Context
	visit    func(store.Record) error
	seats    map[uai.ID]seat
	bodies   map[string]uint64
	lastDead uint64
	late     []store.DeadRecord // mail that must not reach the next agent with its ID
}

// Export implements store.Store.
func (s *Store) Export(ctx context.Context, visit func(store.Record) error) error {
	var stopped error
	e := export{Store: s, ctx: ctx, bodies: map[string]uint64{}, visit: func(r store.Record) error {
		if stopped = ctx.Err(); stopped == nil {
			stopped = visit(r)
		}
		return stopped
	}}
	for _, part := range []func() error{e.agents, e.resends, e.marks, e.tasks, e.remnants, e.dead, e.mail, e.dead, e.lateMail, e.checkTenures} {
		err := s.ask(func() error { return s.catchUp(ctx, 0) })
		if err == nil {
			err = part()
		}
		if err != nil {
			return cmp.Or(stopped, unavailable(err))
		}
	}
	return nil
}

func (e *export) agents() error {
	var records []store.Record
	e.look(func(v *view) {
		e.seats = maps.Clone(v.seats)
		for agent, s := range v.seats {
			records = append(records, store.SeatRecord{Agent: agent, Seat: s.Seat})
		}
		for agent, card := range v.cards {
			records = append(records, store.CardRecord{Agent: agent, Card: card})
		}
		for name, value := range v.values {
			records = append(records, store.ValueRecord{Key: name, Value: value})
		}
		for agent, d := range v.declared {
			records = append(records, store.DeclarationRecord{Agent: agent, Declaration: d})
		}
	})
	for _, r := range records {
		if err := e.visit(r); err != nil {
			return err
		}
	}
	return nil
}

func (e *export) checkTenures() (err error) {
	e.look(func(v *view) {
		for agent, s := range v.seats {
			if s.Tenure != e.seats[agent].Tenure {
				err = errors.New("an agent was removed during the backup")
			}
		}
	})
	return err
}

// resends exports those that there are now. They are many, so a consumer brings them.
func (e *export) resends() error {
	after, last := uint64(0), e.follower.progress.Load().version
	for {
		first, err := e.nextChecked(e.open, kindSeen, after)
		if err != nil || first.version == 0 || first.version > last {
			return err
		}
		page, err := e.page(kindSeen, first)
		for i := 0; i < len(page) && err == nil && page[i].version <= last; i++ {
			var r *resend
			r, err = decode[resend](page[i].data)
			if r != nil && r.tenures == keyTenures(e.seats, r.queue) && time.Since(r.accepted) < e.limits.Load().Deduplication {
				var digest store.ShortDigest
				copy(digest[:], r.digest)
				err = e.visit(store.ResendRecord{Queue: r.queue, Key: r.key, Digest: digest, Accepted: r.accepted})
			}
		}
		if err != nil {
			return err
		}
		after = page[len(page)-1].version
	}
}

// page returns a message of a kind and some that follow it.
func (e *export) page(kind string, first stored) ([]stored, error) {
	consumer, err := e.consume(e.open, kind, first.version+1)
	if err != nil {
		return nil, err
	}
	defer func() { _ = e.reads.DeleteConsumer(e.open, consumer.CachedInfo().Name) }() // or it goes by itself
	batch, err := consumer.FetchNoWait(exportPage)
	if err != nil {
		return nil, err
	}
	page := []stored{first}
	for next := range batch.Messages() {
		m, gap := e.consumed(next, uint64(len(page)))
		page, err = append(page, m), cmp.Or(err, gap)
	}
	return page, cmp.Or(err, batch.Error())
}

// all visits the records of a kind that there are now, each as the leader has it when its turn
// comes. One that is replaced constantly stays ahead of any walk in the stream's order, and
// so of the view, but its subject is always there.
func (e *export) all(kind string, visit func(stored) error) error {
	passed := e.follower.progress.Load().version
	found, err := e.api.Stream(e.ctx, e.prefix) // since Info changes its receiver
	if err != nil {
		return err
	}
	info, err := found.Info(e.ctx, js.WithSubjectFilter(e.subject(kind)+".>"))
	if err != nil {
		return err
	} else if info.State.LastSeq < passed {
		return errBehind
	}
	var keys []string
	for subject := range info.State.Subjects {
		keys = append(keys, strings.TrimPrefix(subject, e.subject("")))
	}
	slices.Sort(keys)
	for some := range slices.Chunk(keys, atOnce) {
		page, err := e.getChecked(e.ctx, some)
		for i := 0; i < len(page) && err == nil; i++ {
			if len(page[i].data) > 0 {
				err = visit(page[i])
			} else if page[i].version == 0 && kind != kindTask { // no other is ever deleted
				err = errBehind
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *export) marks() error {
	return e.all(kindMark, func(m stored) error {
		found, err := decode[mark](m.data)
		if err != nil {
			return err
		}
		return e.visit(store.MarkRecord(*found))
	})
}

// content exports a letter's body first, if that is shared and new.
func (e *export) content(l *letter) (store.Content, error) {
	if l.shared != "" && e.bodies[l.shared] == 0 {
		content, err := e.Store.content(&letter{size: l.size, shared: l.shared})
		if err == nil {
			e.bodies[l.shared] = uint64(len(e.bodies) + 1)
			err = e.visit(store.BodyRecord{ID: e.bodies[l.shared], Body: content})
		}
		if err != nil {
			return store.Content{}, err
		}
	}
	return store.Content{Shared: e.bodies[l.shared], Inline: l.inline, Tail: l.tail}, nil
}

func (e *export) tasks() error {
	return e.all(kindTask, func(m stored) error {
		found, err := decode[taskRecord](m.data)
		if err != nil {
			return err
		}
		return e.task(&found.Task)
	})
}

// remnants come after tasks, so that one which is evicted meanwhile is there in one form.
func (e *export) remnants() error {
	var found []*remnant
	e.look(func(v *view) { found = slices.Collect(maps.Values(v.remnants)) })
	for _, r := range found {
		if err := e.visit(store.RemnantRecord{Remnant: store.Remnant(*r)}); err != nil {
			return err
		}
	}
	return nil
}

func (e *export) task(k *task.Task) error {
	if k.Transit {
		return e.visit(store.TaskRecord{Task: k})
	}
	if last, err := e.get(e.open, eventKey(k.ID, k.Events)); err != nil || len(last.data) == 0 && k.State.Final() { // it is being dropped
		return err
	}
	if err := e.visit(store.TaskRecord{Task: k}); err != nil {
		return err
	}
	return e.events(k.ID, 0, k.Events, func(logged *event) (_ bool, err error) {
		r := store.EventRecord{Event: logged.Event, Key: logged.key}
		copy(r.Digest[:], logged.digest)
		if r.Content, err = e.content(&logged.letter); err != nil {
			return false, err
		}
		return true, e.visit(r)
	})
}

func (e *export) dead() error {
	last := e.follower.progress.Load().version
	return e.deadLetters(e.nextChecked, e.lastDead, func(id uint64, d *deadLetter, orphan bool) (bool, error) {
		if id > last {
			return false, nil
		}
		content, err := e.content(&d.letter)
		if e.lastDead = id; errors.Is(err, errGone) { // which is true only if it has gone too
			again, err := e.nextChecked(e.open, kindDead, id-1)
			if again.version == id {
				err = errBehind
			}
			return true, err
		} else if err != nil {
			return false, err
		}
		return true, e.visit(store.DeadRecord{
			ID: id, Queue: d.queue, Content: content, Accepted: d.accepted, Deadline: d.deadline, Died: d.died, Refusals: d.refusals, Reason: d.reason, Orphan: orphan,
		})
	})
}

// lateMail comes after the dead letters, whose IDs it continues.
func (e *export) lateMail() error {
	for i, d := range e.late {
		d.ID = e.lastDead + uint64(i) + 1
		if err := e.visit(d); err != nil {
			return err
		}
	}
	return nil
}

func (e *export) mail() error {
	return e.all(kindTail, func(m stored) error {
		found, err := decode[tail](m.data)
		if err != nil {
			return err
		}
		_, tokens := splitKey(m.key)
		return e.queue(queueIn(tokens), *found)
	})
}

// queue exports the mail up to a tail. It begins with the view's place, since an old one
// only has more mail waiting.
func (e *export) queue(q store.Queue, end tail) error {
	r, after := e.newReading(q, false), uint64(0)
	for r.ends.tail = end; ; {
		err := r.letters(after, func(seq uint64, l *letter) (_ bool, err error) {
			m := r.ends.place.mail(store.Ref{Seq: seq}, l.accepted, l.deadline)
			record := store.MailRecord{Queue: q, Accepted: m.Accepted, Deadline: m.Deadline, Refusals: m.Refusals}
			if !m.Unseen {
				record.NotBefore = m.NotBefore
			}
			if record.Content, err = e.content(l); err != nil {
				return false, err
			}
			if after = seq; l.admitted.endedBy(r.now) {
				e.late = append(e.late, store.DeadRecord{
					Queue: q, Content: record.Content, Accepted: m.Accepted, Deadline: m.Deadline, Died: time.Now(), Refusals: m.Refusals, Reason: store.Orphaned, Orphan: true,
				})
				return true, nil
			}
			return true, e.visit(record)
		})
		if !errors.Is(err, errGone) {
			return err
		}
		missed := r.next(after + 1)
		if r.ends.place, err = e.placeOf(e.ctx, q); err != nil {
			return err
		} else if r.next(after+1) == missed {
			return errDamaged
		}
	}
}

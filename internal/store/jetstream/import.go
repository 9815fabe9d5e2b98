package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// Import is the [store.Importer] of the store that the options describe.
func (o Options) Import(ctx context.Context, records iter.Seq2[store.Record, error]) error {
	if err := o.importAll(ctx, records); err != nil {
		return fmt.Errorf("restoring into the stream %s at %s: %w", o.Prefix, o.URLs, err)
	}
	return nil
}

func (o Options) importAll(ctx context.Context, records iter.Seq2[store.Record, error]) error {
	next, stop := iter.Pull2(records)
	defer stop()
	config := streamConfig(o.Prefix, o.Copies)
	s, err := open(ctx, o, config, true)
	if err != nil {
		return err
	}
	var r store.Record
	var more bool
	if err = s.checkEmpty(ctx); err == nil {
		r, err, more = next()
	}
	if err == nil { // the first record may have been long in coming
		err = s.checkEmpty(ctx)
	}
	if err != nil {
		return errors.Join(err, s.Close())
	}
	values, err := s.Values("")
	if err != nil {
		return errors.Join(err, s.Close())
	}
	delete(values, store.UptimeKey)
	// The stream keeps what an operator has set, such as its placement.
	metadata := config.Metadata
	config, metadata[metaImporting] = s.config, "true"
	config.Metadata = metadata
	s.halt()
	err = s.api.DeleteStream(ctx, o.Prefix)
	if s.conn.Close(); err != nil {
		return err
	}
	if s, err = open(ctx, o, config, true); err != nil {
		return err
	}
	defer s.Close() //nolint:errcheck // it has no error to return
	if s.Origin() != metadata[metaOrigin] {
		return store.ErrInUse
	}
	i := importing{Store: s, ctx: ctx, bodies: map[uint64]letter{}}
	for name, value := range values {
		i.steps = append(i.steps, func(t *txn) { t.setValue(&keyedValue{name, value}) })
	}
	if err := i.flush(); err != nil {
		return err
	}
	for ; more; r, err, more = next() {
		if err == nil {
			err = i.add(r)
		}
		if err != nil {
			return err
		}
	}
	if err := i.flush(); err != nil {
		return err
	}
	s.letGo(0, slices.AppendSeq(i.large, maps.Values(i.bodies)))
	if err := s.Sync(ctx); err != nil {
		return err
	}
	delete(metadata, metaImporting)
	_, err = s.api.UpdateStream(ctx, config)
	return err
}

// checkEmpty waits until any other session has either beaten or been ended.
func (s *Store) checkEmpty(ctx context.Context) error {
	self, beats := s.session(), map[string]uint64{}
	for others := true; others; {
		var beaten bool
		others = false
		s.look(func(v *view) {
			for session := range v.members {
				if session != self {
					last := v.belongings[session][key(kindBeat, session)]
					beats[session] = cmp.Or(beats[session], last)
					others, beaten = true, beaten || last > beats[session]
				}
			}
		})
		if beaten {
			return store.ErrInUse
		} else if others && !pause(ctx, retryPause) {
			return ctx.Err()
		} else if err := s.down(); err != nil {
			return err
		}
	}
	if s.config.Metadata[metaImporting] != "" {
		return nil
	}
	queues, err := s.Queues()
	filled := len(queues) > 0
	s.look(func(v *view) { filled = filled || len(v.tasks.byHash)+len(v.remnants) > 0 })
	for _, kind := range []string{kindDead, kindMark, kindSeen} {
		m, nextErr := s.next(s.open, kind, 0)
		filled, err = filled || m.version != 0, cmp.Or(err, nextErr)
	}
	if filled {
		return store.ErrNotEmpty
	}
	return err
}

// An importing gathers a step for each record, and stores them a batch or so at a time.
type importing struct {
	*Store
	ctx    context.Context
	bodies map[uint64]letter
	large  []letter // that came inline, and are too large for that here
	task   string
	seated bool // a seat is among the steps
	steps  []func(*txn)
	size   int
}

func (i *importing) flush() error {
	steps := i.steps
	i.steps, i.size, i.seated = nil, 0, false
	return i.await(i.ctx, 0, len(steps), func(t *txn, n int) { steps[n](t) })
}

func (i *importing) add(r store.Record) error {
	// Steps take tenures from the view, so seats must be there first.
	if _, seat := r.(store.SeatRecord); i.seated && !seat || len(i.steps) >= 4*fullBatch || i.size >= fullBatchSize {
		if err := i.flush(); err != nil {
			return err
		}
	}
	step, err := i.step(r)
	if step != nil {
		i.steps = append(i.steps, step)
	}
	return err
}

func (i *importing) letter(c store.Content, accepted, deadline time.Time) (l letter, err error) {
	l, found := i.bodies[c.Shared]
	if c.Shared == 0 {
		if l, err = i.newLetter(i.ctx, c.Inline, 1); l.shared != "" {
			i.large = append(i.large, l)
		}
	} else if !found {
		err = errors.New("a record comes before its body")
	}
	l.tail, l.accepted, l.deadline, i.size = c.Tail, accepted, deadline, i.size+len(l.inline)+len(c.Tail)
	return l, err
}

func (i *importing) step(next store.Record) (_ func(*txn), err error) {
	put := func(kind string, agent uai.ID, r record, size int) func(*txn) {
		i.size += size
		return func(t *txn) { t.putSized(key(kind, agent), r, size) }
	}
	switch r := next.(type) {
	case store.SeatRecord:
		i.seated = true
		return put(kindSeat, r.Agent, &seat{Seat: r.Seat}, 0), nil
	case store.CardRecord:
		return put(kindCard, r.Agent, new(value(r.Card)), len(r.Card)), nil
	case store.DeclarationRecord:
		return put(kindDeclared, r.Agent, new(declaration(r.Declaration)), len(r.Capabilities)), nil
	case store.ValueRecord:
		i.size += len(r.Value)
		return func(t *txn) { t.setValue(new(keyedValue(r))) }, nil
	case store.BodyRecord:
		i.bodies[r.ID], err = i.upload(i.ctx, r.Body)
		return nil, err
	case store.MailRecord:
		l, err := i.letter(r.Content, r.Accepted, r.Deadline)
		return func(t *txn) { t.restoreMail(&r, l) }, err
	case store.DeadRecord:
		l, err := i.letter(r.Content, r.Accepted, r.Deadline)
		return func(t *txn) {
			t.addDead(&deadLetter{queue: r.Queue, died: r.Died, refusals: r.Refusals, reason: r.Reason, orphan: r.Orphan, letter: l})
			t.use(&l, +1)
		}, err
	case store.TaskRecord:
		i.task, i.size = r.ID, i.size+int(r.Extras())
		return func(t *txn) { t.saveTask(nil, r.Task) }, nil
	case store.EventRecord:
		id := i.task
		l, err := i.letter(r.Content, r.Time, time.Time{})
		return func(t *txn) { t.log(id, &event{r.Event, r.Key, r.Digest[:], l}) }, err
	case store.ResendRecord:
		return func(t *txn) {
			seen := &resend{r.Queue, keyTenures(t.view.seats, r.Queue), r.Key, r.Accepted, r.Digest[:]}
			if left := t.limits.Deduplication - t.now.Sub(r.Accepted); left > 0 {
				t.put(seen.subject(), seen).ttl = left
			}
		}, nil
	case store.RemnantRecord:
		i.size += len(r.Value)
		return func(t *txn) { t.keepRemnant(r.Remnant) }, nil
	case store.MarkRecord:
		return func(t *txn) { t.put(markKey(r.Source), new(mark(r))) }, nil
	}
	return nil, fmt.Errorf("this store keeps no %T", next)
}

// restoreMail forgets the refusals of a queue beyond those that a place has room for.
func (t *txn) restoreMail(r *store.MailRecord, l letter) {
	l.admitted = t.view.tenures(r.Queue)
	seq := t.enqueue(r.Queue, l)
	if e := t.queue(r.Queue); (r.Refusals > 0 || !r.NotBefore.IsZero()) && len(e.place.refused) < maxOut {
		t.place(r.Queue).setRefusal(refusal{span{seq, seq}, r.Refusals, r.NotBefore, l.accepted, l.deadline, false})
	}
}

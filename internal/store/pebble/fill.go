package pebble

import (
	"cmp"
	"fmt"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// A filler writes exported records into an empty database, with all that indexes and
// counts them.
type filler struct {
	engine  *engine
	options Options
	txn     *txn // the batch that is being filled; the importer commits the last one

	period uint64                 // the period of tableSeen that all resend keys go into
	bodies map[uint64]*sharedBody // by their IDs in the export
	heirs  map[uai.ID]bool        // agents that have a dead letter which must not become an orphan
	task   string                 // the ID of the task whose events come next
}

type sharedBody struct {
	number, uses uint64
	size         int
}

// write applies a change, and commits when the batch is full.
func (f *filler) write(change func(*txn)) error {
	change(f.txn)
	if f.txn.err == nil && f.txn.batch.Len() < fullBatch && len(f.txn.tasks) < maxWaitingWrites {
		return nil
	}
	err := f.txn.commit()
	f.txn = newTxn(f.engine, f.options)
	return err
}

func (f *filler) add(exported store.Record) error {
	return f.write(func(t *txn) {
		switch r := exported.(type) {
		case store.RegistrationRecord:
			t.registrations[r.Agent] = registrationRecord{Registration: r.Registration}
		case store.CardRecord:
			t.put(key(tableCard, uint64(r.Agent)), r.Card)
		case store.DeclarationRecord:
			t.declare(r.Agent, r.Declaration)
		case store.ValueRecord:
			t.put(valueKey(r.Key), r.Value)
		case store.BodyRecord:
			f.bodies[r.ID] = &sharedBody{number: t.next(), size: len(r.Body)}
			t.put(key(tableBody, t.seq), r.Body)
		case store.MailRecord:
			mail := f.record(r.Content)
			mail.accepted, mail.deadline, mail.notBefore, mail.refusals = r.Accepted, r.Deadline, r.NotBefore, r.Refusals
			t.enqueue(r.Queue, &mail)
		case store.DeadRecord:
			f.addDead(t, &r)
		case store.TaskRecord:
			f.task = r.ID
			t.saveTask(r.ID, nil, r.Task)
		case store.EventRecord:
			e := eventRecord{r.Event, r.Key, f.record(r.Content)}
			e.accepted = r.Time
			t.put(taskKey(tableEvent, f.task, r.Number), e.append(nil))
			t.put(stepKey(f.task, r.Role, r.Key), r.Digest[:])
		case store.PackRecord:
			t.put(taskKey(tableEvent, f.task, r.Last), encodePack(r.Pack))
		case store.ResendRecord:
			t.put(t.seenKey(f.period, r.Queue, &store.Entry{Key: r.Key}), append(appendNumbers(nil, nanos(r.Accepted)), r.Digest[:]...))
		case store.RemnantRecord:
			t.keepRemnant(r.Remnant)
		case store.HighWaterRecord:
			t.put(markKey(r.Source), encodePosition(r.Position))
		default:
			t.fail(fmt.Errorf("it has no place for a %T", r))
		}
	})
}

func (f *filler) record(c store.Content) record {
	if c.Shared == 0 {
		return record{size: len(c.Inline), inline: c.Inline, tail: c.Tail}
	}
	body := f.bodies[c.Shared]
	body.uses++
	return record{size: body.size, shared: body.number, tail: c.Tail}
}

// addDead writes a dead letter under its exported ID. A dead letter is an orphan if it is older than the generation of one of
// its two agents. So for an orphan that generation is made to begin after it, unless that would orphan another.
func (f *filler) addDead(t *txn, r *store.DeadRecord) {
	d := deadRecord{r.Queue, r.Died, r.Reason, f.record(r.Content)}
	d.accepted, d.deadline, d.refusals = r.Accepted, r.Deadline, r.Refusals
	t.seq = max(t.seq, r.ID)
	t.put(key(tableDead, r.ID), d.append(nil))
	if !r.Orphan {
		f.heirs[r.Sender], f.heirs[r.Receiver] = true, true
		t.account(r.Queue, 0, d.charge())
		return
	}
	for _, end := range []uai.ID{r.Sender, r.Receiver} {
		if registration := t.registrations[end]; registration.Generation > 0 && !f.heirs[end] {
			registration.since = r.ID
			t.registrations[end] = registration
		}
	}
	if !t.registrations.orphan(r.ID, r.Queue) {
		t.fail(fmt.Errorf("dead letter %d is an orphan, but neither of its agents has left since", r.ID))
	}
}

// finish writes the counters and registrations that depend on all the records together.
func (f *filler) finish() (err error) {
	for id, registration := range f.engine.registrations {
		err = cmp.Or(err, f.write(func(t *txn) { t.put(key(tableRegistration, uint64(id)), registration.append(nil)) }))
	}
	for _, body := range f.bodies {
		err = cmp.Or(err, f.write(func(t *txn) {
			if body.uses == 0 {
				t.delete(key(tableBody, body.number), body.size)
			} else {
				t.put(key(tableBodyUses, body.number), appendNumbers(nil, body.uses))
			}
		}))
	}
	return err
}

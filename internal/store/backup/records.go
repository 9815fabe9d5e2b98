package backup

import (
	"errors"
	"fmt"
	"io"
	"reflect"

	"github.com/go-json-experiment/json"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
)

// This file is format 2: the letter of each kind of record, its fields, and the order that records
// must come in. A record is written as the first kind of its type.

var kinds = []kind{
	kindOf('S', func(c coder, r *store.RegistrationRecord) {
		codeRegistration(c, r)
		encoded := r.Encode()
		c.bytes(&encoded)
		var err error
		if r.Details, err = store.DecodeDetails(encoded); err != nil {
			c.malformed("a seat is not as this gateway knows them")
		}
	}),
	kindOf('s', codeRegistration), // a registration without details, as format 1 has it
	kindOf('v', func(c coder, r *store.ValueRecord) {
		text(c, &r.Key)
		c.bytes(&r.Value)
	}),
	kindOf('c', func(c coder, r *store.CardRecord) {
		number(c, &r.Agent)
		c.bytes(&r.Card)
	}),
	kindOf('a', func(c coder, r *store.DeclarationRecord) {
		number(c, &r.Agent)
		c.bytes(&r.Capabilities)
		number(c, &r.MaxEnvelope)
	}),
	kindOf('b', func(c coder, r *store.BodyRecord) {
		number(c, &r.ID)
		c.bytes(&r.Body)
	}),
	kindOf('m', func(c coder, r *store.MailRecord) {
		codeQueue(c, &r.Queue)
		codeContent(c, &r.Content)
		instant(c, &r.Accepted)
		instant(c, &r.Deadline)
		instant(c, &r.NotBefore)
		number(c, &r.Refusals)
	}),
	kindOf('d', func(c coder, r *store.DeadRecord) {
		number(c, &r.ID)
		codeQueue(c, &r.Queue)
		codeContent(c, &r.Content)
		instant(c, &r.Accepted)
		instant(c, &r.Deadline)
		instant(c, &r.Died)
		number(c, &r.Refusals)
		text(c, &r.Reason)
		flag(c, &r.Orphan)
	}),
	kindOf('t', codeTask),
	kindOf('e', func(c coder, r *store.EventRecord) {
		number(c, &r.Number)
		number(c, &r.Role)
		number(c, &r.State)
		instant(c, &r.Time)
		flag(c, &r.News)
		codeContent(c, &r.Content)
		text(c, &r.Key)
		fixed(c, r.Digest[:])
	}),
	kindOf('k', func(c coder, r *store.PackRecord) {
		number(c, &r.First)
		number(c, &r.Last)
		c.bytes(&r.Body)
	}),
	kindOf('r', func(c coder, r *store.ResendRecord) {
		codeQueue(c, &r.Queue)
		text(c, &r.Key)
		fixed(c, r.Digest[:])
		instant(c, &r.Accepted)
	}),
	kindOf('l', func(c coder, r *store.RemnantRecord) {
		number(c, &r.Agent)
		number(c, &r.Owner)
		fixed(c, r.Hash[:])
		instant(c, &r.Ended)
		c.bytes(&r.Value)
	}),
	kindOf('p', func(c coder, r *store.HighWaterRecord) {
		text(c, &r.Peer)
		codeQueue(c, &r.Queue)
		text(c, &r.Origin)
		number(c, &r.Seq)
		instant(c, &r.Accepted)
	}),
}

func codeHeader(c coder, h *Header) {
	text(c, &h.Gateway)
	instant(c, &h.Taken)
	jwks := h.HopKeys.JWKS()
	c.bytes(&jwks)
	h.HopKeys, _ = provenance.ParseKeys(jwks) // a header may have no keys
}

func codeRegistration(c coder, r *store.RegistrationRecord) {
	number(c, &r.Agent)
	text(c, &r.Name)
	number(c, &r.Generation)
	flag(c, &r.Leaving)
}

func codeQueue(c coder, q *store.Queue) {
	number(c, &q.Receiver)
	number(c, &q.Sender)
}

func codeContent(c coder, content *store.Content) {
	number(c, &content.Shared)
	if content.Shared == 0 {
		c.bytes(&content.Inline)
	}
	c.bytes(&content.Tail)
}

func codeTask(c coder, r *store.TaskRecord) {
	var encoded []byte
	var err error
	if r.Task != nil {
		encoded, err = json.Marshal(r.Task)
		c.bytes(&encoded)
	} else {
		c.bytes(&encoded)
		err = json.Unmarshal(encoded, &r.Task, json.RejectUnknownMembers(true))
	}
	if err != nil || r.Task == nil { // the error could quote a webhook's credentials
		c.malformed("a task is not as this gateway knows them")
	}
}

type kind struct {
	letter byte
	of     reflect.Type
	code   func(coder, store.Record) store.Record // writes a record, or reads one if it is given nil
}

func kindOf[R store.Record](letter byte, code func(coder, *R)) kind {
	return kind{letter, reflect.TypeFor[R](), func(c coder, record store.Record) store.Record {
		r, _ := record.(R)
		code(c, &r)
		return r
	}}
}

func (e *encoder) record(r store.Record) error {
	for _, k := range kinds {
		if k.of == reflect.TypeOf(r) {
			number(e, &k.letter)
			k.code(e, r)
			return e.err
		}
	}
	return fmt.Errorf("a backup has no place for a %T", r)
}

// record decodes the next record, or returns nil at the end of the backup.
func (d *decoder) record() (store.Record, error) {
	letter, err := d.from.ReadByte()
	if errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for _, k := range kinds {
		if k.letter == letter {
			r := k.code(d, nil)
			return r, d.err
		}
	}
	return nil, fmt.Errorf("%w: it has a record of the unknown kind %d", ErrDamaged, letter)
}

// An order holds records to the rules of [store.Record], both when they are written and
// when they are read, so that what was backed up can be restored.
type order struct {
	pastRegistrations bool
	bodies            map[uint64]bool
	deadLetter        uint64
	task              string
	event             uint64 // the number of the last event read of that task
	events, packed    uint64 // as that task has them
}

func newOrder() *order { return &order{bodies: map[uint64]bool{}} }

func (o *order) next(record store.Record) error {
	_, isRegistration := record.(store.RegistrationRecord)
	if isRegistration && o.pastRegistrations {
		return errors.New("a seat follows other records")
	}
	o.pastRegistrations = !isRegistration
	switch r := record.(type) {
	case store.BodyRecord:
		if r.ID == 0 || o.bodies[r.ID] {
			return fmt.Errorf("a body has the ID %d, which is not free", r.ID)
		}
		o.bodies[r.ID] = true
		return nil
	case store.EventRecord:
		o.event++
		if r.Number != o.event || o.event > o.events {
			return fmt.Errorf("event %d is out of place in task %q", r.Number, o.task)
		}
		return o.has(r.Content)
	case store.PackRecord:
		if r.First != o.event+1 || r.Last <= r.First || r.Last-r.First >= store.MaxPacked || r.Last > min(o.packed, o.events) {
			return fmt.Errorf("the pack of events %d to %d is out of place in task %q", r.First, r.Last, o.task)
		}
		o.event = r.Last
		return nil
	}
	if err := o.end(); err != nil {
		return err
	}
	switch r := record.(type) {
	case store.MailRecord:
		return o.has(r.Content)
	case store.DeadRecord:
		if r.ID <= o.deadLetter || r.ID >= 1<<62 {
			return fmt.Errorf("dead letter %d is out of place", r.ID)
		}
		o.deadLetter = r.ID
		return o.has(r.Content)
	case store.TaskRecord:
		if len(r.ID) != task.IDSize {
			return errors.New("a task's ID has the wrong length")
		}
		if r.Packed > r.Events {
			return fmt.Errorf("task %q is packed past its end", r.ID)
		}
		o.task, o.event, o.events, o.packed = r.ID, 0, r.Events, r.Packed
		if r.Transit {
			o.events = 0
		}
	}
	return nil
}

func (o *order) has(c store.Content) error {
	if c.Shared != 0 && !o.bodies[c.Shared] {
		return fmt.Errorf("body %d is missing", c.Shared)
	}
	return nil
}

// end is called after the last record, and fails if that left a task's log incomplete.
func (o *order) end() error {
	if o.event < o.events {
		return fmt.Errorf("task %q has %d of its %d events", o.task, o.event, o.events)
	}
	return nil
}

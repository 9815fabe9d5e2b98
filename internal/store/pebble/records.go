package pebble

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file is format 4, with tasks.go, packs.go, taskroom.go, runs.go and seen.go. A key is a table's letter and then numbers, and a value
// is numbers and then bytes. A number takes 8 bytes, most significant first. A
// time is nanoseconds since 1970, or 0 for none.
const (
	tableDeclaration = 'a' // agent → largest envelope, capability message
	tableBody        = 'b' // body → its bytes
	tableBodyUses    = 'c' // body → how many records point at it
	tableSeen        = 'd' // period's start, sender, receiver, key, 0xfe and their generations unless both are 0 → time, digest
	// or a run of them: period's start, 2^64-1, sender, receiver, last key → time, and for each: length, key, digest
	tableDeadline     = 'e' // sender, time, receiver, seq → nothing
	tableTaskCount    = 'f' // scope (16 bytes), state → how many tasks
	tableEvent        = 'g' // task (36 bytes), number → role, state, 1 if news, length of key, key, record; or a pack: 2^64-1, first number, body
	tableRemnant      = 'h' // agent, owner, hash (16 bytes) → time, value
	tableRemnantAge   = 'j' // time, agent, owner, hash → size, room (16 bytes)
	tableRemnantSize  = 'R' // room (16 bytes) → the sum of those sizes
	tableOpenUsage    = 'q' // a room, as in tableTaskUsage → bytes of its open tasks
	tableSpentUsage   = 'y' // a room → bytes of its spent tasks
	tableSpent        = 'z' // length of a room, the room, time, task → its bytes
	tableTaskIdle     = 'i' // 1 if final, time, task → nothing
	tableStep         = 'k' // task, role, key → digest
	tableTaskList     = 'l' // scope, state, time subtracted from 2^64-1, task → nothing
	tableRegistration = 'n' // agent → generation, last number of the generation before, 1 if leaving, name, a zero byte, details as JSON
	tableTaskAuth     = 'A' // agent, generation, task → nothing
	tableTaskOwes     = 'o' // task → nothing
	tableValue        = 'p' // key → value
	tableCard         = 'r' // agent → its card, as protobuf
	tableTask         = 't' // task → the number that it was written under, JSON
	tableTaskUsage    = 'v' // agent, owner, their generations unless both are 0; or agent, 20000, generation, peer → bytes of logs
	tableMail         = 'm' // receiver, sender, last seq → 2^64-1, and for each piece: seq, length, record
	tableSeq          = 's' // → the last number given to mail, a body, a dead letter or a task; the store's origin
	tableUsage        = 'u' // receiver, sender → bytes of mail, bytes of dead letters
	tableMark         = 'w' // receiver, sender, peer → seq, time, origin
	tableDead         = 'x' // ID → receiver, sender, time, length of reason, reason, record
)

var errDamaged = errors.New("a stored record is damaged")

func key(table byte, numbers ...uint64) []byte {
	return appendNumbers(append(make([]byte, 0, 1+8*len(numbers)), table), numbers...)
}

func queueKey(table byte, q store.Queue) []byte {
	return key(table, uint64(q.Receiver), uint64(q.Sender))
}

func mailKey(r store.Ref) []byte {
	return key(tableMail, uint64(r.Receiver), uint64(r.Sender), r.Seq)
}

// mailEnd returns a key above all the mail of a queue.
func mailEnd(q store.Queue) []byte { return key(tableMail, uint64(q.Receiver), uint64(q.Sender)+1) }

func deadlineKey(d store.Due) []byte {
	return key(tableDeadline, uint64(d.Sender), nanos(d.Deadline), uint64(d.Receiver), d.Seq)
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return b
}

// fields reads a key or a value from its start, and remembers if it ran short.
type fields struct {
	rest []byte
	err  error
}

func (f *fields) number() uint64 {
	if b := f.bytes(8); f.err == nil {
		return binary.BigEndian.Uint64(b)
	}
	return 0
}

func (f *fields) bytes(n uint64) (b []byte) {
	if uint64(len(f.rest)) < n {
		f.err = errDamaged
		return nil
	}
	b, f.rest = f.rest[:n], f.rest[n:]
	return b
}

func (f *fields) queue() store.Queue {
	return store.Queue{Receiver: uai.ID(f.number()), Sender: uai.ID(f.number())}
}

func (f *fields) time() time.Time { return fromNanos(f.number()) }

func fromNanos(n uint64) time.Time {
	if n != 0 {
		return time.Unix(0, int64(n))
	}
	return time.Time{}
}

func nanos(t time.Time) uint64 {
	if t.IsZero() {
		return 0
	}
	return uint64(t.Sub(time.Unix(0, 0))) // Sub saturates in the year 2262, where UnixNano would wrap
}

// A record is one copy of an entry, in the order of its fields.
type record struct {
	accepted  time.Time
	notBefore time.Time
	refusals  int
	size      int    // the length of the body
	shared    uint64 // the body's number in tableBody, or 0 if it is inline
	inline    []byte
	deadline  time.Time
	tail      []byte

	// These are for the handoff, and are not stored.
	body  []byte // a shared body, if it is at hand
	spare bool   // as in [store.Entry], until one copy has used the capacity
}

func (r *record) append(b []byte) []byte {
	b = appendNumbers(b, nanos(r.accepted), nanos(r.notBefore), uint64(r.refusals), uint64(r.size), r.shared)
	return append(appendNumbers(append(b, r.inline...), nanos(r.deadline)), r.tail...)
}

func (f *fields) record() record {
	r := record{accepted: f.time(), notBefore: f.time(), refusals: int(f.number()), size: int(f.number()), shared: f.number()}
	if r.shared == 0 {
		r.inline = f.bytes(uint64(r.size))
	}
	r.deadline = f.time()
	r.tail = f.rest
	return r
}

// charge returns what the record counts for against the limits.
func (r *record) charge() int64 { return int64(r.size+len(r.tail)) + store.Overhead }

// A deadRecord is a record and how it died.
type deadRecord struct {
	queue  store.Queue
	died   time.Time
	reason string
	record
}

func (d *deadRecord) append(b []byte) []byte {
	b = appendNumbers(b, uint64(d.queue.Receiver), uint64(d.queue.Sender), nanos(d.died), uint64(len(d.reason)))
	return d.record.append(append(b, d.reason...))
}

func (f *fields) deadRecord() deadRecord {
	return deadRecord{queue: f.queue(), died: f.time(), reason: string(f.bytes(f.number())), record: f.record()}
}

// An eventRecord is a record in a task's log.
type eventRecord struct {
	task.Event
	key string
	record
}

func (e *eventRecord) append(b []byte) []byte {
	b = appendNumbers(b, uint64(e.Role), uint64(e.State), bit(e.News), uint64(len(e.key)))
	return e.record.append(append(b, e.key...))
}

func (f *fields) eventRecord() (e eventRecord) {
	e.Role, e.State, e.News = task.Role(f.number()), provenance.TaskState(f.number()), f.number() == 1
	e.key, e.record = string(f.bytes(f.number())), f.record()
	e.Time = e.accepted
	return e
}

// bit returns the number that a flag is stored as.
func bit(flag bool) uint64 {
	if flag {
		return 1
	}
	return 0
}

package store

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// The errors of an import, and of opening a store whose import did not finish.
var (
	ErrNotEmpty   = errors.New("it is not empty")
	ErrInUse      = errors.New("a gateway or another restore has it open")
	ErrIncomplete = errors.New(`a restore into it has not finished: run "gateway restore" again`)
)

// An Exporter is the part of a store that a backup reads.
type Exporter interface {
	// Export hands visit all that the store holds at one moment, and stops at its first error. It
	// needs little memory, and holds up nobody however long visit takes.
	Export(ctx context.Context, visit func(Record) error) error
}

// An Importer fills one store, which nobody has open, with what any store has exported.
// No limit applies, and what it has written survives a power cut once it returns nil.
//
// Before it asks for a record it refuses a store that is in use, or that has mail, dead
// letters, tasks, remnants, high-water marks or keys of resends. It changes nothing until it has read the first record,
// or found that there is none. Then it deletes what the store had, such as its origin and the registrations of a
// gateway that was only started, but not its values: no restore may undo a revocation. From then until the import
// succeeds, opening the store fails with ErrIncomplete, and the next import takes it as empty.
type Importer func(ctx context.Context, records iter.Seq2[Record, error]) error

// A Record is one thing that a store holds, as one of the types below. Whoever is
// handed one may keep it. Kinds may mix, but for these rules:
//
//   - Registrations come first.
//   - A body comes once, before the records that share it. There may be none.
//   - Mail comes in its queue's order, and dead letters by rising ID.
//   - A task is followed by all its events and packs, in order, with only bodies between. One in
//     transit has none.
type Record interface{ record() }

// A RegistrationRecord is a registration that was set.
type RegistrationRecord struct {
	Agent uai.ID
	Registration
}

// A CardRecord is an agent's card.
type CardRecord struct {
	Agent uai.ID
	Card  []byte
}

// A DeclarationRecord is an agent's declaration.
type DeclarationRecord struct {
	Agent uai.ID
	Declaration
}

// A ValueRecord is a key and its value, as kept by [Values].
type ValueRecord struct {
	Key   string
	Value []byte
}

// A BodyRecord is a body that mail, dead letters and events may share.
type BodyRecord struct {
	ID   uint64 // above 0; it means nothing outside one export
	Body []byte
}

// Content is a body and the tail that follows it.
type Content struct {
	Shared uint64 // the ID of a BodyRecord, or 0
	Inline []byte // the body, if Shared is 0
	Tail   []byte
}

// A MailRecord is waiting mail. Its new store gives it a new Seq.
type MailRecord struct {
	Queue
	Content
	Accepted, Deadline, NotBefore time.Time
	Refusals                      int
}

// A DeadRecord is a dead letter.
type DeadRecord struct {
	ID uint64 // below 2^62
	Queue
	Content
	Accepted, Deadline, Died time.Time
	Refusals                 int
	Reason                   string
	Orphan                   bool
}

// A TaskRecord is a task with its notes and webhooks.
type TaskRecord struct{ *task.Task }

// An EventRecord is the next event of the last task, and the key of its entry.
type EventRecord struct {
	task.Event
	Content
	Key    string
	Digest ShortDigest
}

// A PackRecord stands for the next few events of the last task.
type PackRecord struct{ Pack }

// A ResendRecord is the key by which a resend of an entry outside any task is recognized. Keys of
// earlier generations are left out. Its new store knows it for at least the rest of its window. If a key comes
// twice, the later counts.
type ResendRecord struct {
	Queue
	Key      string
	Digest   ShortDigest
	Accepted time.Time
}

// A RemnantRecord is what is left of an evicted task.
type RemnantRecord struct{ Remnant }

// A HighWaterRecord is the position of the last mail that was stored of a peer's queue.
type HighWaterRecord struct {
	Source
	Position
}

// A ShortDigest is the start of an entry's Digest, and all that a store may compare.
type ShortDigest [16]byte

func (RegistrationRecord) record() {}
func (CardRecord) record()         {}
func (DeclarationRecord) record()  {}
func (ValueRecord) record()        {}
func (BodyRecord) record()         {}
func (MailRecord) record()         {}
func (DeadRecord) record()         {}
func (TaskRecord) record()         {}
func (EventRecord) record()        {}
func (PackRecord) record()         {}
func (ResendRecord) record()       {}
func (RemnantRecord) record()      {}
func (HighWaterRecord) record()    {}

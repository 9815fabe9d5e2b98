// Package store is the contract between the gateway and whatever keeps its mail.
// Package storetest checks that an engine keeps that contract.
package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/uaigateway/uai-gateway/uai"
)

// ErrUnavailable is returned while a store cannot be used. A store recovers by
// itself. A write that failed may still have taken effect.
var ErrUnavailable = errors.New("the store is unavailable")

// Timeout is how long a caller waits for a store that neither answers nor fails.
const Timeout = 30 * time.Second

// Unavailable returns the refusal that a caller gets when the store fails. It leaves out the cause, which may name files.
func Unavailable() *uai.Error {
	return uai.Errorf(uai.Busy, "Try again later, under the same message ID: the gateway's store is unavailable.")
}

// A Store keeps mailboxes, dead letters, tasks, declarations and cards. It is safe for
// concurrent use. Writes with a context return only once they would survive a power
// cut. An engine may let several processes open one store. Each then reads its own writes at
// once, and the others' mail, tasks and dead letters too; the rest follows within a moment.
type Store interface {
	Delivery
	Coordination
	Tasks
	Remnants
	Registry
	Values
	Exporter
	Surveyor

	// Append stores new mail, which from then on counts as accepted. It returns a result for each copy of each entry,
	// in order. If it fails it may have stored the first few, each whole.
	Append(ctx context.Context, entries []Entry) ([]Result, error)

	// Origin returns a random name that goes with the store's sequence numbers, of at
	// most 64 bytes of ASCII. A store that is filled from a backup gets a new one.
	Origin() string

	// Queues returns the queues that hold mail.
	Queues() ([]Queue, error)

	// Read returns mail in the order of acceptance, whether it is free or out.
	Read(Range) ([]Mail, error)

	// Overdue returns mail whose deadline is not after a time: for each sender the
	// first count pieces that follow after[sender], or from the start if after lacks the sender.
	Overdue(by time.Time, after map[uai.ID]Due, count int) (map[uai.ID][]Due, error)

	// DeadLetters returns dead letters with IDs above after, in order.
	DeadLetters(after uint64, page Page) ([]DeadLetter, error)

	// Replay puts dead letters at the end of their queues as new mail with its old
	// deadline, and Drop deletes them. Both return the IDs that they found, among
	// which Replay counts no orphan.
	Replay(ctx context.Context, ids []uint64) ([]uint64, error)
	Drop(ctx context.Context, ids []uint64) ([]uint64, error)

	// SetLimits holds later writes to other limits. What is stored stays.
	SetLimits(Limits)

	// Err returns why the store is unavailable, or nil.
	Err() error

	// Close finishes the writes that were asked for.
	Close() error
}

// Limits are what a store enforces as it appends.
type Limits struct {
	Mailbox       int64 // bytes of waiting mail for one receiver
	Share         int64 // bytes of one sender's mail and dead letters for one receiver
	Task          int64 // bytes of one task's log
	Tasks         int64 // bytes of the logs of one agent's tasks with another
	Remnants      int64 // bytes of the remnants of those tasks; beyond it no new task is opened
	Deduplication time.Duration
}

// Overhead is what each copy counts for on top of its body and tail, in bytes.
const Overhead = 64

// A Queue is one sender's part of one receiver's mailbox.
type Queue struct{ Receiver, Sender uai.ID }

// A Ref names a piece of mail. Seq is above 0, rises within a queue, and is not
// used again.
type Ref struct {
	Queue
	Seq uint64
}

// An Entry is a body to store for one or more different receivers.
type Entry struct {
	Sender   uai.ID
	Body     []byte
	Copies   []Copy
	Deadline time.Time // or zero; one that is centuries away may be brought nearer

	// Spare lets the store write into the capacity that Body has beyond its length. It can then
	// give out the body with a tail, and need not copy it. The caller must never change Body afterwards.
	Spare bool

	Task *TaskStep  // or nil
	From *Forwarded // or nil

	// Registrations are the ones in force when the entry was admitted, or nil for the store's own. Another process
	// may remove an agent while its mail is on the way, which makes the entry Unregistered.
	Registrations map[uai.ID]Registration

	// Key, unless it is empty, makes a second entry from this sender to one of
	// these receivers a Duplicate, or a Conflict if its Digest differs.
	Key    string
	Digest [sha256.Size]byte

	// ResendOnly asks whether the entry is a Duplicate, and stores nothing. Any
	// other result is New.
	ResendOnly bool
}

// Tails returns where the one hop record of an entry in a task goes: into the task's log, and into each copy.
func (e *Entry) Tails() []*[]byte {
	tails := []*[]byte{&e.Task.Tail}
	for i := range e.Copies {
		tails = append(tails, &e.Copies[i].Tail)
	}
	return tails
}

// A Copy is one receiver's part of an entry.
type Copy struct {
	Receiver uai.ID
	Tail     []byte // follows the body, for this receiver alone
}

// A Result is what Append did with one copy.
type Result uint8

// The results.
const (
	Stored Result = iota
	Duplicate
	Conflict
	MailboxFull
	ShareFull
	ShareDead // the sender's dead letters alone leave no room in its share
	PoolFull  // the senders behind its peer have together filled their [Limits.Pool]
	PoolDead  // the dead letters of those senders alone leave no room in that pool
	TooLarge  // it would not fit even into an empty share
	DiskFull
	New // it is ResendOnly, and is no resend
	NoTask
	Forbidden // by the state of its task
	TaskFull
	TasksFull
	TooManyWebhooks
	Skipped      // an entry that must come before it is not stored; see Forwarded and TaskStep.Follows
	Unregistered // its sender or its receiver was removed after it was admitted
)

// A Page bounds a read. It ends after Count items or once it has Size bytes of
// bodies, so it has at least one item if there is any.
type Page struct {
	Count, Size int

	// Admit, unless it is nil, is asked with the size of each piece of mail or event before
	// its body is read. If it says no, the page ends before that item, and so may be empty.
	Admit func(size int) bool
}

// Admits reports whether the page may have one more body, of this size.
func (p *Page) Admits(size int) bool { return p.Admit == nil || p.Admit(size) }

// A Range selects mail from a queue.
type Range struct {
	Queue
	After uint64
	Page

	// AcceptedBefore, unless it is zero, ends the range at the first mail that
	// is not so old.
	AcceptedBefore time.Time

	// Taken makes [Claim.Read] include the mail that this process has taken.
	Taken bool
}

// Mail is one receiver's copy of an entry.
type Mail struct {
	Ref
	Body      []byte // with its tail
	Accepted  time.Time
	Deadline  time.Time
	Refusals  int
	NotBefore time.Time
	Unseen    bool // as in Settlement

	// Out is set by [Store.Read] where the caller cannot tell from its own claims that the mail is out.
	// Of another process's deliveries it may know only after a second or two.
	Out bool
}

// Due is mail that has a deadline.
type Due struct {
	Ref
	Deadline time.Time
}

// A DeadLetter is mail that was given up on.
type DeadLetter struct {
	ID uint64
	Queue
	Body           []byte
	Accepted, Died time.Time
	Refusals       int
	Reason         string

	// Orphan says that the generation of its sender or its receiver has ended since. It
	// then counts against no share.
	Orphan bool
}

// A Declaration is what an agent last said that it takes.
type Declaration struct {
	Capabilities []byte // a capability message
	MaxEnvelope  int    // 0 for any
}

// UptimeKey is the key of the record of when a gateway was up. It goes with the store's mail, and
// so it is the one value that an import does not keep.
const UptimeKey = "uptime"

// CardStampKey returns the key of the record of when an agent's card last changed. It is deleted when the agent leaves its ID.
func CardStampKey(agent uai.ID) string { return fmt.Sprintf("card/%d/", uint64(agent)) }

// Values is the part of a store that keeps small records by key, such as revoked
// certificates. They are few, each has less than 64 KiB, and none but a [CardStampKey] is ever deleted.
type Values interface {
	// SetValue adds or replaces the value of a key. The value must not be empty.
	SetValue(ctx context.Context, key string, value []byte) error

	// Values returns the values whose keys have a prefix, by their whole keys.
	Values(prefix string) (map[string][]byte, error)
}

package store

import (
	"bytes"
	"cmp"
	"time"

	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file has the rules that every store applies within an append.

// Room returns Stored if there is room for a charge, when its sender's mail and dead
// letters take share bytes of a mailbox that counts as holding mailbox bytes.
func (l Limits) Room(charge, share, mailbox int64) Result {
	switch {
	case charge > l.Share:
		return TooLarge
	case share+charge > l.Share:
		return ShareFull
	case mailbox+charge > l.Mailbox:
		return MailboxFull
	}
	return Stored
}

// A Pool is all that the agents behind one peer have sent to one receiver.
type Pool struct {
	Peer     string
	Receiver uai.ID
}

// Pool returns how many bytes one may have. A peer has any number of senders, so it gets
// one share and half of the rest.
func (l Limits) Pool() int64 { return l.Share + (l.Mailbox-l.Share)/2 }

// PoolRoom returns Stored if there is room for a charge beside a pool's mail and dead letters.
func (l Limits) PoolRoom(charge, pooled int64) Result {
	if pooled+charge > l.Pool() {
		return ShareFull
	}
	return Stored
}

// Judge returns the result for an entry whose key is known with the start of a digest,
// or is unknown if that is nil. Stored means that the key does not decide.
func (e *Entry) Judge(known []byte) Result {
	switch {
	case known != nil && bytes.HasPrefix(e.Digest[:], known):
		return Duplicate
	case e.ResendOnly:
		return New
	case known != nil:
		return Conflict
	}
	return Stored
}

// A Ledger is a store's count of what it holds, in the middle of an append.
type Ledger interface {
	// Room is [Limits.Room] for a queue, and then [Limits.PoolRoom] if its sender is behind a peer.
	Room(q Queue, charge int64) Result

	// TasksHeld returns the sum of [Held] for the tasks between this one's parties, where
	// all owners behind one peer count as one.
	TasksHeld(*task.Task) int64

	// Reserve reports whether the disk has room for more bytes.
	Reserve(size int64) bool
}

// Step works out what an entry makes of its task, which is nil if there is none yet. It
// returns the task and the event to store if the result is Stored.
func (l Limits) Step(e *Entry, before *task.Task, now time.Time, ledger Ledger) (*task.Task, task.Event, Result) {
	s := e.Task
	if before == nil && s.Opens == nil {
		return nil, task.Event{}, NoTask
	}
	after := cmp.Or(before, s.Opens).Clone()
	if s.Webhook != nil && after.SetWebhook(*s.Webhook) != nil {
		return nil, task.Event{}, TooManyWebhooks
	}
	event, allowed := after.Take(s.Step, now)
	if !allowed || s.IfAt != 0 && s.IfAt != event.Number-1 {
		return nil, task.Event{}, Forbidden
	}
	charge, result := int64(len(e.Body)+len(s.Tail))+Overhead, Stored
	after.Size += charge
	if growth := Held(after) - Held(before); growth > 0 {
		result = l.admitStep(e, after, charge, growth, ledger)
	}
	if after.Transit {
		after.Size = 0
	}
	return after, event, result
}

func (l Limits) admitStep(e *Entry, after *task.Task, charge, growth int64, ledger Ledger) Result {
	switch {
	case after.Size > l.Task:
		return TaskFull
	case ledger.TasksHeld(after)+growth > l.TasksFor(e.Task.Role):
		return TasksFull
	}
	for _, c := range e.Copies {
		if result := ledger.Room(Queue{Receiver: c.Receiver, Sender: e.Sender}, charge); result != Stored {
			return result
		}
	}
	if !ledger.Reserve(max(charge, growth)) {
		return DiskFull
	}
	return Stored
}

// Update applies the change of [Tasks.UpdateTask] to a task, which may be nil, and returns
// by how much that has grown.
func (l Limits) Update(t *task.Task, change func(*task.Task) error, ledger Ledger) (growth int64, err error) {
	if t == nil {
		return 0, ErrNoTask
	}
	held := Held(t)
	if err := change(t); err != nil {
		return 0, err
	}
	if growth = Held(t) - held; growth > 0 && (ledger.TasksHeld(t)+growth > l.Tasks || !ledger.Reserve(growth)) {
		return 0, ErrNoRoom
	}
	return growth, nil
}

// Arrive returns the result for a [Forwarded] entry, given its source's mark and whether
// an earlier entry has stopped that. Stored means that neither decides.
func (e *Entry) Arrive(mark *Position, stopped bool) Result {
	switch {
	case mark != nil && mark.Passed(e.From.Position):
		return Duplicate
	case stopped:
		return Skipped
	case e.ResendOnly:
		return New
	}
	return Stored
}

// Effects returns what a burial brings about: the entry that fails its task, or nil, and
// who gets its notice as mail.
func (s *Settlement) Effects() (failure *Entry, told []uai.ID) {
	switch {
	case s.Task != "":
		return &Entry{Sender: uai.Gateway, Body: s.Notice, Task: &TaskStep{ID: s.Task, Step: task.Step{Role: task.ByGateway}}}, s.Abroad
	case s.Notice != nil:
		return nil, []uai.ID{s.Sender}
	}
	return nil, s.Abroad
}

package store

import (
	"bytes"
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file has the rules that every store applies within an append, to resends, tasks and mail from peers.

// Judge decides whether an entry is a resend. It takes the start of the digest that the entry's key was stored with,
// or nil if the key is new. Stored means that the entry is no resend.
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

// JudgeStep is [Entry.Judge] for an entry in a task, and also holds it to [TaskStep.Follows]. The function logged returns
// what Judge takes, for any key in the entry's task and role.
func (e *Entry) JudgeStep(logged func(key string) []byte) Result {
	result := e.Judge(logged(e.Key))
	if result == Stored && e.Task.Follows != "" && logged(e.Task.Follows) == nil {
		return Skipped
	}
	return result
}

// A Ledger is what a store holds, as the rules see it in the middle of a transaction.
type Ledger interface {
	// Task returns the task with an ID, or nil. The caller must not change it.
	Task(id string) *task.Task

	// ReplaceTask saves a change that has left a task's state and time as they were.
	ReplaceTask(before, after *task.Task)

	// Room is [Mailboxes.Room] for a queue as it is now.
	Room(q Queue, charge int64) Result

	// HighWater returns the position of the last mail that was stored of a peer's queue, if there is any. SetHighWater moves it.
	HighWater(Source) (mark Position, found bool)
	SetHighWater(Source, Position)

	// TaskUse returns the sum of [UseOf] for the tasks in a room.
	TaskUse(TaskRoom) TaskUse

	// SpentTasks yields a room's tasks that may be evicted, by the time of their end, oldest first. The
	// ledger must not be used meanwhile.
	SpentTasks(TaskRoom) iter.Seq[SpentTask]

	// Evict deletes a spent task as [Tasks.EvictTasks] does, and Evicted returns how
	// many bytes that has freed in this batch, in all rooms.
	Evict(SpentTask)
	Evicted() int64

	// HasRemnant reports whether a [Remnant] with a key exists. RemnantSize returns the bytes of all the remnants of a room.
	HasRemnant(RemnantKey) bool
	RemnantSize(RoomID) int64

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
	if before == nil {
		if result := l.admitOpening(e, ledger); result != Stored {
			return nil, task.Event{}, result
		}
	}
	after := cmp.Or(before, s.Opens).Clone()
	if s.Webhook != nil && after.SetWebhook(*s.Webhook) != nil {
		return nil, task.Event{}, TooManyWebhooks
	}
	if len(s.Note) > 0 {
		after.Note = s.Note
	}
	event, allowed := after.Take(s.Step, now)
	if !allowed || s.IfAt != 0 && s.IfAt != event.Number-1 {
		return nil, task.Event{}, Forbidden
	}
	// The result counts as given if the owner has cancelled, and so wants none, or is behind a peer, and so gets it as mail.
	after.Given = after.State.Final() && (s.Role == task.ByCaller || after.Peer != "")
	after.Canceling = after.State == provenance.Canceled && slices.ContainsFunc(e.Copies, func(c Copy) bool { return c.Receiver == after.Agent })
	charge, result := int64(len(e.Body)+len(s.Tail))+Overhead, Stored
	after.Size, after.Relayed = after.Size+charge, after.Relayed+s.Relayed
	growth := Held(after) - Held(before)
	if before != nil { // a shorter note pays for nothing, or an agent could pass every limit by lengthening it before each step
		growth += int64(max(len(before.Note)-len(after.Note), 0))
	}
	if growth > 0 {
		result = l.admitStep(e, after, charge, growth, now, ledger)
	}
	if after.Transit {
		after.Size, after.Relayed = 0, 0
	}
	return after, event, result
}

// admitOpening refuses the resend of a message whose task has been evicted, perhaps in this very batch, and any
// new task in a room whose remnants are at their limit.
func (l Limits) admitOpening(e *Entry, ledger Ledger) Result {
	switch {
	case e.Key != "" && ledger.HasRemnant(TombstoneKey(e.Task.ID)):
		return Conflict
	case ledger.RemnantSize(RoomOf(e.Task.Opens).ID()) > l.Remnants:
		e.Task.Shortage = &Shortage{OfRemnants: true}
		return TasksFull
	}
	return Stored
}

func (l Limits) admitStep(e *Entry, after *task.Task, charge, growth int64, now time.Time, ledger Ledger) Result {
	if after.Size-after.Relayed > l.Task {
		return TaskFull
	}
	e.Task.Shortage = l.makeRoom(after, e.Task.Role, growth, now, ledger)
	if e.Task.Shortage != nil {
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

// Update does the work of [Tasks.UpdateTask].
func (l Limits) Update(id string, change func(*task.Task) error, now time.Time, ledger Ledger) error {
	before := ledger.Task(id)
	if before == nil {
		return ErrNoTask
	}
	after := before.Clone()
	if err := change(after); err != nil {
		return err
	}
	if growth := Held(after) - Held(before); growth > 0 {
		shortage := l.makeRoom(after, task.ByAgent, growth, now, ledger)
		if shortage != nil || !ledger.Reserve(growth) {
			return ErrNoRoom
		}
	}
	ledger.ReplaceTask(before, after)
	return nil
}

// AppendAll does the work of [Store.Append] except for storing an entry, for which it calls add with the
// entry's index. The function add appends the entry's results. The rules for a peer's mail are those of [Forwarded].
func AppendAll(entries []Entry, ledger Ledger, add func(index int, results []Result) []Result) (results []Result) {
	stopped := map[Source]bool{}
	for i := range entries {
		from := entries[i].From
		if from == nil {
			results = add(i, results)
			continue
		}
		var result Result
		switch mark, found := ledger.HighWater(from.Source); {
		case found && mark.Passed(from.Position):
			result = Duplicate
		case stopped[from.Source]:
			result = Skipped
		case entries[i].ResendOnly:
			result = New
		default:
			result = add(i, nil)[0]
			if result == Stored {
				ledger.SetHighWater(from.Source, mark.Advance(from.Position))
			}
		}
		stopped[from.Source] = stopped[from.Source] || result != Stored && result != Duplicate
		results = append(results, result)
	}
	return results
}

// Effects returns what a new dead letter brings about: the entry that fails its task, or nil, and who gets
// its notice as mail. It changes nothing itself.
func (s *Settlement) Effects(ledger Ledger) (failure *Entry, told []uai.ID) {
	switch {
	case s.Task == "" && s.Notice == nil:
		return nil, nil
	case s.Task == "":
		return nil, []uai.ID{s.Sender}
	}
	if before := ledger.Task(s.Task); before != nil && before.State.Final() {
		return nil, slices.DeleteFunc(slices.Clone(s.Abroad), func(party uai.ID) bool { return party == s.Sender })
	}
	return &Entry{Sender: uai.Gateway, Body: s.Notice, Task: &TaskStep{ID: s.Task, Step: task.Step{Role: task.ByGateway}}}, s.Abroad
}

// A Source is one queue of a peer gateway. Its mail comes in order, so one high-water mark
// tells what of it is here already, however long ago that came.
type Source struct {
	Peer string
	Queue
}

// A Position is where mail stands in its [Source].
type Position struct {
	Origin string // the peer's [Store.Origin]
	Seq    uint64

	// Accepted keeps new mail from passing for old after the peer's folder was put back
	// from a copy, which gives out numbers again.
	Accepted time.Time
}

// Passed reports whether mail at p is at or below this high-water mark, and so has been stored before.
func (mark Position) Passed(p Position) bool {
	return p.Origin == mark.Origin && p.Seq <= mark.Seq && !p.Accepted.After(mark.Accepted)
}

// Advance returns the mark after mail at p.
func (mark Position) Advance(p Position) Position {
	if p.Origin == mark.Origin && mark.Accepted.After(p.Accepted) {
		p.Accepted = mark.Accepted
	}
	return p
}

// Forwarded says that an entry is from a peer. Such an entry has at most one copy
// and always one result, which is the first of these that applies:
//
//   - Duplicate, if its source's mark has passed it;
//   - Skipped, if an earlier entry of its source in the same Append was neither Stored
//     nor a Duplicate, since the mark must pass nothing that is still to come;
//   - New, if it is ResendOnly;
//   - what any other entry would get. If that is Stored, the mark advances with it.
//
// High-water marks are kept for good, and belong in a backup.
type Forwarded struct {
	Source
	Position
}

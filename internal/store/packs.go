package store

import "github.com/uaigateway/uai-gateway/internal/task"

// MaxPacked is how many events a [Pack] holds at most.
const MaxPacked = 128

// A Pack is one row of a task's log that stands for the events from First to Last, of which there are at least two. A store
// keeps it under the number Last, and does not read its body. Packed events have no keys of resends.
type Pack struct {
	First, Last uint64
	Body        []byte
}

// A Packing is one step in the packing of an ended task's log.
type Packing struct {
	Task  *task.Task // as it was when its events were read
	Packs []Pack     // in order, above Task.Packed and up to Through; there may be none

	// Through becomes the task's [task.Task.Packed], and must be below the number of its last event.
	Through uint64

	// Replaced is the sum of the sizes of the bodies of the events that the packs stand for.
	Replaced int64
}

// Apply saves what the step makes of its task, and returns true if the engine is to replace the events. It returns false if the
// task is gone, is another under the same ID, or has been packed further meanwhile.
func (p *Packing) Apply(ledger Ledger) bool {
	before := ledger.Task(p.Task.ID)
	if before == nil || !before.State.Final() || !before.Updated.Equal(p.Task.Updated) || before.Packed != p.Task.Packed {
		return false
	}
	after := before.Clone()
	after.Packed, after.Size = p.Through, after.Size-p.Replaced
	for _, pack := range p.Packs {
		after.Size += int64(len(pack.Body)) - int64(pack.Last-pack.First)*Overhead
	}
	after.Relayed = min(after.Relayed, after.Size)
	ledger.ReplaceTask(before, after)
	return true
}

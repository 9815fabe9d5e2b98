// Package taskfeed reads the messages of all tasks as they are stored, for a log of calls. It reads them from
// the store on a goroutine of its own, so a slow reader holds up no task, and nothing counts as read by a task's owner.
package taskfeed

import (
	"context"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/core"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/task/pack"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Message is a message that has been stored in a task.
type Message struct {
	Task, Skill  string
	Owner, Agent string // their names

	Time     time.Time
	ByOwner  bool                 // or else it is the agent's or the gateway's
	State    provenance.TaskState // of the task, after it
	Envelope provenance.Envelope
	Registry *uai.Registry // the IDs that are in force
}

// A Feed gives the messages that are stored after it was made. It keeps a number for each task that it has seen.
type Feed struct {
	core    *core.Core
	began   time.Time
	visited map[string]uint64 // the last event of each task that Run has come to

	mu      sync.Mutex
	changed []*task.Task
	wake    chan struct{}
}

// New returns a feed of a gateway's tasks. The caller owes a call of [Feed.Run].
func New(c *core.Core) *Feed {
	f := &Feed{core: c, began: time.Now(), visited: map[string]uint64{}, wake: make(chan struct{}, 1)}
	c.Store.Watch(store.Watcher{Task: func(t *task.Task) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.changed = append(f.changed, t)
		chans.Signal(f.wake)
	}})
	return f
}

// Run calls visit with each message, in the order of its task, until ctx has ended and it has caught up with that moment.
func (f *Feed) Run(ctx context.Context, visit func(Message)) {
	for more := true; more; {
		more = chans.Receive(ctx, f.wake)
		f.mu.Lock()
		changed := f.changed
		f.changed = nil
		f.mu.Unlock()
		for _, t := range changed {
			f.read(t, visit)
		}
	}
}

// read visits the new messages of a task. If the store cannot give them, they are left for the task's next change.
func (f *Feed) read(t *task.Task, visit func(Message)) {
	for f.visited[t.ID] < t.Events {
		events, err := pack.Read(f.core.Store, t.ID, f.visited[t.ID], t.Events, store.Page{Count: wire.FrameItems, Size: wire.FrameSize})
		if err != nil || len(events) == 0 {
			return
		}
		for _, e := range events {
			f.visited[t.ID] = e.Number
			if e.Time.Before(f.began) {
				continue
			}
			envelope, _ := wire.ReadEnvelope(e.Body) // a damaged one still has its state
			visit(Message{
				Task: t.ID, Skill: t.Skill,
				Owner: f.core.Tasks.PartyName(t.Owner.Agent, t.Owner.Generation), Agent: f.core.Tasks.PartyName(t.Agent, t.Generation),
				Time: e.Time, ByOwner: e.Role == task.ByCaller, State: e.State, Envelope: envelope, Registry: f.core.Registry.Current().Vocabulary,
			})
		}
	}
}

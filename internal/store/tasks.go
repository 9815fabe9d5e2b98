package store

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// The refusals of tasks.
var (
	ErrNoTask = errors.New("there is no such task")
	ErrNoRoom = errors.New("there is no room for the task to grow")
)

// Tasks is the part of a store that keeps tasks and their logs. A task changes its
// state only by an entry or a new dead letter, in the same atomic step, so the two are never
// at odds. Reads show nothing that a power cut could still take back.
type Tasks interface {
	// Task returns a copy of a task, which the caller may change, or ErrNoTask.
	Task(ctx context.Context, id string) (*task.Task, error)

	// Events returns a task's log in order, up to and including the number last,
	// which the task must have reached. A pack is returned whole if it has any of those events.
	// The caller must not change their bodies.
	Events(id string, after, last uint64, page Page) ([]Event, error)

	// PackEvents replaces events by packs, in one atomic step, and lowers what their task counts for. It does nothing
	// unless [Packing.Apply] allows it, so a step that is made twice, or by two processes, takes effect once.
	PackEvents(context.Context, Packing) error

	// ListTasks returns tasks, last updated first, and how many there are in all.
	ListTasks(ctx context.Context, filter TaskFilter, count int) (tasks []*task.Task, total int, err error)

	// UpdateTask applies a change to a task's notes or webhooks, and returns its
	// error or ErrNoRoom. It may call change more than once.
	UpdateTask(ctx context.Context, id string, change func(*task.Task) error) error

	// IdleTasks returns the IDs of up to count tasks, final or not, that were last
	// updated before a time.
	IdleTasks(final bool, before time.Time, count int) ([]string, error)

	// TasksByAge returns up to count tasks that follow after, or from the start for the zero value, by
	// [TaskAge.Compare]. It may show what is not on disk yet.
	TasksByAge(after TaskAge, count int) ([]TaskAge, error)

	// AllTasks returns up to count tasks with IDs above after, in order. It may show
	// what is not on disk yet.
	AllTasks(after string, count int) ([]*task.Task, error)

	// OwingTasks returns the IDs of the tasks that owe a webhook an event.
	OwingTasks() ([]string, error)

	// AuthTasks returns, in order, up to count IDs above after of an agent's tasks that have [task.Task.AskedForAuth].
	AuthTasks(agent uai.ID, generation uint64, after string, count int) ([]string, error)

	// DropTasks deletes final tasks with their logs.
	DropTasks(ctx context.Context, ids []string) error

	// EvictTasks is DropTasks for tasks whose time has not come. It keeps their [Limits.RemnantsOf].
	EvictTasks(ctx context.Context, ids []string) error

	// MarkGiven applies [task.Task.Give], before any later Sync ends. It never blocks, so
	// a crash or a failing store can lose a mark, which only keeps the task for longer.
	MarkGiven(id string, to task.Role)

	// TaskRooms returns what each room holds that has a task.
	TaskRooms() (map[TaskRoom]TaskUse, error)

	// Evictions returns how many spent tasks this process has deleted to make room.
	Evictions() int64
}

// A TaskStep puts an entry into a task's log. Such an entry has at most one copy for
// each party, and always one result. Its Key is remembered for as long as the task is.
// A task in transit keeps neither a log nor keys, and its Size stays 0.
type TaskStep struct {
	task.Step
	ID      string
	Opens   *task.Task    // if the entry opens the task, that task as it is before this step
	Tail    []byte        // follows the body in the log
	Relayed int64         // how much of the body adds to [task.Task.Relayed]
	Webhook *task.Webhook // a webhook to set on the task before the step, or nil
	Note    []byte        // unless it is empty, it replaces the task's note
	Follows string        // unless it is empty, the step is Skipped if the log lacks an entry of the same role with this key
	IfAt    uint64        // unless it is 0, the step is Forbidden if the log has more events

	// Append sets this for an entry that is Stored, a Duplicate or Forbidden, and for one that is New or Skipped in a task that exists.
	// The caller must not change it.
	After *task.Task

	// Append sets this for an entry that is TasksFull.
	Shortage *Shortage
}

// EndReserve is the room that a task holds for the entry that ends it. An entry that
// fits there is held against no limit, so a task can always be ended.
const EndReserve = 16 << 10

// transitRecord is about what a task takes without a log.
const transitRecord = 1 << 10

// Held returns what a task counts for against Limits.Tasks, or 0 for nil.
func Held(t *task.Task) int64 {
	if t == nil {
		return 0
	}
	held := t.Size + t.Extras()
	if t.Transit { // it has no log, so its record and its user are charged instead
		held += transitRecord + int64(len(t.Owner.User.Issuer)+len(t.Owner.User.Subject))
	}
	if !t.State.Final() {
		held += EndReserve
	}
	return held
}

// TasksFor returns how many bytes of Limits.Tasks a party in a role may fill. A task's owner may
// fill three quarters, so that there is room left for the agent's answers.
func (l Limits) TasksFor(role task.Role) int64 {
	if role == task.ByCaller {
		return l.Tasks - l.Tasks/4
	}
	return l.Tasks
}

// An Event is a message in a task's log, or a [Pack] of them.
type Event struct {
	task.Event
	Body []byte // with its tail

	// First is 0 unless it is a pack. Number is then the pack's Last, and the rest of the [task.Event] means nothing.
	First uint64
}

// A TaskAge is a task's ID and the time of its last message.
type TaskAge struct {
	Updated time.Time
	ID      string
}

// Compare orders the oldest first.
func (a TaskAge) Compare(b TaskAge) int {
	return cmp.Or(a.Updated.Compare(b.Updated), cmp.Compare(a.ID, b.ID))
}

// A TaskFilter selects among one owner's tasks with one agent.
type TaskFilter struct {
	Owner      task.Owner
	Agent      uai.ID
	Generation uint64               // the agent's
	Context    string               // or empty for any
	State      provenance.TaskState // or 0 for any
	Since      time.Time            // or zero; tasks that were updated then count

	// The list goes on after the task with this time and ID, unless they are zero.
	AfterUpdated time.Time
	AfterID      string

	Uncounted bool // the total is not wanted, which can take a scan
}

// GivenTasks are the calls of [Tasks.MarkGiven] that wait for a transaction.
type GivenTasks []GivenTask

// A GivenTask says that a task's result was given to one of its parties.
type GivenTask struct {
	Task string
	To   task.Role
}

// Add queues a task. It drops the mark if very many wait, as they do for a disk or a server that hangs.
func (g *GivenTasks) Add(id string, to task.Role) {
	if len(*g) < 1<<16 {
		*g = append(*g, GivenTask{id, to})
	}
}

// Apply records in each queued task that its result was given.
func (g GivenTasks) Apply(ledger Ledger) {
	for _, mark := range g {
		before := ledger.Task(mark.Task)
		if before == nil {
			continue
		}
		after := before.Clone()
		changed := after.Give(mark.To)
		if changed {
			ledger.ReplaceTask(before, after)
		}
	}
}

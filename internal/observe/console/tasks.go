package console

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/observe/activity"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/task/pack"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

type taskRow struct {
	ID      string    `json:"id"`
	Owner   string    `json:"owner"`
	Agent   string    `json:"agent"`
	Skill   text      `json:"skill,omitempty"`
	Updated time.Time `json:"updated"`
	Events  uint64    `json:"events"`
	status
}

// nameIn returns the name of a task's party, or only its number if the ID has since passed to another agent.
func (l *lookup) nameIn(t *task.Task, id uai.ID) string {
	if id == t.Agent && l.snapshot.Registrations.Get(id).Generation != t.Generation || id == t.Owner.Agent && l.snapshot.Registrations.Get(id).Generation != t.Owner.Generation {
		return fmt.Sprintf("#%d", id)
	}
	return l.nameOf(id)
}

func (l *lookup) taskRow(t *task.Task) taskRow {
	row := taskRow{ID: t.ID, Owner: l.nameIn(t, t.Owner.Agent), Agent: l.nameIn(t, t.Agent), Skill: text(t.Skill), Updated: t.Updated, Events: t.Events}
	agent := l.snapshot.Addresses.Agent(t.Agent)
	switch state := t.State.String(); {
	case t.State == provenance.Completed:
		row.status = statusOf(state, "%s has completed it.", row.Agent)
	case t.State.Final():
		row.status = statusOf(state, "%s", l.whyEnded(t))
	case t.State.Interrupted():
		row.status = statusOf(state, "%s has asked %s, and waits for the answer.", row.Agent, row.Owner)
	case agent == nil || !agent.Listing().Online:
		row.status = statusOf(state, "%s", l.whyOffline(t.Agent))
	case t.State == provenance.Submitted:
		row.status = statusOf(state, "%s has not answered yet.", row.Agent)
	default:
		row.status = statusOf(state, "%s is working on it.", row.Agent)
	}
	return row
}

// whyEnded reads a task's last message, unless the lookup has used up its readBudget.
func (l *lookup) whyEnded(t *task.Task) string {
	var last []store.Event
	if l.read < readBudget {
		last, _ = l.events(t, t.Events-1, 1) // the state is known without it
	}
	if len(last) == 0 {
		return "It has ended without a result."
	}
	l.read += len(last[0].Body)
	e, _ := wire.ReadEnvelope(last[0].Body) // a damaged envelope gives what could be read
	said := e.Text()
	if m, err := uai.Parse(e.Message); err == nil && said == "" {
		if fault, _ := uai.ReadError(m); fault != nil {
			said = fault.Revision
		}
	}
	return l.nameIn(t, queueOf(t, last[0].Role).Sender) + " ended it" + cmp.Or(labelled(": ", said), ".")
}

func queueOf(t *task.Task, from task.Role) store.Queue {
	switch from {
	case task.ByCaller:
		return store.Queue{Receiver: t.Agent, Sender: t.Owner.Agent}
	case task.ByAgent:
		return store.Queue{Receiver: t.Owner.Agent, Sender: t.Agent}
	case task.ByGateway:
	}
	return store.Queue{Receiver: t.Owner.Agent, Sender: uai.Gateway}
}

type stateCount struct {
	State string `json:"state"`
	Count int64  `json:"count"`
}

func (l *lookup) taskCounts() (counts []stateCount) {
	for state, count := range l.census().Tasks {
		if count > 0 {
			counts = append(counts, stateCount{provenance.TaskState(state).String(), count})
		}
	}
	return counts
}

type tasksJSON struct {
	States []stateCount `json:"states"`
	Tasks  []taskRow    `json:"tasks"`
	Next   string       `json:"next,omitempty"` // the next page's "after"
}

// tasks answers with the tasks of the latest messages or, given "after", a page of all tasks by their IDs.
func (l *lookup) tasks() (page tasksJSON, err error) {
	var found []*task.Task
	page.States = l.taskCounts()
	if l.query.Has("after") {
		found, err = l.core.Store.AllTasks(l.query.Get("after"), pageSize)
	} else {
		found, err = l.recentTasks()
	}
	if l.query.Has("after") && len(found) == pageSize {
		page.Next = found[pageSize-1].ID
	}
	for _, t := range found {
		page.Tasks = append(page.Tasks, l.taskRow(t))
	}
	return page, err
}

func (l *lookup) recentTasks() (found []*task.Task, _ error) {
	seen := map[string]bool{}
	for _, m := range l.core.Activity.Messages(activity.Query{Limit: 20 * pageSize}) {
		if m.Task == "" || seen[m.Task] || len(seen) == pageSize {
			continue
		}
		seen[m.Task] = true
		if t, err := l.core.Store.Task(l.ctx, m.Task); err == nil {
			found = append(found, t)
		} else if !errors.Is(err, store.ErrNoTask) {
			return nil, err
		}
	}
	slices.SortStableFunc(found, func(a, b *task.Task) int { return b.Updated.Compare(a.Updated) })
	return found, nil
}

type taskJSON struct {
	taskRow
	Context  text         `json:"context"`
	User     text         `json:"user,omitempty"`
	Trace    string       `json:"trace"`
	Transit  bool         `json:"transit"`
	Webhooks []webhookRow `json:"webhooks"`
	Timeline []eventRow   `json:"timeline"`
	Next     uint64       `json:"next,omitzero"` // the next page's "after"
}

// A webhookRow shows a task's webhook. Of the URL it has only the host, since a path can be a secret too.
type webhookRow struct {
	Host text   `json:"host"`
	Owed uint64 `json:"owed"` // how many events it has yet to be told of
}

type eventRow struct {
	messageRow
	Number    uint64    `json:"number"`
	TaskState string    `json:"task_state"` // after the event
	Parts     []partRow `json:"parts"`
	MoreParts int       `json:"more_parts"`
}

func (l *lookup) chosenTask() (*task.Task, error) {
	id := l.query.Get("task")
	if len(id) == task.IDSize {
		if t, err := l.core.Store.Task(l.ctx, id); !errors.Is(err, store.ErrNoTask) {
			return t, err
		}
	}
	return nil, missing(fmt.Sprintf("There is no such task. One is deleted %s after its end.", roughly(l.snapshot.Limits.TaskRetention)))
}

// task answers with one task and a page of its log.
func (l *lookup) task() (shown taskJSON, err error) {
	t, err := l.chosenTask()
	if err != nil {
		return shown, err
	}
	trace, _ := uai.ParseTraceID(t.Trace) // the gateway wrote it
	shown = taskJSON{taskRow: l.taskRow(t), Context: text(t.Context), User: userOf(t.Owner.User), Trace: trace.String(), Transit: t.Transit}
	for _, w := range t.Webhooks {
		if u, err := url.Parse(w.URL); err == nil {
			shown.Webhooks = append(shown.Webhooks, webhookRow{text(u.Host), t.Events - min(w.Told, t.Events)})
		}
	}
	events, err := l.events(t, l.number("after"), pageSize)
	recent := l.recentOf(t)
	for i := range events {
		c := l.eventCopy(t, &events[i], recent)
		row := eventRow{messageRow: c.messageRow, Number: events[i].Number, TaskState: events[i].State.String()}
		row.Parts, row.MoreParts = partRows(c.envelope.Parts, 3)
		shown.Timeline, shown.Next = append(shown.Timeline, row), row.Number
		if row.Number == t.Events {
			shown.Next = 0
		}
	}
	return shown, err
}

func (l *lookup) events(t *task.Task, after uint64, count int) ([]store.Event, error) {
	if t.Transit || after >= t.Events {
		return nil, nil
	}
	events, err := pack.Read(l.core.Store, t.ID, after, t.Events, store.Page{Count: count, Size: 4 << 20})
	if errors.Is(err, store.ErrNoTask) {
		return nil, nil
	}
	return events, err
}

func (l *lookup) eventAt(number uint64) (*messageCopy, error) {
	t, err := l.chosenTask()
	if err != nil {
		return nil, err
	}
	events, err := l.events(t, number-1, 1)
	if len(events) == 0 {
		return nil, err
	}
	return l.eventCopy(t, &events[0], l.recentOf(t)), nil
}

func (l *lookup) recentOf(t *task.Task) []activity.Message {
	return l.core.Activity.Messages(activity.Query{Text: t.ID, Limit: 10 * pageSize})
}

func (l *lookup) eventCopy(t *task.Task, event *store.Event, recent []activity.Message) *messageCopy {
	q := queueOf(t, event.Role)
	e, damage := wire.ReadEnvelope(event.Body)
	c := l.newCopy(fmt.Sprintf("task=%s&event=%d", t.ID, event.Number), q, event.Time, len(event.Body), e, damage)
	c.Sender, c.Receiver = l.nameIn(t, q.Sender), l.nameIn(t, q.Receiver)
	same := func(m activity.Message) bool {
		if m.Queue != q || m.ID != e.ID {
			return false
		}
		kept, _ := m.Envelope() // a damaged envelope gives what could be read
		return stampOf(&kept).Equal(c.Stamp)
	}
	if i := slices.IndexFunc(recent, same); i >= 0 {
		c.status = l.statusOfRecent(&recent[i], &e)
	} else if mail := l.waiting(q, &e); mail != nil {
		c.status = l.statusOfMail(mail)
	} else {
		c.status = statusOf("logged", "It is in its task's log. Search for its ID to see whether a copy still waits.")
	}
	return c
}

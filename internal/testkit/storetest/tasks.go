package storetest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// Owner owns the tasks that [Open] opens with agent 2.
var Owner = task.Owner{Agent: alice}

// TaskID returns the ID of the task that [Open] opens under a name.
func TaskID(name string) string { return Owner.TaskID(bob, 0, name) }

// Open returns the entry that opens a task in a context.
func Open(name, context, body string) store.Entry {
	e := Say(name, task.ByCaller, uai.ActRequest, name, body)
	e.Task.Opens = &task.Task{ID: TaskID(name), Context: context, Owner: Owner, Agent: bob}
	return e
}

// Say returns a later entry of a task. The owner's has a copy for the agent.
func Say(name string, role task.Role, act uai.ID, key, body string) store.Entry {
	e := Entry(bob, key, body)
	if role == task.ByCaller {
		e = Entry(alice, key, body, bob)
	}
	e.Task = &store.TaskStep{ID: TaskID(name), Step: task.Step{Role: role, Act: act}}
	return e
}

// Log returns each event of a task as "state: body".
func Log(t require.TestingT, s store.Store, kept *task.Task) (log []string) {
	for uint64(len(log)) < kept.Events {
		events, err := s.Events(kept.ID, uint64(len(log)), kept.Events, store.Page{Count: 2, Size: 1 << 30})
		require.NoError(t, err)
		for _, e := range events {
			log = append(log, fmt.Sprintf("%s: %s", e.State, e.Body))
			require.Len(t, log, int(e.Number))
		}
	}
	return log
}

func (s *subject) task(name string) *task.Task { return must(s.Task(s.t.Context(), TaskID(name))) }

func (s *subject) drop(names ...string) {
	for _, name := range names {
		require.NoError(s.t, s.DropTasks(s.t.Context(), []string{TaskID(name)}))
	}
}

func taskSteps(s *subject) {
	changed := make(chan provenance.TaskState, 9)
	s.Watch(store.Watcher{Task: func(k *task.Task) { changed <- k.State }})
	report := Say("a", task.ByAgent, uai.ActReport, "a", "done")
	report.Task.Tail = []byte(", signed")
	assert.Equal(s.t, []store.Result{store.NoTask, store.Stored, store.Forbidden, store.Stored, store.Forbidden}, s.append(
		Say("a", task.ByAgent, uai.ActAssert, "early", ""), Open("a", "c", "first"), Say("a", task.ByAgent, uai.ActRequest, "x", ""),
		report, Say("a", task.ByCaller, uai.ActRequest, "late", "late")))
	if state := <-changed; state != provenance.Completed {
		assert.Equal(s.t, []provenance.TaskState{provenance.Submitted, provenance.Completed}, []provenance.TaskState{state, <-changed})
	}

	s.reopen(store.Limits{Deduplication: time.Nanosecond}) // a resend needs no room, and has no window
	assert.Equal(s.t, []store.Result{store.Duplicate, store.Duplicate, store.Conflict}, s.append(Open("a", "c", "first"), report, Open("a", "c", "other")))
	assert.Equal(s.t, provenance.Completed, report.Task.After.State)
	assert.Equal(s.t, []string{"submitted: first", "completed: done, signed"}, Log(s.t, s, s.task("a")))
	assert.Equal(s.t, []string{"first"}, Bodies(s.t, s, aliceToBob))
	assert.Len(s.t, must(s.Queues()), 1, "an agent's answers fill no mailbox")
}

func stepsThatFollow(s *subject) {
	after := func(earlier string, act uai.ID, key string) store.Entry {
		e := Say("a", task.ByAgent, act, key, key)
		e.Task.Follows, e.Task.Note = earlier, []byte("with "+key)
		return e
	}
	assert.Equal(s.t, []store.Result{store.Stored, store.Skipped, store.Stored, store.Stored, store.Forbidden, store.Skipped, store.Skipped}, s.append(
		Open("a", "c", "first"), after("a", uai.ActAssert, "the owner's key"), after("", uai.ActAssert, "1"), after("1", uai.ActAssert, "2"),
		after("2", uai.ActRequest, "3"), after("3", uai.ActAssert, "4"), after("4", uai.ActReport, "5")))
	assert.Equal(s.t, "with 2", string(s.task("a").Note))

	noteless := after("3", uai.ActReport, "4")
	noteless.Task.Note = nil
	assert.Equal(s.t, []store.Result{store.Stored}, s.append(after("2", uai.ActAssert, "3")))
	assert.Equal(s.t, []store.Result{store.Duplicate, store.Stored}, s.append(after("1", uai.ActAssert, "2"), noteless))
	assert.Equal(s.t, "with 3", string(s.task("a").Note))
	assert.Equal(s.t, []string{"submitted: first", "working: 1", "working: 2", "working: 3", "completed: 4"}, Log(s.t, s, s.task("a")))
}

// An agent could otherwise go past every limit on a step, by lengthening its note before each.
func aShorterNoteMakesNoRoom(s *subject) {
	body := strings.Repeat("x", 1000)
	s.reopen(store.Limits{Mailbox: 1 << 20, Share: 1 << 20, Task: 1000 + store.Overhead, Tasks: 1 << 20})
	opening, answer := Open("a", "c", body), Say("a", task.ByAgent, uai.ActAssert, "1", body)
	opening.Task.Opens.Note, answer.Task.Note = make([]byte, task.MaxNoteSize), []byte("short")
	assert.Equal(s.t, []store.Result{store.Stored, store.TaskFull}, s.append(opening, answer))
}

func taskRace(s *subject) {
	for i := range 20 {
		name := fmt.Sprint(i)
		s.expect(store.Stored, Open(name, "c", ""))
		var racing sync.WaitGroup
		for _, e := range []store.Entry{Say(name, task.ByAgent, uai.ActReport, "r", ""), Say(name, task.ByCaller, uai.ActDeny, "d", name)} {
			racing.Go(func() { s.append(e) })
		}
		racing.Wait()
		ended := s.task(name)
		assert.EqualValues(s.t, 2, ended.Events)
		assert.Equal(s.t, ended.State == provenance.Canceled, slices.Contains(Bodies(s.t, s, aliceToBob), name))
	}
}

func taskFailures(s *subject) {
	s.append(Open("dead", "c", "1"), Open("silent", "c", "2"))
	deadLetter := store.Settlement{Ref: s.first(aliceToBob).Ref, Disposition: store.DeadLettered, Notice: []byte("why"), Task: TaskID("dead")}
	s.settle(deadLetter, deadLetter)
	assert.Equal(s.t, []string{"submitted: 1", "failed: why"}, Log(s.t, s, s.task("dead")))
	assert.Empty(s.t, Bodies(s.t, s, store.Queue{Sender: uai.Gateway, Receiver: alice}))

	for final, want := range map[bool]string{true: "dead", false: "silent"} {
		ids := must(s.IdleTasks(final, time.Now().Add(time.Hour), 9))
		assert.Equal(s.t, []string{TaskID(want)}, ids)
		assert.Empty(s.t, must(s.IdleTasks(final, s.task(want).Updated, 9)))
	}
	timeout := Say("silent", task.ByGateway, 0, "", "")
	timeout.Task.IfAt = 1
	assert.Equal(s.t, []store.Result{store.Stored, store.Forbidden}, s.append(Say("silent", task.ByAgent, uai.ActAssert, "k", ""), timeout))
}

func taskLimits(s *subject) {
	large := strings.Repeat("x", store.EndReserve)
	const charge = store.EndReserve + store.Overhead
	s.reopen(store.Limits{Mailbox: 3 * charge, Share: 3 * charge, Task: 2 * charge, Tasks: 7 * charge}) // each open task holds one for its end
	assert.Equal(s.t, []store.Result{store.Stored, store.Stored, store.TaskFull, store.Stored, store.TasksFull, store.Stored, store.Stored}, s.append(
		Open("a", "c", large), Say("a", task.ByAgent, uai.ActAssert, "1", large), Say("a", task.ByAgent, uai.ActReport, "2", large),
		Open("b", "c", large), Open("c", "c", ""), Say("a", task.ByAgent, uai.ActError, "3", "full"), Say("b", task.ByCaller, uai.ActDeny, "4", "stop")))
	require.ErrorIs(s.t, s.UpdateTask(s.t.Context(), TaskID("a"), func(k *task.Task) error {
		k.Note = make([]byte, 4*charge)
		return nil
	}), store.ErrNoRoom)

	// Mail and log share a body, which each lets go of by itself.
	s.settle(store.Settlement{Ref: s.first(aliceToBob).Ref})
	assert.Equal(s.t, "submitted: "+large, Log(s.t, s, s.task("a"))[0])
	s.drop("a", "b")
	assert.Equal(s.t, []string{large, "stop"}, Bodies(s.t, s, aliceToBob))
	_, err := s.Task(s.t.Context(), TaskID("a"))
	require.ErrorIs(s.t, err, store.ErrNoTask)

	assert.Equal(s.t, []store.Result{store.Stored, store.ShareFull}, s.append(Open("a", "c", large), Open("b", "c", large)))
	s.drop("a")
	assert.Equal(s.t, provenance.Submitted, s.task("a").State, "it has not ended")
}

func taskLists(s *subject) {
	for i := range 6 {
		s.append(Open(fmt.Sprint(i), fmt.Sprint("c", i%2), ""))
	}
	s.append(Say("1", task.ByAgent, uai.ActQuery, "k", ""))
	s.append(Say("2", task.ByAgent, uai.ActReport, "k", ""))
	s.append(Say("3", task.ByAgent, uai.ActReport, "k", ""))
	s.drop("3")
	s.reopen(Roomy)
	for want, filter := range map[string]store.TaskFilter{
		"21540": {}, "15": {Context: "c1"}, "540": {State: provenance.Submitted}, "215": {Since: s.task("5").Updated},
		"4": {Context: "c0", State: provenance.Submitted, Since: s.task("4").Updated}, "": {Owner: task.Owner{Agent: alice, User: provenance.User{Subject: "u"}}},
	} {
		filter.Agent = bob
		if want != "" {
			filter.Owner = Owner
		}
		var got, wanted []string
		for more := true; more; {
			page, total, err := s.ListTasks(s.t.Context(), filter, 2)
			require.NoError(s.t, err)
			require.Equal(s.t, len(want), total)
			more = len(page) == 2
			for _, k := range page {
				got, filter.AfterUpdated, filter.AfterID = append(got, k.ID), k.Updated, k.ID
			}
		}
		for _, name := range want {
			wanted = append(wanted, TaskID(string(name)))
		}
		assert.Equal(s.t, wanted, got, want)
	}

	var after store.TaskAge
	for _, want := range [][]string{{"0", "4"}, {"5", "1"}, {"2"}} {
		ages := must(s.TasksByAge(after, 2))
		require.Len(s.t, ages, len(want))
		for i, name := range want {
			after = ages[i]
			assert.Zero(s.t, after.Compare(store.TaskAge{Updated: s.task(name).Updated, ID: TaskID(name)}), name)
		}
	}
}

func authTasks(s *subject) {
	for _, name := range []string{"waits", "goes on", "answered", "asks", "ends"} {
		asking := Say(name, task.ByAgent, uai.ActQuery, "auth", "")
		asking.Task.AuthRequired = true
		s.append(Open(name, "c", ""), asking)
	}
	s.append(Open("plain", "c", ""), Say("goes on", task.ByAgent, uai.ActAssert, "k", ""), Say("answered", task.ByCaller, uai.ActAssert, "k", ""),
		Say("asks", task.ByAgent, uai.ActQuery, "k", ""), Say("ends", task.ByAgent, uai.ActReport, "k", ""))
	s.reopen(Roomy)
	want := []string{min(TaskID("waits"), TaskID("goes on")), max(TaskID("waits"), TaskID("goes on"))}
	assert.Equal(s.t, want, must(s.AuthTasks(bob, 0, "", 10)))
	assert.Equal(s.t, want[:1], must(s.AuthTasks(bob, 0, "", 1)))
	assert.Equal(s.t, want[1:], must(s.AuthTasks(bob, 0, want[0], 10)))
	assert.Empty(s.t, must(s.AuthTasks(bob, 1, "", 10)))
	assert.Empty(s.t, must(s.AuthTasks(alice, 0, "", 10)))
}

func taskWebhooks(s *subject) {
	opening := Open("a", "c", "")
	opening.Task.Webhook = &task.Webhook{ID: "w", Credentials: "secret"}
	s.append(opening, Open("b", "c", ""))
	s.reopen(Roomy)
	assert.Equal(s.t, []string{TaskID("a")}, must(s.OwingTasks()))

	undone := errors.New("undone")
	for _, outcome := range []error{undone, nil} {
		require.Equal(s.t, outcome, s.UpdateTask(s.t.Context(), TaskID("a"), func(k *task.Task) error {
			k.Webhooks[0].Told++
			return outcome
		}))
	}
	assert.Equal(s.t, []task.Webhook{{ID: "w", Credentials: "secret", Told: 1}}, s.task("a").Webhooks)
	assert.Empty(s.t, must(s.OwingTasks()))
	s.append(Say("a", task.ByAgent, uai.ActReport, "k", ""))
	assert.Len(s.t, must(s.OwingTasks()), 1)
	s.drop("a")
	assert.Empty(s.t, must(s.OwingTasks()))
	require.ErrorIs(s.t, s.UpdateTask(s.t.Context(), TaskID("a"), nil), store.ErrNoTask)
}

func taskCounts(s *subject) {
	s.append(Open("a", "c", "hi"), Open("b", "c", "hi"), Open("c", "d", "hi"))
	s.append(Say("a", task.ByAgent, uai.ActReport, "k", "done"))
	assert.Equal(s.t, store.TaskCounts{provenance.Submitted: 2, provenance.Completed: 1}, must(s.CountTasks()))
	s.drop("a")
	assert.Equal(s.t, store.TaskCounts{provenance.Submitted: 2}, must(s.CountTasks()))
	s.reopen(Roomy)
	assert.Equal(s.t, store.TaskCounts{provenance.Submitted: 2}, must(s.CountTasks()))
}

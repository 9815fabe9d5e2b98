package pebble

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
)

// This file writes tasks. taskread.go reads them.

func taskKey(table byte, id string, numbers ...uint64) []byte {
	return appendNumbers(append([]byte{table}, id...), numbers...)
}

func stepKey(id string, role task.Role, key string) []byte {
	return append(taskKey(tableStep, id, uint64(role)), key...)
}

func listPrefix(scope []byte, state provenance.TaskState) []byte {
	return appendNumbers(append([]byte{tableTaskList}, scope...), uint64(state))
}

// listPosition returns a task's place in tableTaskList, which has the latest first.
func listPosition(updated time.Time, id string) []byte {
	return append(appendNumbers(nil, math.MaxUint64-nanos(updated)), id...)
}

func countKey(scope []byte, state provenance.TaskState) []byte {
	return appendNumbers(append([]byte{tableTaskCount}, scope...), uint64(state))
}

func idlePrefix(final bool) []byte { return key(tableTaskIdle, bit(final)) }

// task reads a task, and the number that it was last written under.
func (f *fields) task() (stamp uint64, kept *task.Task) {
	stamp, kept = f.number(), new(task.Task)
	if f.err == nil && json.Unmarshal(f.rest, kept) != nil {
		f.err = errDamaged
	}
	return stamp, kept
}

func (t *txn) Task(id string) (kept *task.Task) {
	if kept = t.tasks[id]; kept != nil {
		return kept.Clone()
	} else if _, deleted := t.tasks[id]; deleted {
		return nil
	}
	kept = t.recent.get(id)
	if kept == nil {
		t.get(taskKey(tableTask, id), func(value *fields) { _, kept = value.task() })
	}
	return kept
}

// index adds a task to every table by which it is found, or with -1 takes it out again.
func (t *txn) index(k *task.Task, sign int64) {
	scope, position := k.Owner.Scope(k.Agent, k.Generation, ""), listPosition(k.Updated, k.ID)
	keys := [][]byte{
		append(listPrefix(scope, k.State), position...),
		append(listPrefix(k.Owner.Scope(k.Agent, k.Generation, k.Context), k.State), position...),
		append(appendNumbers(idlePrefix(k.State.Final()), nanos(k.Updated)), k.ID...),
	}
	if k.AskedForAuth {
		keys = append(keys, append(key(tableTaskAuth, uint64(k.Agent), k.Generation), k.ID...))
	}
	for _, at := range keys {
		if sign > 0 {
			t.put(at, nil)
		} else {
			t.delete(at, 0)
		}
	}
	t.add(countKey(scope, k.State), sign)
	t.occupy(k, sign)
}

func (t *txn) saveTask(k *task.Task, owed bool) {
	encoded, err := json.Marshal(k)
	t.fail(err)
	t.tasks[k.ID] = k.Clone()
	t.put(taskKey(tableTask, k.ID), append(appendNumbers(nil, t.next()), encoded...))
	if owes := k.Owes(); owes && !owed {
		t.put(taskKey(tableTaskOwes, k.ID), nil)
	} else if owed && !owes {
		t.delete(taskKey(tableTaskOwes, k.ID), 0)
	}
	t.changed = append(t.changed, k)
}

// step puts an entry into its task's log, and any copy into its mailbox.
func (t *txn) step(e *store.Entry) store.Result {
	s, before := e.Task, t.Task(e.Task.ID)
	s.After = before
	var known []byte
	if at := stepKey(s.ID, s.Role, e.Key); slices.Contains(t.longLogsGone, s.ID) { // a read would find the keys of the task that was deleted
		known = t.written[string(at)]
	} else if before != nil {
		t.get(at, func(value *fields) { known = value.rest })
	}
	if result := e.Judge(known); result != store.Stored {
		return result
	}
	after, event, result := t.limits.Step(e, before, t.now, t)
	if result != store.Stored {
		return result
	}
	logged := record{accepted: t.now, size: len(e.Body), inline: e.Body, tail: s.Tail}
	uses := 1 + len(e.Copies)
	if after.Transit {
		uses--
	}
	if len(e.Body)*uses > maxInline {
		logged.shared, logged.inline, logged.body = t.next(), nil, e.Body
		t.share(logged.shared, e.Body, uint64(uses))
	}
	for _, c := range e.Copies {
		mail := logged
		mail.deadline, mail.tail = e.Deadline, c.Tail
		t.enqueue(store.Queue{Receiver: c.Receiver, Sender: e.Sender}, &mail)
	}
	if !after.Transit {
		t.set(taskKey(tableEvent, s.ID, event.Number), (&eventRecord{event, e.Key, logged}).append(nil))
		t.set(stepKey(s.ID, s.Role, e.Key), bytes.Clone(e.Digest[:seenDigest]))
	}
	if before != nil {
		t.index(before, -1)
	}
	t.index(after, +1)
	t.saveTask(after, before != nil && before.Owes())
	s.After = after
	return store.Stored
}

func (t *txn) ReplaceTask(before, after *task.Task) {
	t.occupy(before, -1)
	t.occupy(after, +1)
	t.saveTask(after, before.Owes())
}

// ifFinal hands a task to drop if it is there and has ended.
func (t *txn) ifFinal(id string, drop func(*txn, *task.Task)) {
	if k := t.Task(id); k != nil && k.State.Final() {
		drop(t, k)
	}
}

func (t *txn) deleteTask(k *task.Task) {
	t.deleteLog(k)
	t.index(k, -1)
	t.tasks[k.ID] = nil
	t.delete(taskKey(tableTask, k.ID), 0)
	if k.Owes() {
		t.delete(taskKey(tableTaskOwes, k.ID), 0)
	}
}

// givenTasks are the calls of MarkGiven since the last batch. They are written with the next one,
// which upkeep begins if no write does, so they cost a call no fsync.
type givenTasks struct {
	mu    sync.Mutex
	marks store.GivenTasks
}

// MarkGiven implements store.Store.
func (s *Store) MarkGiven(id string, to task.Role) {
	s.given.mu.Lock()
	defer s.given.mu.Unlock()
	s.given.marks.Add(id, to)
}

func (g *givenTasks) waiting() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.marks) > 0
}

func (g *givenTasks) take() (marks store.GivenTasks) {
	g.mu.Lock()
	defer g.mu.Unlock()
	marks, g.marks = g.marks, nil
	return marks
}

// UpdateTask implements store.Store.
func (s *Store) UpdateTask(ctx context.Context, id string, change func(*task.Task) error) error {
	refused, err := await(ctx, s, func(t *txn) error { return t.limits.Update(id, change, t.now, t) })
	return cmp.Or(err, refused)
}

// DropTasks implements store.Store.
func (s *Store) DropTasks(ctx context.Context, ids []string) error {
	return s.dropTasks(ctx, ids, (*txn).deleteTask)
}

// EvictTasks implements store.Store.
func (s *Store) EvictTasks(ctx context.Context, ids []string) error {
	return s.dropTasks(ctx, ids, (*txn).evictTask)
}

// dropTasks hands the final ones to drop, in batches that hold up other writes only briefly.
func (s *Store) dropTasks(ctx context.Context, ids []string, drop func(*txn, *task.Task)) error {
	for len(ids) > 0 {
		done, err := await(ctx, s, func(t *txn) (done int) {
			for ; done < len(ids) && (done == 0 || t.batch.Len() < fullBatch/4); done++ {
				t.ifFinal(ids[done], drop)
			}
			return done
		})
		if err != nil {
			return err
		}
		ids = ids[done:]
	}
	return nil
}

// longLog is the number of events from which a log is deleted as a range. A few ranges cost the
// writer far less than so many keys, but each slows reads a little until it is compacted.
const longLog = 1024

// deleteLog deletes a task's events and their keys of resends, and lets go of their bodies.
func (t *txn) deleteLog(k *task.Task) {
	if _, inThisBatch := t.written[string(taskKey(tableEvent, k.ID, k.Events))]; k.Events >= longLog && !inThisBatch {
		t.deleteLongLog(k.ID)
		return
	}
	for n := k.Packed; n > 0; { // backwards, since a pack is kept under its last number
		n -= t.deleteLogRow(k.ID, n)
	}
	for n := k.Packed + 1; n <= k.Events; n++ {
		t.deleteLogRow(k.ID, n)
	}
}

func (t *txn) deleteLongLog(id string) {
	end := func(table byte) []byte { return append(taskKey(table, id), 0xff) }
	t.fail(scanRange(t.db, taskKey(tableEvent, id), end(tableEvent), func(key, value *fields) bool {
		e, _ := value.logRow()
		if _, packed := t.written[string(tableEvent)+string(key.rest)]; !packed { // or else this txn has released its body already
			t.release(&e.record)
		}
		return t.err == nil
	}))
	t.fail(t.batch.DeleteRange(taskKey(tableEvent, id), end(tableEvent), nil))
	t.fail(t.batch.DeleteRange(taskKey(tableStep, id), end(tableStep), nil))
	t.space.freed, t.longLogsGone = true, append(t.longLogsGone, id)
}

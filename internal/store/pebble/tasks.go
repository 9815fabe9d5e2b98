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
	at := append(make([]byte, 0, 1+len(id)+8*len(numbers)), table)
	return appendNumbers(append(at, id...), numbers...)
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
	if written, known := t.tasks[id]; known {
		return written
	}
	kept = t.recent.get(id)
	if kept == nil {
		t.get(taskKey(tableTask, id), func(value *fields) { _, kept = value.task() })
	}
	return kept
}

// saveTask replaces a task, where either may be nil, and counts the change. Neither may be changed afterwards. A batch
// often has many steps of one task, so the task itself is written only once, by [txn.writeTasks].
func (t *txn) saveTask(id string, before, after *task.Task) {
	if _, written := t.tasks[id]; !written {
		t.replaced[id] = before
	}
	t.tasks[id] = after
	if before != nil {
		t.occupy(before, -1)
	}
	if after != nil {
		t.occupy(after, +1)
	}
}

// writeTasks writes the tasks that the txn has changed, and brings up to date the tables by which they are found.
func (t *txn) writeTasks() {
	for id, after := range t.tasks {
		before := t.replaced[id]
		oldKeys, newKeys := t.index(before, -1), t.index(after, +1)
		for _, at := range oldKeys {
			if !slices.Contains(newKeys, at) {
				t.delete([]byte(at), 0)
			}
		}
		for _, at := range newKeys {
			if !slices.Contains(oldKeys, at) {
				t.put([]byte(at), nil)
			}
		}
		if after == nil {
			t.delete(taskKey(tableTask, id), 0)
			continue
		}
		encoded := bytes.NewBuffer(appendNumbers(t.value[:0], t.next()))
		t.fail(json.MarshalWrite(encoded, after))
		t.value = encoded.Bytes()
		t.put(taskKey(tableTask, id), t.value)
		t.changed = append(t.changed, after)
	}
}

// index counts a task in its state, or with -1 takes it out again, and returns the keys by which it is found. It does nothing for nil.
func (t *txn) index(k *task.Task, sign int64) (keys []string) {
	if k == nil {
		return nil
	}
	scope, position := k.Owner.Scope(k.Agent, k.Generation, ""), string(listPosition(k.Updated, k.ID))
	t.add(countKey(scope, k.State), sign)
	keys = []string{
		string(listPrefix(scope, k.State)) + position,
		string(listPrefix(k.Owner.Scope(k.Agent, k.Generation, k.Context), k.State)) + position,
		string(key(tableTaskIdle, bit(k.State.Final()), nanos(k.Updated))) + k.ID,
	}
	if k.AskedForAuth {
		keys = append(keys, string(key(tableTaskAuth, uint64(k.Agent), k.Generation))+k.ID)
	}
	if k.Owes() {
		keys = append(keys, string(taskKey(tableTaskOwes, k.ID)))
	}
	return keys
}

// step puts an entry into its task's log, and any copy into its mailbox.
func (t *txn) step(e *store.Entry) store.Result {
	s, before := e.Task, t.Task(e.Task.ID)
	s.After = before
	known := func(key string) (digest []byte) {
		if at := stepKey(s.ID, s.Role, key); slices.Contains(t.longLogsGone, s.ID) { // a read would find the keys of the task that was deleted
			digest = t.written[string(at)]
		} else if before != nil {
			t.get(at, func(value *fields) { digest = value.rest })
		}
		return digest
	}
	if result := e.JudgeStep(known); result != store.Stored {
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
		t.addEvent(e, &eventRecord{event, e.Key, logged})
	}
	t.saveTask(s.ID, before, after)
	s.After = after
	return store.Stored
}

func (t *txn) addEvent(e *store.Entry, r *eventRecord) {
	const numbersSize = 10 * 8 // of an eventRecord
	encoded := r.append(make([]byte, 0, numbersSize+len(r.key)+len(r.inline)+len(r.tail)))
	t.set(taskKey(tableEvent, e.Task.ID, r.Number), encoded)
	t.set(stepKey(e.Task.ID, r.Role, r.key), bytes.Clone(e.Digest[:seenDigest]))
	added := newEvent{task: e.Task.ID, Event: store.Event{Event: r.Event}, tooLarge: r.size+len(r.tail) > maxCachedEvent}
	if !added.tooLarge {
		added.Body = slices.Clip(slices.Concat(e.Body, r.tail))
	}
	t.newEvents = append(t.newEvents, added)
}

func (t *txn) ReplaceTask(before, after *task.Task) { t.saveTask(after.ID, before, after) }

// ifFinal hands a task to drop if it is there and has ended.
func (t *txn) ifFinal(id string, drop func(*txn, *task.Task)) {
	if k := t.Task(id); k != nil && k.State.Final() {
		drop(t, k)
	}
}

func (t *txn) deleteTask(k *task.Task) {
	t.deleteLog(k)
	t.saveTask(k.ID, k, nil)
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

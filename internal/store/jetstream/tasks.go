package jetstream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/RaduBerinde/btreemap"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// task returns a copy, or nil.
func (t *txn) task(id string) *task.Task {
	if r := load[taskRecord](t, taskKey(id)); r != nil {
		return r.Clone()
	}
	return nil
}

// saveTask takes nil for before if the task is new.
func (t *txn) saveTask(before, after *task.Task) {
	room := store.RoomOf(after)
	t.taskUse[room] = t.taskUse[room].Plus(store.UseOf(after), 1).Plus(store.UseOf(before), -1)
	t.putSized(taskKey(after.ID), &taskRecord{*after}, int(after.Extras()))
}

// step puts an entry into its task's log, and any copy into its mailbox.
func (t *txn) step(e *store.Entry, l letter) store.Result {
	s, before := e.Task, t.task(e.Task.ID)
	s.After = before
	var known []byte
	if before != nil { // a task's keys go before it does
		known = *cmp.Or(load[value](t, stepKey(s.ID, s.Role, e.Key)), new(value))
	}
	if result := e.Judge(known); result != store.Stored {
		return result
	}
	after, taken, result := t.limits.Step(e, before, t.now, t)
	if result != store.Stored {
		t.doubtful = t.doubtful || result == store.TasksFull
		return result
	}
	for _, c := range e.Copies {
		q := store.Queue{Receiver: c.Receiver, Sender: e.Sender}
		l.tail, l.admitted = c.Tail, tenures{tenureIn(after, q.Receiver), tenureIn(after, q.Sender)}
		if before == nil && t.view.late(q, &l) { // it has this one copy
			return store.Unseated
		}
		t.enqueue(q, l)
	}
	if l.tail = s.Tail; !after.Transit {
		t.log(s.ID, &event{taken, e.Key, shortDigest(e), l})
	}
	t.saveTask(before, after)
	s.After = after
	return store.Stored
}

// tenureIn returns that of a party to a task, or of the gateway.
func tenureIn(k *task.Task, party uai.ID) uint64 {
	switch party {
	case k.Agent:
		return k.Tenure
	case k.Owner.Agent:
		return k.Owner.Tenure
	}
	return 0
}

func (t *txn) log(id string, e *event) {
	t.putSized(eventKey(id, e.Number), e, len(e.inline)+len(e.tail))
	t.put(stepKey(id, e.Role, e.key), new(value(e.digest)))
	t.use(&e.letter, +1)
}

// UpdateTask implements store.Store.
func (s *Store) UpdateTask(ctx context.Context, id string, change func(*task.Task) error) error {
	var refused error
	var victims []string
	err := s.await(ctx, uint64(hash(id)[0]), 1, func(t *txn, _ int) {
		before := t.task(id)
		var after *task.Task
		after, refused = t.limits.Update(before, change, t.now, t)
		if refused == nil {
			t.saveTask(before, after)
		}
		victims = t.takeVictims()
	})
	if err != nil {
		return err
	}
	s.evict(ctx, victims)
	return refused
}

// DropTasks implements store.Store.
func (s *Store) DropTasks(ctx context.Context, ids []string) error {
	_, err := s.dropTasks(ctx, ids, false)
	return err
}

// EvictTasks implements store.Store.
func (s *Store) EvictTasks(ctx context.Context, ids []string) error {
	_, err := s.dropTasks(ctx, ids, true)
	return err
}

// dropTasks returns how many it has deleted. A log goes from its end and before its task, so what
// a failure leaves is still found, and dropped the next time.
func (s *Store) dropTasks(ctx context.Context, ids []string, keepRemnants bool) (int64, error) {
	tasks, err := s.tasks(ctx, ids)
	if err != nil {
		return 0, err
	}
	type part struct {
		task  *task.Task
		event uint64 // or 0 for the task itself
	}
	var parts []part
	for _, k := range tasks {
		for n := k.Events; k.State.Final() && !k.Transit && n > 0; n-- {
			parts = append(parts, part{k, n})
		}
		if k.State.Final() {
			parts = append(parts, part{k, 0})
		}
	}
	deleted := map[int]bool{} // by part, as the last making of its batch has it
	err = s.await(ctx, 0, len(parts), func(t *txn, i int) {
		id, n := parts[i].task.ID, parts[i].event
		delete(deleted, i)
		if k := load[taskRecord](t, taskKey(id)); k != nil && !k.Updated.Equal(parts[i].task.Updated) {
			return // it was dropped meanwhile, and opened again
		} else if k != nil && n == 0 {
			t.put(taskKey(id), nil)
			deleted[i] = true
			if keepRemnants {
				t.keepRemnants(&k.Task)
			}
		}
		if n == 0 {
			return
		}
		if e := load[event](t, eventKey(id, n)); e != nil {
			t.put(eventKey(id, n), nil)
			t.put(stepKey(id, e.Role, e.key), nil)
			t.use(&e.letter, -1)
		}
	})
	if err != nil {
		return 0, err
	}
	return int64(len(deleted)), nil
}

// tasks returns those of them that there are. Mail is deleted on the word that its task is
// gone, so the answers are checked.
func (s *Store) tasks(ctx context.Context, ids []string) (tasks []*task.Task, err error) {
	keys := make([]string, len(ids))
	for i, id := range ids {
		keys[i] = taskKey(id)
	}
	err = s.ask(func() error {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		found, err := s.getChecked(ctx, keys)
		for i := 0; i < len(found) && err == nil; i++ {
			var r *taskRecord
			if r, err = decode[taskRecord](found[i].data); r != nil {
				tasks = append(tasks, &r.Task)
			}
		}
		return err
	})
	return tasks, err
}

// Task implements store.Store.
func (s *Store) Task(ctx context.Context, id string) (*task.Task, error) {
	tasks, err := s.tasks(ctx, []string{id})
	if err != nil || len(tasks) == 0 {
		return nil, cmp.Or(err, store.ErrNoTask)
	}
	return tasks[0], nil
}

// events visits a log from after one number to another, until visit says to stop or fails.
func (s *Store) events(id string, after, last uint64, visit func(*event) (more bool, err error)) error {
	for ahead := uint64(1); after < last; ahead = min(2*ahead, atOnce) {
		var keys []string
		for range min(ahead, last-after) {
			after++
			keys = append(keys, eventKey(id, after))
		}
		found, err := s.getAll(s.open, keys)
		if err != nil {
			return err
		}
		for _, m := range found {
			e, err := decode[event](m.data)
			if e == nil {
				return cmp.Or(err, errGone)
			}
			if more, err := visit(e); !more || err != nil {
				return err
			}
		}
	}
	return nil
}

// Events implements store.Store.
func (s *Store) Events(id string, after, last uint64, page store.Page) (events []store.Event, err error) {
	err = s.ask(func() error {
		return s.events(id, after, min(last, after+uint64(max(page.Count, 1))), func(e *event) (bool, error) {
			if !page.Admits(e.size + len(e.tail)) {
				return false, nil
			}
			content, err := s.content(&e.letter)
			events = append(events, store.Event{Event: e.Event, Body: content})
			return spend(&page, content), err
		})
	})
	if errors.Is(err, errGone) {
		return nil, store.ErrNoTask
	} else if err != nil {
		return nil, err
	}
	return events, nil
}

// ListTasks implements store.Store. A list that is counted is for a client, which may just
// have opened a task through another replica.
func (s *Store) ListTasks(ctx context.Context, f store.TaskFilter, count int) (tasks []*task.Task, total int, err error) {
	if !f.Uncounted {
		if err := s.ask(func() error { return s.catchUp(ctx, 0) }); err != nil {
			return nil, 0, err
		}
	}
	var ids []string
	s.look(func(v *view) { ids, total = v.tasks.list(&f, count) })
	tasks, err = s.tasks(ctx, ids)
	if err == nil && len(tasks) < len(ids) { // the view lacks what an evicted one has left
		err = s.ask(func() error { return s.catchUp(ctx, 0) })
	}
	return slices.DeleteFunc(tasks, func(k *task.Task) bool { return f.State != 0 && f.State != k.State }), total, err
}

// IdleTasks implements store.Store.
func (s *Store) IdleTasks(final bool, before time.Time, count int) (ids []string, err error) {
	s.look(func(v *view) {
		v.tasks.idle.AscendFunc(btreemap.GE(position{scope: idleScope(final)}), btreemap.LT(position{scope: idleScope(final), time: nanos(before)}),
			func(at position, _ struct{}) bool {
				ids = append(ids, at.id)
				return len(ids) < count
			})
	})
	return ids, s.down()
}

// TasksByAge implements store.Store. It merges the heads of the open and the final ones.
func (s *Store) TasksByAge(after store.TaskAge, count int) (ages []store.TaskAge, err error) {
	s.look(func(v *view) {
		for _, final := range []bool{false, true} {
			within, limit := idleScope(final), len(ages)+count
			v.tasks.idle.AscendFunc(btreemap.GT(position{within, nanos(after.Updated), after.ID}), btreemap.LT(position{scope: within, time: math.MaxInt64}),
				func(at position, _ struct{}) bool {
					ages = append(ages, store.TaskAge{Updated: moment(at.time), ID: at.id})
					return len(ages) < limit
				})
		}
	})
	slices.SortFunc(ages, store.TaskAge.Compare)
	return ages[:min(len(ages), count)], s.down()
}

// AllTasks implements store.Store.
func (s *Store) AllTasks(after string, count int) (tasks []*task.Task, err error) {
	for len(tasks) < count {
		var ids []string
		s.look(func(v *view) {
			v.tasks.byID.AscendFunc(btreemap.GT(after), btreemap.Max[string](), func(id string, _ struct{}) bool {
				ids, after = append(ids, id), id
				return len(tasks)+len(ids) < count
			})
		})
		found, err := s.tasks(s.open, ids)
		if tasks = append(tasks, found...); err != nil || len(ids) == 0 {
			return tasks, err
		}
	}
	return tasks, nil
}

// OwingTasks implements store.Store.
func (s *Store) OwingTasks() (ids []string, err error) {
	s.look(func(v *view) { ids = slices.Collect(maps.Keys(v.tasks.owing)) })
	return ids, s.down()
}

// AuthTasks implements store.Store.
func (s *Store) AuthTasks(agent uai.ID, tenure uint64, after string, count int) (ids []string, err error) {
	s.look(func(v *view) {
		for id, of := range v.tasks.auth {
			if of == (agentTenure{agent, tenure}) && id > after {
				ids = append(ids, id)
			}
		}
	})
	slices.Sort(ids)
	return ids[:min(len(ids), count)], s.down()
}

// WatchTasks implements store.Store.
func (s *Store) WatchTasks(changed func(*task.Task)) { s.taskChanged.Store(&changed) }

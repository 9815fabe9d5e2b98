package pebble

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// Task implements store.Store.
func (s *Store) Task(ctx context.Context, id string) (kept *task.Task, err error) {
	if len(id) != task.IDSize {
		return nil, store.ErrNoTask
	}
	var stamp uint64
	err = s.view(func(e *engine) error {
		if kept = e.recent.get(id); kept != nil {
			return nil
		}
		return get(e.db, taskKey(tableTask, id), func(value *fields) { stamp, kept = value.task() })
	})
	if err == nil && stamp > s.synced.Load() { // the change is not synced yet, so this waits for the writer
		kept, err = await(ctx, s, func(t *txn) *task.Task { return t.Task(id) })
	}
	if err != nil || kept == nil {
		return nil, cmp.Or(err, store.ErrNoTask)
	}
	return kept.Clone(), nil
}

// Events implements store.Store.
func (s *Store) Events(id string, after, last uint64, page store.Page) (events []store.Event, err error) {
	if after >= last {
		return nil, nil
	}
	var cached []store.Event
	err = s.view(func(e *engine) error {
		cached = e.recent.eventsOf(id, after, last)
		return nil
	})
	if err != nil || cached != nil {
		return pageOf(cached, page), err
	}
	found := false
	err = s.page(taskKey(tableEvent, id, after+1), taskKey(tableEvent, id, last+store.MaxPacked), page, func(key, value *fields, body func(*record) []byte) bool {
		key.bytes(task.IDSize)
		e, first := value.logRow()
		e.Number, found = key.number(), true
		if !page.Admits(e.size + len(e.tail)) {
			return false
		}
		events = append(events, store.Event{Event: e.Event, Body: body(&e.record), First: first})
		return e.Number < last
	})
	if err == nil && !found {
		err = store.ErrNoTask
	}
	return events, err
}

// pageOf returns as many of the first events as a page has room for.
func pageOf(all []store.Event, page store.Page) []store.Event {
	count := 0
	for full := false; count < len(all) && !full && page.Admits(len(all[count].Body)); count++ {
		page.Size -= len(all[count].Body)
		full = count+1 >= page.Count || page.Size <= 0
	}
	return slices.Clone(all[:count])
}

// ListTasks implements store.Store. Each state has its own list, so it merges the
// heads of the lists.
func (s *Store) ListTasks(ctx context.Context, f store.TaskFilter, count int) (tasks []*task.Task, total int, err error) {
	scope := f.Owner.Scope(f.Agent, f.Generation, f.Context)
	var start []byte
	if f.AfterID != "" {
		start = append(listPosition(f.AfterUpdated, f.AfterID), 0)
	}
	end := append(appendNumbers(nil, math.MaxUint64-nanos(f.Since)), 0xff)
	var positions [][]byte
	err = s.snapshot(func(snapshot pebble.Reader) (err error) { // in a snapshot, no task is in the lists of two states
		for state := provenance.Submitted; state <= provenance.AuthRequired && err == nil; state++ {
			if f.State != 0 && f.State != state {
				continue
			}
			prefix, found := listPrefix(scope, state), 0
			err = scanRange(snapshot, slices.Concat(prefix, start), slices.Concat(prefix, end), func(key, _ *fields) bool {
				positions, found = append(positions, bytes.Clone(key.rest[len(prefix)-1:])), found+1
				return found < count
			})
			if f.Context == "" && f.Since.IsZero() {
				err = cmp.Or(err, get(snapshot, countKey(scope, state), func(value *fields) { total += int(value.number()) }))
			} else if !f.Uncounted {
				inState, countErr := countKeys(snapshot, prefix, slices.Concat(prefix, end), math.MaxInt)
				total, err = total+inState, cmp.Or(err, countErr)
			}
		}
		return err
	})
	slices.SortFunc(positions, bytes.Compare)
	for i := 0; i < len(positions) && len(tasks) < count && err == nil; i++ {
		var k *task.Task
		k, err = s.Task(ctx, string(positions[i][8:]))
		if errors.Is(err, store.ErrNoTask) {
			err = nil
		} else if err == nil && (f.State == 0 || f.State == k.State) {
			tasks = append(tasks, k)
		}
	}
	return tasks, total, err
}

// IdleTasks implements store.Store.
func (s *Store) IdleTasks(final bool, before time.Time, count int) ([]string, error) {
	return s.taskIDs(idlePrefix(final), appendNumbers(idlePrefix(final), nanos(before)), count)
}

// TasksByAge implements store.Store. It merges the heads of the lists of open and of final tasks.
func (s *Store) TasksByAge(after store.TaskAge, count int) (ages []store.TaskAge, err error) {
	start := append(append(appendNumbers(nil, nanos(after.Updated)), after.ID...), 0)
	err = s.view(func(e *engine) (err error) {
		for _, final := range []bool{false, true} {
			prefix, limit := idlePrefix(final), len(ages)+count
			err = cmp.Or(err, scanRange(e.db, slices.Concat(prefix, start), append(prefix, 0xff), func(key, _ *fields) bool {
				key.number()
				updated := key.time()
				ages = append(ages, store.TaskAge{Updated: updated, ID: string(key.rest)})
				return len(ages) < limit
			}))
		}
		return err
	})
	slices.SortFunc(ages, store.TaskAge.Compare)
	return ages[:min(len(ages), count)], err
}

// AllTasks implements store.Store.
func (s *Store) AllTasks(after string, count int) (tasks []*task.Task, err error) {
	err = s.scan(append(taskKey(tableTask, after), 0), key(tableTask+1), func(_, value *fields) bool {
		_, kept := value.task()
		tasks = append(tasks, kept)
		return len(tasks) < count
	})
	return tasks, err
}

// OwingTasks implements store.Store.
func (s *Store) OwingTasks() ([]string, error) {
	return s.taskIDs(key(tableTaskOwes), key(tableTaskOwes+1), math.MaxInt)
}

// AuthTasks implements store.Store.
func (s *Store) AuthTasks(agent uai.ID, generation uint64, after string, count int) ([]string, error) {
	prefix := key(tableTaskAuth, uint64(agent), generation)
	return s.taskIDs(slices.Concat(prefix, []byte(after), []byte{0}), append(prefix, 0xff), count)
}

// taskIDs returns the IDs that keys end in.
func (s *Store) taskIDs(from, to []byte, count int) (ids []string, err error) {
	err = s.scan(from, to, func(key, _ *fields) bool {
		ids = append(ids, string(key.rest[max(len(key.rest)-task.IDSize, 0):]))
		return len(ids) < count
	})
	return ids, err
}

// CountTasks implements store.Store. It adds up the counts that are kept for each owner.
func (s *Store) CountTasks() (counts store.TaskCounts, err error) {
	err = s.scan(key(tableTaskCount), key(tableTaskCount+1), func(key, value *fields) bool {
		key.bytes(16)
		counts.Add(provenance.TaskState(key.number()), int64(value.number()))
		return true
	})
	return counts, err
}

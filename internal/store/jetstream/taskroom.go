package jetstream

import (
	"context"
	"iter"
	"maps"
	"math"

	"github.com/RaduBerinde/btreemap"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
)

// A log may not fit in a batch. So a step only counts the tasks that it evicts as gone, and
// its caller deletes them once the step is stored. If that fails, a later step evicts them again.

// TaskUse implements store.Ledger.
func (t *txn) TaskUse(room store.TaskRoom) store.TaskUse {
	return t.view.tasks.rooms[room].Plus(t.taskUse[room], 1)
}

// SpentTasks implements store.Ledger.
func (t *txn) SpentTasks(room store.TaskRoom) iter.Seq[store.SpentTask] {
	return func(yield func(store.SpentTask) bool) {
		within := roomScope(room)
		for at, s := range t.view.tasks.spent.Ascend(btreemap.GE(position{scope: within}), btreemap.LT(position{scope: within, time: math.MaxInt64})) {
			if !t.evicted[s.id] && !yield(store.SpentTask{ID: s.id, Ended: moment(at.time), Held: s.use.Held}) {
				return
			}
		}
	}
}

// Evict implements store.Ledger.
func (t *txn) Evict(room store.TaskRoom, spent store.SpentTask) {
	t.taskUse[room] = t.taskUse[room].Plus(store.TaskUse{Held: spent.Held, Spent: spent.Held}, -1)
	t.evicted[spent.ID], t.evictedSize, t.victims = true, t.evictedSize+spent.Held, append(t.victims, spent.ID)
}

// Evicted implements store.Ledger.
func (t *txn) Evicted() int64 { return t.evictedSize }

// takeVictims returns the IDs of the tasks that were evicted since it was last called.
func (t *txn) takeVictims() (ids []string) {
	ids, t.victims = t.victims, nil
	return ids
}

// evict deletes the victims of steps that are stored.
func (s *Store) evict(ctx context.Context, victims []string) {
	if len(victims) == 0 {
		return
	}
	dropped, err := s.dropTasks(ctx, victims, true)
	if err != nil {
		s.log.Debug("tasks could not be deleted to make room", "error", err)
		return
	}
	s.evictions.Add(dropped)
}

// Evictions implements store.Store.
func (s *Store) Evictions() int64 { return s.evictions.Load() }

// MarkGiven implements store.Store.
func (s *Store) MarkGiven(id string, to task.Role) {
	s.owe(uint64(hash(id)[0]), 1, func(t *txn, _ int) {
		before, after := t.task(id), t.task(id)
		changed := after != nil && after.Give(to)
		if changed {
			t.saveTask(before, after)
		}
	})
}

// TaskRooms implements store.Store.
func (s *Store) TaskRooms() (rooms map[store.TaskRoom]store.TaskUse, err error) {
	s.look(func(v *view) { rooms = maps.Clone(v.tasks.rooms) })
	return rooms, s.down()
}

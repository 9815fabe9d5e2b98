package postgres

import (
	"cmp"
	"context"
	"crypto/sha256"
	"iter"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file writes tasks. taskread.go reads them. A task that is in a cache or was given to a transaction is never changed.

// deletionBatch is how many bytes of logs one transaction deletes, beyond those of one task.
const deletionBatch = 16 << 20

type stepID [16]byte

func stepOf(id string, role task.Role, key string) stepID {
	sum := sha256.Sum256(append(append(appendNumbers(nil, uint64(role), uint64(len(id))), id...), key...))
	return stepID(sum[:])
}

func authKey(agent uai.ID, generation uint64) []byte {
	return appendNumbers(nil, uint64(agent), generation)
}

func decodeTask(encoded []byte) (*task.Task, error) {
	t := new(task.Task)
	return t, json.Unmarshal(encoded, t)
}

// queueTaskReads queues a read that puts each task into the map, or nil for a task that does not exist.
func (s *Store) queueTaskReads(b *pgx.Batch, ids []string, into map[string]*task.Task) {
	var wanted columns
	for _, id := range ids {
		into[id] = nil
		wanted.add([]byte(id))
	}
	if wanted == nil {
		return
	}
	var id, encoded []byte
	each(b.Queue(s.db.SQL(`SELECT id, task FROM @.tasks WHERE id = ANY($1::bytea[])`), wanted.take()...), []any{&id, &encoded}, func() (err error) {
		into[string(id)], err = decodeTask(encoded)
		return err
	})
}

// readTasks queues the reads of the steps that are needed, and of the tasks that the cache lacks.
func (t *txn) readTasks() {
	maps.DeleteFunc(t.tasks, func(id string, _ *task.Task) bool {
		_, cached := t.recentTasks.get(id) // only the loop changes the cache
		return cached
	})
	t.queueTaskReads(&t.pending, slices.Collect(maps.Keys(t.tasks)), t.tasks)
	var steps columns
	for step := range t.steps {
		steps.add(step[:])
	}
	if steps == nil {
		return
	}
	var step, digest []byte
	each(t.queue(`SELECT step, digest FROM @.events WHERE step = ANY($1::bytea[])`, steps.take()...), []any{&step, &digest}, func() error {
		t.steps[stepID(step)] = digest
		return nil
	})
}

func (t *txn) Task(id string) *task.Task {
	if kept, known := t.tasks[id]; known {
		return kept
	}
	if kept, cached := t.recentTasks.get(id); cached {
		return kept
	}
	t.queueTaskReads(&t.pending, []string{id}, t.tasks)
	t.send()
	return t.tasks[id]
}

// saveTask replaces a task, where either may be nil, and counts the change.
func (t *txn) saveTask(id string, before, after *task.Task) {
	for sign, k := range map[int64]*task.Task{-1: before, +1: after} {
		if k != nil {
			t.meta.Tasks.Add(k.State, sign)
			setOrDelete(&t.rooms, store.RoomOf(k), t.rooms.get(store.RoomOf(k)).Plus(store.UseOf(k), sign))
		}
	}
	t.tasks[id], t.changed[id] = after, after
	if after != nil {
		t.unsaved[id] = after
		return
	}
	if t.unsaved[id] != nil { // deletions are sent ahead of other rows
		t.queueRows()
	}
	t.rows.deletedTasks.add([]byte(id))
	t.deleted[id] = true
}

func (t *txn) queueTasks() {
	t.queueFor(&t.rows.deletedTasks, `WITH gone AS (DELETE FROM @.events WHERE task = ANY($1::bytea[]) RETURNING body),
		tasks AS (DELETE FROM @.tasks WHERE id = ANY($1::bytea[]))
		UPDATE @.bodies SET uses = uses - n FROM (SELECT body, count(*) FROM gone WHERE body <> 0 GROUP BY 1) AS u (released, n) WHERE id = released`)
	t.queueFor(&t.rows.events, `INSERT INTO @.events SELECT * FROM unnest(
		$1::bytea[], $2::bigint[], $3::bigint[], $4::bigint[], $5::boolean[], $6::bytea[], $7::bytea[], $8::bytea[], $9::bigint[], $10::bytea[])`)
	var rows columns
	for id, k := range t.unsaved {
		encoded, err := encode(k)
		t.fail(err)
		var spentIn, askedForAuth []byte
		if k.Spent() {
			room := store.RoomOf(k).ID()
			spentIn = room[:]
		}
		if k.AskedForAuth {
			askedForAuth = authKey(k.Agent, k.Generation)
		}
		rows.add([]byte(id), encoded, int64(k.State), k.State.Final(), nanos(k.Updated), k.Owner.Scope(k.Agent, k.Generation, ""),
			k.Owner.Scope(k.Agent, k.Generation, k.Context), spentIn, k.Owes(), askedForAuth)
	}
	clear(t.unsaved)
	t.queueFor(&rows, `INSERT INTO @.tasks AS old SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::bigint[], $4::boolean[], $5::bigint[],
			$6::bytea[], $7::bytea[], $8::bytea[], $9::boolean[], $10::bytea[])
		ON CONFLICT (id) DO UPDATE SET (task, state, final, updated, spent_in, owes, asked_for_auth) = (
			excluded.task, excluded.state, excluded.final, excluded.updated, excluded.spent_in, excluded.owes, excluded.asked_for_auth)`)
}

// step puts an entry into its task's log, and any copy into its mailbox.
func (t *txn) step(e *store.Entry) store.Result {
	s, before := e.Task, t.Task(e.Task.ID)
	if before != nil {
		s.After = before.Clone()
	}
	logged := func(key string) []byte {
		id := stepOf(s.ID, s.Role, key)
		if before == nil || t.deleted[s.ID] && !t.logged[id] { // what was read is of an earlier task with the ID
			return nil
		}
		return t.steps[id]
	}
	if result := e.JudgeStep(logged); result != store.Stored {
		return result
	}
	if before == nil && s.Opens != nil && t.wasRemoved(e, s.Opens.Agent, s.Opens.Owner.Agent) {
		return store.Unregistered
	}
	after, event, result := t.limits.Step(e, before, t.now, t)
	if result != store.Stored {
		return result
	}
	uses := len(e.Copies)
	if !after.Transit {
		uses++
	}
	p := t.newPiece(e.Body, uses)
	t.share(&p, e.Body, uses)
	if !after.Transit {
		p.tail = s.Tail
		t.addEvent(s.ID, event, e.Key, store.ShortDigest(e.Digest[:]), &p)
	}
	for _, c := range e.Copies {
		p.deadline, p.tail, p.task = nanos(e.Deadline), c.Tail, []byte(s.ID)
		t.enqueue(store.Queue{Receiver: c.Receiver, Sender: e.Sender}, p)
	}
	t.saveTask(s.ID, before, after)
	s.After = after.Clone()
	return store.Stored
}

func (t *txn) addEvent(id string, e task.Event, key string, digest store.ShortDigest, p *piece) {
	step := stepOf(id, e.Role, key)
	t.steps[step], t.logged[step], p.accepted = digest[:], true, nanos(e.Time)
	t.rows.events.add([]byte(id), int64(e.Number), int64(e.Role), int64(e.State), e.News, step[:], notNull(key), digest[:], int64(p.shared), p.append(nil))
}

// UpdateTask implements store.Store.
func (s *Store) UpdateTask(ctx context.Context, id string, change func(*task.Task) error) (refused error) {
	err := s.await(ctx, &write{
		prepare: func(n *needs) { n.tasks[id] = nil },
		apply:   func(t *txn) { refused = t.limits.Update(id, change, t.now, t) },
	})
	return cmp.Or(err, refused)
}

func (t *txn) ReplaceTask(before, after *task.Task) { t.saveTask(after.ID, before, after) }

// DropTasks implements store.Store.
func (s *Store) DropTasks(ctx context.Context, ids []string) error {
	return s.deleteTasks(ctx, ids, func(t *txn, k *task.Task) { t.saveTask(k.ID, k, nil) })
}

// EvictTasks implements store.Store.
func (s *Store) EvictTasks(ctx context.Context, ids []string) error {
	return s.deleteTasks(ctx, ids, (*txn).evict)
}

// deleteTasks hands the final ones to remove, in transactions that hold up others only briefly.
func (s *Store) deleteTasks(ctx context.Context, ids []string, remove func(*txn, *task.Task)) (err error) {
	for len(ids) > 0 && err == nil {
		err = s.await(ctx, &write{
			prepare: func(n *needs) {
				for _, id := range ids {
					n.tasks[id] = nil
				}
			},
			apply: func(t *txn) {
				for size := int64(0); len(ids) > 0 && size < deletionBatch; ids = ids[1:] {
					if k := t.Task(ids[0]); k != nil && k.State.Final() {
						size += k.Size
						remove(t, k)
					}
				}
			},
		})
	}
	return err
}

func (t *txn) TaskUse(room store.TaskRoom) store.TaskUse { return t.rooms.get(room) }

// SpentTasks implements store.Ledger. It reads the tasks a page at a time, and keeps the
// pages for the rest of the transaction. A task that has become spent in this transaction is too young to give way.
func (t *txn) SpentTasks(room store.TaskRoom) iter.Seq[store.SpentTask] {
	return func(yield func(store.SpentTask) bool) {
		if t.spent[room] == nil {
			t.spent[room] = new(spentTasks)
		}
		list := t.spent[room]
		for i := 0; i < len(list.oldest) || !list.complete && t.readSpent(room, list); i++ {
			spent := list.oldest[i]
			if k := t.Task(spent.ID); k != nil && k.Spent() && !yield(store.SpentTask{ID: k.ID, Ended: k.Updated, Held: store.Held(k)}) {
				return
			}
		}
	}
}

// spentTasks are a room's oldest spent tasks, as far as a transaction has read them.
type spentTasks struct {
	oldest   []store.TaskAge
	complete bool
}

// readSpent adds a page to the list, and reports whether the page had any task.
func (t *txn) readSpent(room store.TaskRoom, list *spentTasks) bool {
	var after store.TaskAge
	before := len(list.oldest)
	if before > 0 {
		after = list.oldest[before-1]
	}
	var encoded []byte
	id, count := room.ID(), min(max(2*before, 16), 1024)
	t.read([]any{&encoded}, func() error {
		k, err := decodeTask(encoded)
		t.tasks[k.ID], list.oldest = k, append(list.oldest, store.TaskAge{Updated: k.Updated, ID: k.ID})
		return err
	}, `SELECT task FROM @.tasks WHERE spent_in = $1 AND (updated, id) > ($2, $3) ORDER BY updated, id LIMIT $4`, id[:], nanos(after.Updated), notNull(after.ID), count)
	list.complete = len(list.oldest) < before+count
	return len(list.oldest) > before
}

func (t *txn) Evict(spent store.SpentTask) {
	t.evict(t.Task(spent.ID))
	t.evictions, t.evicted = t.evictions+1, t.evicted+spent.Held
}

func (t *txn) Evicted() int64 { return t.evicted }

// Evictions implements store.Store.
func (s *Store) Evictions() int64 { return s.evictions.Load() }

package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// These reads ask the server, so a caller that moves to another replica never finds a task older than it has seen it.

func (s *Store) queryTasks(ctx context.Context, sql string, args ...any) (tasks []*task.Task, err error) {
	var encoded []byte
	err = s.query(ctx, []any{&encoded}, func() error {
		t, err := decodeTask(encoded)
		tasks = append(tasks, t)
		return err
	}, sql, args...)
	return tasks, err
}

func (s *Store) queryIDs(sql string, args ...any) (ids []string, err error) {
	var id []byte
	err = s.query(context.Background(), []any{&id}, func() error {
		ids = append(ids, string(id))
		return nil
	}, sql, args...)
	return ids, err
}

// Task implements store.Store.
func (s *Store) Task(_ context.Context, id string) (*task.Task, error) {
	if len(id) != task.IDSize {
		return nil, store.ErrNoTask
	}
	var encoded []byte
	err := s.lookUp([]any{&encoded}, nil, `SELECT task FROM @.tasks WHERE id = $1`, []byte(id))
	if err != nil || encoded == nil {
		return nil, cmp.Or(err, store.ErrNoTask)
	}
	return decodeTask(encoded)
}

const eventColumns = `number, role, state, news, piece, first`

// scanEvent returns the destinations for eventColumns, and what makes an event of them, without its body.
func scanEvent() (into []any, read func() (store.Event, piece, error)) {
	var e store.Event
	var role, state int64
	var encoded []byte
	return []any{&e.Number, &role, &state, &e.News, &encoded, &e.First}, func() (store.Event, piece, error) {
		p, err := decodePiece(encoded)
		e.Role, e.State, e.Time = task.Role(role), provenance.TaskState(state), timeOf(p.accepted)
		return e, p, err
	}
}

// Events implements store.Store.
func (s *Store) Events(id string, after, last uint64, want store.Page) (events []store.Event, err error) {
	if after >= last {
		return nil, nil
	}
	events, err = s.readEvents(id, after, last, want)
	if errors.Is(err, errBodyGone) { // the task was deleted, or the event packed
		events, err = s.readEvents(id, after, last, want)
	}
	return events, err
}

// errBodyGone says that an event's shared body was deleted between the reads of the two.
var errBodyGone = fmt.Errorf("a body is gone: %w", store.ErrNoTask)

func (s *Store) readEvents(id string, after, last uint64, want store.Page) (events []store.Event, err error) {
	g := page{Page: want}
	into, read := scanEvent()
	err = s.lookUp(into, func() error {
		e, p, err := read()
		if err != nil {
			return err
		}
		events = append(events, e)
		return g.add(p)
	}, `SELECT `+eventColumns+` FROM (SELECT *, sum(length(piece)) OVER (ORDER BY number) - length(piece) AS before
		FROM @.events WHERE task = $1 AND number > $2 AND number < $6 AND (number <= $3 OR first BETWEEN 1 AND $3)
		ORDER BY number LIMIT $4) events WHERE before <= $5`,
		[]byte(id), bigint(after), bigint(last), min(uint64(max(want.Count, 1)), last-after), encodedSize(want), bigint(last+store.MaxPacked))
	if err != nil || events == nil {
		return nil, cmp.Or(err, store.ErrNoTask)
	}
	bodies, err := g.bodies(s)
	if err != nil {
		return nil, err
	}
	for i, body := range bodies {
		if body == nil {
			return nil, errBodyGone
		}
		events[i].Body = body
	}
	return events[:len(bodies)], nil
}

// ListTasks implements store.Store. Each state has its own part of an index, so it merges the heads of the parts.
func (s *Store) ListTasks(ctx context.Context, f store.TaskFilter, count int) (tasks []*task.Task, total int, err error) {
	var states []int64
	for state := provenance.Submitted; state <= provenance.AuthRequired; state++ {
		if f.State == 0 || f.State == state {
			states = append(states, int64(state))
		}
	}
	selected := `FROM @.tasks WHERE owner = $1 AND state = wanted AND updated >= $3`
	if f.Context != "" {
		selected = `FROM @.tasks WHERE context = $1 AND state = wanted AND updated >= $3`
	}
	scope, start := f.Owner.Scope(f.Agent, f.Generation, f.Context), int64(math.MaxInt64)
	if f.AfterID != "" {
		start = nanos(f.AfterUpdated)
	}
	tasks, err = s.queryTasks(ctx, `SELECT task FROM unnest($2::bigint[]) wanted, LATERAL (SELECT task, updated, id `+selected+`
		AND updated <= $4 AND (updated < $4 OR id > $5) ORDER BY updated DESC, id LIMIT $6) heads ORDER BY updated DESC, id LIMIT $6`,
		scope, states, nanos(f.Since), start, notNull(f.AfterID), count)
	if err == nil && !f.Uncounted {
		err = s.query(ctx, []any{&total}, nil, `SELECT coalesce(sum((SELECT count(*) `+selected+`)), 0)::bigint FROM unnest($2::bigint[]) wanted`, scope, states, nanos(f.Since))
	}
	return tasks, total, err
}

// IdleTasks implements store.Store.
func (s *Store) IdleTasks(final bool, before time.Time, count int) ([]string, error) {
	return s.queryIDs(`SELECT id FROM @.tasks WHERE final = $1 AND updated < $2 ORDER BY updated, id LIMIT $3`, final, nanos(before), count)
}

// TasksByAge implements store.Store.
func (s *Store) TasksByAge(after store.TaskAge, count int) (ages []store.TaskAge, err error) {
	var updated int64
	var id []byte
	err = s.query(context.Background(), []any{&updated, &id}, func() error {
		ages = append(ages, store.TaskAge{Updated: timeOf(updated), ID: string(id)})
		return nil
	}, `SELECT updated, id FROM unnest(ARRAY[false, true]) wanted, LATERAL (SELECT updated, id FROM @.tasks
		WHERE final = wanted AND (updated, id) > ($1, $2) ORDER BY updated, id LIMIT $3) heads ORDER BY updated, id LIMIT $3`, nanos(after.Updated), notNull(after.ID), count)
	return ages, err
}

// AllTasks implements store.Store.
func (s *Store) AllTasks(after string, count int) ([]*task.Task, error) {
	return s.queryTasks(context.Background(), `SELECT task FROM @.tasks WHERE id > $1 ORDER BY id LIMIT $2`, notNull(after), count)
}

// OwingTasks implements store.Store.
func (s *Store) OwingTasks() ([]string, error) {
	return s.queryIDs(`SELECT id FROM @.tasks WHERE owes ORDER BY id`)
}

// AuthTasks implements store.Store.
func (s *Store) AuthTasks(agent uai.ID, generation uint64, after string, count int) ([]string, error) {
	return s.queryIDs(`SELECT id FROM @.tasks WHERE asked_for_auth = $1 AND id > $2 ORDER BY id LIMIT $3`, authKey(agent, generation), notNull(after), count)
}

// TaskRooms implements store.Store.
func (s *Store) TaskRooms() (rooms map[store.TaskRoom]store.TaskUse, err error) {
	err = s.view(func() { rooms = maps.Clone(s.rooms.rows) })
	return rooms, err
}

// CountTasks implements store.Store.
func (s *Store) CountTasks() (counts store.TaskCounts, err error) {
	err = s.view(func() { counts = s.hub.rows[struct{}{}].Tasks })
	return counts, err
}

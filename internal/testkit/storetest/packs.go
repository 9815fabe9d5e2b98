package storetest

import (
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// Streamed returns the entries of an ended task with so many events. The third has a body that is large enough to be stored apart.
func Streamed(name string, events int) []store.Entry {
	entries := []store.Entry{Open(name, "c", "first")}
	for n := 2; n < events; n++ {
		entries = append(entries, Say(name, task.ByAgent, uai.ActAssert, strconv.Itoa(n), "chunk"))
	}
	entries[2] = Say(name, task.ByAgent, uai.ActAssert, "3", strings.Repeat("x", 100_000))
	return append(entries, Say(name, task.ByAgent, uai.ActReport, "end", "last"))
}

// Packing returns the step that replaces events of a task by packs, and ends with the last of those.
func Packing(t require.TestingT, s store.Store, kept *task.Task, spans ...task.Span) store.Packing {
	p := store.Packing{Task: kept}
	for _, span := range spans {
		events, err := s.Events(kept.ID, span.First-1, span.Last, everything)
		require.NoError(t, err)
		for _, e := range events {
			p.Replaced += int64(len(e.Body))
		}
		p.Packs, p.Through = append(p.Packs, store.Pack{First: span.First, Last: span.Last, Body: fmt.Append(nil, "pack ", span.First)}), span.Last
	}
	return p
}

func (s *subject) pack(p store.Packing) { assert.NoError(s.t, s.PackEvents(s.t.Context(), p)) }

// rows returns each row of a range of a log as "first-number body".
func (s *subject) rows(after, last uint64) (rows []string) {
	for _, e := range must(s.Events(TaskID("a"), after, last, everything)) {
		rows = append(rows, fmt.Sprintf("%d-%d %.6s", e.First, e.Number, e.Body))
	}
	return rows
}

func packs(s *subject) {
	entries := Streamed("a", 140)
	s.append(entries...)
	s.give(task.ByCaller, "a")
	ended := s.task("a")
	step := Packing(s.t, s, ended, task.Span{First: 2, Last: 5}, task.Span{First: 7, Last: 6 + store.MaxPacked})
	var replicas sync.WaitGroup
	for range 3 {
		replicas.Go(func() { s.pack(step) })
	}
	replicas.Wait()
	s.pack(Packing(s.t, s, s.task("a"), task.Span{First: 135, Last: 139}))
	s.pack(step)

	s.reopen(Roomy)
	packed := s.task("a")
	assert.Equal(s.t, []string{"0-1 first", "2-5 pack 2", "0-6 chunk", "7-134 pack 7", "135-139 pack 1", "0-140 last"}, s.rows(0, 140))
	assert.Equal(s.t, []string{"0-1 first"}, s.rows(0, 1))
	assert.Equal(s.t, []string{"2-5 pack 2"}, s.rows(2, 3))
	assert.Equal(s.t, []string{"2-5 pack 2", "0-6 chunk"}, s.rows(4, 6))
	assert.Equal(s.t, []string{"7-134 pack 7"}, s.rows(6, 7))
	size := int64(len("first"+"pack 2"+"chunk"+"pack 7"+"pack 135"+"last") + 6*store.Overhead)
	assert.Equal(s.t, []any{size, uint64(139), uint64(140)}, []any{packed.Size, packed.Packed, packed.Events})
	assert.True(s.t, packed.Updated.Equal(ended.Updated))
	assert.Equal(s.t, map[store.TaskRoom]store.TaskUse{store.RoomOf(packed): {Held: size, Spent: size}}, must(s.TaskRooms()))
	assert.Equal(s.t, []store.Result{store.Duplicate, store.Forbidden, store.Duplicate}, s.append(entries[0], entries[1], entries[5]))

	s.drop("a")
	s.pack(step)
	_, err := s.Events(ended.ID, 0, 140, everything)
	require.ErrorIs(s.t, err, store.ErrNoTask)
	assert.Empty(s.t, must(s.TaskRooms()))
	s.append(entries...)
	s.pack(step)
	assert.Len(s.t, s.rows(0, 140), 140, "a later task with the ID is another")
}

package pebble

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/testkit/storetest"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestATaskIsNotShownBeforeItIsSynced(t *testing.T) {
	disk := newSlowDisk()
	s := keepOpen(t, options("store", disk))
	disk.holdNextSync.Store(true)
	go func() { _, _ = s.Append(t.Context(), []store.Entry{storetest.Open("a", "c", "first")}) }()
	eventually(t, func() bool { // Pebble shows the batch by now
		ids, _ := s.IdleTasks(false, time.Now(), 1)
		return len(ids) == 1
	})
	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := s.Task(impatient, storetest.TaskID("a"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	close(disk.release)
	_, err = s.Task(t.Context(), storetest.TaskID("a"))
	require.NoError(t, err)
}

func TestADroppedTaskLeavesNoKeyBehind(t *testing.T) {
	s := keepOpen(t, options("store", vfs.NewMem()))
	large := strings.Repeat("x", 2*maxInline)
	opening := storetest.Open("a", "c", large)
	opening.Task.Webhook, opening.Deadline = &task.Webhook{ID: "w"}, time.Now()
	_, err := s.Append(t.Context(), []store.Entry{
		opening, storetest.Say("a", task.ByAgent, uai.ActQuery, "1", large), storetest.Say("a", task.ByCaller, uai.ActDeny, "2", ""),
	})
	require.NoError(t, err)
	require.NoError(t, s.DropTasks(t.Context(), []string{storetest.TaskID("a")}))
	requireNoKeys(t, s)
}

func TestAnEvictedLongLogLeavesNoKeyBehindOnceItsTimeHasCome(t *testing.T) {
	s := keepOpen(t, options("store", vfs.NewMem()))
	entries := []store.Entry{storetest.Open("a", "c", strings.Repeat("x", 2*maxInline))}
	entries[0].Task.Opens.Note = []byte("note")
	for i := range longLog {
		entries = append(entries, storetest.Say("a", task.ByAgent, uai.ActAssert, strconv.Itoa(i), "chunk"))
	}
	entries = append(entries, storetest.Say("a", task.ByAgent, uai.ActReport, "end", ""))
	_, err := s.Append(t.Context(), entries)
	require.NoError(t, err)
	s.MarkGiven(storetest.TaskID("a"), task.ByCaller)

	results, err := await(t.Context(), s, func(t *txn) (results []store.Result) { // in one batch with the task's return
		t.ifFinal(storetest.TaskID("a"), (*txn).deleteTask) // which leaves no tombstone
		for _, again := range []store.Entry{entries[0], entries[1], entries[1], entries[len(entries)-1]} {
			results = t.append(&again, results)
		}
		return results
	})
	require.NoError(t, err)
	assert.Equal(t, []store.Result{store.Stored, store.Stored, store.Duplicate, store.Stored}, results)
	require.NoError(t, s.EvictTasks(t.Context(), []string{storetest.TaskID("a")}))
	require.NoError(t, s.ExpireRemnants(t.Context(), time.Now().Add(time.Second)))
	requireNoKeys(t, s)
}

func TestATaskThatReturnsInOneBatchHasNoEventsOfTheEarlierOne(t *testing.T) {
	s := keepOpen(t, options("store", vfs.NewMem()))
	_, err := s.Append(t.Context(), []store.Entry{storetest.Open("a", "c", "old"), storetest.Say("a", task.ByAgent, uai.ActReport, "1", "old")})
	require.NoError(t, err)
	uncached := strings.Repeat("x", maxCachedEvent+1)
	require.NoError(t, s.do(t.Context(), func(t *txn) {
		t.ifFinal(storetest.TaskID("a"), (*txn).deleteTask)
		t.append(new(storetest.Open("a", "c", uncached)), nil)
		t.append(new(storetest.Say("a", task.ByCaller, uai.ActRequest, "2", uncached)), nil)
	}))
	kept, err := s.Task(t.Context(), storetest.TaskID("a"))
	require.NoError(t, err)
	assert.NotContains(t, storetest.Log(t, s, kept), "submitted: old")
	counts, err := s.CountTasks()
	require.NoError(t, err)
	var want store.TaskCounts
	want.Add(kept.State, 1)
	assert.Equal(t, want, counts)
}

func TestMarkingAResultWaitsForNoDiskAndOutlastsAClose(t *testing.T) {
	disk := newSlowDisk()
	o := options("store", disk)
	s := open(t, o)
	_, err := s.Append(t.Context(), []store.Entry{storetest.Open("a", "c", ""), storetest.Say("a", task.ByAgent, uai.ActReport, "1", "")})
	require.NoError(t, err)
	disk.holdNextSync.Store(true)
	go func() { _ = s.SetValue(t.Context(), "key", nil) }()
	<-disk.held
	for range 2 * maxWaitingWrites {
		s.MarkGiven(storetest.TaskID("a"), task.ByCaller)
	}
	close(disk.release)
	require.NoError(t, s.Close())
	s = keepOpen(t, o)
	kept, err := s.Task(t.Context(), storetest.TaskID("a"))
	require.NoError(t, err)
	assert.True(t, kept.Given)
}

// requireNoKeys takes all mail first.
func requireNoKeys(t *testing.T, s *Store) {
	t.Helper()
	removeAll(t, s)
	require.NoError(t, s.Sync(t.Context()))
	it, err := s.engine.db.NewIter(nil)
	require.NoError(t, err)
	var tables []byte
	for more := it.First(); more; more = it.Next() {
		tables = append(tables, it.Key()[0])
	}
	require.NoError(t, it.Close())
	assert.Equal(t, string(tableSeq), string(tables))
}

package pebble

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/testkit/storetest"
)

func TestAPackedLogLeavesNoKeyBehind(t *testing.T) {
	for _, events := range []int{20, longLog} {
		s := keepOpen(t, options("store", vfs.NewMem()))
		_, err := s.Append(t.Context(), storetest.Streamed("a", events))
		require.NoError(t, err)
		ended, err := s.Task(t.Context(), storetest.TaskID("a"))
		require.NoError(t, err)
		step := storetest.Packing(t, s, ended, task.Span{First: 2, Last: 5}, task.Span{First: 7, Last: 8}, task.Span{First: 9, Last: 12})
		step.Through = 15
		require.NoError(t, s.PackEvents(t.Context(), step))
		require.NoError(t, s.DropTasks(t.Context(), []string{ended.ID}))
		requireNoKeys(t, s)
	}
}

func TestALogThatIsPackedAndDeletedInOneBatchReleasesEachBodyOnce(t *testing.T) {
	for _, events := range []int{20, longLog} {
		s := keepOpen(t, options("store", vfs.NewMem()))
		entries := storetest.Streamed("a", events)
		shared := &entries[2]
		shared.Copies = []store.Copy{{Receiver: storetest.Owner.Agent}}
		_, err := s.Append(t.Context(), entries)
		require.NoError(t, err)
		ended, err := s.Task(t.Context(), storetest.TaskID("a"))
		require.NoError(t, err)
		step := storetest.Packing(t, s, ended, task.Span{First: 2, Last: 5}, task.Span{First: 7, Last: 12})
		require.NoError(t, s.do(t.Context(), func(t *txn) {
			t.pack(&step)
			t.ifFinal(ended.ID, (*txn).deleteTask)
		}))
		mail, err := s.Read(store.Range{Queue: store.Queue{Receiver: storetest.Owner.Agent, Sender: shared.Sender}, Page: store.Page{Count: 1, Size: 1}})
		require.NoError(t, err)
		require.Len(t, mail, 1)
		require.Equal(t, shared.Body, mail[0].Body)
		requireNoKeys(t, s)
	}
}

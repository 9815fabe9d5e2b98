package postgres

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/testkit/storetest"
)

func TestAReadGoesOnWhenItsSharedBodyHasJustBeenPacked(t *testing.T) {
	t.Parallel()
	o := newOptions(t)
	reader, packer := o.replica(t), o.replica(t)
	_, err := packer.Append(t.Context(), storetest.Streamed("a", 8))
	require.NoError(t, err)
	ended, err := packer.Task(t.Context(), storetest.TaskID("a"))
	require.NoError(t, err)
	step := storetest.Packing(t, packer, ended, task.Span{First: 2, Last: 7})
	pack := sync.OnceFunc(func() { assert.NoError(t, packer.PackEvents(t.Context(), step)) })

	rows, err := reader.Events(ended.ID, 0, 8, store.Page{Count: 8, Size: 1 << 20, Admit: func(int) bool { // it is asked between the read of the rows and that of their bodies
		pack()
		return true
	}})
	require.NoError(t, err)
	var bodies []string
	for _, row := range rows {
		bodies = append(bodies, string(row.Body))
	}
	assert.Equal(t, []string{"first", "pack 2", "last"}, bodies)
}

package pebble

import (
	"io"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATableIsFlushedBeforeItIsSynced(t *testing.T) {
	disk := vfs.NewCrashableMem()
	table, err := bufferingFS{disk}.Create("1.sst", vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	require.NoError(t, syncDir(disk, ""))
	var want string
	for _, sync := range []func() error{table.Sync, table.SyncData} {
		_, err = table.Write([]byte("block"))
		require.NoError(t, err)
		require.NoError(t, sync())
		want += "block"

		left, err := disk.CrashClone(vfs.CrashCloneCfg{}).Open("1.sst")
		require.NoError(t, err)
		text, err := io.ReadAll(left)
		require.NoError(t, err)
		assert.Equal(t, want, string(text))
	}
}

func TestAFullDiskShowsWhenATableIsSynced(t *testing.T) {
	disk := failWith(vfs.NewMem(), syscall.ENOSPC, func(op errorfs.Op) bool { return op.Kind == errorfs.OpFileWrite })
	table, err := bufferingFS{disk}.Create("1.sst", vfs.WriteCategoryUnspecified)
	require.NoError(t, err)
	_, err = table.Write([]byte("block"))
	require.NoError(t, err)
	assert.True(t, isDiskFull(table.SyncData()))
	assert.True(t, isDiskFull(table.Close()))
}

// Pebble supports WriteAt only for files from OpenReadWrite. And a system may report a lost page
// to any later write, so none may be made whose error is ignored.
func TestALogIsOnlyAppendedTo(t *testing.T) {
	var writtenAt atomic.Bool
	s := keepOpen(t, options("store", failWith(vfs.NewMem(), nil, func(op errorfs.Op) bool {
		if op.Kind == errorfs.OpFileWriteAt && filepath.Ext(op.Path) == ".log" {
			writtenAt.Store(true)
		}
		return false
	})))
	mustPut(t, s, "mail")
	assert.False(t, writtenAt.Load())
}

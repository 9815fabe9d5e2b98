package pebble

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/testkit/storetest"
)

// failWith returns a disk that answers the chosen operations with an error.
func failWith(disk vfs.FS, err error, chosen func(errorfs.Op) bool) vfs.FS {
	return errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if chosen(op) {
			return err
		}
		return nil
	}))
}

// A slowDisk holds up one sync, until the test closes release.
type slowDisk struct {
	vfs.FS
	holdNextSync  atomic.Bool
	held, release chan struct{} // held is closed once the sync waits
}

func newSlowDisk() *slowDisk {
	d := &slowDisk{held: make(chan struct{}), release: make(chan struct{})}
	d.FS = errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSyncData && d.holdNextSync.Swap(false) {
			close(d.held)
			<-d.release
		}
		return nil
	}))
	return d
}

// afterPowerCut returns the queue as a disk that kept only what was synced has it.
func afterPowerCut(t *testing.T, disk *vfs.MemFS) []string {
	t.Helper()
	s := open(t, options("var/store", disk.CrashClone(vfs.CrashCloneCfg{})))
	defer closing(t, s)
	return storetest.Bodies(t, s, queue)
}

func TestWhatIsConfirmedSurvivesAPowerCut(t *testing.T) {
	disk := vfs.NewCrashableMem()
	s := keepOpen(t, options("var/store", disk))
	var want []string
	for i := range 5 {
		want = append(want, fmt.Sprint(i))
		mustPut(t, s, want[i])
		require.Equal(t, want, afterPowerCut(t, disk))
	}
	removeAll(t, s)
	require.NoError(t, s.Sync(t.Context()))
	assert.Empty(t, afterPowerCut(t, disk))
}

func TestMailIsNotReadableBeforeItIsSynced(t *testing.T) {
	disk := newSlowDisk()
	s := keepOpen(t, options("store", disk))
	disk.holdNextSync.Store(true)
	confirmed := make(chan error, 1)
	go func() {
		_, err := put(t, s, "mail")
		confirmed <- err
	}()
	<-disk.held
	eventually(t, func() bool { // Pebble shows the batch by now
		queues, _ := s.Queues()
		return len(queues) == 1
	})
	assert.Empty(t, storetest.Bodies(t, s, queue))
	claimed, err := claim{s}.Read(store.Range{Queue: queue, Page: store.Page{Count: 1, Size: 1}})
	require.NoError(t, err)
	assert.Empty(t, claimed)
	assert.Empty(t, confirmed)
	close(disk.release)
	require.NoError(t, <-confirmed)
	assert.Equal(t, []string{"mail"}, storetest.Bodies(t, s, queue))
}

// The disk fails from its nth write on, which lands in log writes, syncs, log
// rotations, flushes and manifest updates in turn.
func TestAFailingDiskRefusesAndLosesNothing(t *testing.T) {
	for _, n := range []int64{0, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 100, 110, 120, 144, 180, 233} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			t.Parallel()
			var writesLeft atomic.Int64
			writesLeft.Store(1 << 60)
			disk := vfs.NewCrashableMem()
			s := open(t, options("var/store", failWith(disk, errorfs.ErrInjected, func(op errorfs.Op) bool {
				return op.Kind.ReadOrWrite() == errorfs.OpIsWrite && writesLeft.Add(-1) < 0
			})))
			writesLeft.Store(n)

			var accepted []string
			var refused string
			for i := 0; refused == ""; i++ {
				body := fmt.Sprint(i, strings.Repeat(".", 20_000))
				if _, err := put(t, s, body); err == nil {
					accepted = append(accepted, body)
				} else {
					require.ErrorIs(t, err, store.ErrUnavailable)
					refused = body
				}
			}
			require.ErrorIs(t, s.Err(), store.ErrUnavailable)
			survivors := afterPowerCut(t, disk)
			require.GreaterOrEqual(t, len(survivors), len(accepted))

			writesLeft.Store(1 << 60)
			eventually(t, func() bool { return s.Err() == nil })
			mustPut(t, s, refused)
			want := strings.Join(append(accepted, refused), "|")
			assert.True(t, want == strings.Join(storetest.Bodies(t, s, queue), "|"), "after recovery") //nolint:testifylint // too long to print
			assert.True(t, want == strings.Join(afterPowerCut(t, disk), "|"), "after a power cut")     //nolint:testifylint // too long to print
			require.NoError(t, s.Close())
		})
	}
}

func TestAcknowledgementsOutlastAFailure(t *testing.T) {
	var failing atomic.Bool
	s := keepOpen(t, options("store", failWith(vfs.NewMem(), errorfs.ErrInjected, func(op errorfs.Op) bool {
		return op.Kind.ReadOrWrite() == errorfs.OpIsWrite && failing.Load()
	})))
	mustPut(t, s, "mail")
	failing.Store(true)
	removeAll(t, s)
	require.ErrorIs(t, s.Sync(t.Context()), store.ErrUnavailable)
	failing.Store(false)
	eventually(t, func() bool { return s.Sync(t.Context()) == nil })
	assert.Empty(t, storetest.Bodies(t, s, queue))
}

func TestAnUnreadableTableShowsAsAFailureAndPasses(t *testing.T) {
	var failing atomic.Bool
	s := keepOpen(t, options("store", failWith(vfs.NewMem(), errorfs.ErrInjected, func(op errorfs.Op) bool {
		return op.Kind == errorfs.OpFileReadAt && strings.HasSuffix(op.Path, ".sst") && failing.Load()
	})))
	mustPut(t, s, "mail")
	require.NoError(t, s.view(func(e *engine) error { return e.db.Flush() }))
	require.NoError(t, s.Declare(t.Context(), 1, store.Declaration{}))
	failing.Store(true)
	require.Error(t, s.view(func(e *engine) error {
		return errors.Join(e.db.Set(key(tableDead+1), nil, nil), e.db.Compact(e.fuse.blown, []byte{0}, []byte{255}, true))
	}))
	eventually(t, func() bool { return s.Err() != nil })
	failing.Store(false)
	eventually(t, func() bool { return s.Err() == nil })
	assert.Equal(t, []string{"mail"}, storetest.Bodies(t, s, queue))
}

func TestADamagedRecordDoesNotKeepTheStoreDown(t *testing.T) {
	s := keepOpen(t, options("store", vfs.NewMem()))
	damaged := store.Ref{Queue: store.Queue{Sender: 7, Receiver: 8}, Seq: 1}
	require.NoError(t, s.view(func(e *engine) error { return e.db.Set(mailKey(damaged), []byte("short"), nil) }))
	s.Settle([]store.Settlement{{Ref: damaged}})
	require.ErrorIs(t, s.Sync(t.Context()), store.ErrUnavailable)
	eventually(t, func() bool { return s.Sync(t.Context()) == nil })
}

package pebble

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/testkit/storetest"
	"github.com/uaigateway/uai-gateway/uai"
)

func handoffUse(t *testing.T, s *Store) (size int64) {
	assert.NoError(t, s.view(func(e *engine) error {
		size = maxHandoff - e.handoff.room()
		return nil
	}))
	return size
}

func TestAClaimReadsWhatTheDatabaseHas(t *testing.T) {
	t.Parallel()
	s, random := keepOpen(t, options("store", vfs.NewMem())), rand.New(rand.NewPCG(*seed, 0)) //nolint:gosec // seeded
	cursors, handedOff := map[store.Queue]uint64{}, 0
	for step := range 3000 {
		q := store.Queue{Sender: 1, Receiver: uai.ID(2 + random.IntN(2))}
		stored, err := s.Read(store.Range{Queue: q, Page: store.Page{Count: 1 << 20, Size: 1 << 30}})
		require.NoError(t, err)
		switch action := random.IntN(10); {
		case action < 2:
			entries := make([]store.Entry, 1+random.IntN(3))
			for i := range entries {
				entries[i] = storetest.Entry(1, "", fmt.Sprint(step, i, strings.Repeat(".", random.IntN(2)*maxInline)), []uai.ID{2, 3}[:1+random.IntN(2)]...)
				e := &entries[i]
				e.Body, e.Spare, e.Deadline = slices.Grow(e.Body, random.IntN(100)), true, time.Now().Add(time.Hour)
				for j := range e.Copies {
					e.Copies[j].Tail = fmt.Append(nil, "tail ", j)
				}
			}
			_, err := s.Append(t.Context(), entries)
			require.NoError(t, err)
		case action < 7 && len(stored) > 0:
			for _, m := range stored[random.IntN(len(stored)):] {
				s.Settle([]store.Settlement{{Ref: m.Ref, Disposition: store.Disposition(random.IntN(3)), Refusals: step}})
			}
			require.NoError(t, s.Sync(t.Context()))
		case action == 7:
			_, err := s.Replay(t.Context(), []uint64{s.synced.Load()})
			require.NoError(t, err)
		default:
			want := store.Range{Queue: q, After: cursors[q] - min(cursors[q], random.Uint64N(2)*3), Page: store.Page{Count: 1 + random.IntN(4), Size: 1 + random.IntN(3*maxInline)}}
			expected, err := s.Read(want)
			require.NoError(t, err)
			before := handoffUse(t, s)
			mail, err := claim{s}.Read(want)
			require.NoError(t, err)
			require.Len(t, mail, len(expected))
			for i := range mail {
				require.Equal(t, expected[i], mail[i])
				cursors[q] = mail[i].Seq
			}
			if handoffUse(t, s) < before {
				handedOff++
			}
		}
	}
	assert.Greater(t, handedOff, 10)
}

func TestAHandoffIsBoundedAndEmptiesByItself(t *testing.T) {
	t.Parallel()
	s := keepOpen(t, options("store", vfs.NewMem()))
	receivers := make([]uai.ID, 2*maxHandoff>>20)
	for i := range receivers {
		receivers[i] = uai.ID(2 + i)
	}
	for range 2 {
		_, err := s.Append(t.Context(), []store.Entry{storetest.Entry(1, "", strings.Repeat("x", 1<<20), receivers...)})
		require.NoError(t, err)
		assert.LessOrEqual(t, handoffUse(t, s), int64(maxHandoff))
	}
	eventually(t, func() bool { return handoffUse(t, s) == 0 })
}

func TestMailThatAPageDoesNotAdmitIsThereForTheNext(t *testing.T) {
	s := keepOpen(t, options("store", vfs.NewMem()))
	mustPut(t, s, "mail")
	for _, admitted := range []bool{false, true} {
		mail, err := claim{s}.Read(store.Range{Queue: queue, Page: store.Page{Count: 1, Size: 1, Admit: func(int) bool { return admitted }}})
		require.NoError(t, err)
		assert.Len(t, mail, int(bit(admitted)))
	}
}

// A receiver takes mail that it cannot read again for gone, and never delivers it.
func TestMailThatWasReadFromTheDatabaseIsThereBeforeTheHandoffHasIt(t *testing.T) {
	for range 10 { // the writer may win the race for the lock
		disk := newSlowDisk()
		s := keepOpen(t, options("store", disk))
		mustPut(t, s, "first")
		disk.holdNextSync.Store(true)
		confirmed := make(chan error, 1)
		go func() {
			_, err := put(t, s, "second")
			confirmed <- err
		}()
		<-disk.held
		s.engine.handoff.mu.Lock()
		close(disk.release)
		eventually(t, func() bool { return len(storetest.Bodies(t, s, queue)) == 2 })
		s.engine.handoff.mu.Unlock()

		again, err := claim{s}.Read(store.Range{Queue: queue, After: s.synced.Load() - 1, Page: store.Page{Count: 1}})
		require.NoError(t, err)
		require.NoError(t, <-confirmed)
		require.Len(t, again, 1)
	}
}

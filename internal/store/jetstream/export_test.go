package jetstream

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/natstest"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/storetest"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestABackupUnderTrafficHasAllThatHadAReceipt(t *testing.T) {
	t.Parallel()
	o := newOptions(t, natstest.Start(t, 1, ""))
	busy, r := join(t, o), join(t, o)
	ctx, stop := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	sent := map[uai.ID]*atomic.Uint64{10: {}, 11: {}, 12: {}}
	for sender, last := range sent {
		traffic.Go(func() {
			for ctx.Err() == nil {
				busy.put(forwarded(sender, last.Load()+1))
				last.Add(1)
			}
		})
	}
	traffic.Go(func() {
		for ctx.Err() == nil {
			busy.put(storetest.Entry(alice, "", "passing", bob))
			busy.settle(store.Removed, busy.take("", 9)...)
		}
	})

	for range 10 {
		before, mail, marks := map[uai.ID]uint64{}, map[uai.ID]uint64{}, map[uai.ID]uint64{}
		for sender, last := range sent {
			eventually(t, func() bool { return last.Load() > 0 })
			before[sender] = last.Load()
		}
		require.NoError(t, r.Export(ctx, func(record store.Record) error {
			if m, ok := record.(store.MarkRecord); ok {
				marks[m.Sender] = m.Seq
			} else if m, ok := record.(store.MailRecord); ok && m.Sender != alice {
				mail[m.Sender]++
				assert.Equal(t, strconv.FormatUint(mail[m.Sender], 10), string(m.Inline))
			}
			return nil
		}))
		for sender, count := range before {
			assert.GreaterOrEqual(t, marks[sender], count)
			assert.GreaterOrEqual(t, mail[sender], marks[sender])
		}
	}
}

// A view has no word of a record that was replaced each time before it got there.
func TestABackupHasWhatTheViewHasMissed(t *testing.T) {
	t.Parallel()
	r := join(t, newOptions(t, natstest.Start(t, 1, "")))
	entries, _ := numbered(2)
	r.put(entries[0])
	r.put(entries[1], storetest.Open("t", "c", ""))
	r.settle(store.Removed, r.take("", 1)...)
	want := len(storetest.Bodies(t, r.current(), toBob))
	r.follower.mu.Lock()
	clear(r.follower.view.mailboxes)
	r.follower.view.tasks, r.segments.young = newTaskIndex(), nil
	r.follower.mu.Unlock()

	var mail, tasks int
	require.NoError(t, r.Export(t.Context(), func(record store.Record) error {
		switch record.(type) {
		case store.MailRecord:
			mail++
		case store.TaskRecord:
			tasks++
		}
		return nil
	}))
	assert.Equal(t, []int{want, 1}, []int{mail, tasks})
}

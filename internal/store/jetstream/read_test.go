package jetstream

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	js "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/natstest"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/storetest"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// A leader gives its own answers to reads by subject.
type leader struct {
	js.Stream
	answer func(ctx context.Context, subject string) (*js.RawStreamMsg, error)
}

func (l leader) GetLastMsgForSubject(ctx context.Context, subject string) (*js.RawStreamMsg, error) {
	return l.answer(ctx, subject)
}

func TestManyMailboxesAreReadAFewAtATime(t *testing.T) {
	t.Parallel()
	o := newOptions(t, natstest.Start(t, 1, ""))
	receivers := make([]uai.ID, 8*maxAsked)
	for i := range receivers {
		receivers[i] = uai.ID(100 + i)
	}
	join(t, o).put(storetest.Entry(alice, "", "mail", receivers...))

	r := join(t, o)
	var started, asked atomic.Int32
	server, slow := r.reads, make(chan struct{})
	r.reads = leader{server, func(ctx context.Context, subject string) (*js.RawStreamMsg, error) {
		defer asked.Add(-1)
		assert.LessOrEqual(t, int(asked.Add(1)), maxAsked)
		<-slow
		return server.GetLastMsgForSubject(ctx, subject)
	}}
	var readers sync.WaitGroup
	for _, receiver := range receivers {
		readers.Go(func() {
			started.Add(1)
			mail, err := r.Read(store.Range{Queue: store.Queue{Sender: alice, Receiver: receiver}, Page: everything})
			assert.Len(t, mail, 1, "error: %v", err)
		})
	}
	eventually(t, func() bool { return int(started.Load()) == len(receivers) && asked.Load() >= maxAsked })
	close(slow)
	readers.Wait()
}

// A server that was frozen answers as the leader until it learns that it no longer is.
func TestATaskIsNotTakenFromALeaderThatIsBehind(t *testing.T) {
	t.Parallel()
	r, id := join(t, newOptions(t, natstest.Start(t, 1, ""))), storetest.TaskID("t")
	r.put(storetest.Open("t", "c", ""))
	opened, err := r.reads.GetLastMsgForSubject(t.Context(), r.subject(taskKey(id)))
	require.NoError(t, err)
	r.put(storetest.Say("t", task.ByAgent, uai.ActReport, "k", ""))
	r.current()

	for old, missing := range map[*js.RawStreamMsg]error{opened: nil, nil: js.ErrMsgNotFound} {
		r.reads = leader{r.reads, func(context.Context, string) (*js.RawStreamMsg, error) { return old, missing }}
		_, err = r.Task(t.Context(), id)
		assert.ErrorIs(t, err, store.ErrUnavailable)
	}
}

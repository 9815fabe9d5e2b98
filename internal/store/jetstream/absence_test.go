package jetstream

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/natstest"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/storetest"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestASettlementOutlastsAFalseAnswerThatItsMailIsGone(t *testing.T) {
	t.Parallel()
	o := newOptions(t, natstest.Start(t, 1, ""))
	join(t, o).put(storetest.Entry(alice, "", "mail", bob))
	r := join(t, o)
	var denials atomic.Int32
	server := r.reads
	r.reads = leader{server, func(ctx context.Context, subject string) (*js.RawStreamMsg, error) {
		if strings.Contains(subject, kindMail) && denials.Add(1) == 1 {
			return nil, js.ErrMsgNotFound
		}
		return server.GetLastMsgForSubject(ctx, subject)
	}}
	r.settle(store.Removed, store.Mail{Ref: store.Ref{Queue: toBob, Seq: firstSeq}})
	eventually(t, func() bool {
		queues, err := r.Queues()
		return err == nil && len(queues) == 0
	})
}

func TestATaskIsReadFromALeaderThatIsBehindTheView(t *testing.T) {
	t.Parallel()
	r := join(t, newOptions(t, natstest.Start(t, 1, "")))
	r.put(storetest.Open("trip", "c", ""))
	server, at := r.reads, r.subject(taskKey(storetest.TaskID("trip")))
	old, err := server.GetLastMsgForSubject(t.Context(), at)
	require.NoError(t, err)
	r.put(storetest.Say("trip", task.ByAgent, uai.ActReport, "r", ""))
	var reads atomic.Int32
	r.current().reads = leader{server, func(ctx context.Context, subject string) (*js.RawStreamMsg, error) {
		if subject == at && reads.Add(1) == 1 {
			return old, nil
		}
		return server.GetLastMsgForSubject(ctx, subject)
	}}
	found, err := r.Task(t.Context(), storetest.TaskID("trip"))
	require.NoError(t, err)
	assert.Equal(t, provenance.Completed, found.State)
}

// A forgetful server has no answer to some of the reads of a walk.
type forgetful struct {
	js.Stream
	forgets func() bool
}

func (f forgetful) GetMsg(ctx context.Context, seq uint64, opts ...js.GetMsgOpt) (*js.RawStreamMsg, error) {
	if f.forgets() {
		return nil, js.ErrMsgNotFound
	}
	return f.Stream.GetMsg(ctx, seq, opts...)
}

// forwarded returns a peer's mail for bob.
func forwarded(sender uai.ID, seq uint64) store.Entry {
	e := storetest.Entry(sender, "", fmt.Sprint(seq), bob)
	e.From = &store.Forwarded{
		Source: store.Source{Peer: "east", Queue: store.Queue{Sender: sender, Receiver: bob}}, Position: store.Position{Origin: "o", Seq: seq, Accepted: time.Now()},
	}
	return e
}

func TestABackupIsWholeOrFailsWhateverReadFindsNothing(t *testing.T) {
	t.Parallel()
	r := join(t, newOptions(t, natstest.Start(t, 1, "")))
	entries, _ := numbered(2)
	r.put(append(entries, forwarded(carol, 1))...)
	r.settle(store.Buried, r.take("", 2)...)
	var reads, from, to int
	r.current().reads = forgetful{r.reads, func() bool {
		reads++
		return from <= reads && reads <= to
	}}
	export := func() (count int, err error) {
		reads = 0
		err = r.Export(t.Context(), func(store.Record) error {
			count++
			return nil
		})
		return count, err
	}
	want, err := export()
	require.NoError(t, err)
	require.Equal(t, 6, want)
	for from = reads; from > 0; from-- {
		for _, to = range []int{from, 1 << 20} {
			if count, err := export(); err == nil {
				assert.Equal(t, want, count, "reads %d to %d", from, to)
			}
		}
	}
}

package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// As when authorization is given elsewhere, and not in a message.
func TestATurnMayGoOnAfterItHasAsked(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	resumed := make(chan struct{}, 1)
	askAndGoOn := func(ctx context.Context, turn *client.Turn) {
		assert.NoError(t, turn.AskAuthorization(ctx))
		assert.NoError(t, turn.Progress(ctx))
	}
	stop := hub.Serve("bob", gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
		askAndGoOn(ctx, turn)
		resumed <- struct{}{}
		<-ctx.Done()
		return ctx.Err()
	}))
	task := gt.OpenTask(t, hub.Client("alice"), gt.Bob, "x")
	gt.Await(t, resumed)
	stop()
	hub.Serve("bob", gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
		askAndGoOn(ctx, turn)
		return nil
	}))
	gt.Eventually(t, func() bool {
		now, err := hub.Client("alice").Task(t.Context(), task.ID)
		return err == nil && now.State == provenance.Completed
	})
}

func TestATurnKnowsThatItIsTheFirstThoughMoreHasCome(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	require.NoError(t, gt.OpenTask(t, hub.Client("alice"), gt.Bob, "one").Continue(t.Context(), provenance.TextPart("two")))
	first := make(chan bool, 2)
	hub.Serve("bob", gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
		first <- turn.First()
		return turn.Ask(ctx)
	}))
	assert.Equal(t, []bool{true, false}, []bool{gt.Await(t, first), gt.Await(t, first)})
}

func TestATaskThatEndsWhileItIsPrefetchedIsNotBegun(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	began := make(chan string, 3)
	o := gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
		began <- turn.Envelope.Text()
		if turn.Envelope.Text() == "long" {
			<-ctx.Done()
		}
		return nil
	})
	o.Concurrency, o.Prefetch = 1, 8
	alice := hub.Client("alice")
	long, canceled := gt.OpenTask(t, alice, gt.Bob, "long"), gt.OpenTask(t, alice, gt.Bob, "canceled")
	gt.OpenTask(t, alice, gt.Bob, "last")
	hub.Serve("bob", o)
	require.Equal(t, "long", gt.Await(t, began))
	require.NoError(t, canceled.Cancel(t.Context()))
	require.NoError(t, long.Cancel(t.Context()))
	assert.Equal(t, "last", gt.Await(t, began))
}

func TestATurnHearsOfItsTasksEndThoughAnotherReplicaHasItsMail(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	began, cause := make(chan struct{}, 1), make(chan error, 1)
	hub.Serve("bob", gt.Tasks(func(ctx context.Context, _ *client.Turn) error {
		began <- struct{}{}
		<-ctx.Done()
		cause <- context.Cause(ctx)
		return nil
	}))
	task := gt.OpenTask(t, hub.Client("alice"), gt.Bob, "x")
	gt.Await(t, began)
	hub.Restart()
	other := hub.Connect("bob", &pb.Hello{Receive: true})
	other.Write(&pb.ConnectRequest{Credit: 5})
	gt.Eventually(t, func() bool { return strings.Count(hub.Log(), "an agent is receiving") == 3 })
	require.NoError(t, task.Cancel(t.Context()))
	assert.ErrorIs(t, gt.Await(t, cause), client.ErrTaskEnded)
}

func TestAHelloNamesTheTasksThatAreStillRunning(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.With("limits: {refusals: 2, retry_min: 1ms}"))
	alice := hub.Client("alice")
	running := gt.OpenTask(t, alice, gt.Bob, "running")
	for range 4 { // each breaks the one before, which does not add up to a dead letter
		deliveries, _ := hub.Connect("bob", &pb.Hello{Receive: true, Instance: "one", RunningTasks: []string{running.ID}}).Fetch(1)
		require.Equal(t, running.ID, deliveries[0].GetTask().GetId())
	}

	ended := gt.OpenTask(t, alice, gt.Bob, "ended")
	require.NoError(t, ended.Cancel(t.Context()))
	anothers := gt.OpenTask(t, alice, gt.Carol, "x")
	stream := hub.Connect("bob", &pb.Hello{Receive: true, RunningTasks: []string{running.ID, ended.ID, anothers.ID, "none"}})
	assert.Equal(t, []string{ended.ID, anothers.ID, "none"}, stream.Read().GetEndedTasks())
	require.NoError(t, running.Cancel(t.Context()))
	assert.Equal(t, []string{running.ID}, stream.Read().GetEndedTasks())
}

// longAnswer is much more than all that a small turn needs of the gateway.
var longAnswer = strings.Repeat("x", 100<<10)

func TestATurnReadsOnlyWhatIsNewAndHasItsWholeHistory(t *testing.T) {
	t.Parallel()
	var read gt.Meter
	hub := gt.Start(t)
	gt.RunMetered(t, hub, &read, func(ctx context.Context, bob *client.Client) error {
		return bob.ServeWith(ctx, gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
			if turn.First() {
				return turn.Ask(ctx, provenance.TextPart(longAnswer))
			}
			seen := fmt.Sprint(turn.Number, len(turn.History), len(turn.History[1].Envelope.Text()))
			clear(turn.History) // which is the turn's own
			return turn.Ask(ctx, provenance.TextPart(seen))
		}), nil)
	})
	task := gt.OpenTask(t, hub.Client("alice"), gt.Bob, "one")
	gt.Outcome(t, task, provenance.InputRequired)
	assert.Equal(t, "3 3 102400", gt.Reply(t, task, "two"))
	before := read.Load()
	assert.Equal(t, "5 5 102400", gt.Reply(t, task, "three"))
	assert.Less(t, read.Load()-before, int64(len(longAnswer)/4))
}

func TestAHistoryIsReadAnewAfterTheGatewayHasGoneBackInTime(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	hub.Serve("bob", gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
		said := ""
		for i := 0; i < len(turn.History); i += 2 {
			said += turn.History[i].Envelope.Text()
		}
		return turn.Ask(ctx, provenance.TextPart(said))
	}))
	alice, data, saved := hub.Client("alice"), filepath.Join(hub.Dir, "data"), filepath.Join(hub.Dir, "saved")
	task := gt.OpenTask(t, alice, gt.Bob, "a")
	gt.Outcome(t, task, provenance.InputRequired)
	hub.Stop()
	require.NoError(t, os.CopyFS(saved, os.DirFS(data)))
	hub.Start()
	require.Equal(t, "ab", gt.Reply(t, task, "b"))

	hub.Stop()
	require.NoError(t, os.RemoveAll(data))
	require.NoError(t, os.Rename(saved, data))
	hub.Start()
	task = gt.ReadTask(t, alice, task.ID)
	assert.Equal(t, "ac", gt.Reply(t, task, "c"))
}

func TestATurnIsNotRunAgainOnceItHasAsked(t *testing.T) {
	t.Parallel()
	hub, numbers := gt.Start(t), make(chan uint64, 8)
	task := gt.OpenTask(t, hub.Client("alice"), gt.Bob, "x")
	for i, skipHistory := range []bool{true, true, true, false} {
		o := gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
			assert.Equal(t, skipHistory, len(turn.History) == 0)
			numbers <- turn.Number
			for range 5 {
				if err := turn.Progress(ctx); err != nil {
					return err
				}
			}
			_ = turn.Ask(ctx) // the agent may be stopped before it has the receipt
			<-ctx.Done()
			return nil
		})
		o.SkipHistory = skipHistory
		stop := hub.Serve("bob", o)
		assert.EqualValues(t, 1+7*i, gt.Await(t, numbers), "each turn makes seven events")
		gt.Outcome(t, task, provenance.InputRequired)
		require.NoError(t, task.Continue(t.Context(), provenance.TextPart("x")))
		hub.Restart() // so that no acknowledgement arrives
		stop()
	}
}

func TestRepliesAfterARefusedOneAreNotStored(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	answered := make(chan *provenance.Task, 1)
	bob := hub.Client("bob")
	hub.Serve("bob", gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
		reply := func(act uai.ID, text, note string) client.Reply {
			parts := []provenance.Part{provenance.TextPart(text)}
			return client.Reply{Message: capability.StandFor(turn.Message.Reply(gt.Bob, act), "", parts), Envelope: provenance.Envelope{Parts: parts}, Note: []byte(note)}
		}
		_, err := turn.AnswerAll(ctx, reply(uai.ActReport, "early", ""), reply(uai.ActAssert, "late", ""))
		assert.Contains(t, fmt.Sprint(err), "must come last")
		for _, refused := range []client.Reply{reply(uai.ActAssert, "not UTF-8 \xff", ""), reply(uai.ActAssert, "", strings.Repeat("x", 5000))} {
			stored, err := turn.AnswerAll(ctx, reply(uai.ActAssert, "1", "noted"), refused, reply(uai.ActAssert, "3", "lost"), reply(uai.ActReport, "cut", ""))
			assert.Equal(t, []any{1, true}, []any{stored, errors.As(err, new(*uai.Error))})
		}
		stored, err := turn.AnswerAll(ctx, reply(uai.ActAssert, "2", ""), reply(uai.ActReport, "whole", ""))
		assert.Equal(t, []any{2, nil}, []any{stored, err})
		now, err := bob.TaskStatus(t.Context(), turn.Task.ID)
		assert.NoError(t, err)
		answered <- now
		return nil
	}))
	task := gt.OpenTask(t, hub.Client("alice"), gt.Bob, "go")
	assert.Equal(t, "noted", string(gt.Await(t, answered).Note))
	require.NoError(t, task.Wait(t.Context()))
	var log []string
	for _, e := range task.Log {
		log = append(log, e.Envelope.Text())
	}
	assert.Equal(t, []string{"go", "1", "1", "2", "whole"}, log)
}

func TestFollowsAndNotesAreRefusedWhereTheyMeanNothing(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	alice := hub.Client("alice")
	task := gt.OpenTask(t, alice, gt.Bob, "go")
	message, err := alice.Encode(gt.Numbered(gt.Alice, gt.Bob, 1))
	require.NoError(t, err)
	inTask := &pb.TaskRef{Id: task.ID}
	stream := hub.Connect("alice", new(pb.Hello))
	for _, c := range []struct {
		envelope *pb.Envelope
		want     uai.Class
	}{
		{&pb.Envelope{Follows: "a"}, uai.Malformed},
		{&pb.Envelope{Note: []byte("mine")}, uai.NotAuthorized},
		{&pb.Envelope{Task: inTask, Note: []byte("mine")}, uai.NotAuthorized},
		{&pb.Envelope{Task: inTask, Follows: strings.Repeat("x", 129)}, uai.LimitExceeded},
		{&pb.Envelope{Task: inTask, Follows: "a"}, uai.Conflict},
		{&pb.Envelope{Task: new(pb.TaskRef), Follows: "a"}, uai.Conflict},
		{&pb.Envelope{Task: inTask, Id: "a"}, 0},
		{&pb.Envelope{Task: inTask, Follows: "a"}, 0},
	} {
		c.envelope.Message = message
		stream.Write(&pb.ConnectRequest{Envelopes: []*pb.Envelope{c.envelope}})
		assert.EqualValues(t, c.want, stream.Read().GetReceipts()[0].GetRefusal().GetErrorClass(), c.envelope)
	}
}

package pack_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/gateway"
	"github.com/uaigateway/uai-gateway/internal/cli/setup"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/backup"
	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
	"github.com/uaigateway/uai-gateway/internal/testkit/paralleltest"
	"github.com/uaigateway/uai-gateway/internal/testkit/pgtest"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestMain(m *testing.M) { paralleltest.Main(m) }

// An answer is a task of alice's, and what bob has sent in it.
type answer struct {
	t    *testing.T
	bob  *client.Client
	task *client.Task
	sent []provenance.Envelope
	text string
}

func open(t *testing.T, hub *gt.Hub) *answer {
	return &answer{t: t, bob: hub.Client("bob"), task: gt.OpenTask(t, hub.Client("alice"), gt.Bob, "tell me")}
}

func (a *answer) post(act uai.ID, parts []provenance.Part) *client.Pending {
	e := provenance.Envelope{
		ID: fmt.Sprint("answer-", len(a.sent)), Task: &provenance.TaskRef{ID: a.task.ID}, Parts: parts,
		Message: gt.Encode(a.t, capability.StandFor(a.bob.NewMessage(a.task.Owner, act), "", parts)),
	}
	a.sent = append(a.sent, e)
	return a.bob.Post(a.t.Context(), e)
}

// stream sends chunks of one artifact.
func (a *answer) stream(chunks int) {
	var posts []*client.Pending
	for range chunks {
		word := fmt.Sprint("word", len(a.sent), " ")
		posts = append(posts, a.post(uai.ActAssert, provenance.Artifact{ID: "answer", Append: a.text != ""}.Of(provenance.TextPart(word))))
		a.text += word
	}
	gt.Accepted(a.t, posts...)
}

func (a *answer) complete() { gt.Accepted(a.t, a.post(uai.ActReport, nil)) }

// requireWhole reads the task anew with the Go client, which verifies each event.
func (a *answer) requireWhole(reader *client.Client) *client.Task {
	a.t.Helper()
	read := gt.ReadTask(a.t, reader, a.task.ID)
	require.Len(a.t, read.Log, 1+len(a.sent))
	require.Equal(a.t, map[string]string{"answer": a.text}, gt.ArtifactTexts(read))
	return read
}

func recordsOf(t *testing.T, hub *gt.Hub) (all records) {
	r, err := backup.NewReader(bytes.NewReader(gt.BackUp(t, hub)))
	require.NoError(t, err)
	for record, err := range r.Records() {
		require.NoError(t, err)
		all = append(all, record)
	}
	return all
}

func isPack(r store.Record) bool {
	_, is := r.(store.PackRecord)
	return is
}

type records []store.Record

func (rs records) Export(_ context.Context, visit func(store.Record) error) (err error) {
	for i := 0; i < len(rs) && err == nil; i++ {
		err = visit(rs[i])
	}
	return err
}

// awaitPacked waits until the hub's only task is packed, and returns the number of its events that are in no pack, and its size.
func awaitPacked(t *testing.T, hub *gt.Hub) (loose int, size int64) {
	gt.Eventually(t, func() (done bool) {
		loose = 0
		for _, record := range recordsOf(t, hub) {
			switch r := record.(type) {
			case store.TaskRecord:
				done, size = r.Packed == r.Events-1, r.Size
			case store.EventRecord:
				loose++
			}
		}
		return done
	})
	return loose, size
}

func onEachEngine(t *testing.T, test func(t *testing.T, writer, reader *gt.Hub)) {
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		hub := gt.Start(t)
		test(t, hub, hub)
	})
	t.Run("two replicas", func(t *testing.T) {
		t.Parallel()
		first, second := gt.StartReplicas(t, gt.OnPostgres(pgtest.URL(t)))
		test(t, second, first)
	})
}

func TestAnEndedAnswerShrinksAndEveryReaderSeesTheSame(t *testing.T) {
	onEachEngine(t, func(t *testing.T, writer, hub *gt.Hub) {
		a := open(t, writer)
		a.stream(1200)
		alice, caller := hub.Client("alice"), hub.A2A("alice", "bob", a2a.TransportProtocolJSONRPC)
		before := a.requireWhole(alice)
		shownBefore, err := caller.GetTask(t.Context(), &a2a.GetTaskRequest{ID: a2a.TaskID(a.task.ID)})
		require.NoError(t, err)
		for e, err := range a.task.Follow(t.Context()) {
			require.NoError(t, err)
			if e.Number == 200 {
				break
			}
		}
		a.complete()
		loose, size := awaitPacked(t, hub)
		assert.Equal(t, 2, loose)
		assert.Less(t, size, int64(1200*60))

		require.NoError(t, a.task.Wait(t.Context()), "a reader goes on in the middle of a pack")
		for _, read := range []*client.Task{a.task, a.requireWhole(alice)} {
			for i, want := range before.Log {
				got := read.Log[i]
				require.Equal(t, []any{want.Number, want.State, want.Origin, want.Envelope.Digest()}, []any{got.Number, got.State, got.Origin, got.Envelope.Digest()})
			}
		}
		one, err := alice.TaskEvent(t.Context(), a.task.ID, 700)
		require.NoError(t, err)
		assert.Equal(t, "word698 ", one.Envelope.Text())
		shown, err := caller.GetTask(t.Context(), &a2a.GetTaskRequest{ID: a2a.TaskID(a.task.ID)})
		require.NoError(t, err)
		assert.Equal(t, []any{shownBefore.Artifacts, shownBefore.History}, []any{shown.Artifacts, shown.History})
	})
}

func TestAnA2AStreamResumesInTheMiddleOfAPack(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	a := open(t, hub)
	a.stream(300)
	a.complete()
	awaitPacked(t, hub)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, hub.URL()+"/agents/bob/rest/tasks/"+a.task.ID+":subscribe", nil)
	require.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+hub.Token("alice"))
	request.Header.Set("A2A-Version", "1.0")
	request.Header.Set(wire.ResumeHeader, "101,-1,"+a.task.ID)
	response, err := hub.HTTP("alice").Do(request)
	require.NoError(t, err)
	defer func() { assert.NoError(t, response.Body.Close()) }()
	events, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, strings.Fields(a.text)[100:], regexp.MustCompile(`word\d+`).FindAllString(string(events), -1), "%.300s", events)
}

func TestOperatorsReadAPackedLog(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	a := open(t, hub)
	a.stream(30)
	a.complete()
	awaitPacked(t, hub)
	assert.Contains(t, hub.LogIn().Get("/api/task?task="+a.task.ID).Body, "word17")
	shown, err := hub.Client("operator").ShowTask(t.Context(), a.task.ID, 10)
	require.NoError(t, err)
	require.Len(t, shown.Log, 10)
	assert.Equal(t, "word21 ", shown.Log[0].Text)
}

func TestAResendOfAPackedEventGetsItsReceipt(t *testing.T) {
	onEachEngine(t, func(t *testing.T, hub, _ *gt.Hub) {
		a := open(t, hub)
		a.stream(300)
		a.complete()
		awaitPacked(t, hub)
		for _, n := range []int{0, 150, 299, 300} {
			assert.True(t, gt.SendEnvelope(t, a.bob, a.sent[n]).Duplicate, n)
		}
		changed, renamed := a.sent[1], a.sent[1]
		changed.Parts, renamed.ID = a.sent[2].Parts, "new"
		for _, e := range []provenance.Envelope{changed, renamed} {
			_, err := a.bob.SendEnvelope(t.Context(), e)
			require.ErrorIs(t, err, uai.Conflict)
		}
	})
}

func TestAResendThatFollowsAPackedEventGetsItsReceipt(t *testing.T) {
	onEachEngine(t, func(t *testing.T, hub, _ *gt.Hub) {
		a := open(t, hub)
		a.stream(30)
		a.complete()
		awaitPacked(t, hub)
		stream := hub.Connect("bob", new(pb.Hello))
		send := func(e provenance.Envelope) *pb.Receipt {
			sent := wire.FromEnvelope(&e)
			sent.Follows = a.sent[9].ID
			stream.Write(&pb.ConnectRequest{Envelopes: []*pb.Envelope{sent}})
			return stream.Read().GetReceipts()[0]
		}
		resent, late := a.sent[10], a.sent[10]
		late.ID = "new"
		assert.True(t, send(resent).GetDuplicate())
		assert.Contains(t, send(late).GetRefusal().String(), "this one has ended")
	})
}

func TestEventsKeepTheKeyThatSignedThem(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	rotate := func() {
		_, err := setup.RotateHopKey(hub.SettingsFile(), setup.Rotation{})
		require.NoError(t, err)
		require.NoError(t, hub.Reload())
	}
	a := open(t, hub)
	a.stream(20)
	rotate()
	a.stream(30)
	a.complete()
	loose, _ := awaitPacked(t, hub)
	assert.Equal(t, 2+20, loose)
	rotate()
	log := a.requireWhole(hub.Client("alice")).Log
	keyOf := func(n int) provenance.PublicKey { return log[n].Envelope.Hops[0].Proof.Key }
	assert.Equal(t, []any{keyOf(0), keyOf(51)}, []any{keyOf(20), keyOf(21)})
}

func TestALogIsPackedOnceItsWebhookHasEveryEvent(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.LoopbackWebhooks, gt.With("limits: {retry_min: 5ms, retry_max: 20ms, refusals: 100000}"))
	var up atomic.Bool
	url, _ := gt.Webhook(t, func(*http.Request) int {
		if up.Load() {
			return http.StatusOK
		}
		return http.StatusServiceUnavailable
	})
	a := &answer{t: t, bob: hub.Client("bob"), task: gt.ReadTask(t, hub.Client("alice"), string(hub.Submit("tell me", url)))}
	a.stream(20)
	a.complete()
	assert.False(t, slices.ContainsFunc(recordsOf(t, hub), isPack))
	up.Store(true)
	loose, _ := awaitPacked(t, hub)
	assert.Equal(t, 2, loose)
}

func TestStatusMessagesArePackedAtBothEndsOfALink(t *testing.T) {
	t.Parallel()
	west, _, east := gt.StartChain(t)
	east.Serve("bob", gt.Tasks(func(ctx context.Context, turn *client.Turn) (err error) {
		for n := 0; n < 40 && err == nil; n++ {
			err = turn.Progress(ctx, provenance.TextPart(fmt.Sprint(n)))
		}
		return err
	}))
	alice := west.Client("alice")
	opened := gt.OpenTask(t, alice, east.ID("bob"), "tell me")
	require.Equal(t, provenance.Completed, gt.Settled(t, opened))
	for _, hub := range []*gt.Hub{west, east} {
		loose, _ := awaitPacked(t, hub)
		assert.Equal(t, 2, loose)
	}
	log := gt.ReadTask(t, alice, opened.ID).Log
	require.Len(t, log, len(opened.Log))
	assert.Equal(t, opened.Log[20].Envelope.Hops[:2], log[20].Envelope.Hops[:2])
	assert.Equal(t, opened.Log[20].Origin, log[20].Origin)
}

func TestPacksAreRestoredAndAChangedOneIsFoundOut(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t)
	a := open(t, hub)
	a.stream(100)
	a.complete()
	awaitPacked(t, hub)
	all := recordsOf(t, hub)
	body := all[slices.IndexFunc(all, isPack)].(store.PackRecord).Body
	restore := func() *client.Client {
		var file bytes.Buffer
		require.NoError(t, backup.Write(t.Context(), &file, backup.Header{}, all))
		_, err := gt.RestoreInto(t, hub, file.Bytes(), gateway.RestoreOptions{})
		require.NoError(t, err)
		hub.Start()
		return hub.Client("alice")
	}
	a.requireWhole(restore())

	copy(body, bytes.Replace(body, []byte("\x2a\x03bob"), []byte("\x2a\x03eve"), 1)) // the sender's name
	_, err := restore().Task(t.Context(), a.task.ID)
	require.ErrorIs(t, err, provenance.ErrChanged)

	body[0]++
	_, err = restore().Task(t.Context(), a.task.ID)
	require.ErrorContains(t, err, "damaged in the store")
	_, err = hub.A2A("alice", "bob", a2a.TransportProtocolJSONRPC).GetTask(t.Context(), &a2a.GetTaskRequest{ID: a2a.TaskID(a.task.ID)})
	require.ErrorContains(t, err, "damaged in the store")
}

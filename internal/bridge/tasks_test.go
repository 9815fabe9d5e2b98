package bridge_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestBridgeBooksAFlightInEveryPairingOfBindings(t *testing.T) {
	gt.OnEveryUpstreamBinding(t, func(t *testing.T, theirs a2a.TransportProtocol) {
		server := &gt.Upstream{Binding: theirs, Execute: remoteAirline}
		hub, alice := gt.StartBridged(t, server, gt.Replacing("name: remote,", `name: remote, requires: ["booking:create"],`), gt.Granting("alice", "booking:create"))
		gt.Eventually(t, func() bool {
			found, err := alice.Discover(t.Context(), capability.Query{Skill: "book_flight"})
			return err == nil && len(found) == 1
		})
		for _, ours := range gt.Bindings {
			request := &a2a.SendMessageRequest{
				Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart("Oslo to Rome")), Metadata: map[string]any{"skill": "book_flight"},
			}
			_, err := hub.A2A("alice", "remote", ours, "uai:send:remote").SendMessage(t.Context(), request)
			require.Regexp(t, "booking:create|403", err, ours)

			airline := hub.A2A("alice", "remote", ours)
			result, err := airline.SendMessage(t.Context(), request)
			require.NoError(t, err, ours)
			task := result.(*a2a.Task)
			require.Equal(t, a2a.TaskStateInputRequired, task.Status.State)
			assert.Equal(t, "Which flight: UA42 or UA57?", task.Status.Message.Parts[0].Text())

			var kinds []string
			for event, err := range airline.SendStreamingMessage(t.Context(), &a2a.SendMessageRequest{
				Message: a2a.NewMessageForTask(a2a.MessageRoleUser, task, a2a.NewTextPart("UA57")),
			}) {
				require.NoError(t, err, ours)
				kinds = append(kinds, strings.TrimPrefix(fmt.Sprintf("%T", event), "*a2a."))
			}
			assert.Equal(t, []string{"Task", "TaskStatusUpdateEvent", "TaskArtifactUpdateEvent", "TaskStatusUpdateEvent"}, kinds)

			task, err = airline.GetTask(t.Context(), &a2a.GetTaskRequest{ID: task.ID})
			require.NoError(t, err)
			require.Equal(t, a2a.TaskStateCompleted, task.Status.State)
			assert.Equal(t, map[string]any{"flight": "UA57"}, task.Artifacts[0].Parts[0].Data())
			assert.Equal(t, "You are booked.", task.Artifacts[0].Parts[1].Text())
		}
		assert.Len(t, server.Sent(), 2*len(gt.Bindings))
	})
}

func TestBridgePollsAServerThatCannotStream(t *testing.T) {
	gt.OnEveryUpstreamBinding(t, func(t *testing.T, binding a2a.TransportProtocol) {
		proceed := make(chan struct{})
		server := &gt.Upstream{Binding: binding, Polled: true}
		server.Execute = func(e *gt.Execution) {
			if e.StoredTask != nil { // its question still stands, and must not be asked again
				e.Chunk("draft", false, a2a.NewTextPart("once"))
				e.Await(proceed)
			}
			remoteAirline(e)
		}
		_, alice := gt.StartBridged(t, server)
		task := openRemote(t, alice, "Oslo to Rome")
		gt.Outcome(t, task, provenance.InputRequired)
		polls := len(server.Calls("GetTask"))
		require.NoError(t, task.Continue(t.Context(), provenance.TextPart("UA42")))
		gt.Eventually(t, func() bool { return len(server.Calls("GetTask")) > polls+2 })
		close(proceed)
		gt.Outcome(t, task, provenance.Completed)
		assert.Equal(t, map[string]string{"draft": "once", "confirmation": `{"flight":"UA42"}You are booked.`}, gt.ArtifactTexts(task))
		assert.Empty(t, server.Calls("SendStreamingMessage", "SubscribeToTask"))
	})
}

func raceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func takesUAI(card *a2a.AgentCard) { card.DefaultInputModes = []string{uai.MediaType} }

func TestBridgeCarriesALargeFileAndAnExactMessage(t *testing.T) {
	gt.OnEveryUpstreamBinding(t, func(t *testing.T, binding a2a.TransportProtocol) {
		_, alice := gt.StartBridged(t, &gt.Upstream{Binding: binding, Execute: gt.Echo, EditCard: takesUAI})
		file := provenance.Part{MediaType: "image/png", Filename: "a.png", Data: make([]byte, 10<<20)}
		if raceDetector() || binding != a2a.TransportProtocolGRPC && binding != a2a.TransportProtocolHTTPJSON { // each takes seconds
			file.Data = file.Data[:256<<10]
		}
		_, _ = rand.Read(file.Data)
		m := gt.Numbered(gt.Alice, gt.Remote, 9007199254740993)
		task := gt.OpenTaskWith(t, alice, m, provenance.Envelope{Parts: []provenance.Part{file}})
		gt.Outcome(t, task, provenance.Completed)
		parts := task.Artifacts()[0].Parts
		require.Len(t, parts, 2)
		assert.Equal(t, uai.MediaType, parts[0].MediaType)
		assert.Equal(t, string(gt.Encode(t, m)), string(parts[0].Data))
		assert.Equal(t, "image/png a.png", parts[1].MediaType+" "+parts[1].Filename)
		assert.True(t, bytes.Equal(file.Data, parts[1].Data))
	})
}

func TestBridgeMapsEveryState(t *testing.T) {
	gt.OnEveryUpstreamBinding(t, func(t *testing.T, binding a2a.TransportProtocol) {
		_, alice := gt.StartBridged(t, &gt.Upstream{Binding: binding, Execute: func(e *gt.Execution) {
			if state := e.Message.Parts[0].Text(); state == "message" {
				e.Emit(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("because")))
			} else {
				e.Open()
				e.Status(a2a.TaskState(state), a2a.NewTextPart("because"))
				if state == string(a2a.TaskStateAuthRequired) { // which does not end an execution
					e.Await(nil)
					e.Status(a2a.TaskStateFailed)
				}
			}
		}})
		for theirs, ours := range map[a2a.TaskState]provenance.TaskState{
			a2a.TaskStateCompleted: provenance.Completed, a2a.TaskStateFailed: provenance.Failed, a2a.TaskStateCanceled: provenance.Canceled,
			a2a.TaskStateRejected: provenance.Rejected, a2a.TaskStateInputRequired: provenance.InputRequired,
			a2a.TaskStateAuthRequired: provenance.AuthRequired, "message": provenance.Completed,
		} {
			assert.Equal(t, "because", gt.Outcome(t, openRemote(t, alice, string(theirs)), ours))
		}
	})
}

// stateAt asks a server of JSON-RPC for the state of one of its tasks.
func stateAt(t *testing.T, server *gt.Upstream, id a2a.TaskID) a2a.TaskState {
	url := strings.Replace(server.CardURL, a2asrv.WellKnownAgentCardPath, "/a2a", 1)
	body := fmt.Sprintf(`{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": %q}}`, id)
	header := http.Header{"Content-Type": {"application/json"}, "A2a-Version": {string(a2a.Version)}}
	response := gt.Request(t, nil, http.MethodPost, url, header, body)
	var answer struct {
		Result a2a.Task       `json:"result"`
		Error  jsontext.Value `json:"error"`
	}
	require.NoError(t, json.Unmarshal([]byte(response.Body), &answer))
	require.Empty(t, string(answer.Error))
	return answer.Result.Status.State
}

func TestBridgeCatchesUpWithATaskThatWasAuthorizedElsewhere(t *testing.T) {
	t.Parallel()
	authorized, resumed, finish := make(chan struct{}), make(chan a2a.TaskID, 1), make(chan struct{})
	server := &gt.Upstream{Execute: func(e *gt.Execution) {
		e.Open()
		e.Status(a2a.TaskStateAuthRequired, a2a.NewTextPart("Sign in."))
		e.Await(authorized)
		e.Status(a2a.TaskStateWorking)
		e.Chunk("result", false, a2a.NewTextPart("yours"))
		resumed <- e.TaskID
		e.Await(finish)
		e.Status(a2a.TaskStateCompleted)
	}}
	_, alice := gt.StartBridged(t, server)
	task := openRemote(t, alice, "hi")
	gt.Outcome(t, task, provenance.AuthRequired)
	close(authorized)
	theirs := gt.Await(t, resumed)
	gt.Eventually(t, func() bool { return stateAt(t, server, theirs) == a2a.TaskStateWorking }) // it stores an event after it has taken it
	require.NoError(t, task.Continue(t.Context(), provenance.TextPart("I have.")))
	gt.AwaitEvents(t, alice, task.ID, 4)
	close(finish)
	gt.Outcome(t, task, provenance.Completed)
	assert.Equal(t, map[string]string{"result": "yours"}, gt.ArtifactTexts(task))
	assert.Len(t, server.Sent(), 1)
}

func TestBridgeShowsTheServerOnlyItsOwnIDs(t *testing.T) {
	t.Parallel()
	ids := make(chan a2a.TaskInfo, 4)
	server := &gt.Upstream{Execute: func(e *gt.Execution) {
		ids <- e.TaskInfo()
		gt.Echo(e)
	}}
	hub, alice := gt.StartBridged(t, server)
	open := func(caller *client.Client, ref provenance.TaskRef) (*client.Task, a2a.TaskInfo) {
		task := gt.OpenTaskWith(t, caller, caller.NewMessage(gt.Remote, uai.ActRequest), provenance.Envelope{ID: "own-" + rand.Text(), Task: &ref})
		gt.Outcome(t, task, provenance.Completed)
		return task, gt.Await(t, ids)
	}
	elsewhere := gt.OpenParts(t, alice, gt.Bob, "")
	first, theirFirst := open(alice, provenance.TaskRef{Context: "own-trip"})
	second, theirSecond := open(alice, provenance.TaskRef{Context: "own-trip", References: []string{elsewhere.ID, first.ID}})
	_, bobs := open(hub.Client("bob"), provenance.TaskRef{Context: "own-trip"})

	assert.Equal(t, theirFirst.ContextID, theirSecond.ContextID)
	assert.NotEqual(t, theirFirst.ContextID, bobs.ContextID)
	assert.Equal(t, []a2a.TaskID{theirFirst.TaskID}, server.Sent()[1].Message.ReferenceTasks)
	assert.Equal(t, uai.ReadableMediaType, server.Sent()[0].Message.Parts[0].MediaType, "a message without parts is sent itself")
	seen, err := json.Marshal(server.Sent())
	require.NoError(t, err)
	for _, id := range []string{first.ID, first.Context, second.ID, elsewhere.ID, "own-"} {
		assert.NotContains(t, string(seen), id)
	}
}

func TestBridgePassesMetadataAndExtensionsBothWays(t *testing.T) {
	gt.OnEveryUpstreamBinding(t, func(t *testing.T, binding a2a.TransportProtocol) {
		server := &gt.Upstream{Binding: binding, Execute: func(e *gt.Execution) {
			opened := a2a.NewSubmittedTask(e, e.Message)
			opened.Metadata = map[string]any{"task": "t"}
			e.Emit(opened)
			chunk := a2a.NewArtifactEvent(e, e.Message.Parts...)
			chunk.Artifact.Name, chunk.Artifact.Metadata, chunk.Artifact.Extensions = "A", map[string]any{"artifact": "a"}, []string{"urn:a"}
			e.Emit(chunk)
			said := a2a.NewMessageForTask(a2a.MessageRoleAgent, e, a2a.NewTextPart("Done."))
			said.Metadata, said.Extensions = e.Message.Metadata, e.Message.Extensions
			done := a2a.NewStatusUpdateEvent(e, a2a.TaskStateCompleted, said)
			done.Metadata = e.Metadata
			e.Emit(done)
		}}
		hub, alice := gt.StartBridged(t, server)
		const traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		task := gt.OpenTaskWith(t, alice, alice.NewMessage(gt.Remote, uai.ActRequest), provenance.Envelope{
			Task:     &provenance.TaskRef{Skill: "book_flight", Extensions: []string{"urn:x", "urn:y"}, Metadata: []byte(`{"request":1}`), OutputModes: []string{"text/plain"}},
			Parts:    []provenance.Part{{Kind: provenance.Text, Data: []byte("hi"), Metadata: []byte(`{"part":2}`)}},
			Metadata: []byte(`{"message":3}`), Extensions: []string{"urn:x"}, Traceparent: traceparent,
		})
		gt.Outcome(t, task, provenance.Completed)

		header := server.Calls()[0].Header
		extensions, _ := header.Get(a2a.SvcParamExtensions)
		trace, _ := header.Get("traceparent")
		assert.Equal(t, []string{"urn:x", "urn:y", traceparent}, slices.Concat(extensions, trace))
		assert.Equal(t, []string{"text/plain"}, server.Sent()[0].Config.AcceptedOutputModes)

		shown, err := hub.A2A("alice", "remote", a2a.TransportProtocolJSONRPC).GetTask(t.Context(), &a2a.GetTaskRequest{ID: a2a.TaskID(task.ID)})
		require.NoError(t, err)
		assert.Equal(t, map[string]any{"task": "t", "request": 1.0, "skill": "book_flight"}, shown.Metadata)
		assert.Equal(t, map[string]any{"message": 3.0}, shown.Status.Message.Metadata)
		assert.Equal(t, []string{"urn:x"}, shown.Status.Message.Extensions)
		shown.Artifacts[0].ID = ""
		assert.Equal(t, &a2a.Artifact{
			Name: "A", Metadata: map[string]any{"artifact": "a"}, Extensions: []string{"urn:a"},
			Parts: a2a.ContentParts{{Content: a2a.Text("hi"), Metadata: map[string]any{"part": 2.0}}},
		}, shown.Artifacts[0])
	})
}

func TestBridgePassesOnACancellation(t *testing.T) {
	gt.OnEveryUpstreamBinding(t, func(t *testing.T, binding a2a.TransportProtocol) {
		started, opening := make(chan a2a.TaskID, 1), make(chan struct{})
		server := &gt.Upstream{Binding: binding, Unlisted: true, Execute: func(e *gt.Execution) {
			started <- e.TaskID
			when := e.Message.Parts[0].Text()
			if when == "before its ID is known" {
				e.Await(opening)
			}
			e.Open()
			if when == "interrupted" {
				e.Status(a2a.TaskStateInputRequired)
				return
			}
			e.Status(a2a.TaskStateWorking)
			e.Await(nil)
		}}
		_, alice := gt.StartBridged(t, server)
		for i, when := range []string{"working", "interrupted", "before its ID is known"} {
			task, theirs := openRemote(t, alice, when), gt.Await(t, started)
			if i < 2 {
				gt.AwaitEvents(t, alice, task.ID, 2)
			}
			require.NoError(t, task.Cancel(t.Context()))
			if i == 2 {
				close(opening)
			}
			gt.Eventually(t, func() bool { return len(server.Calls("CancelTask")) == i+1 })
			assert.Equal(t, theirs, server.Calls("CancelTask")[i].Request.(*a2a.CancelTaskRequest).ID, when)
		}
	})
}

func TestBridgeCancelsATaskThatTheGatewayHasFailed(t *testing.T) {
	t.Parallel()
	server := &gt.Upstream{Execute: func(e *gt.Execution) {
		e.Open()
		e.Await(nil)
	}}
	_, alice := gt.StartBridged(t, server, gt.With("limits: {task_silence: 2s}"))
	gt.Outcome(t, openRemote(t, alice, "hi"), provenance.Failed)
	gt.Eventually(t, func() bool { return len(server.Calls("CancelTask")) == 1 })
}

func TestBridgeTakesAServersUAIPartOnlyAsTheAgentsOwn(t *testing.T) {
	t.Parallel()
	_, alice := gt.StartBridged(t, &gt.Upstream{Execute: func(e *gt.Execution) {
		e.Open()
		e.Status(a2a.TaskStateCompleted, &a2a.Part{Content: e.Message.Parts[0].Content, MediaType: uai.MediaType}, a2a.NewTextPart("Done."))
	}})
	written := func(sender, receiver, act, relation uai.ID) string {
		return " " + string(gt.Encode(t, uai.NewMessage(sender, receiver, act, uai.Fact(gt.Flight, relation, uai.Int(9007199254740993), gt.Trip))))
	}
	own := written(gt.Remote, gt.Alice, uai.ActReport, gt.Books)
	task := openRemote(t, alice, own)
	assert.Equal(t, "Done.", gt.Outcome(t, task, provenance.Completed))
	assert.Equal(t, own, string(task.Last().Envelope.Message))
	assert.Empty(t, task.Artifacts())

	for fault, message := range map[string]string{
		"another sender":      written(gt.Bob, gt.Alice, uai.ActReport, gt.Books),
		"another receiver":    written(gt.Remote, gt.Bob, uai.ActReport, gt.Books),
		"another state":       written(gt.Remote, gt.Alice, uai.ActQuery, gt.Books),
		"an unknown relation": written(gt.Remote, gt.Alice, uai.ActReport, 599),
		"no message":          "hello",
	} {
		task := openRemote(t, alice, message)
		gt.Outcome(t, task, provenance.Completed)
		assert.False(t, capability.SaysMore(task.Last().Message), fault)
		assert.Equal(t, message, string(task.Artifacts()[0].Parts[0].Data), fault)
	}
}

func TestBridgeSplitsAnArtifactThatNoEnvelopeHolds(t *testing.T) {
	t.Parallel()
	const count = 1500
	_, alice := gt.StartBridged(t, &gt.Upstream{Polled: true, Execute: func(e *gt.Execution) {
		e.Open()
		e.Chunk("long", false, slices.Repeat([]*a2a.Part{a2a.NewTextPart("word ")}, count)...)
		e.Status(a2a.TaskStateCompleted)
	}}, gt.With("limits: {envelope_size: 64KiB}"))
	task := openRemote(t, alice, "hi")
	gt.Outcome(t, task, provenance.Completed)
	assert.Equal(t, map[string]string{"long": strings.Repeat("word ", count)}, gt.ArtifactTexts(task))
}

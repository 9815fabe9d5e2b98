package bridge_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/tasklog"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file is about servers that say much at once, which the bridge passes on in few writes.

// burst returns a whole answer of so many events, and the text of each.
func burst(count int, event func(text string, later bool) string) (events, texts []string) {
	events = []string{taskJSON("submitted")}
	for n := range count {
		texts = append(texts, fmt.Sprint("token ", n, ";"))
		events = append(events, event(texts[n], n > 0))
	}
	return append(events, statusJSON("completed", "done")), texts
}

func progressJSON(text string, _ bool) string { return statusJSON("working", text) }

func TestACallerGetsEachEventOfABurstByItself(t *testing.T) {
	t.Parallel()
	const count = 600
	withMetadata := func(text string, appends bool) string {
		return strings.Replace(chunkJSON(text, appends), `"append"`, `"metadata": {"of": "`+text+`"}, "append"`, 1)
	}
	named := func(text string, appends bool) string {
		return strings.Replace(chunkJSON(text, appends), `"parts"`, `"name": "answer", "parts"`, 1)
	}
	scripts, texts := map[string]script{}, []string(nil)
	for name, event := range map[string]func(string, bool) string{"chunks": chunkJSON, "named": named, "metadata": withMetadata, "progress": progressJSON} {
		var events []string
		events, texts = burst(count, event)
		scripts[name] = script{send: streaming(events...)}
	}
	_, hub, alice := startFake(t, streamingCard, "", scripts)
	caller := hub.A2A("alice", "remote", a2a.TransportProtocolJSONRPC)
	for name := range scripts {
		var got []string
		var id a2a.TaskID
		for event, err := range caller.SendStreamingMessage(t.Context(), &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(name))}) {
			require.NoError(t, err)
			id = event.TaskInfo().TaskID
			switch event := event.(type) {
			case *a2a.TaskArtifactUpdateEvent:
				require.Len(t, event.Artifact.Parts, 1, name)
				text := event.Artifact.Parts[0].Text()
				assert.Equal(t, len(got) > 0, event.Append, name)
				assert.Equal(t, name == "named", event.Artifact.Name == "answer", name)
				assert.Equal(t, name == "metadata", event.Metadata["of"] == text, name)
				got = append(got, text)
			case *a2a.TaskStatusUpdateEvent:
				if event.Status.State == a2a.TaskStateWorking && event.Status.Message != nil {
					got = append(got, event.Status.Message.Parts[0].Text())
				}
			}
		}
		assert.Equal(t, texts, got, name)
		task, err := alice.Task(t.Context(), string(id))
		require.NoError(t, err)
		assert.Equal(t, name == "chunks" || name == "named", len(task.Log) < count, "whether %s share envelopes", name)
	}
}

func TestABurstThatIsRefusedHalfwayFailsAndHasNoGap(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 40<<10)
	scripts := map[string]script{"chunks": {send: streaming(
		taskJSON("submitted"), chunkJSON("1", false), chunkJSON(large, true), chunkJSON("2", true), chunkJSON(large, true), chunkJSON("3", true),
		statusJSON("completed", "done"),
	)}}
	server, _, alice := startFake(t, streamingCard, "", scripts, gt.With("limits: {task_size: 64KiB, envelope_size: 64KiB, message_size: 16KiB}"))
	task := openRemote(t, alice, "chunks")
	assert.Contains(t, gt.Outcome(t, task, provenance.Failed), "the limit on one task's size")
	var text string
	for _, part := range task.Artifacts()[0].Parts {
		text += string(part.Data)
	}
	assert.Equal(t, "1"+large+"2", text)
	gt.Eventually(t, func() bool { return len(server.callsOf("chunks", "tasks/cancel")) == 1 })
}

func TestChunksThatShareAnEnvelopeKeepWithinLowLimits(t *testing.T) {
	t.Parallel()
	events, texts := burst(200, chunkJSON)
	_, _, alice := startFake(t, streamingCard, "", map[string]script{"chunks": {send: streaming(events...)}}, gt.With("limits: {envelope_size: 4KiB, message_size: 1KiB, claims: 20}"))
	task := openRemote(t, alice, "chunks")
	gt.Outcome(t, task, provenance.Completed)
	assert.Equal(t, strings.Join(texts, "")+"done", answerOf(task))
}

func TestAQuestionIsNotAskedAfterAChunkThatWasRefused(t *testing.T) {
	t.Parallel()
	asking := `{"kind": "task", "id": "$ID", "status": {"state": "input-required", "message": ` + messageJSON("Is that right?") + `}` +
		withAnswer(strings.Repeat("x", 20<<10)) + `}`
	scripts := map[string]script{"asks": {send: streaming(asking)}}
	server, _, alice := startFake(t, streamingCard, "", scripts, gt.With("limits: {envelope_size: 16KiB, message_size: 4KiB}"))
	assert.Contains(t, gt.Outcome(t, openRemote(t, alice, "asks"), provenance.Failed), "the gateway refuses a reply")
	gt.Eventually(t, func() bool { return len(server.callsOf("asks", "tasks/cancel")) == 1 })
}

// Without the note, a restart would lose the server's task.
func TestTheServersIDIsStoredWhileItsFirstChunkWaitsForRoom(t *testing.T) {
	t.Parallel()
	full := make(chan struct{})
	server := newFakeServer(map[string]script{"waits": {send: func(c *fakeCall) {
		c.await(full)
		hanging(taskJSON("working", withAnswer(strings.Repeat("x", 4<<10))))(c)
	}}})
	hub, east := gt.PrepareSite(t, "hub", gt.Home), gt.PrepareSite(t, "east", gt.East, gt.With("limits: {mailbox_size: 32KiB}"))
	hub.Edit(gt.WithPeers(east.Dialled("exports: [alice]")))
	east.Edit(gt.WithPeers(hub.Entry("exports: [bob]")))
	gt.StartLinked("east.bob", hub, east)
	east.AwaitAgent(capability.Query{Name: "hub.alice"})
	bridgeAsBob(east, upstream.Options{Card: gt.Scripted(t, streamingCard, server.serve)})
	bob := east.Client("bob")
	task := gt.OpenTask(t, hub.Client("alice"), bob.ID(), "waits")
	gt.Eventually(t, func() bool { return len(server.callsOf("waits", "message/send")) == 1 })

	hub.Stop()
	gt.Eventually(t, func() bool {
		_, err := bob.Send(t.Context(), gt.Numbered(bob.ID(), gt.Alice, 1))
		return errors.Is(err, uai.Busy)
	})
	close(full)
	gt.Eventually(t, func() bool {
		now, err := bob.TaskStatus(t.Context(), task.ID)
		return err == nil && tasklog.ReadNote(now.Note).Task == "waits"
	})
}

package gateway_test

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/client"
	gt "github.com/uaigateway/uai-gateway/internal/gatewaytest"
	"github.com/uaigateway/uai-gateway/provenance"
)

var (
	askingForAuth = wildStatus("auth-required", "Sign in.")
	waitingTask   = `{"id": "$ID", "status": {"state": "auth-required", "message": ` + wildMessage("Sign in.") + `}}`
)

// staged answers with the result of the present stage.
func staged(stage *atomic.Int32, results ...string) wildHandler {
	return func(c *wildCall) { c.reply(results[stage.Load()]) }
}

// awaitState returns a task once it has come into a state by itself.
func awaitState(t *testing.T, caller *client.Client, id string, state provenance.TaskState) (task *client.Task) {
	t.Helper()
	gt.Eventually(t, func() bool {
		task, _ = caller.Task(t.Context(), id) // the gateway may be starting
		return task != nil && task.State == state
	})
	return task
}

func TestBridgeFollowsATaskThatIsAuthorizedElsewhere(t *testing.T) {
	t.Parallel()
	authorized := make(chan struct{})
	var stage atomic.Int32
	get := staged(&stage, waitingTask, wildTask("completed", withAnswer("ANSWER")))
	scripts := map[string]script{
		"only in its stream": {send: func(c *wildCall) {
			c.emit(wildTask("working"), askingForAuth, askingForAuth)
			if c.await(authorized) {
				c.emit(wildStatus("working", "Thanks."), wildChunk("ANS", false), wildChunk("WER", true), wildStatus("completed", ""))
			}
		}},
		"after its stream":  {send: streaming(wildTask("working"), askingForAuth), get: get},
		"beside its stream": {send: hanging(wildTask("working"), askingForAuth), get: get},
	}
	_, _, alice := startWild(t, streamingCard, "concurrency: 1", scripts)
	var waiting []*client.Task
	eachScript(t, alice, scripts, func(t *testing.T, _ string, task *client.Task) {
		assert.Equal(t, "Sign in.", outcome(t, task, provenance.AuthRequired), "so none holds the one slot")
		waiting = append(waiting, task)
	})
	stage.Store(1)
	close(authorized)
	for _, task := range waiting {
		task = awaitState(t, alice, task.ID, provenance.Completed)
		assert.Equal(t, "ANSWER", answerOf(task))
		asked := 0
		for _, e := range task.Log {
			if e.State == provenance.AuthRequired {
				asked++
			}
		}
		assert.Equal(t, 1, asked)
	}
}

func TestBridgeGoesOnFollowingAnAuthorizationAfterRestarts(t *testing.T) {
	t.Parallel()
	var stage atomic.Int32
	_, hub, alice := startWild(t, polledCard, "", map[string]script{"hi": {send: replying(waitingTask), get: staged(&stage,
		waitingTask, wildTask("working", withAnswer("ANS")), wildTask("completed", `, "artifacts": [{"artifactId": "a", "parts": [{"text": "ANS"}, {"text": "WER"}]}]`))}})
	task := openRemote(t, alice, "hi")
	outcome(t, task, provenance.AuthRequired)
	for _, state := range []provenance.TaskState{provenance.Working, provenance.Completed} {
		hub.Restart()
		stage.Add(1)
		task = awaitState(t, alice, task.ID, state)
	}
	assert.Equal(t, "ANSWER", answerOf(task))
	assert.Len(t, task.Log, 5)
}

func TestBridgeGivesWayToTheOwnerOfATaskThatWaitsForAuthorization(t *testing.T) {
	t.Parallel()
	watched := script{
		send: changing(1, hanging(wildTask("working"), askingForAuth), streaming(wildChunk("ANSWER", false), wildStatus("completed", ""))),
		get:  replying(waitingTask),
	}
	server, _, alice := startWild(t, streamingCard, "", map[string]script{"answered": watched, "canceled": watched})
	answered, canceled := openRemote(t, alice, "answered"), openRemote(t, alice, "canceled")
	outcome(t, answered, provenance.AuthRequired)
	outcome(t, canceled, provenance.AuthRequired)
	require.NoError(t, answered.Continue(t.Context(), provenance.TextPart("The code is 7.")))
	require.NoError(t, canceled.Cancel(t.Context()))
	outcome(t, answered, provenance.Completed)
	assert.Equal(t, "ANSWER", answerOf(answered))
	gt.Eventually(t, func() bool { return len(server.callsOf("canceled", "tasks/cancel")) == 1 })
	for _, name := range []string{"answered", "canceled"} {
		gt.Await(t, server.callsOf(name, "message/send")[0].request.Context().Done())
	}
	assert.Empty(t, server.callsOf("answered", "tasks/cancel"))
}

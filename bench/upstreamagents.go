package main

import (
	"context"
	"fmt"
	"iter"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/taskstore"

	"github.com/uaigateway/uai-gateway/uai"
)

const (
	echoAgent   = "echo"
	filesAgent  = "files"
	askingAgent = "asking"
)

// upstreamAgents are what an upstream can be, by name.
var upstreamAgents = map[string]struct {
	id      uai.ID
	execute a2asrv.AgentExecutorFunc
}{
	echoAgent:   {9002, echo},
	filesAgent:  {9003, answerWithFile},
	askingAgent: {9004, askBack},
}

// A forgetfulStore keeps only the end of each task's history. The SDK copies a whole task several times in
// a turn, so with all of it a long conversation would spend minutes in the upstream.
type forgetfulStore struct{ *taskstore.InMemory }

func (s forgetfulStore) Update(ctx context.Context, update *taskstore.UpdateRequest) (taskstore.TaskVersion, error) {
	request, task := *update, *update.Task
	task.History = task.History[max(len(task.History)-2*shortHistory, 0):]
	request.Task = &task
	return s.InMemory.Update(ctx, &request)
}

// echo completes each task with an artifact of its parts.
func echo(_ context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return completeWith(c, c.Message.Parts...)
}

// answerWithFile completes each task with the file that its text names as "SEED SIZE".
func answerWithFile(_ context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	var seed, size int
	if _, err := fmt.Sscan(c.Message.Parts[0].Text(), &seed, &size); err != nil {
		return func(yield func(a2a.Event, error) bool) { yield(nil, err) }
	}
	return completeWith(c, a2a.NewRawPart(randomFile(seed, size)))
}

func completeWith(c *a2asrv.ExecutorContext, parts ...*a2a.Part) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		_ = yield(a2a.NewSubmittedTask(c, c.Message), nil) &&
			yield(a2a.NewArtifactEvent(c, parts...), nil) &&
			yield(a2a.NewStatusUpdateEvent(c, a2a.TaskStateCompleted, nil), nil)
	}
}

// askBack answers each message with a question, so its tasks never end.
func askBack(_ context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		if c.StoredTask == nil && !yield(a2a.NewSubmittedTask(c, c.Message), nil) {
			return
		}
		question := a2a.NewMessageForTask(a2a.MessageRoleAgent, c, a2a.NewTextPart(questionAbout(c.Message.Parts[0].Text())))
		yield(a2a.NewStatusUpdateEvent(c, a2a.TaskStateInputRequired, question), nil)
	}
}

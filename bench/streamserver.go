package main

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"strconv"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
)

// seenPath is where a caller tells a [streamer], past whatever is in front of that, that it has seen a chunk.
const seenPath = "/seen"

// An answer is what a caller asks a [streamer] for: chunks of text that are appended to one artifact.
type answer struct {
	seed   string // from rand.Text, so that no two answers are the same
	chunks int
	paced  bool // each chunk waits until the caller has seen the one before; one such answer may run at a time
}

func (a answer) String() string { return fmt.Sprintf("%s %d %t", a.seed, a.chunks, a.paced) }

// chunk returns the text of the nth chunk, which is about as long as a word.
func (a answer) chunk(n int) string {
	const letters = 4
	return a.seed[n%(len(a.seed)-letters):][:letters] + strconv.Itoa(n) + " "
}

// A streamer streams answers through a2a-go's transport, and keeps no tasks. The SDK's own handler
// copies the whole task for each chunk, which costs more than anything in front of it.
type streamer struct {
	a2asrv.RequestHandler // for all other calls

	seen chan struct{}
}

// ServeHTTP lets the paced answer go on.
func (s streamer) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	select {
	case s.seen <- struct{}{}:
	case <-r.Context().Done():
	}
}

func (s streamer) SendStreamingMessage(ctx context.Context, request *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		var a answer
		if _, err := fmt.Sscan(request.Message.Parts[0].Text(), &a.seed, &a.chunks, &a.paced); err != nil {
			yield(nil, err)
			return
		}
		task := &a2a.Task{ID: a2a.NewTaskID(), ContextID: a2a.NewContextID(), Status: a2a.TaskStatus{State: a2a.TaskStateWorking}}
		if !yield(task, nil) {
			return
		}
		artifact := a2a.NewArtifactID()
		for n := range a.chunks {
			event := a2a.NewArtifactUpdateEvent(task, artifact, a2a.NewTextPart(a.chunk(n)))
			event.Append, event.LastChunk = n > 0, n == a.chunks-1
			if !yield(event, nil) {
				return
			}
			if !a.paced {
				continue
			}
			if _, err := take(ctx, s.seen); err != nil {
				return
			}
		}
		yield(a2a.NewStatusUpdateEvent(task, a2a.TaskStateCompleted, nil), nil)
	}
}

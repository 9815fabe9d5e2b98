package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/internal/testkit/harness"
)

// streams compares chunks a second with the pass-through's, after it has measured what an answer
// leaves in the store.
func (b *bench) streams(ctx context.Context) {
	u := b.startUpstream(ctx, streamingAgent)
	h := b.startHub(ctx, b.callers, u.entry())
	b.storedAnswer(ctx, h, u)
	b.report.note("stream_load", fmt.Sprintf("%d callers on JSON-RPC, answers of %d chunks; rates and CPU times are of chunks, and waits of answers", b.callers, b.answerChunks))
	b.compareWithPassThrough(ctx, h, u, "stream_vs_a2a_passthrough", "stream", b.streaming)
}

// streaming returns a run in which each caller streams one answer after another. It counts chunks.
func (b *bench) streaming(callers []caller) runner {
	var calls []call
	for _, c := range callers {
		calls = append(calls, func(ctx context.Context) error {
			_, err := c.stream(ctx, answer{seed: rand.Text(), chunks: b.answerChunks}, func() error { return nil })
			return err
		})
	}
	return func(ctx context.Context, d time.Duration) (result, error) {
		r, err := calling(calls...)(ctx, d)
		r.count *= b.answerChunks
		return r, err
	}
}

// storedAnswer reports what an ended answer counts for, when its chunks came one at a time. The
// gateway must have no other tasks.
func (b *bench) storedAnswer(ctx context.Context, h *hub, u upstream) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c := b.caller(ctx, h, 0, h.jsonRPC(u.name), new(retries))
	a := answer{seed: rand.Text(), chunks: b.answerChunks, paced: true}
	id, err := c.stream(ctx, a, func() error { return harness.Get(ctx, u.address, seenPath) })
	b.check(err)
	b.check(harness.Sleep(ctx, b.rest))
	var size float64
	b.check(await(ctx, func() (err error) {
		size, err = harness.Gauge(ctx, h.listen.Admin, "uai_tasks_size_bytes")
		if err == nil && size == 0 {
			return errors.New("the gateway reports no stored task")
		}
		return err
	}))
	task, err := c.GetTask(ctx, &a2a.GetTaskRequest{ID: id})
	b.check(err)
	stored := assembly{answer: a}
	if err := errors.Join(stored.add(task), stored.finish()); err != nil {
		b.check(fmt.Errorf("the stored task: %w", err))
	}
	b.report.add("stored_kb_per_streamed_answer", size/kilobyte)
}

// stream asks for an answer, and calls seen after each of its chunks.
func (c caller) stream(ctx context.Context, a answer, seen func() error) (a2a.TaskID, error) {
	request := &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(a.String()))}
	return checkStream(a, c.SendStreamingMessage(ctx, request), seen)
}

// checkStream fails unless the events have each chunk of the answer once, in order, and complete the task.
func checkStream(a answer, events iter.Seq2[a2a.Event, error], seen func() error) (id a2a.TaskID, err error) {
	got := assembly{answer: a}
	for event, err := range events {
		if err != nil {
			return "", err
		}
		id = event.TaskInfo().TaskID
		before := got.arrived
		if err := got.add(event); err != nil {
			return "", err
		}
		for range got.arrived - before {
			if err := seen(); err != nil {
				return "", err
			}
		}
	}
	return id, got.finish()
}

// An assembly is as much of an answer as has arrived. A chunk is one part, and an event may have several.
type assembly struct {
	answer
	arrived  int
	artifact a2a.ArtifactID
	state    a2a.TaskState
}

func (s *assembly) add(event a2a.Event) error {
	switch event := event.(type) {
	case *a2a.Task:
		s.state = event.Status.State
		for _, artifact := range event.Artifacts {
			if err := s.addParts(artifact, false); err != nil {
				return err
			}
		}
	case *a2a.TaskStatusUpdateEvent:
		s.state = event.Status.State
	case *a2a.TaskArtifactUpdateEvent:
		if err := s.addParts(event.Artifact, event.Append); err != nil {
			return err
		}
		if event.LastChunk != (s.arrived == s.chunks) {
			return fmt.Errorf("lastChunk is %t after %d of %d chunks", event.LastChunk, s.arrived, s.chunks)
		}
	default:
		return fmt.Errorf("the stream has a %T", event)
	}
	return nil
}

func (s *assembly) addParts(artifact *a2a.Artifact, appends bool) error {
	if s.arrived == 0 {
		s.artifact = artifact.ID
	} else if !appends || artifact.ID != s.artifact {
		return fmt.Errorf("chunk %d is not appended to the artifact", s.arrived)
	}
	for _, part := range artifact.Parts {
		if part.Text() != s.chunk(s.arrived) {
			return fmt.Errorf("chunk %d is %q, and not %q", s.arrived, part.Text(), s.chunk(s.arrived))
		}
		s.arrived++
	}
	return nil
}

func (s *assembly) finish() error {
	if s.arrived != s.chunks || s.state != a2a.TaskStateCompleted {
		return fmt.Errorf("the answer has ended in state %s with %d of %d chunks", s.state, s.arrived, s.chunks)
	}
	return nil
}

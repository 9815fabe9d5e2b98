package jobs

import (
	"context"
	"reflect"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/replies"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/tasklog"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

// take writes an event of the server's task to the log. A status that ends the turn may be left in j.ending.
func (j *job) take(ctx context.Context, event a2aconv.Event) error {
	if err := j.passOn(ctx, event); err != nil {
		return err
	}
	return j.writer.FlushMetadata(ctx)
}

func (j *job) checkTask(event a2aconv.Event) error {
	if id := replies.IDsOf(event).Task; id != "" && id != j.note.Task {
		return upstream.Malformed("in task %.80q, an event is for %.80q", j.note.Task, id)
	}
	return nil
}

func (j *job) passOn(ctx context.Context, event a2aconv.Event) error {
	if err := j.checkTask(event); err != nil {
		return err
	}
	switch event := event.(type) {
	case *replies.Snapshot:
		return j.takeSnapshot(ctx, event)
	case *a2aconv.StatusUpdate:
		if j.awaitsAuthorization() && j.sameQuestion()(event.Status) {
			return nil
		}
		j.note.Question = tasklog.Question{}
		if err := j.writer.QueueMetadata(event.Metadata); err != nil {
			return err
		}
		return j.takeStatus(ctx, event.Status, replies.History{})
	case *a2aconv.ArtifactUpdate:
		j.progress.isLatest = false
		return j.writer.ArtifactUpdate(ctx, event)
	case *a2aconv.Message:
		return j.takeMessage(ctx, event)
	}
	return nil
}

// sameQuestion returns a test for whether a status only repeats the question that the log has already. While the job polls
// for an authorization, a new time or message ID does not make a new question.
func (j *job) sameQuestion() func(a2aconv.Status) bool {
	if !j.awaitsAuthorization() {
		return j.note.Question.StandsIn
	}
	asked := j.note.Watch.Question
	return func(s a2aconv.Status) bool {
		return s.State == provenance.AuthRequired && (s.Message == nil || tasklog.ContentDigest(s) == asked)
	}
}

func (j *job) takeSnapshot(ctx context.Context, t *replies.Snapshot) error {
	if j.sameQuestion()(t.Status) {
		return nil
	}
	j.note.Question = tasklog.Question{}
	if err := j.writer.Snapshot(ctx, t.Task); err != nil || t.Status.State == 0 {
		return err
	}
	status := t.Status
	if status.State == provenance.Working && status.Message != nil && j.writer.HasMessage(status.Message) {
		status.Message = nil
	}
	return j.takeStatus(ctx, status, t.History)
}

func (j *job) takeStatus(ctx context.Context, s a2aconv.Status, h replies.History) error {
	s, isNews, err := j.afterEnding(ctx, s)
	switch {
	case err != nil || !isNews:
		return err
	case s.State.Settled():
		return j.settle(ctx, s, h)
	case s.Message != nil:
		j.progress = progressRun{}
	}
	return j.writer.Status(ctx, s.State, s.Message)
}

// afterEnding takes a status that may follow the one held in j.ending, and returns what is left to pass on. Some servers send
// each piece of an answer as a completed status, and those pieces are passed on as messages.
func (j *job) afterEnding(ctx context.Context, s a2aconv.Status) (rest a2aconv.Status, isNews bool, err error) {
	held := j.ending
	if held == nil {
		return s, true, nil
	}
	isSame := s.State == held.State
	if isSame && (lacksContent(s) || held.Message != nil && reflect.DeepEqual(held.Message.Parts, s.Message.Parts)) {
		return s, false, nil
	}
	j.ending = nil
	if !lacksContent(*held) {
		err = j.takeMessage(ctx, held.Message)
	}
	if err == nil && isSame && j.progress.isLatest {
		err = j.takeMessage(ctx, s.Message)
		s.Message = nil
	}
	return s, true, err
}

// A progressRun locates the server's latest consecutive messages in the log. They were passed on as progress, but if no other
// answer follows they are the answer, and are read back. The zero value is none.
type progressRun struct {
	after, last uint64 // the event before the first of them, and the last of them
	isLatest    bool   // nothing has followed them
	form        []byte // the last readable form among them, or nil
}

func (j *job) takeMessage(ctx context.Context, m *a2aconv.Message) error {
	if m.FromUser { // an echo of the owner's message
		return nil
	}
	if err := j.writer.Flush(ctx); err != nil { // here and below, since only what is stored has a number
		return err
	}
	if !j.progress.isLatest {
		j.progress.after, j.writer.LastForm = j.turn.Events(), nil
	}
	err := j.writer.Status(ctx, provenance.Working, m)
	if err == nil {
		err = j.writer.Flush(ctx)
	}
	j.progress.last, j.progress.isLatest, j.progress.form = j.turn.Events(), true, j.writer.LastForm
	return err
}

// concludeWithProgress ends the turn with the messages of j.progress joined into one, or as an artifact if they are too large
// for that. The caller must hold no reply's memory.
func (j *job) concludeWithProgress(ctx context.Context, s a2aconv.Status) error {
	answer, size := new(a2aconv.Message), 0
	head := provenance.Artifact{ID: j.note.Message}
	flush := func() error {
		err := j.writer.Chunk(ctx, provenance.Chunk{Artifact: head, Parts: answer.Parts})
		answer.Parts, size, head.Append = nil, 0, true
		return err
	}
	return j.logReads.Do(ctx, func() error {
		for number := j.progress.after + 1; number <= j.progress.last; number++ {
			e, err := j.agent.TaskEvent(ctx, j.turn.Task.ID, number)
			if err == nil && size > replies.MaxUnreserved {
				err = flush()
			}
			if err != nil {
				return err
			}
			size += addProgress(answer, e, j.turn.Task)
		}
		if head.Append {
			head.Last = true
			if err := flush(); err != nil {
				return err
			}
		}
		if j.progress.form != nil {
			answer.Parts = append(answer.Parts, provenance.ReadablePart(j.progress.form))
		}
		if len(answer.Parts) == 0 && head.Append {
			answer = nil
		}
		return j.conclude(ctx, s, answer)
	})
}

// addProgress adds what the agent says in an event to a message, and returns about how much memory that takes.
func addProgress(answer *a2aconv.Message, e *client.Event, t *provenance.Task) int {
	parts, _ := provenance.Split(e.Envelope.Parts)
	if e.Message.Sender != t.Agent || len(parts) == 0 {
		return 0
	}
	answer.Parts, answer.Metadata, answer.Extensions = append(answer.Parts, parts...), e.Envelope.Metadata, e.Envelope.Extensions
	return e.Envelope.Size()
}

package bridge

import (
	"context"
	"reflect"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

// maxAside is how much memory a job may hold without a reservation.
const maxAside = 1 << 20

// take passes on an event of the server's task. It may leave the job with an ending.
func (j *job) take(ctx context.Context, event a2aconv.Event) error {
	if err := j.passOn(ctx, event); err != nil {
		return err
	}
	return j.report.payOff(ctx)
}

func (j *job) checkTask(event a2aconv.Event) error {
	if id := infoOf(event).task; id != "" && id != j.note.Task {
		return malformed("in task %.80q, an event is for %.80q", j.note.Task, id)
	}
	return nil
}

func (j *job) passOn(ctx context.Context, event a2aconv.Event) error {
	if err := j.checkTask(event); err != nil {
		return err
	}
	switch event := event.(type) {
	case *snapshot:
		return j.takeSnapshot(ctx, event)
	case *a2aconv.StatusUpdate:
		if j.awaitsAuthorization() && j.note.Watch.Question.standsIn(event.Status) {
			return nil
		}
		j.note.Question = question{}
		if err := j.report.owe(event.Metadata); err != nil {
			return err
		}
		return j.takeStatus(ctx, event.Status, history{})
	case *a2aconv.ArtifactUpdate:
		j.saidLast = false
		return j.report.artifactUpdate(ctx, event)
	case *a2aconv.Message:
		return j.takeMessage(ctx, event)
	}
	return nil
}

// standing returns the question that the server may still show, and that the log has already.
func (j *job) standing() question {
	if j.awaitsAuthorization() {
		return j.note.Watch.Question
	}
	return j.note.Question
}

func (j *job) takeSnapshot(ctx context.Context, t *snapshot) error {
	if j.standing().standsIn(t.Status) {
		return nil
	}
	j.note.Question = question{}
	if err := j.report.snapshot(ctx, t.Task); err != nil || t.Status.State == 0 {
		return err
	}
	status := t.Status
	if status.State == provenance.Working && status.Message != nil && j.report.hasTold(status.Message) {
		status.Message = nil
	}
	return j.takeStatus(ctx, status, t.history)
}

func (j *job) takeStatus(ctx context.Context, s a2aconv.Status, h history) error {
	s, isNews, err := j.afterEnding(ctx, s)
	switch {
	case err != nil || !isNews:
		return err
	case s.State.Settled():
		return j.settle(ctx, s, h)
	case s.Message != nil:
		j.said, j.saidLast = nil, false
	}
	return j.report.status(ctx, s.State, s.Message)
}

// afterEnding is for a status that may follow one with which the task seemed to end. It returns what
// is left to pass on. Where a server completes a task with each piece of its answer, those count as messages.
func (j *job) afterEnding(ctx context.Context, s a2aconv.Status) (rest a2aconv.Status, isNews bool, err error) {
	held := j.ending
	if held == nil {
		return s, true, nil
	}
	isSame := s.State == held.State
	if isSame && (lacksWords(s) || held.Message != nil && reflect.DeepEqual(held.Message.Parts, s.Message.Parts)) {
		return s, false, nil
	}
	j.ending = nil
	if !lacksWords(*held) {
		err = j.takeMessage(ctx, held.Message)
	}
	if err == nil && isSame && j.saidLast {
		err = j.takeMessage(ctx, s.Message)
		s.Message = nil
	}
	return s, true, err
}

// takeMessage passes on a message within a task as progress. It may also turn out to be the answer, or
// a piece of it, so it is kept with those just before it if they are not too large for that.
func (j *job) takeMessage(ctx context.Context, m *a2aconv.Message) error {
	if m.FromUser { // an echo of the owner's
		return nil
	}
	if !j.saidLast {
		j.said, j.saidSize = nil, 0
	}
	j.said, j.saidLast = joined(j.said, m), true
	j.saidSize += (&provenance.Envelope{Parts: m.Parts, Metadata: m.Metadata}).Size() + len(m.Parts)*bytesPerValue
	if j.saidSize > maxAside {
		j.said = nil
	}
	return j.report.status(ctx, provenance.Working, m)
}

package bridge

import (
	"context"
	"errors"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

// This file passes on the status with which a task ends or asks. If that says nothing, the
// answer or the question is elsewhere: in the messages before it, or in the task's history.

var errAnswerCut = &failure{sentence: "Ask again: the answer of the agent's server was cut off, and the server does not have the rest."}

// unexplained is what an owner is told when a server ends a task without a word.
var unexplained = map[provenance.TaskState]string{
	provenance.Failed:   "Try again later, or tell the operator: the agent's server has failed the task and gives no reason. Its own log may have one.",
	provenance.Rejected: "Ask for something else: the agent's server has rejected the task and gives no reason.",
}

// lacksWords reports whether a status has no message, or one with nothing but empty text.
func lacksWords(s a2aconv.Status) bool {
	return s.Message == nil || !slices.ContainsFunc(s.Message.Parts, func(p provenance.Part) bool { return p.Kind != provenance.Text || len(p.Data) > 0 })
}

// lacksAnswer reports whether the owner would get nothing from a status, where it expects something.
func (j *job) lacksAnswer(s a2aconv.Status) bool {
	return lacksWords(s) && (s.State == provenance.InputRequired || s.State == provenance.Completed && !j.report.ledger.hasResults())
}

// settle passes on a settled status, with the history that came with it. If the server must
// be asked for more, it leaves the status as the job's ending, for [job.finish].
func (j *job) settle(ctx context.Context, s a2aconv.Status, h history) error {
	if !j.lacksAnswer(s) {
		return j.conclude(ctx, s, s.Message)
	}
	words, isSure, err := j.lastWords(h)
	if err != nil {
		return err
	}
	if isSure && words != nil {
		return j.conclude(ctx, s, words)
	}
	j.ending = &s
	return nil
}

// finish passes on the job's ending. It may call the server, unless the ending has words and the
// artifacts need no check, and then the job must hold no reply.
func (j *job) finish(ctx context.Context) error {
	const firstLength, growth = 16, 64
	s := *j.ending
	for length := firstLength; j.report.unchecked || j.lacksAnswer(s) && (j.said == nil || j.report.gap); length *= growth {
		err := j.pollToFinish(ctx, length)
		if j.ending == nil || err != nil && !j.mayDoWithout(err) {
			return err
		}
		if err != nil {
			break
		}
	}
	if j.lacksAnswer(s) && j.said != nil {
		return j.conclude(ctx, s, j.said)
	}
	return j.conclude(ctx, s, s.Message)
}

// pollToFinish checks the artifacts, and concludes with the agent's words if so much history has them all.
func (j *job) pollToFinish(ctx context.Context, length int) error {
	const longest = 1 << 16
	s := *j.ending
	use := func(t *snapshot) error {
		isUpToDate := t.Status.State == s.State
		if j.report.unchecked || isUpToDate {
			if err := j.report.reconcile(ctx, t.Task); err != nil || !j.lacksAnswer(s) {
				return err
			}
		}
		if isUpToDate && !lacksWords(t.Status) {
			return j.conclude(ctx, s, t.Status.Message)
		}
		words, isSure, err := j.lastWords(t.history)
		if err != nil || !isSure && len(t.history.messages) == length && length < longest {
			return err
		}
		return j.conclude(ctx, s, words)
	}
	if j.report.gap || j.report.unchecked {
		return j.poll(ctx, length, use)
	}
	return j.getTask(ctx, length, use)
}

// mayDoWithout allows for a server that keeps no tasks, or forgets one as it ends, if its stream has shown all.
func (j *job) mayDoWithout(err error) bool {
	_, isFailure := errors.AsType[*failure](err)
	switch {
	case errors.Is(err, errNoTaskID):
		return true
	case j.report.gap || j.report.unchecked:
		return isAnswer(err) && (!j.report.gap || j.subscribedInStep)
	}
	return isFailure || isDown(err) && !errors.Is(err, context.Canceled)
}

// lastWords returns what the agent has said in this turn as one message, or nil if the log has
// all of that as progress. It is not sure if the history may begin too late.
func (j *job) lastWords(h history) (words *a2aconv.Message, isSure bool, err error) {
	if j.said != nil && !j.report.gap {
		return j.said, true, nil
	}
	said, reaches, err := h.since(j.note.Message)
	if err != nil || len(said) == 0 {
		return j.said, reaches, err
	}
	if j.report.hasTold(said[len(said)-1]) && (!j.report.gap || reaches && len(said) <= j.report.messages) {
		return j.said, true, nil
	}
	for _, m := range said {
		words = joined(words, m)
	}
	return words, reaches, nil
}

// joined returns a message with the parts of an earlier one, which may be nil, before its own.
// The earlier one must not be used again.
func joined(earlier, m *a2aconv.Message) *a2aconv.Message {
	both := *m
	both.Parts = slices.Clip(m.Parts)
	if earlier != nil {
		both.Parts = append(earlier.Parts, m.Parts...) //nolint:gocritic // it is not used again
	}
	return &both
}

// conclude ends the turn with a status and these words, which may be nil.
func (j *job) conclude(ctx context.Context, s a2aconv.Status, words *a2aconv.Message) error {
	if sentence := unexplained[s.State]; sentence != "" && lacksWords(s) {
		j.Log.Info("the A2A server has ended a task without a reason", "task", j.turn.Task.ID, "state", s.State.String())
		words = &a2aconv.Message{Parts: []provenance.Part{provenance.TextPart(sentence)}}
		if s.Message != nil {
			words.Metadata = s.Message.Metadata
		}
	}
	if s.State.Interrupted() {
		if err := j.noteQuestion(ctx, s); err != nil {
			return err
		}
	}
	if err := j.report.status(ctx, s.State, words); err != nil {
		return err
	}
	j.ending, j.said = nil, nil
	if s.State == provenance.AuthRequired {
		j.leaveTurn()
	}
	return nil
}

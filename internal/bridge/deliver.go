package bridge

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
)

// This file gets a turn's message to the server at most once, unless [Options.Resend]
// allows more. The message is in the task's note from just before it leaves, and is
// taken out again only if the server has certainly not acted on it.

const (
	// maxSends bounds the sends of a message to a server that breaks off each time.
	maxSends = 3

	// searchHistory is how many of a task's messages a search asks for. While a question
	// stands, the answer to it is among the last.
	searchHistory = 16

	// idTimeout is how long the bridge still waits for the server's ID of a task that
	// has ended here, without which it could not be canceled there.
	idTimeout = 30 * time.Second
)

// deliver returns nil once the server has the message, or the turn is over.
func (j *job) deliver(ctx context.Context) error {
	if j.note.Message == j.messageID() {
		return j.deliverPrepared(ctx)
	}
	if err := j.guardSkills(ctx); err != nil {
		return err
	}
	asked := j.note.Asked
	j.note.Message, j.note.Heard, j.note.Question, j.note.Asked = "", false, question{}, question{}
	if asked != (question{}) {
		j.note.Question, j.report.unchecked = asked, true
		err := j.deliverPrepared(ctx)
		if f, ok := errors.AsType[*failure](err); !ok || !f.answered || !f.rejects || j.note.Heard {
			return err
		}
		j.note.Question = question{} // the refusal may mean that the server's task has gone on
		if err := j.noteMessage(ctx, ""); err != nil {
			return err
		}
	}
	if err := j.prepare(ctx); err != nil || j.report.settled {
		return err
	}
	return j.deliverPrepared(ctx)
}

func (j *job) deliverPrepared(ctx context.Context) error {
	sends := 0
	return j.untilUp(ctx, func() error {
		inDoubt := j.note.Message != ""
		if inDoubt && !j.note.Heard {
			if err := j.search(ctx); err != nil {
				return err
			}
		}
		switch {
		case j.note.Heard:
			return nil
		case inDoubt && !j.Resend:
			return &failure{sentence: "Check before you ask again: the agent's server may have begun work on this message, but its reply was lost."}
		case sends == maxSends:
			return &failure{sentence: "Tell the operator: the agent's server breaks off each time that it is sent this message."}
		}
		err := j.send(ctx)
		if down, ok := errors.AsType[outage](err); ok && !down.unheard {
			sends++
		} else if ok && !inDoubt && !j.note.Heard {
			return cmp.Or(j.noteMessage(j.lingering, ""), err)
		}
		return err
	})
}

func (j *job) messageID() string { return messageID(j.turn.Task.ID, j.turn.Envelope.ID) }

// noteMessage notes which message the server may have, or with "" that it has none.
func (j *job) noteMessage(ctx context.Context, id string) error {
	if j.note.Message == id {
		return nil
	}
	j.note.Message = id
	return j.save(ctx)
}

// prepare finds the question that a message answers. A task that has gone on without
// its owner, as after an authorization elsewhere, is first left to settle, and one
// that has ended is sent nothing.
func (j *job) prepare(ctx context.Context) error {
	if j.note.Task == "" && j.note.Context != "" { // the context's next task reads it here
		return j.save(ctx)
	}
	for pause := (backoff{most: longestPoll}); j.note.Task != ""; {
		err := j.poll(ctx, func(t *a2a.Task) error {
			if !a2aconv.FromState(t.Status.State).Interrupted() {
				return j.take(ctx, t)
			}
			j.note.Question = questionIn(t.Status)
			return j.report.reconcile(ctx, t)
		})
		if err != nil || j.report.settled || j.note.Question != (question{}) {
			return err
		}
		if !pause.wait(ctx) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// search looks for a message that may have been sent. A server can be at work on one
// well before it shows it, so one that cannot be sent again is looked for a while.
func (j *job) search(ctx context.Context) error {
	end := time.Now().Add(j.Search)
	for pause := (backoff{most: longestRetry / 2}); ; {
		isLast := time.Now().After(end) // not after the call, whose reply may have waited for memory
		mayShow, err := j.inquire(ctx)
		if err != nil || j.note.Heard || j.Resend || !mayShow || isLast {
			return err
		}
		if !pause.wait(ctx) {
			return context.Cause(ctx)
		}
	}
}

// inquire notes the message as heard if the server shows it, and reports whether the
// server has a way to.
func (j *job) inquire(ctx context.Context) (mayShow bool, err error) {
	if j.note.Task == "" {
		found, lists, err := j.findTask(ctx, j.note.Context, j.note.Message)
		if err != nil || found.TaskID == "" {
			return lists, err
		}
		return true, j.heard(ctx, found)
	}
	return true, j.getTask(ctx, searchHistory, func(t *a2a.Task) error {
		if !j.note.Question.standsIn(t.Status) || slices.ContainsFunc(t.History, func(m *a2a.Message) bool { return m != nil && m.ID == j.note.Message }) {
			return j.heard(ctx, t.TaskInfo())
		}
		return nil
	})
}

func (j *job) heard(ctx context.Context, at a2a.TaskInfo) error {
	j.note.Heard, j.note.Task, j.note.Context = true, cmp.Or(j.note.Task, at.TaskID), cmp.Or(at.ContextID, j.note.Context)
	if j.note.Task == "" { // a plain message leaves nothing to follow, so after a crash it counts as lost
		return j.turn.Note(ctx, a2aconv.JSON(note{Context: j.note.Context, Message: j.note.Message}))
	}
	return j.save(ctx)
}

func (j *job) send(ctx context.Context) (err error) {
	if j.message == nil {
		j.message, err = j.newMessage(ctx)
	}
	if err != nil {
		return err
	}
	if j.server.Load().streams {
		err := j.sendBy(ctx, opStream)
		if j.note.Heard || !errors.Is(err, a2a.ErrUnsupportedOperation) && !errors.Is(err, a2a.ErrMethodNotFound) {
			return err
		}
	}
	return j.sendBy(ctx, opSend)
}

// sendBy passes on the events of the call, which outlasts ctx until the first is noted.
func (j *job) sendBy(ctx context.Context, op operation) error {
	j.underWay.RLock()
	replied := sync.OnceFunc(j.underWay.RUnlock)
	defer replied()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	sending, cut := context.WithCancel(j.lingering)
	defer cut()
	defer after(ctx, idTimeout, cut)()
	announce := func() error {
		if ctx.Err() != nil && j.note.Message == "" { // while its input waited for memory
			return context.Cause(ctx)
		}
		return j.noteMessage(sending, j.messageID())
	}
	for event, err := range j.sendMessage(sending, op, j.message, announce) {
		if isAnswer(err) && j.note.Heard && j.note.Question == (question{}) {
			return nil // the task's own state will tell
		}
		if err == nil && !j.note.Heard {
			err = j.heard(sending, event.TaskInfo())
			defer context.AfterFunc(ctx, cut)()
		}
		if err == nil && j.report.unchecked && endsTask(event.Event) {
			replied()
			return j.takeLast(ctx, event, true)
		}
		if err == nil {
			err = j.take(ctx, event.Event)
		}
		if replied(); err != nil || j.report.settled {
			return err
		}
	}
	if !j.note.Heard {
		return malformed("there is no reply to %s", op)
	}
	return nil
}

// endsTask reports whether an event ends its task and shows none of the artifacts.
func endsTask(event a2a.Event) bool {
	update, isUpdate := event.(*a2a.TaskStatusUpdateEvent)
	return isUpdate && update.Status.State.Terminal()
}

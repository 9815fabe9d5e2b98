package jobs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/replies"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/rpc"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/tasklog"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

// A response is what a server sends back to a turn's message. That is a task and its updates, or
// else a bare answer: messages or artifacts that belong to no task, and are whole once the server ends the call.
type response struct {
	*job
	in *replies.Receiver

	// replied lets the bridge stop. It is called once the log and the note say enough to go on after a restart.
	replied func()

	flushBy time.Time // when the note of the first reply is stored at the latest

	inTask bool
	isBare bool

	// first is a bare message that is held until it is known whether more follows. A message that stays alone becomes the
	// task's final message. Several become the chunks of an artifact.
	first  *a2aconv.Message
	pieces int

	// completionIsFinal is false if the server has said, as it completed the task, that its stream goes on.
	completionIsFinal bool

	failed error // from passing on earlier events while the next reply was being read
}

// lateEvents is how long a stream that stays open may take to add to a completed task.
const lateEvents = time.Second

// Many servers answer a short call with a task, a result and a completion, within a millisecond or two. So that these share
// one write, the note of the first reply waits this long for a message, and the first message that long for the rest.
const noteDelay, firstMessageDelay = 10 * time.Millisecond, time.Millisecond

// read sends the job's message, and passes on the response or leaves it waiting in the writer. The call is made under lasting,
// and ends with ctx only after its first reply.
func (r *response) read(ctx, lasting context.Context, op rpc.Operation) error {
	sending, cut := context.WithCancel(lasting)
	defer cut()
	beforeSend := func() error {
		if ctx.Err() != nil && r.note.Message == "" { // ctx ended while the input waited for memory
			return context.Cause(ctx)
		}
		return r.noteMessage(sending, r.messageID())
	}
	r.in = r.remote.NewReceiver(sending, 0)
	defer r.in.Close()
	holdsStream, pause := false, func() { r.pause(ctx) }
	for event, err := range r.caller.SendMessage(sending, r.in, op, r.message, beforeSend) {
		at := replies.IDsOf(event) // even an unreadable event may give the ID needed to cancel its task
		if err == nil && !r.note.Received || r.note.Task == "" && at.Task != "" {
			if err := r.markReceived(lasting, at); err != nil {
				return err
			}
			r.flushBy = time.Now().Add(noteDelay)
			defer context.AfterFunc(ctx, cut)()
		}
		if err != nil {
			return r.end(ctx, err)
		}
		more, err := r.take(ctx, event)
		if !more {
			return err
		}
		r.hastenFlush()
		r.in.BeforeWait(r.flushBy, pause)
		r.reportReplied()
		if r.awaitsAuthorization() && !holdsStream {
			select {
			case r.streams <- struct{}{}:
				holdsStream = true
				defer func() { <-r.streams }()
			default:
				return nil
			}
		}
	}
	if !r.note.Received {
		return upstream.Malformed("there is no reply to %s", op)
	}
	return r.end(ctx, nil)
}

// hastenFlush brings flushBy nearer once a message waits with the note. After the note, nothing waits for a later event.
func (r *response) hastenFlush() {
	messages, note := r.writer.Waiting()
	if !note {
		r.flushBy = time.Time{}
	} else if soon := time.Now().Add(firstMessageDelay); messages && soon.Before(r.flushBy) {
		r.flushBy = soon
	}
}

// pause runs when the server has nothing more for now. It stores what has come, and then bounds the wait for the next event.
func (r *response) pause(ctx context.Context) {
	if r.failed == nil {
		r.failed = r.writer.Flush(ctx)
	}
	if r.failed != nil {
		r.in.Leave()
		return
	}
	r.reportReplied()
	r.awaitMore()
}

func (r *response) reportReplied() {
	if _, note := r.writer.Waiting(); !note && !r.holdsBack() {
		r.replied()
	}
}

// holdsBack reports whether an event that has come is not yet in the log.
func (r *response) holdsBack() bool { return r.first != nil || r.ending != nil }

// take passes on an event, or holds it back. It reports whether the rest of the response is wanted.
func (r *response) take(ctx context.Context, event a2aconv.Event) (more bool, err error) {
	if r.failed != nil || r.writer.Settled {
		return false, r.failed
	}
	if !r.inTask && r.belongsToNoTask(event) {
		err = r.takeBare(ctx, event)
	} else {
		r.inTask, r.isBare = true, false
		err = r.takeInTask(ctx, event)
	}
	return err == nil && !r.writer.Settled && (r.ending == nil || r.ending.State == provenance.Completed), err
}

func (r *response) belongsToNoTask(event a2aconv.Event) bool {
	switch event := event.(type) {
	case *a2aconv.Message:
		return true
	case *replies.Snapshot:
		return event.Status.State == 0
	case *a2aconv.ArtifactUpdate:
		return r.note.Task == ""
	}
	return false
}

func (r *response) takeBare(ctx context.Context, event a2aconv.Event) error {
	r.isBare = true
	switch event := event.(type) {
	case *a2aconv.Message:
		if r.first != nil && r.first.FromUser && !event.FromUser { // the held message was an echo of the owner's
			r.first = nil
		}
		if r.first != nil || r.pieces > 0 {
			if err := r.releaseFirst(ctx, r.sendPiece); err != nil {
				return err
			}
			return r.sendPiece(ctx, event)
		}
		r.first = event
		r.in.Keep(func() { r.failed = r.releaseFirst(ctx, r.sendPiece) })
		return nil
	case *replies.Snapshot:
		if err := cmp.Or(r.releaseFirst(ctx, r.takeMessage), r.writer.QueueMetadata(event.Metadata)); err != nil {
			return err
		}
		for _, c := range replies.NamedArtifacts(event.Task, func(int) string { return r.writer.NameChunk(false) }) {
			c.Last = true
			if err := r.writer.Chunk(ctx, c); err != nil {
				return err
			}
		}
		return r.writer.FlushMetadata(ctx)
	}
	return r.takeInTask(ctx, event)
}

// releaseFirst passes on the message that is held, if there is one.
func (r *response) releaseFirst(ctx context.Context, send func(context.Context, *a2aconv.Message) error) error {
	first := r.first
	r.first = nil
	if first == nil {
		return nil
	}
	return send(ctx, first)
}

// piecesHead describes the artifact that a turn's bare messages become if there are several.
func (r *response) piecesHead() provenance.Artifact {
	return provenance.Artifact{ID: r.note.Message, Append: r.pieces > 0}
}

func (r *response) sendPiece(ctx context.Context, m *a2aconv.Message) error {
	head := r.piecesHead()
	head.Metadata, head.Extensions = m.Metadata, m.Extensions
	r.pieces++
	return r.writer.Chunk(ctx, provenance.Chunk{Artifact: head, Parts: m.Parts})
}

func (r *response) takeInTask(ctx context.Context, event a2aconv.Event) error {
	if err := r.releaseFirst(ctx, r.takeMessage); err != nil {
		return err
	}
	update, isStatus := event.(*a2aconv.StatusUpdate)
	if !isStatus || update.Status.State != provenance.Completed && (!r.writer.Unchecked || !update.Status.State.Final()) {
		return r.job.take(ctx, event)
	}
	if r.writer.Unchecked && r.in.IsLarge() { // it cannot be held during the check, so a poll must show it
		r.in.Leave()
		return nil
	}
	r.completionIsFinal = update.Final
	if err := r.hold(ctx, update); err != nil {
		return err
	}
	if r.ending != nil && !lacksContent(*r.ending) {
		r.in.Keep(func() { r.failed = r.finish(ctx) })
	}
	return nil
}

// hold keeps a status in j.ending, for [job.finish] to pass on.
func (j *job) hold(ctx context.Context, update *a2aconv.StatusUpdate) error {
	j.note.Question = tasklog.Question{}
	if err := cmp.Or(j.checkTask(update), j.writer.QueueMetadata(update.Metadata)); err != nil {
		return err
	}
	s, isNews, err := j.afterEnding(ctx, update.Status)
	if err != nil {
		return err
	}
	if isNews {
		j.ending = &s
	}
	return j.writer.FlushMetadata(ctx)
}

// awaitMore bounds the wait for the next event.
func (r *response) awaitMore() {
	switch {
	case r.ending != nil && r.completionIsFinal:
		r.in.LeaveAfter(lateEvents)
	case r.holdsBack():
		r.in.LeaveWhenQuiet(r.shortSilence(), min(r.Silence, rpc.CallTimeout))
	case r.isBare:
		r.in.LeaveWhenQuiet(min(r.Silence, rpc.CallTimeout), r.Silence)
	default:
		r.leaveWhenBehind(r.in)
	}
}

// end handles the end of the call, whose error is err or nil. It passes on what needs no further call of the server, and
// returns nil if the job can go on from there.
func (r *response) end(ctx context.Context, err error) error {
	switch {
	case r.failed != nil || r.writer.Settled:
		return r.failed
	case r.isBare:
		return r.endBare(ctx, err)
	case r.ending != nil && (err == nil || r.in.WasLeft() || r.completionIsFinal && (!r.in.MidReply() || !upstream.IsDown(err))):
		if r.lacksAnswer(*r.ending) || r.writer.Unchecked { // finish would poll
			return nil
		}
		return r.finish(ctx)
	}
	if _, _, err := r.afterEnding(ctx, a2aconv.Status{State: provenance.Working}); err != nil { // more was on its way
		return err
	}
	r.streamEnded(r.in, err)
	if upstream.IsServerError(err) && r.note.Received && r.note.Question == (tasklog.Question{}) && r.note.Task != "" {
		return nil // the task's own state will tell
	}
	return err
}

func (r *response) endBare(ctx context.Context, err error) error {
	if r.first != nil && (err == nil || r.in.WasLeft()) {
		return r.conclude(ctx, a2aconv.Status{State: provenance.Completed}, r.first)
	}
	if upstream.IsDown(err) && ctx.Err() == nil {
		err = &upstream.Failure{Advice: tasklog.ErrAnswerCut.Advice, Cause: errors.New(err.Error())} // not wrapped, or it would be waited out as an outage
	}
	if err != nil {
		return cmp.Or(r.releaseFirst(ctx, r.takeMessage), err)
	}
	if r.pieces > 0 {
		head := r.piecesHead()
		head.Last = true
		if err := r.writer.Chunk(ctx, provenance.Chunk{Artifact: head}); err != nil {
			return err
		}
	}
	return r.conclude(ctx, a2aconv.Status{State: provenance.Completed}, nil)
}

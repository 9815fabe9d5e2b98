package jobs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/replies"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/rpc"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/tasklog"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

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

// deliver sends the turn's message at most once, unless Options.Resend allows more. The message's ID is stored in the note
// just before it is sent, and removed only if the server has certainly not acted on it. deliver returns nil once the server
// has the message, or the turn is over.
func (j *job) deliver(ctx context.Context) error {
	if j.note.Message == j.messageID() {
		return j.deliverPrepared(ctx)
	}
	if err := j.guardSkills(ctx); err != nil {
		return err
	}
	asked := j.note.Asked
	j.note.Message, j.note.Received, j.note.Question, j.note.Asked, j.note.Watch = "", false, tasklog.Question{}, tasklog.Question{}, tasklog.WatchNote{}
	if asked != (tasklog.Question{}) {
		j.note.Question, j.writer.Unchecked = asked, true
		err := j.deliverPrepared(ctx)
		if f, ok := errors.AsType[*upstream.Failure](err); !ok || !f.FromServer || !f.BadRequest || j.note.Received {
			return err
		}
		j.note.Question = tasklog.Question{} // the refusal may mean that the server's task has gone on
		if err := j.noteMessage(ctx, ""); err != nil {
			return err
		}
	}
	if err := j.prepare(ctx); err != nil || j.writer.Settled {
		return err
	}
	return j.deliverPrepared(ctx)
}

func (j *job) deliverPrepared(ctx context.Context) error {
	sends := 0
	return j.untilUp(ctx, func() error {
		inDoubt := j.note.Message != ""
		if inDoubt && !j.note.Received {
			if err := j.search(ctx); err != nil {
				return err
			}
		}
		switch {
		case j.note.Received:
			return nil
		case inDoubt && !j.Resend:
			return &upstream.Failure{Advice: "Check before you ask again: the agent's server may have begun work on this message, but its reply was lost."}
		case sends == maxSends:
			return &upstream.Failure{Advice: "Tell the operator: the agent's server breaks off each time that it is sent this message."}
		}
		err := j.ifUsable(ctx, func() error { return j.send(ctx) })
		if upstream.IsDown(err) && j.note.Received { // the stream has broken, and polls will go on from there
			return nil
		}
		if down, ok := errors.AsType[upstream.Outage](err); ok && !down.NotReceived {
			sends++
		} else if ok && !inDoubt && !j.note.Received {
			return cmp.Or(j.noteMessage(j.grace, ""), err)
		}
		return err
	})
}

// messageID returns the ID under which the server gets the turn's message. It is the same at each attempt.
func (j *job) messageID() string { return uuidOf("bridge %q %q", j.turn.Task.ID, j.turn.Envelope.ID) }

// noteMessage stores the ID of the message that the server may have, or "" if it has none.
func (j *job) noteMessage(ctx context.Context, id string) error {
	if j.note.Message == id {
		return nil
	}
	j.note.Message = id
	return j.writer.Save(ctx, &j.note)
}

// prepare asks the server which question the message answers. If the task has continued without its owner, as after an
// authorization elsewhere, prepare follows it until it asks again or ends.
func (j *job) prepare(ctx context.Context) error {
	if j.note.Task == "" && j.note.Context != "" { // the context's next task reads the server's context ID from this note
		return j.writer.Save(ctx, &j.note)
	}
	for pause := (upstream.Backoff{Max: longestPoll}); j.note.Task != ""; {
		err := j.catchUp(ctx, func(t *replies.Snapshot) error {
			if !t.Status.State.Interrupted() {
				return j.take(ctx, t)
			}
			j.note.Question = tasklog.QuestionIn(t.Status)
			return j.writer.Reconcile(ctx, t.Task)
		})
		switch {
		case err != nil || j.writer.Settled:
			return err
		case j.ending != nil:
			return j.finish(ctx)
		case j.note.Question != (tasklog.Question{}): // what came before the question is not the answer to this message
			j.writer.Gap = false
			j.writer.BeginTurn()
			return nil
		case j.timeLeft() <= 0:
			return j.timeoutError()
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// search looks at the server for a message that may have been sent. A server can work on one well before it shows it, so
// unless it may be resent, the search is repeated for Options.Search.
func (j *job) search(ctx context.Context) error {
	end := time.Now().Add(j.Search)
	for pause := (upstream.Backoff{Max: upstream.LongestRetry / 2}); ; {
		isLast := time.Now().After(end) // checked before the call, whose reply may have waited for memory
		mayShow, err := j.lookForMessage(ctx)
		if err != nil || j.note.Received || j.Resend || !mayShow || isLast {
			return err
		}
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
}

// lookForMessage marks the message as received if the server shows it. It reports whether the server could show it at all.
func (j *job) lookForMessage(ctx context.Context) (mayShow bool, err error) {
	if j.note.Task == "" {
		found, lists, err := j.caller.FindTask(ctx, j.note.Context, j.note.Message)
		if err != nil || found.Task == "" {
			return lists, err
		}
		return true, j.markReceived(ctx, found)
	}
	return true, j.getTask(ctx, searchHistory, func(t *replies.Snapshot) error {
		if !j.note.Question.StandsIn(t.Status) || t.History.Has(j.note.Message) {
			return j.markReceived(ctx, replies.IDsOf(t))
		}
		return nil
	})
}

// markReceived notes that the server has the message, and in which task: some servers open a new one for each message.
func (j *job) markReceived(ctx context.Context, at replies.TaskIDs) error {
	if at.Task != "" && at.Task != j.note.Task {
		j.note.Task, j.note.Question, j.writer.Unchecked = at.Task, tasklog.Question{}, false
	}
	j.note.Received, j.note.Context = true, cmp.Or(at.Context, j.note.Context)
	if j.note.Task == "" { // a bare answer leaves nothing to follow, so after a crash it counts as lost
		return j.writer.SaveSoon(ctx, &tasklog.Note{Context: j.note.Context, Message: j.note.Message})
	}
	return j.writer.SaveSoon(ctx, &j.note)
}

func (j *job) send(ctx context.Context) (err error) {
	if j.message == nil {
		j.message, err = j.newMessage(ctx)
	}
	if err != nil {
		return err
	}
	err = j.streamOrSend(ctx)
	if !j.refusesContext(err) {
		return err
	}
	j.message.DropContext()
	return j.streamOrSend(ctx)
}

var unknownContext = regexp.MustCompile(`(?i)context[ _-]?id|(unknown|invalid|no such) (context|conversation|session|thread)\b|` +
	`(context|conversation|session|thread)\b.{0,50}(not found|not exist|unknown)`)

// refusesContext reports whether the server has refused a message for the context that the bridge has
// offered it, as it may if it names each context itself.
func (j *job) refusesContext(err error) bool {
	f, isFailure := errors.AsType[*upstream.Failure](err)
	if !isFailure || !f.FromServer || j.note.Received || j.note.Context != "" || j.message.Head.ContextID == "" {
		return false
	}
	isRefusal := f.BadRequest && !errors.Is(f, a2a.ErrUnauthorized) || errors.Is(f, a2a.ErrMethodNotFound) // HTTP's 404 is read as ErrMethodNotFound
	return errors.Is(f, a2a.ErrTaskNotFound) || isRefusal && unknownContext.MatchString(f.Cause.Error())
}

// streamOrSend sends the message with a streaming call, or with a plain one if the server does not support that.
func (j *job) streamOrSend(ctx context.Context) error {
	if j.remote.Server().Streams {
		err := j.sendBy(ctx, rpc.OpStream)
		if j.note.Received || !errors.Is(err, a2a.ErrUnsupportedOperation) && !errors.Is(err, a2a.ErrMethodNotFound) {
			return err
		}
	}
	return j.sendBy(ctx, rpc.OpSend)
}

// sendBy sends the message with an operation, and passes on the response. The call outlasts ctx until its first reply,
// and so does the storing of the note, so that the server's ID of the task is not lost.
func (j *job) sendBy(ctx context.Context, op rpc.Operation) error {
	j.sending.RLock()
	r := &response{job: j, replied: sync.OnceFunc(j.sending.RUnlock)}
	defer r.replied()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	lasting, stop := upstream.WithGrace(j.grace, ctx, idTimeout)
	defer stop()

	j.writer.Gathers = true
	err := r.read(ctx, lasting, op)
	j.writer.Gathers = false
	unstored := j.writer.Flush(ctx)
	if unstored != nil {
		_ = j.writer.FlushNote(lasting) // the job ends either way
	}
	return cmp.Or(unstored, err)
}

// newMessage returns the turn's message for the server, with the server's IDs in place of the gateway's.
func (j *job) newMessage(ctx context.Context) (*rpc.Message, error) {
	e := &j.turn.Envelope
	m := &rpc.Message{Input: j.input, Ref: e.Task, Skill: j.turn.Task.Skill, Waits: j.remote.Server().LeavesTasksOpen.Load(), Head: a2aconv.Message{
		ID: j.messageID(), TaskID: j.note.Task, ContextID: j.note.Context, FromUser: true, Metadata: e.Metadata, Extensions: e.Extensions,
	}}
	if j.note.Task == "" {
		m.Head.ContextID = cmp.Or(j.note.Context, uuidOf("bridge context %q", j.turn.Task.Context))
	}
	if j.saysMore {
		own, err := j.messagePart(ctx)
		if err != nil {
			return nil, err
		}
		m.Head.Parts = []provenance.Part{own}
	}
	for _, id := range e.Task.References {
		t, err := j.agent.TaskStatus(ctx, id)
		if errors.Is(err, uai.UnknownReceiver) { // another agent's, or no longer kept
			continue
		} else if err != nil {
			return nil, err
		}
		if serverTask := tasklog.ReadNote(t.Note).Task; serverTask != "" {
			m.Head.References = append(m.Head.References, serverTask)
		}
	}
	return m, nil
}

// messagePart returns the turn's UAI-1 message for the server. It is in the readable form, unless the server's card lists UAI-1 itself.
func (j *job) messagePart(ctx context.Context) (provenance.Part, error) {
	if j.remote.TakesUAI(j.turn.Task.Skill) {
		return provenance.Part{Kind: provenance.Text, MediaType: uai.MediaType, Data: j.turn.Envelope.Message}, nil
	}
	form, err := j.agent.Explain(ctx, j.turn.Delivery)
	return a2aconv.ReadablePart(form, j.remote.Server().Binding == a2a.TransportProtocolGRPC), err
}

// uuidOf derives an ID for the server from the gateway's, which it does not reveal.
func uuidOf(format string, ids ...any) string {
	b := sha256.Sum256(fmt.Appendf(nil, format, ids...))
	b[6], b[8] = b[6]&0x0f|0x80, b[8]&0x3f|0x80 // a UUID of version 8
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

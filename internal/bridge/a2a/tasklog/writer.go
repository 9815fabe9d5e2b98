// Package tasklog writes what an A2A server says into a task's log at the gateway, each thing once.
//
// A [Writer] turns the server's events and snapshots into messages. To tell what is new in a snapshot, it keeps a
// summary of the log. That is stored in the task's [Note], with all else that the next turn must know.
package tasklog

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/replies"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// ErrSuperseded ends a job that has left its turn, when another job has the task. It wraps [client.ErrTaskEnded], so that the
// client waits for a message that is on its way to the log.
var ErrSuperseded = fmt.Errorf("%w for this job: another has it now", client.ErrTaskEnded)

// HasEnded reports whether the task is over, or no longer this job's.
func HasEnded(err error) bool {
	return errors.Is(err, uai.Conflict) || errors.Is(err, uai.UnknownReceiver) || errors.Is(err, ErrSuperseded)
}

// maxQueuedMetadata is how much metadata may wait for the next message.
const maxQueuedMetadata = 64 << 10

// outOfTurnPrefix and the length of the log make the ID of a message that is passed on after its turn has ended.
const outOfTurnPrefix = "after-"

// A Writer turns a server's events into a task's messages, and of a snapshot writes only what is new. It belongs to one job,
// which calls [Writer.ReadLog] before it writes.
type Writer struct {
	Agent       *client.Client
	LogReads    upstream.Limiter                                               // shared by all of a bridge's jobs
	StoreNote   func(ctx context.Context, task string, note []byte) *uai.Error // as in [upstream.Options]
	Turn        *client.Turn
	MaxEnvelope int
	Listed      *capability.Card // the agent's, which may be outdated or nil

	// OutOfTurn says that the turn has ended, so the gateway no longer keeps other replicas off the task.
	OutOfTurn bool

	// Gathers lets messages that leave the task working wait for [Writer.Flush], or for one that does not.
	Gathers bool
	outbox  outbox

	summary  *summary
	Events   uint64 // how many events the summary covers, with those that wait
	stored   uint64 // how many of them are in the log
	UpToDate bool   // the summary has nothing of later events
	unnamed  int    // how many artifacts without an ID the log has, at least

	State      provenance.TaskState
	Settled    bool                      // the task has ended or waits for its owner, so the job is done
	Unchecked  bool                      // as in a [Note]
	Gap        bool                      // the server may have done things in this turn that no stream has shown
	Messages   int                       // how many of the server's messages were written
	queued     map[string]jsontext.Value // of the task's metadata; goes with the next message
	queuedSize int                       // in bytes of JSON

	typed    typedArtifact
	plain    lastArtifact
	LastForm []byte // the readable form in the latest message of progress that had one, or nil
}

// CheckLog returns [ErrSuperseded] if the turn has ended, and another job has since added to the task's log.
func (w *Writer) CheckLog(ctx context.Context) error {
	if !w.OutOfTurn {
		return nil
	}
	return CheckLength(ctx, w.Agent, w.Turn.Task.ID, w.Events)
}

// CheckLength returns [ErrSuperseded] unless a task's log has exactly so many events.
func CheckLength(ctx context.Context, agent *client.Client, task string, events uint64) error {
	t, err := agent.TaskStatus(ctx, task)
	if err == nil && t.Events != events {
		return ErrSuperseded
	}
	return err
}

// QueueMetadata keeps the members of metadata for the next message, as long as an envelope could hold them.
func (w *Writer) QueueMetadata(metadata []byte) error { return w.queueMembers(metadata, false) }

// queueMembers is [Writer.QueueMetadata]. With onlyNew it passes over the members that the log has already.
func (w *Writer) queueMembers(metadata []byte, onlyNew bool) error {
	for name, value := range replies.Members(metadata) {
		if onlyNew && w.summary.hasMetadata(name, value) {
			continue
		}
		if old, known := w.queued[name]; known {
			w.queuedSize -= len(old)
		} else {
			w.queuedSize += len(name) + len(`"":,`)
		}
		if w.queued == nil {
			w.queued = map[string]jsontext.Value{}
		}
		w.queued[name] = value.Clone()
		w.queuedSize += len(value)
		if w.queuedSize > w.MaxEnvelope {
			return upstream.ReplyTooLarge(w.MaxEnvelope)
		}
	}
	return nil
}

// FlushMetadata passes on metadata that is too large to keep once its reply's memory is given back.
func (w *Writer) FlushMetadata(ctx context.Context) error {
	if w.queuedSize <= maxQueuedMetadata {
		return nil
	}
	return w.sendParts(ctx, provenance.Working, provenance.Envelope{})
}

const messageDigestSize = 24 // in hexadecimal digits

// digestOf returns a digest of a message's ID and parts.
func digestOf(m *a2aconv.Message) string {
	var sum artifactSum
	sum.addParts(m.Parts)
	both := sha256.Sum256(binary.BigEndian.AppendUint64([]byte(m.ID), sum.Content))
	return hex.EncodeToString(both[:messageDigestSize/2])
}

// HasMessage reports whether a message is among the last that the log has.
func (w *Writer) HasMessage(m *a2aconv.Message) bool {
	return slices.Contains(w.summary.progress, digestOf(m)) || slices.Contains(w.summary.progress, digestOf(&a2aconv.Message{Parts: m.Parts}))
}

// Snapshot passes on what is new of a task's metadata and artifacts.
func (w *Writer) Snapshot(ctx context.Context, t *a2aconv.Task) error {
	if err := w.queueMembers(t.Metadata, true); err != nil || t.Status.State == provenance.Rejected { // a task with results cannot be rejected
		return err
	}
	return w.Reconcile(ctx, t)
}

// acts are the speech acts by which an agent brings a task into each state. The bridge's own messages use the first.
var acts = map[provenance.TaskState][]uai.ID{
	provenance.Working:       {uai.ActAssert, uai.ActAcknowledge, uai.ActCommit},
	provenance.InputRequired: {uai.ActQuery, uai.ActPropose, uai.ActNegotiate},
	provenance.AuthRequired:  {uai.ActQuery, uai.ActPropose, uai.ActNegotiate},
	provenance.Completed:     {uai.ActReport},
	provenance.Rejected:      {uai.ActDeny},
	provenance.Canceled:      {uai.ActDeny},
	provenance.Failed:        {uai.ActError},
}

// Status brings the task into a state, with a message or with nil.
func (w *Writer) Status(ctx context.Context, state provenance.TaskState, m *a2aconv.Message) error {
	switch {
	case state == provenance.Submitted: // whatever the agent said would make the task working
		return nil
	case state == provenance.Working && w.State == state && m == nil && len(w.queued) == 0:
		return nil
	case state == provenance.Canceled && w.State == provenance.Submitted: // a deny as the agent's first word would reject the task
		if err := w.sendParts(ctx, provenance.Working, provenance.Envelope{}); err != nil {
			return err
		}
	}
	if m == nil {
		own, err := w.typedResult(ctx, state)
		if err != nil {
			return err
		}
		return w.sendAs(ctx, state, own, provenance.Envelope{})
	}
	w.Messages++
	if len(m.Parts) > provenance.MaxParts || len(m.Parts) > 1 && (&provenance.Envelope{Parts: m.Parts}).Size() > w.MaxEnvelope {
		return w.messageAsArtifact(ctx, state, m)
	}
	return w.message(ctx, state, m)
}

// messageAsArtifact writes a message that is too large for one envelope as an artifact, and then brings the task into the state.
func (w *Writer) messageAsArtifact(ctx context.Context, state provenance.TaskState, m *a2aconv.Message) error {
	head := provenance.Artifact{ID: "message-" + digestOf(m), Metadata: m.Metadata, Extensions: m.Extensions, Last: true}
	if err := w.Chunk(ctx, provenance.Chunk{Artifact: head, Parts: m.Parts}); err != nil {
		return err
	}
	own, err := w.typedResult(ctx, state)
	if err != nil {
		return err
	}
	return w.sendAs(ctx, state, own, provenance.Envelope{ID: digestOf(m) + "-" + rand.Text()})
}

// message writes a server's message. A UAI-1 part in it becomes the envelope's own message if it is valid, goes from the
// agent to the owner, and has an act that gives the same state. Failing that, a part in the readable form does.
func (w *Writer) message(ctx context.Context, state provenance.TaskState, m *a2aconv.Message) error {
	parts := slices.Clone(m.Parts)
	e := provenance.Envelope{ID: digestOf(m) + "-" + rand.Text(), Metadata: m.Metadata, Extensions: m.Extensions}
	if i := slices.IndexFunc(parts, isUAI); i >= 0 && parts[i].Kind != provenance.JSON {
		own, err := uai.Parse(parts[i].Data)
		if task := w.Turn.Task; err == nil && own.Sender == task.Agent && own.Receiver == task.Owner && slices.Contains(acts[state], own.Act) {
			if err := w.flushMessages(ctx); err != nil { // so that a refusal can only be of this message
				return err
			}
			e.Message, e.Parts = parts[i].Data, provenance.AsPlainJSON(asContent(slices.Concat(parts[:i], parts[i+1:])))
			err := w.send(ctx, state, own, e)
			if _, refused := errors.AsType[*uai.Error](err); !refused || HasEnded(err) {
				return err
			}
		}
	}
	own, parts, err := w.takeReadable(ctx, state, parts)
	if err != nil {
		return err
	}
	e.Message, e.Parts = nil, asContent(parts)
	return w.sendAs(ctx, state, own, e)
}

func isUAI(p provenance.Part) bool { return a2aconv.IsUAI(p.MediaType) }

// asContent makes an artifact of each UAI-1 part, so that none passes for a message
// that the gateway has validated.
func asContent(parts []provenance.Part) []provenance.Part {
	for i, p := range parts {
		if isUAI(p) {
			content := p.Data
			if p.URL != "" {
				content = []byte(p.URL)
			}
			sum := sha256.Sum256(content)
			parts[i].Artifact = &provenance.Artifact{ID: fmt.Sprintf("uai-%x", sum[:12]), Name: "Unverified UAI-1 message", Last: true}
		}
	}
	return parts
}

// sendParts sends an envelope with a generated UAI-1 message that only refers to its parts.
func (w *Writer) sendParts(ctx context.Context, state provenance.TaskState, e provenance.Envelope) error {
	reply := w.Turn.Message.Reply(w.Turn.Task.Agent, acts[state][0])
	return w.send(ctx, state, capability.StandFor(reply, "", e.Parts), e)
}

// sendAs sends an envelope with a message of the server's own, or for nil as [Writer.sendParts] does.
func (w *Writer) sendAs(ctx context.Context, state provenance.TaskState, own *uai.Message, e provenance.Envelope) (err error) {
	if own == nil && state == provenance.Completed && w.seemsToGiveFields() { // which spares the audit log a refusal
		own, _ = w.plainResult(ctx, e.Parts) // a fault counts only if the gateway asks for fields below
	}
	if own == nil {
		refusal := w.sendParts(ctx, state, e)
		lacksFields := state == provenance.Completed && errors.Is(refusal, uai.BadValue)
		if !lacksFields {
			return refusal
		}
		own, err = w.plainResult(ctx, e.Parts)
		if own == nil {
			return cmp.Or(err, refusal)
		}
	}
	if e.Message, err = own.Encode(); err != nil {
		return err
	}
	return w.send(ctx, state, own, e)
}

func (w *Writer) send(ctx context.Context, state provenance.TaskState, m *uai.Message, e provenance.Envelope) error {
	e.Task = &provenance.TaskRef{AuthRequired: state == provenance.AuthRequired}
	if len(w.queued) > 0 {
		e.Task.Metadata = a2aconv.JSON(w.queued)
	}
	if err := w.CheckLog(ctx); err != nil {
		return err
	}
	sent := e
	if w.OutOfTurn { // of two replicas that both follow the task, the gateway then takes each step from one
		sent.ID = fmt.Sprint(outOfTurnPrefix, w.Events)
	}
	w.outbox.add(client.Reply{Message: m, Envelope: sent})
	mayWait := w.Gathers && state == provenance.Working && e.Message == nil && !w.OutOfTurn && !w.outbox.isFull()
	if !mayWait {
		if err := w.flushMessages(ctx); err != nil {
			return err
		}
	}
	w.summary.record(&e)
	w.Events++
	w.State, w.Settled = state, state.Settled()
	w.queued, w.queuedSize = nil, 0
	if w.OutOfTurn && !w.UpToDate {
		return ErrSuperseded
	}
	return nil
}

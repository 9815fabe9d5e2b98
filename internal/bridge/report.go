package bridge

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// maxOwed is how much metadata may wait for the next message.
const maxOwed = 64 << 10

// A report turns a server's events into a task's messages. It knows what the task's
// log has, and of a snapshot passes on only what is new.
type report struct {
	turn        *client.Turn
	maxEnvelope int

	// beforeAsking is called with the status that is about to end the turn with a question.
	beforeAsking func(context.Context, a2a.TaskStatus) error

	ledger *ledger
	events uint64 // of the log, that the ledger covers
	inStep bool   // the ledger has nothing of later events

	state     provenance.TaskState
	settled   bool                      // the turn is over
	unchecked bool                      // as in a [note]
	untold    map[string]jsontext.Value // of the task's metadata; goes with the next message
	owed      int                       // the size of untold
}

// owe keeps metadata for the next message, as long as an envelope could hold it.
func (r *report) owe(metadata map[string]any) error {
	for key, value := range metadata {
		if old, known := r.untold[key]; known {
			r.owed -= len(old)
		} else {
			r.owed += len(key) + len(`"":,`)
		}
		r.untold[key] = a2aconv.JSON(value)
		r.owed += len(r.untold[key])
		if r.owed > r.maxEnvelope {
			return replyTooLarge(r.maxEnvelope)
		}
	}
	return nil
}

// payOff passes on metadata that is too large to keep once its reply's memory is given back.
func (r *report) payOff(ctx context.Context) error {
	if r.owed <= maxOwed {
		return nil
	}
	return r.say(ctx, provenance.Working, provenance.Envelope{})
}

const messageDigestSize = 24 // in hexadecimal digits

// digestOf has a digest stand for each large content, of which JSON would make several copies.
func digestOf(m *a2a.Message) string {
	parts := slices.Clone(m.Parts)
	for i, p := range parts {
		var content []byte
		switch c := p.Content.(type) {
		case a2a.Text:
			content = []byte(c)
		case a2a.Raw:
			content = c
		case a2a.Data:
			content, _ = c.Value.(jsontext.Value)
		}
		if len(content) > memory.Tiny {
			parts[i] = &a2a.Part{Content: a2a.Text(fmt.Sprint(digest(content))), Filename: p.Filename, MediaType: p.MediaType, Metadata: p.Metadata}
		}
	}
	sum := sha256.Sum256(a2aconv.JSON(a2a.Message{ID: m.ID, Parts: parts}))
	return fmt.Sprintf("%x", sum[:messageDigestSize/2])
}

func (r *report) snapshot(ctx context.Context, t *a2a.Task) error {
	maps.DeleteFunc(t.Metadata, r.ledger.hasMetadata)
	if err := r.owe(t.Metadata); err != nil {
		return err
	}
	if t.Status.State != a2a.TaskStateRejected { // a task with results cannot be rejected
		if err := r.reconcile(ctx, t); err != nil {
			return err
		}
	}
	status := t.Status
	if status.State == a2a.TaskStateWorking && status.Message != nil && slices.Contains(r.ledger.progress, digestOf(status.Message)) {
		status.Message = nil
	}
	return r.status(ctx, status)
}

func (r *report) statusUpdate(ctx context.Context, u *a2a.TaskStatusUpdateEvent) error {
	if err := r.owe(u.Metadata); err != nil {
		return err
	}
	return r.status(ctx, u.Status)
}

// acts are those by which an agent brings a task into a state. The bridge uses the first.
var acts = map[provenance.TaskState][]uai.ID{
	provenance.Working:       {uai.ActAssert, uai.ActAcknowledge, uai.ActCommit},
	provenance.InputRequired: {uai.ActQuery, uai.ActPropose, uai.ActNegotiate},
	provenance.AuthRequired:  {uai.ActQuery, uai.ActPropose, uai.ActNegotiate},
	provenance.Completed:     {uai.ActReport},
	provenance.Rejected:      {uai.ActDeny},
	provenance.Canceled:      {uai.ActDeny},
	provenance.Failed:        {uai.ActError},
}

func (r *report) status(ctx context.Context, s a2a.TaskStatus) error {
	state := a2aconv.FromState(s.State)
	switch {
	case state == 0:
		return malformed("%.40q is no state", s.State)
	case state == provenance.Submitted: // whatever the agent said would make the task working
		return nil
	case state == provenance.Working && r.state == state && s.Message == nil && len(r.untold) == 0:
		return nil
	case state == provenance.Canceled && r.state == provenance.Submitted: // or it would be rejected
		if err := r.say(ctx, provenance.Working, provenance.Envelope{}); err != nil {
			return err
		}
	case state.Interrupted():
		if err := r.beforeAsking(ctx, s); err != nil {
			return err
		}
	}
	if s.Message == nil {
		return r.say(ctx, state, provenance.Envelope{})
	}
	return r.message(ctx, state, s.Message)
}

// message sends a UAI-1 part as the agent's own message if it can be that: from the
// agent to the owner, with an act that gives the same state, and valid.
func (r *report) message(ctx context.Context, state provenance.TaskState, m *a2a.Message) error {
	parts, err := a2aconv.FromParts(m.Parts)
	if err != nil {
		return malformed("%w", err)
	}
	e := provenance.Envelope{ID: digestOf(m) + "-" + rand.Text(), Metadata: a2aconv.Metadata(m.Metadata), Extensions: m.Extensions}
	if i := slices.IndexFunc(parts, isUAI); i >= 0 && parts[i].Kind != provenance.JSON {
		own, err := uai.Parse(parts[i].Data)
		if task := r.turn.Task; err == nil && own.Sender == task.Agent && own.Receiver == task.Owner && slices.Contains(acts[state], own.Act) {
			e.Message, e.Parts = parts[i].Data, asContent(slices.Concat(parts[:i], parts[i+1:]))
			err := r.send(ctx, state, own, e)
			if _, refused := errors.AsType[*uai.Error](err); !refused || hasEnded(err) {
				return err
			}
		}
	}
	e.Message, e.Parts = nil, asContent(parts)
	return r.say(ctx, state, e)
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

// say sends an envelope with a message that only stands for its parts.
func (r *report) say(ctx context.Context, state provenance.TaskState, e provenance.Envelope) error {
	reply := r.turn.Message.Reply(r.turn.Task.Agent, acts[state][0])
	return r.send(ctx, state, capability.StandFor(reply, "", e.Parts), e)
}

func (r *report) send(ctx context.Context, state provenance.TaskState, m *uai.Message, e provenance.Envelope) error {
	e.Task = &provenance.TaskRef{AuthRequired: state == provenance.AuthRequired}
	if len(r.untold) > 0 {
		e.Task.Metadata = a2aconv.JSON(r.untold)
	}
	if err := r.turn.Answer(ctx, m, e); err != nil {
		return err
	}
	r.ledger.record(&e)
	r.events++
	r.inStep = r.inStep && r.events == r.turn.Events() // or somebody else has written meanwhile
	r.state, r.settled = state, state.Settled()
	r.untold, r.owed = map[string]jsontext.Value{}, 0
	return nil
}

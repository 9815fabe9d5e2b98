package bridge

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A report turns a server's events into a task's messages. It knows what the task's
// log has, and of a snapshot passes on only what is new.
type report struct {
	turn        *client.Turn
	maxEnvelope int

	state   provenance.TaskState
	settled bool                          // the turn is over
	chunks  map[string][]provenance.Chunk // of each artifact, since it was last replaced
	said    map[string]bool               // the digests of messages about progress
	told    map[string]any                // the task's metadata
	untold  map[string]any                // goes with the next message
	owed    int                           // the size of untold
}

func newReport(turn *client.Turn, maxEnvelope int) *report {
	r := &report{
		turn: turn, maxEnvelope: maxEnvelope, state: turn.Task.State,
		chunks: map[string][]provenance.Chunk{}, said: map[string]bool{}, told: map[string]any{}, untold: map[string]any{},
	}
	for _, e := range turn.History {
		if e.Message.Sender == turn.Task.Agent {
			r.record(&e.Envelope)
		}
	}
	return r
}

// record takes in an envelope that the log has.
func (r *report) record(e *provenance.Envelope) {
	_, chunks := provenance.Split(e.Parts)
	for _, c := range chunks {
		if !c.Append {
			delete(r.chunks, c.ID)
		}
		r.chunks[c.ID] = append(r.chunks[c.ID], c)
	}
	digest, _, _ := strings.Cut(e.ID, "-")
	r.said[digest] = true
	maps.Copy(r.told, a2aconv.Object(e.Task.Metadata))
}

// owe keeps metadata for the next message, as long as an envelope could hold it.
func (r *report) owe(metadata map[string]any) error {
	for key, value := range metadata {
		if old, known := r.untold[key]; known {
			r.owed -= len(a2aconv.JSON(old))
		} else {
			r.owed += len(key) + len(`"":,`)
		}
		if r.untold[key], r.owed = value, r.owed+len(a2aconv.JSON(value)); r.owed > r.maxEnvelope {
			return replyTooLarge(r.maxEnvelope)
		}
	}
	return nil
}

func digestOf(m *a2a.Message) string {
	sum := sha256.Sum256(a2aconv.JSON(a2a.Message{ID: m.ID, Parts: m.Parts}))
	return fmt.Sprintf("%x", sum[:12])
}

func (r *report) snapshot(ctx context.Context, t *a2a.Task) error {
	maps.DeleteFunc(t.Metadata, func(key string, value any) bool {
		told, known := r.told[key]
		return known && reflect.DeepEqual(told, value)
	})
	if err := r.owe(t.Metadata); err != nil {
		return err
	}
	if t.Status.State != a2a.TaskStateRejected { // a task with results cannot be rejected
		if err := r.reconcile(ctx, t); err != nil {
			return err
		}
	}
	status := t.Status
	if status.State == a2a.TaskStateWorking && status.Message != nil && r.said[digestOf(status.Message)] {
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
			sum := sha256.Sum256(append([]byte(p.URL), p.Data...))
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
	e.Task = &provenance.TaskRef{AuthRequired: state == provenance.AuthRequired, Metadata: a2aconv.Metadata(r.untold)}
	if err := r.turn.Answer(ctx, m, e); err != nil {
		return err
	}
	r.record(&e)
	r.state, r.settled = state, state.Settled()
	r.untold, r.owed = map[string]any{}, 0
	return nil
}

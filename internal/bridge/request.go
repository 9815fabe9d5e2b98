package bridge

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// skillKey is where a request's metadata asks for a skill, as it does at a gateway.
const skillKey = "skill"

// A message is a turn's message for the server, with only the server's own IDs.
type message struct {
	head  a2aconv.Message // with only the parts that come before the input's
	input *input
	ref   *provenance.TaskRef
	skill string

	// The size of a large one, in the form in which it was last sent.
	measured messageForm
	size     int
}

type messageForm struct {
	at endpoint
	op operation
}

func (j *job) newMessage(ctx context.Context) (*message, error) {
	e := &j.turn.Envelope
	m := &message{input: j.input, ref: e.Task, skill: j.turn.Task.Skill, head: a2aconv.Message{
		ID: j.messageID(), TaskID: string(j.note.Task), ContextID: j.note.Context, FromUser: true, Metadata: e.Metadata, Extensions: e.Extensions,
	}}
	if j.input.saysMore {
		m.head.Parts = []provenance.Part{{Kind: provenance.Text, MediaType: uai.MediaType, Data: e.Message}}
	}
	for _, id := range e.Task.References {
		t, err := j.agent.TaskStatus(ctx, id)
		if errors.Is(err, uai.UnknownReceiver) { // another agent's, or no longer kept
			continue
		} else if err != nil {
			return nil, err
		}
		if theirs := readNote(t.Note).Task; theirs != "" {
			m.head.References = append(m.head.References, string(theirs))
		}
	}
	return m, nil
}

// with returns the message as it is sent, given the parts of its input.
func (m *message) with(parts []provenance.Part) *a2aconv.Message {
	whole := m.head
	whole.Parts = slices.Concat(m.head.Parts, parts)
	return &whole
}

// config asks for no history, and of a server that does not stream for an answer at once.
func (m *message) config(op operation) *a2a.SendMessageConfig {
	return &a2a.SendMessageConfig{AcceptedOutputModes: m.ref.OutputModes, HistoryLength: new(0), ReturnImmediately: op == opSend}
}

// metadata returns that of the request, or nil.
func (m *message) metadata() []byte {
	if m.skill == "" {
		return m.ref.Metadata
	}
	object := maps.Collect(members(m.ref.Metadata))
	object[skillKey] = a2aconv.JSON(m.skill)
	return a2aconv.JSON(object)
}

// writeRequest writes the JSON of a request that sends the message.
func (m *message) writeRequest(w *a2aconv.Writer, whole *a2aconv.Message, tenant string, config any) {
	w.Literal(`{"message":`)
	w.Bare(whole)
	member := func(name string, value []byte) {
		w.Literal(`,"` + name + `":`)
		w.JSON(value)
	}
	member("configuration", a2aconv.JSON(config))
	if tenant != "" {
		member("tenant", a2aconv.JSON(tenant))
	}
	if metadata := m.metadata(); len(metadata) > 0 {
		member("metadata", metadata)
	}
	w.Literal("}")
}

// onlyObjects refuses a data part that is no object, for a way that would change it.
func onlyObjects(parts []provenance.Part, way string) error {
	for _, p := range parts {
		if p.Kind == provenance.JSON && jsontext.Value(p.Data).Kind() != '{' {
			return unsendable("Put the data %.40s into an object: the agent's server is reached by %s.", p.Data, way)
		}
	}
	return nil
}

package bridge

import (
	"context"
	"errors"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// skillKey is where a request's metadata asks for a skill, as it does at a gateway.
const skillKey = "skill"

// request returns the turn's message for the server, with only the server's own IDs.
func (j *job) request(ctx context.Context) (a2a.SendMessageRequest, error) {
	e := &j.turn.Envelope
	parts := e.Parts
	if len(parts) == 0 || capability.SaysMore(j.turn.Message) {
		parts = append([]provenance.Part{{Kind: provenance.Text, MediaType: uai.MediaType, Data: e.Message}}, parts...)
	}
	r := a2a.SendMessageRequest{
		Message: &a2a.Message{
			ID: j.messageID(), TaskID: j.note.Task, ContextID: j.note.Context, Role: a2a.MessageRoleUser,
			Parts: a2aconv.ToParts(parts...), Metadata: a2aconv.Object(e.Metadata), Extensions: e.Extensions,
		},
		Config:   &a2a.SendMessageConfig{AcceptedOutputModes: e.Task.OutputModes, HistoryLength: new(0)},
		Metadata: a2aconv.Object(e.Task.Metadata),
	}
	if j.turn.Task.Skill != "" {
		r.SetMeta(skillKey, j.turn.Task.Skill)
	}
	for _, id := range e.Task.References {
		t, err := j.agent.TaskStatus(ctx, id)
		if errors.Is(err, uai.UnknownReceiver) { // another agent's, or no longer kept
			continue
		} else if err != nil {
			return r, err
		}
		if theirs := readNote(t.Note).Task; theirs != "" {
			r.Message.ReferenceTasks = append(r.Message.ReferenceTasks, theirs)
		}
	}
	return r, nil
}

// onlyObjects refuses a data part that is no object, for a way that would change it.
func onlyObjects(r *a2a.SendMessageRequest, way string) error {
	for _, p := range r.Message.Parts {
		if data, isData := p.Content.(a2a.Data); isData {
			if _, isObject := data.Value.(map[string]any); !isObject {
				return unsendable("Put the data %.40s into an object: the agent's server is reached by %s.", a2aconv.JSON(data.Value), way)
			}
		}
	}
	return nil
}

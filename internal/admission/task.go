package admission

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file has the checks that apply only to envelopes in tasks, and what all origins need to open one.

// findTask sets the task that the envelope is in, if any, and works out what the envelope does to it. The store applies that step within the append.
func (c *candidate) findTask(ctx context.Context) (fault *uai.Error) {
	if c.Task == nil {
		return nil
	}
	step := &store.TaskStep{
		Step:    task.Step{Role: task.ByCaller, Act: c.message.Act, AuthRequired: c.Task.AuthRequired},
		Webhook: c.Webhook, Follows: c.resendKey(c.Follows), Note: bytes.Clone(c.Note),
	}
	c.entry.Task = step
	c.task, fault = c.origin.task(ctx, c)
	if fault != nil {
		return fault
	}
	step.ID, c.skill = c.task.ID, c.task.Skill
	if c.message.Sender == c.task.Agent {
		step.Step = c.agentStep()
	}
	if slices.ContainsFunc(c.Parts, func(p provenance.Part) bool { return isMessage(p) && (p.Artifact == nil || step.Role != task.ByAgent) }) {
		return uai.Errorf(uai.Malformed, "Give one UAI-1 message at most: a part of its media type would pass for a validated one.").About(c.message)
	}
	return nil
}

// checkFollowsAndNote refuses the two fields that go beside an envelope where they would mean nothing, or are too large.
func (c *candidate) checkFollowsAndNote(context.Context) (fault *uai.Error) {
	switch {
	case c.task == nil && c.Follows != "":
		fault = uai.Errorf(uai.Malformed, "Leave out follows: it is for an envelope in a task.")
	case len(c.Follows) > provenance.MaxIDSize:
		fault = uai.Errorf(uai.LimitExceeded, "Give an envelope's ID in follows: none is over %d bytes.", provenance.MaxIDSize)
	case len(c.Note) > 0 && (c.task == nil || c.entry.Task.Role != task.ByAgent):
		fault = c.caller.Refuse("Leave notes to the task's agent.")
	case len(c.Note) > task.MaxNoteSize:
		fault = uai.Errorf(uai.LimitExceeded, "Keep the note within %d bytes.", task.MaxNoteSize)
	default:
		return nil
	}
	return fault.About(c.message)
}

func isMessage(p provenance.Part) bool {
	mediaType, _, _ := strings.Cut(p.MediaType, ";")
	return strings.EqualFold(strings.TrimSpace(mediaType), uai.MediaType)
}

// agentStep returns what an envelope from a task's agent does to the task.
func (c *candidate) agentStep() task.Step {
	said, chunks := provenance.Split(c.Parts)
	step := task.Step{
		Role: task.ByAgent, Act: c.message.Act, AuthRequired: c.Task.AuthRequired,
		Quiet: len(chunks) > 0 && len(said) == 0 && !capability.SaysMore(c.message),
	}
	for i, chunk := range chunks {
		if i > 0 && chunk.Append && chunk.ID == chunks[i-1].ID { // the chunk before has said as much
			continue
		}
		step.Results = append(step.Results, task.ResultChange{Key: task.ArtifactKey(chunk.ID), Appends: chunk.Append})
	}
	if len(c.Task.Metadata) == 0 {
		return step
	}
	var members map[string]jsontext.Value
	_ = json.Unmarshal(c.Task.Metadata, &members) // checkEnvelope has found it to be an object
	for _, name := range slices.Sorted(maps.Keys(members)) {
		step.Results = append(step.Results, task.ResultChange{Key: task.MetadataKey(name)})
	}
	return step
}

// checkOutputModes refuses an owner's message if the owner accepts none of the media types that the skill gives.
func (c *candidate) checkOutputModes(context.Context) *uai.Error {
	if c.task == nil || c.address == nil {
		return nil
	}
	agent := c.address.Agents[0]
	_, gives := agent.Enforced().Modes(c.skill)
	accepted := capability.Modes(c.Task.OutputModes)
	if !accepted.Covers(uai.MediaType) && !accepted.Covers(uai.ReadableMediaType) && !gives.Meets(accepted) {
		return uai.Errorf(uai.UnsupportedCapability, "Accept one of the media types that %s gives: %s.", agent.Name, gives).About(c.message)
	}
	return nil
}

// skillAskedOf returns the skill that a new task asks of its agent, which may be [capability.Every].
func (c *candidate) skillAskedOf(agent *directory.Agent) (string, *uai.Error) {
	skills, asked := agent.Skills(), c.Task.Skill
	if asked != "" && len(skills.List) > 0 && agent.Card().Skill(asked) == nil {
		return "", uai.Errorf(uai.UnsupportedCapability, "Ask for a skill on the card of %s, which has none with the ID %.80q.", agent.Name, asked).
			At(uai.AtReceiver, agent.ID)
	}
	return cmp.Or(asked, skills.For(c.message)), nil
}

// inheritNote gives a new task the note that its agent left on the previous task in the context, even if that task was evicted.
func (s *Service) inheritNote(ctx context.Context, t *task.Task) *uai.Error {
	earlier, _, err := s.Store.ListTasks(ctx, store.TaskFilter{Owner: t.Owner, Agent: t.Agent, Generation: t.Generation, Context: t.Context, Uncounted: true}, 1)
	if err != nil {
		return store.Unavailable()
	}
	note, err := s.Store.Remnant(store.ContextNoteKey(t)) // read second, so that a task evicted between the two reads is not missed
	switch {
	case err != nil:
		return store.Unavailable()
	case note != nil && (len(earlier) == 0 || note.Ended.After(earlier[0].Updated)):
		t.PreviousNote = note.Value
	case len(earlier) > 0:
		t.PreviousNote = earlier[0].LatestNote()
	}
	return nil
}

// tombstone returns what is left of a task that was deleted to make room, or nil.
func (s *Service) tombstone(id string) (*store.Remnant, *uai.Error) {
	left, err := s.Store.Remnant(store.TombstoneKey(id))
	if err != nil {
		return nil, store.Unavailable()
	}
	return left, nil
}

// checkNotEvicted refuses a late resend of the message that opened a task, which would run it again.
func (s *Service) checkNotEvicted(id string) *uai.Error {
	left, fault := s.tombstone(id)
	if left == nil {
		return fault
	}
	return uai.Errorf(uai.Conflict, "Use a new message ID to ask again: this one opened the task %s, which ended at %s and was deleted to make room.",
		id, left.Ended.UTC().Format(time.RFC3339))
}

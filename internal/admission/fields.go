package admission

import (
	"cmp"
	"context"
	"fmt"
	"mime"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file writes messages for callers that give only parts, and holds a message's fields against the skill that it is for.

func isReadable(p provenance.Part) bool { return p.ReadableType() != "" }

// needsMessage reports whether the gateway is to write the envelope's message. It never does for a peer, whose envelopes are signed.
func (c *candidate) needsMessage() bool {
	return len(c.Message) == 0 && !c.fromPeer && (c.Act != 0 || slices.ContainsFunc(c.Parts, isReadable))
}

// compose writes the message for a caller that gave none. That is the translation of a part in the
// readable form, which the envelope then loses, or else a message that only stands for the parts.
func (c *candidate) compose(ctx context.Context) *uai.Error {
	if !c.needsMessage() {
		return nil
	}
	m, skill := uai.NewMessage(c.caller.ID, cmp.Or(c.To, uai.UnknownParty), cmp.Or(c.Act, uai.ActRequest)), ""
	if c.Task != nil && c.Task.ID == "" {
		skill = c.Task.Skill
	} else if c.Task != nil {
		t, fault := c.Tasks.GetUnder(ctx, c.snapshot, c.caller, c.Task.ID)
		if fault != nil {
			return fault
		}
		m.Receiver = cmp.Or(c.To, otherParty(t, c.caller.ID))
		m.Provenance.Trace, _ = uai.ParseTraceID(t.Trace) // the gateway wrote the trace ID, so it parses
	}
	c.composed, c.Encoded = true, nil
	if i := slices.IndexFunc(c.Parts, isReadable); i >= 0 {
		return c.translate(i, m)
	}
	c.Message, _ = capability.StandFor(m, skill, c.Parts).Encode() // checkSize has found the skill to be UTF-8
	return nil
}

func otherParty(t *task.Task, id uai.ID) uai.ID {
	if id == t.Agent {
		return t.Owner.Agent
	}
	return t.Agent
}

// translate makes the envelope's message of one of its parts. What the part leaves out is as in base.
func (c *candidate) translate(part int, base *uai.Message) (fault *uai.Error) {
	form := c.Parts[part]
	if form.URL != "" || form.Artifact != nil {
		return uai.Errorf(uai.Malformed, "Give the readable form as data in the message itself, not by URL or in an artifact.").About(base)
	}
	if fault := c.takeSkillFrom(form.ReadableType()); fault != nil {
		return fault.About(base)
	}
	defaults, _ := base.Encode() // it has only IDs that the gateway knows
	known := c.snapshot.NamesKnownTo(c.caller)
	if c.Task != nil && base.Receiver != uai.UnknownParty { // a task's agent need not be allowed to send to its owner
		known.Also(base.Receiver, c.snapshot.NameOf(base.Receiver))
	}
	c.draft, fault = c.snapshot.Readable(c.caller.ID, known).Translate(form.Data, defaults, c.snapshot.Limits.Message, c.hops.Time)
	if fault != nil {
		return fault.About(base)
	}
	c.Message, c.Parts = c.draft.Message, slices.Concat(c.Parts[:part], c.Parts[part+1:])
	return c.Check(c.snapshot.Limits.Envelope)
}

// takeSkillFrom gives a new task the skill in the parameter of a readable part's media type, which is how a card names the skill's schema.
func (c *candidate) takeSkillFrom(mediaType string) *uai.Error {
	_, parameters, err := mime.ParseMediaType(mediaType)
	skill := parameters[capability.SkillParameter]
	switch {
	case err != nil:
		return uai.Errorf(uai.Malformed, "Write the readable form's media type as %s.", uai.ReadableMediaType)
	case skill == "" || c.Task == nil || c.Task.ID != "":
		return nil
	case c.Task.Skill != "" && c.Task.Skill != skill:
		return uai.Errorf(uai.BadValue, "Ask for one skill: the request names %.80q, and its part %.80q.", c.Task.Skill, skill)
	}
	ref := *c.Task
	ref.Skill, c.Task = skill, &ref
	return nil
}

// checkNoReadablePart refuses a part in the readable form beside a message. Receivers rely on such a part having been validated.
func (c *candidate) checkNoReadablePart(context.Context) *uai.Error {
	if slices.ContainsFunc(c.Parts, isReadable) {
		return uai.Errorf(uai.Malformed, "Give one UAI-1 message at most: a further part in the readable form would pass for a validated one.").About(c.message)
	}
	return nil
}

// chooseSkill gives a new task that asks for no skill the likeliest one. Whichever that is, checkReceivers has checked its scopes.
func (c *candidate) chooseSkill(context.Context) *uai.Error {
	if c.task == nil || c.address == nil || c.entry.Task.Opens == nil || c.skill != capability.Every {
		return nil
	}
	agent, registry := c.address.Agents[0], c.snapshot.ValidIDs
	skills, hasFields := agent.Skills(), registry.Fields(c.message) != nil
	c.skill = skills.Likeliest(c.message)
	var typed []string // the skills that name the message's fields
	for i := 0; i < len(skills.List) && hasFields; i++ {
		if takes := skills.List[i].Takes(registry); takes.Allowed != nil && takes.Check(c.message, registry, "") == nil {
			typed = append(typed, skills.List[i].ID)
		}
	}
	if len(typed) > 1 {
		return c.refuseIfNew(uai.Errorf(uai.BadValue, "Ask for one skill: these fields fit %.200s.", strings.Join(typed, " and ")))
	}
	if len(typed) == 1 {
		c.skill = typed[0]
	}
	if skill := agent.Card().Skill(c.skill); skill != nil && skill.Takes(registry).Allowed != nil {
		return c.refuseIfNew(c.checkInputModes(agent, c.skill)) // checkReceivers has allowed what any skill takes
	}
	return nil
}

// checkFields holds a task's messages against the fields of its skill. If the task has no skill, they must fit one of its agent's.
func (c *candidate) checkFields(context.Context) *uai.Error {
	if c.task == nil || task.OnlyCancels(c.message, &c.Envelope) {
		return nil
	}
	agent := c.snapshot.Addresses.Agent(c.task.Agent)
	if agent == nil {
		return nil
	}
	var first *uai.Error
	for _, skill := range agent.Card().Skills {
		if c.skill != capability.Every && c.skill != skill.ID {
			continue
		}
		fault := c.checkFieldsFor(&skill)
		if fault == nil {
			return nil
		}
		first = cmp.Or(first, fault)
	}
	return c.refuseIfNew(first)
}

func (c *candidate) checkFieldsFor(skill *capability.Skill) *uai.Error {
	registry := c.snapshot.ValidIDs
	fields, verb := skill.Takes(registry), "takes"
	switch {
	case c.entry.Task.Role == task.ByAgent && c.message.Act != uai.ActReport:
		return nil
	case c.entry.Task.Role == task.ByAgent:
		fields, verb = skill.Result(registry), "gives"
	case c.entry.Task.Opens == nil: // an answer to a question need not repeat the request
		fields.Required = nil
	}
	return c.holdTo(fields, skill, verb)
}

// holdTo refuses a message that does not have the fields which a skill takes or gives. The refusal names none
// of them if the other party is behind a peer from which one is kept, since it may be passed on there.
func (c *candidate) holdTo(fields capability.FieldSet, skill *capability.Skill, verb string) *uai.Error {
	fault := fields.Check(c.message, c.snapshot.ValidIDs, fmt.Sprintf("the skill %.80s %s", skill.ID, verb))
	if fault == nil {
		return nil
	}
	if c.composed && c.draft == nil { // the caller may well have sent the fields, in a part without the media type
		fault.Revision = fmt.Sprintf(`%s: send {"fields": {…}} as a data part whose mediaType, or in A2A 0.3 whose metadata.mimeType, is %s.`,
			strings.TrimSuffix(fault.Revision, "."), uai.ReadableMediaType)
	}
	peer := cmp.Or(c.snapshot.PeerOf(c.message.Sender), c.snapshot.PeerOf(c.message.Receiver))
	if peer == nil {
		return fault
	}
	isUnshared := func(id uai.ID) bool { return !peer.Shared.Has(uai.KindRelation, id) }
	if slices.ContainsFunc(fields.Required, isUnshared) || slices.ContainsFunc(fields.Allowed, func(t *uai.TypedRelation) bool { return isUnshared(t.ID) }) {
		fault.Revision = fmt.Sprintf("Keep to the fields that the skill %.80s %s, or have the operators share the ontologies of all of them.", skill.ID, verb)
	}
	return fault
}

// checkFieldsOfMail holds mail outside a task against the fields of the receiver's skill that it asks for, if any.
func (c *candidate) checkFieldsOfMail(agent *directory.Agent) *uai.Error {
	if c.task != nil || len(agent.Card().Skills) == 0 {
		return nil
	}
	skill := agent.Card().Skill(capability.Skills{List: agent.Card().Skills}.For(c.message))
	if skill == nil {
		return nil
	}
	return c.holdTo(skill.Takes(c.snapshot.ValidIDs), skill, "takes")
}

// refuseIfNew returns a fault, which may be nil, unless the envelope may be a resend from before its skill was changed.
func (c *candidate) refuseIfNew(fault *uai.Error) *uai.Error {
	if fault == nil || c.entry.Key == "" {
		return fault
	}
	return c.refuseUnlessResend(cmp.Or(c.decision.unlessResend, fault.About(c.message)))
}

// withoutOwnFields returns the message as far as it counts towards the scopes of the agent's skills. A field of its task's
// own skill does not: a search and a booking may both take a date, and only the booking need a scope.
func (c *candidate) withoutOwnFields(agent *directory.Agent) *uai.Message {
	if c.task == nil {
		return c.message
	}
	var own []*uai.TypedRelation
	if skill := agent.Card().Skill(c.task.Skill); skill != nil {
		own = skill.Takes(c.snapshot.ValidIDs).Allowed
	}
	if own == nil {
		return c.message
	}
	m := *c.message
	m.Claims = slices.Clone(m.Claims)
	for i := range m.Claims {
		if claim := &m.Claims[i]; claim.IsAboutMessage() && slices.Contains(own, c.snapshot.ValidIDs.Typed(claim.Relation)) {
			claim.Relation = uai.RelCarriesPart // the claim keeps its place, so that a refusal's location holds
		}
	}
	return &m
}

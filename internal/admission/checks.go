package admission

import (
	"cmp"
	"context"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/internal/encoding/readable"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// checks is the one sequence that every envelope passes. The first refusal ends it. A rule that is
// to hold on every way in goes here, at the earliest place where the candidate has what it needs.
// What can be decided only together with the write, such as room and resends, is left to the store.
var checks = []func(*candidate, context.Context) *uai.Error{
	(*candidate).checkSize,
	(*candidate).authenticate, // sets the caller
	(*candidate).compose,
	(*candidate).validate, // sets the message
	(*candidate).checkConstraints,
	(*candidate).checkEnvelope,
	(*candidate).checkNoReadablePart,
	(*candidate).findTask, // sets the task, if the envelope is in one
	(*candidate).checkFollowsAndNote,
	(*candidate).findReceivers, // sets the address, and checks it against the caller's scopes
	(*candidate).checkSharedIDs,
	(*candidate).checkReceivers, // sets the copies
	(*candidate).chooseSkill,
	(*candidate).checkFields,
	(*candidate).checkOutputModes,
}

// An origin is where envelopes come from. Its methods are the parts of the checks that depend on that.
type origin interface {
	// authenticate establishes who has sent the envelope. Unless it sets done, the batch has that caller afterwards.
	authenticate(context.Context, *candidate) *uai.Error

	// read validates the message against the vocabulary that its sender may use, and makes sure that it is the caller's own.
	read(*candidate) (*uai.Message, *uai.Error)

	// task returns the task that the envelope is in. If the envelope opens that task, task also sets it as entry.Task.Opens.
	task(context.Context, *candidate) (*task.Task, *uai.Error)

	// address returns those whom the envelope is for, if the caller may send to them.
	address(*candidate) (*directory.Address, *uai.Error)
}

// A candidate is an envelope on its way through the checks, with what the checks have found so far.
type candidate struct {
	Submission
	*batch
	origin   origin
	decision *decision

	fromPeer      bool
	envelopeFault *uai.Error // held back until the message is validated, so that the refusal has the message's trace ID
	message       *uai.Message
	signed        bool            // the message's own signature has been verified
	composed      bool            // a gateway has written the message for its sender
	draft         *readable.Draft // if this gateway has translated the message from the readable form
	task          *task.Task
	skill         string // the skill that the task asks for
	address       *directory.Address
	done          bool // an origin has settled the envelope itself, so the remaining checks do not apply

	// What is stored if the envelope passes.
	entry  store.Entry
	scope  string          // the scope that has allowed the envelope, for its hop record
	digest provenance.Hash // for its hop record
}

// check runs the sequence. It returns what refuses the envelope as a whole.
func (c *candidate) check(ctx context.Context) *uai.Error {
	var fault *uai.Error
	for i := 0; i < len(checks) && fault == nil && !c.done; i++ {
		fault = checks[i](c, ctx)
	}
	refusal := cmp.Or(c.decision.unlessResend, fault)
	if c.draft != nil && refusal != nil {
		c.draft.Relocate(refusal)
	}
	if fault == nil {
		return nil
	}
	return refusal
}

// checkSize refuses at once what is too large, or is not fit to compose a message from.
func (c *candidate) checkSize(context.Context) *uai.Error {
	limit := c.snapshot.Limits.Envelope
	if c.entry.Sender == uai.Gateway { // a peer's notice must get through however low the limit is set
		limit = 2 * maxHopsSize
	}
	c.envelopeFault = c.Check(limit)
	if c.envelopeFault != nil && (c.envelopeFault.Class == uai.LimitExceeded || c.needsMessage()) {
		return c.envelopeFault
	}
	return nil
}

func (c *candidate) authenticate(ctx context.Context) *uai.Error {
	return c.origin.authenticate(ctx, c)
}

func (c *candidate) validate(context.Context) (fault *uai.Error) {
	c.message, fault = c.origin.read(c)
	if fault != nil && c.mayBeResend(fault) { // the message lacks a constraint that its act may not have required at first
		if sent, err := uai.Parse(c.Message); err == nil && sent.Sender == c.caller.ID {
			c.message, fault = sent, c.refuseUnlessResend(fault)
		}
	}
	if fault == nil {
		c.decision.receiver, c.decision.trace = c.message.Receiver, c.message.Provenance.Trace
	}
	return fault
}

// checkConstraints refuses a message that has a false constraint, and otherwise sets the entry's deadline from the constraints.
func (c *candidate) checkConstraints(context.Context) *uai.Error {
	if c.entry.ResendOnly {
		return nil
	}
	m, now := c.message, c.hops.Time
	// A gateway of the first release puts a deadline into the stand-ins that it composes. That is not the sender's, and does not count.
	isStandIn := c.composed && c.draft == nil && capability.IsStandIn(m)
	if isStandIn {
		now = m.Provenance.Time
	}
	relayed := c.fromPeer || c.snapshot.PeerOf(m.Receiver) != nil || c.registrations[m.Receiver].Peer() != ""
	deadline, fault := c.snapshot.Facts(now, c.signed, relayed).Enforce(m)
	if fault != nil && c.mayBeResend(fault) {
		return c.refuseUnlessResend(fault)
	}
	if !isStandIn {
		c.entry.Deadline = deadline
	}
	return fault
}

// mayBeResend reports whether a fault may have come about only after the same envelope was accepted, as when a deadline has passed.
func (c *candidate) mayBeResend(fault *uai.Error) bool {
	return fault.Class == uai.ConstraintFailed && c.entry.Key != ""
}

// refuseUnlessResend puts off a refusal until the store has said whether it has the envelope already. If it has,
// the sender gets its receipt again. Nothing is stored either way. It returns nil, so that the checks go on.
func (c *candidate) refuseUnlessResend(fault *uai.Error) *uai.Error {
	c.decision.unlessResend, c.entry.ResendOnly = fault, true
	return nil
}

func (c *candidate) checkEnvelope(context.Context) *uai.Error {
	if c.envelopeFault != nil {
		return c.envelopeFault.About(c.message)
	}
	return nil
}

// findReceivers sets the address that the envelope goes to. A message from a task's agent gets none:
// the task's owner reads it from the task's log, or gets a copy if it is behind a peer.
func (c *candidate) findReceivers(context.Context) (fault *uai.Error) {
	if c.task != nil && c.entry.Task.Role == task.ByAgent {
		c.scope, c.entry.Copies = auth.ScopeReceive, c.snapshot.Registrations.CopiesForPeers(c.task.Owner.Agent)
		return nil
	}
	c.address, fault = c.origin.address(c)
	switch {
	case c.address == nil:
		return fault
	case c.task != nil && !c.address.Single:
		return uai.Errorf(uai.UnknownReceiver, "Give up this task: its agent was removed, and the group %s has that ID now.", c.address.Name).
			At(uai.AtReceiver, c.task.Agent)
	}
	c.scope = c.address.Scope
	return nil
}

// checkSharedIDs refuses a message for a peer's agent if it has IDs that do not cross that link.
func (c *candidate) checkSharedIDs(context.Context) *uai.Error {
	next := c.snapshot.PeerOf(c.message.Receiver)
	if next == nil || c.entry.ResendOnly {
		return nil
	}
	fault := next.RefuseUnshared(c.Message)
	if fault != nil && c.fromPeer { // the usual advice would show one peer the settings for another
		fault.Revision = "Leave this ID out: its ontology is not shared further on the way to the receiver."
	}
	return fault
}

// checkReceivers gives a copy to each receiver that takes the envelope. Each member of a group has an outcome of its own.
func (c *candidate) checkReceivers(context.Context) *uai.Error {
	if c.address == nil {
		return nil
	}
	for _, agent := range c.address.Agents {
		if agent.ID == c.caller.ID && !c.address.Single {
			continue
		}
		refusal := c.checkReceiver(agent)
		switch {
		case refusal == nil:
			c.entry.Copies = append(c.entry.Copies, store.Copy{Receiver: agent.ID})
		case c.address.Single:
			return refusal
		default:
			refusal = cmp.Or(c.decision.unlessResend, refusal)
		}
		if !c.address.Single {
			c.decision.Outcomes = append(c.decision.Outcomes, provenance.Outcome{Receiver: agent.ID, Refusal: refusal})
		}
	}
	if !c.address.Single && len(c.decision.Outcomes) == 0 {
		return c.aboutReceiver(uai.Errorf(uai.UnknownReceiver, "Choose another receiver: %s has no member but the sender.", c.address.Name))
	}
	return nil
}

func (c *candidate) aboutReceiver(fault *uai.Error) *uai.Error {
	return fault.At(uai.AtReceiver, c.message.Receiver).About(c.message)
}

// checkReceiver checks that the caller has the scopes that one receiver and its skills require, and that the receiver takes such an envelope.
func (c *candidate) checkReceiver(agent *directory.Agent) *uai.Error {
	m, caller, skill := c.message, c.caller, c.skillOfParts(agent)
	if c.snapshot.IsAbsent(agent.ID) { // a group may list an agent whose ID is still that of a suspended one
		return c.aboutReceiver(c.snapshot.RefuseAbsent(agent.ID))
	}
	if _, fault := c.snapshot.Registrations.GenerationOf(agent); fault != nil {
		return c.aboutReceiver(fault)
	}
	if missing := caller.Scopes.Missing(agent.Requires); missing != nil {
		return c.aboutReceiver(caller.Lacks("to send to "+agent.Name, missing...))
	}
	for use := range agent.Skills().Uses(c.withoutOwnFields(agent), skill) {
		if missing := caller.Scopes.Missing(use.Skill.Requires); missing != nil {
			return caller.Lacks("for "+agent.Name+"'s skill "+use.Skill.ID, missing...).At(use.Location, use.Value).About(m)
		}
	}
	if fault := c.checkFieldsOfMail(agent); fault != nil {
		return fault
	}
	if agent.TasksOnly && c.Task == nil {
		return c.aboutReceiver(uai.Errorf(uai.UnsupportedCapability, "Open a task: %s is an A2A server, and takes no other mail.", agent.Name))
	}
	if skill != nil {
		if fault := c.checkInputModes(agent, *skill); fault != nil {
			return fault
		}
	}
	if declared := c.snapshot.Declared(agent.ID); declared != nil {
		return declared.Takes(m, &c.Envelope)
	}
	return nil
}

func (c *candidate) checkInputModes(agent *directory.Agent, skill string) *uai.Error {
	takes, _ := agent.Enforced().Modes(skill)
	for i := range c.Parts {
		if mediaType := c.Parts[i].Type(); !takes.Covers(mediaType) {
			return uai.Errorf(uai.UnsupportedCapability, "Give part %d as one of %s: %s does not take %.80q.", i+1, takes, agent.Name, mediaType).About(c.message)
		}
	}
	return nil
}

// skillOfParts returns the skill that the envelope's parts are for, as [capability.Skills.Uses] takes it. It returns nil
// for a bare cancellation, and for mail outside a task that has no parts.
func (c *candidate) skillOfParts(agent *directory.Agent) *string {
	switch {
	case c.task != nil && !task.OnlyCancels(c.message, &c.Envelope):
		return &c.task.Skill
	case c.task == nil && len(c.Parts) > 0:
		return new(agent.Skills().For(c.message))
	}
	return nil
}

// lookUp returns the address of a message's receiver, if the caller has the scope for sending to it.
func lookUp(s *registry.Snapshot, caller *auth.Caller, m *uai.Message) (*directory.Address, *uai.Error) {
	address := s.Addresses.Lookup(m.Receiver)
	if address == nil {
		return nil, unknownReceiver(s, m.Receiver).At(uai.AtReceiver, m.Receiver).About(m)
	}
	if !caller.Scopes.Allows(address.Scope) {
		purpose := "to send to "
		if !address.Single && m.Receiver != uai.Broadcast {
			purpose = certs.GroupPurpose
		}
		return nil, caller.Lacks(purpose+address.Name, address.Scope).At(uai.AtReceiver, m.Receiver).About(m)
	}
	return address, nil
}

func unknownReceiver(s *registry.Snapshot, id uai.ID) *uai.Error {
	if fault := s.RefuseUnserved(id); fault != nil {
		return fault
	}
	switch peer := s.PeerOf(id); {
	case peer == nil:
		return uai.Errorf(uai.UnknownReceiver, "Choose another receiver: no agent or group here has the ID %d.", id)
	case !s.IsLinked(peer.Name):
		return uai.Errorf(uai.Busy, "Try again later: the link to %s is down, and it has not said that it exports agent %d.", peer.Name, id)
	default:
		return uai.Errorf(uai.UnknownReceiver, "Choose another receiver, or have the operator of %s export it: that peer exports no agent with the ID %d.", peer.Name, id)
	}
}

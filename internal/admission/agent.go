package admission

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/task/pack"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file is the origin of the envelopes that this gateway's own agents send, over any transport.

const (
	// maxCopies bounds the copies that one call of Accept takes on, so that a frame of
	// broadcasts costs no more at a time than any other.
	maxCopies = 4096

	// reportTimeout is how long a new task waits for the first report of a bridge that is starting.
	reportTimeout = 2 * time.Second
)

// A Submission is an envelope, and the caller that its token has established.
type Submission struct {
	provenance.Envelope
	Encoded []byte // the envelope as it came, if it is plain as [wire.Sent] defines that; whatever changes the envelope must clear this

	Caller  *auth.Caller
	Refusal *uai.Error // if the envelope's own token is refused; Caller is then that of its connection

	// These are for an envelope in a task. They are not stored with it.
	Follows string // the ID of the sender's envelope that the task must have already, or empty
	Note    []byte // from the task's agent, to replace the task's note, or empty

	// These are for a way in that names the agent outside the message, as A2A does. The envelope is then always in a task.
	To      uai.ID // the agent that the message must be addressed to
	Act     uai.ID // the act of the message that the gateway composes if the envelope has no message
	Webhook *task.Webhook
}

// Accept takes one or more envelopes from one agent, in order, and returns once those that it accepts are on
// disk. It returns the receipts of the first few, at least one; call it again for the rest.
func (s *Service) Accept(ctx context.Context, submissions []Submission) []provenance.Receipt {
	decisions := s.accept(ctx, submissions)
	receipts := make([]provenance.Receipt, len(decisions))
	for i := range decisions {
		receipts[i] = decisions[i].Receipt
	}
	return receipts
}

// Submit is [Service.Accept] for one envelope in a task. It returns the task as it stood just after, or for a resend as it stands now.
func (s *Service) Submit(ctx context.Context, submission Submission) (*task.Task, *uai.Error) {
	d := s.accept(ctx, []Submission{submission})[0]
	if d.Refusal != nil {
		return nil, d.Refusal
	}
	return d.step.After, nil
}

func (s *Service) accept(ctx context.Context, submissions []Submission) []decision {
	ctx, cancel := context.WithTimeout(ctx, store.Timeout)
	defer cancel()
	snapshot := s.Registry.Hold()
	defer snapshot.Release()
	room := min(len(submissions), maxCopies)
	b, decisions, c := s.newBatch(snapshot, room), make([]decision, 0, room), new(candidate)
	for i, copies := 0, 0; i < len(submissions) && copies < maxCopies; i++ {
		decisions = append(decisions, decision{caller: submissions[i].Caller, receiver: submissions[i].To})
		d := &decisions[i]
		*c = candidate{Submission: submissions[i], batch: b, origin: fromAgent{}, decision: d}
		d.Refusal = c.admitFromAgent(ctx)
		copies += max(1, len(d.Outcomes), len(c.entry.Copies)) * max(1, b.weight)
		if c.task != nil { // the store rewrites the whole task with each step, so a large task counts as more copies
			copies += int(c.task.Extras() >> 10)
		}
		if c.task != nil && c.task.Packed > 0 { // each read in the search for a resend counts as a copy, since a reload waits for the batch
			copies += pack.SearchedRows
		}
	}
	results, err := b.commit(ctx, submissions[0].Caller.Name)
	for i := range decisions {
		results = decisions[i].conclude(results, err)
		b.record(ctx, &decisions[i])
	}
	return decisions
}

// admitFromAgent adds the candidate to its batch, or returns why not.
func (c *candidate) admitFromAgent(ctx context.Context) *uai.Error {
	c.begin()
	if c.Refusal != nil {
		return new(*c.Refusal)
	}
	c.setCaller(c.Caller)
	c.Hops, c.entry = nil, store.Entry{Sender: c.Caller.ID, Key: c.resendKey(c.ID)}
	if c.ID == "" {
		c.ID = rand.Text()
		c.decision.ID = c.ID
	}
	if fault := c.check(ctx); fault != nil {
		return fault
	}
	if c.task != nil {
		c.completeStep(ctx)
	} else if c.composed {
		c.digest = c.Digest()
	}
	c.addToBatch()
	c.decision.step, c.decision.offered = c.entry.Task, c.entry.Task != nil || len(c.entry.Copies) > 0
	return nil
}

// completeStep fills in the envelope's reference to its task, before the envelope is signed.
func (c *candidate) completeStep(ctx context.Context) {
	t, ref, step := c.task, *c.Task, c.entry.Task
	if step.Opens != nil && !c.entry.ResendOnly {
		if fault := c.checkUsable(ctx, c.address.Agents[0]); fault != nil {
			_ = c.refuseUnlessResend(fault)
		}
	}
	if step.Role == task.ByAgent {
		ref.OutputModes = nil
	} else if len(ref.OutputModes) == 0 {
		ref.OutputModes = t.OutputModes
	}
	t.Skill = c.skill
	ref.ID, ref.Context, ref.Skill = t.ID, t.Context, t.Skill
	c.Task, c.entry.Key = &ref, c.resendKey(c.ID)
	c.digest = c.Digest()
}

// checkUsable refuses a new task for an agent whose A2A server cannot be called. It first waits a moment for a
// bridge in this gateway that has yet to report. Mail from a peer skips this check: the peer is told that the agent is unusable, and refuses
// its own senders.
func (c *candidate) checkUsable(ctx context.Context, agent *directory.Agent) *uai.Error {
	if agent.TasksOnly && c.snapshot.PeerOf(agent.ID) == nil {
		c.Presence.AwaitReport(ctx, agent.ID, c.hops.Time.Add(reportTimeout))
	}
	setting := c.Presence.Unusable(agent)
	if setting == "" {
		return nil
	}
	return busyFor(uai.NeedsAction, "Have the operator of %s mend %s or the server's card, since waiting does not help: the agent's A2A server is unusable as it is set up.",
		agent.Name, setting).At(uai.AtReceiver, agent.ID)
}

type fromAgent struct{}

// authenticate has only the digest left to do, since the transport has established the caller. A resend
// is known by the digest of what the caller gave, before anything is composed or filled in.
func (fromAgent) authenticate(_ context.Context, c *candidate) *uai.Error {
	c.digest = c.Digest()
	c.entry.Digest = c.digest
	return nil
}

func (fromAgent) read(c *candidate) (*uai.Message, *uai.Error) {
	m, fault := readOwn(c.snapshot, c.caller, c.Message, c.snapshot.Limits.Message)
	c.signed = fault == nil && m.Signature.Method == uai.SignatureEd25519 // readOwn has verified any such signature
	return m, fault
}

// readOwn validates a message, and checks that its sender is the caller and that the gateway serves the caller.
func readOwn(s *registry.Snapshot, caller *auth.Caller, message []byte, limits uai.Limits) (*uai.Message, *uai.Error) {
	if caller.ID == uai.UnknownParty {
		return nil, caller.Refuse("Use an agent's profile: %s is an operator, who sends no messages.", caller.Name)
	}
	if _, fault := s.OwnerOf(caller); fault != nil {
		return nil, fault
	}
	m, fault := s.ValidIDs.Validate(message, limits)
	if fault != nil {
		return nil, fault
	}
	if m.Sender != caller.ID {
		return nil, caller.Refuse("Write %d as the sender: the certificate and the token are %s's, and nobody speaks for another.",
			caller.ID, caller.Name).At(uai.AtSender, m.Sender).About(m)
	}
	return m, nil
}

// address looks up the receiver. A message to the gateway itself is an offer of capabilities: it is answered here, and not stored.
func (fromAgent) address(c *candidate) (_ *directory.Address, fault *uai.Error) {
	if c.message.Receiver != uai.Gateway || c.entry.ResendOnly {
		return lookUp(c.snapshot, c.caller, c.message)
	}
	c.decision.Answer, fault = answer(c.message, c.snapshot.Capabilities, c.snapshot.ValidIDs)
	c.done = true
	return nil, fault
}

func (fromAgent) task(ctx context.Context, c *candidate) (t *task.Task, fault *uai.Error) {
	switch m := c.message; {
	case c.Act != 0 && m.Receiver != c.To:
		fault = uai.Errorf(uai.BadValue, "Write %d as the receiver: that is the agent which is addressed.", c.To).At(uai.AtReceiver, m.Receiver)
	case c.Task.ID != "":
		t, fault = c.continuedTask(ctx)
	default:
		t, fault = c.newTask(ctx)
		if fault == nil && c.entry.Key != "" {
			fault = c.checkNotEvicted(t.ID)
		}
		c.entry.Task.Opens = t
	}
	for i := 0; i < len(c.Task.References) && fault == nil; i++ {
		fault = c.checkReference(ctx, t, c.Task.References[i])
	}
	if fault != nil {
		return nil, fault.About(c.message)
	}
	return t, nil
}

// newTask returns the task that the envelope opens, as it is before its first step.
func (c *candidate) newTask(ctx context.Context) (*task.Task, *uai.Error) {
	m, ref := c.message, c.Task
	owner, fault := c.snapshot.OwnerOf(c.caller)
	if fault != nil {
		return nil, fault
	}
	address, fault := lookUp(c.snapshot, c.caller, m)
	if fault != nil {
		return nil, fault
	}
	if !address.Single || m.Receiver == c.caller.ID {
		return nil, uai.Errorf(uai.BadValue, "Open a task with one other agent: a group has none, and an agent none with itself.").At(uai.AtReceiver, m.Receiver)
	}
	generation, fault := c.snapshot.Registrations.GenerationOf(address.Agents[0])
	if fault != nil {
		return nil, fault.At(uai.AtReceiver, m.Receiver)
	}
	skill, fault := c.skillAskedOf(address.Agents[0])
	if fault != nil {
		return nil, fault
	}
	id := owner.TaskID(m.Receiver, generation, c.ID)
	contextID, own := owner.Context(cmp.Or(ref.Context, id))
	if !own {
		return nil, noContext()
	}
	t := &task.Task{
		ID: id, Context: contextID, Owner: owner, Agent: m.Receiver, Generation: generation, Skill: skill,
		OutputModes: ref.OutputModes, Trace: m.Provenance.Trace.Digits(),
		Native: !c.composed && (c.Act != 0 || len(c.Parts) == 0 || capability.SaysMore(m)), Readable: c.draft != nil,
	}
	if ref.Context == "" {
		return t, nil
	}
	if ref.Context != t.Context {
		t.Alias = ref.Context
	}
	return t, c.inheritNote(ctx, t)
}

// noContext returns the refusal for a context that is not the caller's. It does not reveal whether another owner has that context.
func noContext() *uai.Error {
	return uai.Errorf(uai.UnknownReceiver, "Name a context of your own, or none: there is none with this ID.")
}

// continuedTask returns the task that the envelope names. The envelope must go from one of its parties to the other.
func (c *candidate) continuedTask(ctx context.Context) (*task.Task, *uai.Error) {
	t, fault := c.Tasks.GetUnder(ctx, c.snapshot, c.caller, c.Task.ID)
	if fault != nil {
		return nil, fault
	}
	if c.message.Receiver != otherParty(t, c.caller.ID) || c.Act != 0 && c.caller.ID == t.Agent {
		return nil, task.NotFound()
	}
	if c.Task.Context == "" || c.Task.Context == t.Context {
		return t, nil
	}
	switch named, own := t.Owner.Context(c.Task.Context); {
	case !own:
		return nil, noContext()
	case named != t.Context:
		return nil, uai.Errorf(uai.BadValue, "Leave the context out, or give the task's own.")
	}
	return t, nil
}

// checkReference refuses a reference to a task that the caller may not see, or that has another owner than t.
func (c *candidate) checkReference(ctx context.Context, t *task.Task, id string) *uai.Error {
	other, fault := c.Tasks.GetUnder(ctx, c.snapshot, c.caller, id)
	switch {
	case fault == nil && other.Owner != t.Owner:
		return task.NotFound()
	case fault == nil || fault.Class != uai.UnknownReceiver || c.caller.ID == t.Agent:
		return fault
	}
	left, unavailable := c.tombstone(id) // an owner cannot know which of its tasks were evicted
	if left != nil && bytes.Equal(left.Value, t.Owner.Digest()) {
		return nil
	}
	return cmp.Or(unavailable, fault)
}

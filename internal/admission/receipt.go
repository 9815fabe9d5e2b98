package admission

import (
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/observe/spans"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A decision is what is kept of an envelope from its checks until the store has answered.
type decision struct {
	provenance.Receipt

	caller   *auth.Caller
	receiver uai.ID
	trace    uai.TraceID
	step     *store.TaskStep // or nil
	span     *spans.Span     // or nil
	offered  bool            // the envelope went to the store, which has a result for it, or for each outcome without a refusal

	// unlessResend is the refusal of each copy that the store does not have already; see [candidate.refuseUnlessResend].
	unlessResend *uai.Error
}

// conclude completes the receipt of an agent's envelope from the first of the results, and returns the rest.
func (d *decision) conclude(results []store.Result, storeErr error) []store.Result {
	stored := false
	next := func() (refusal *uai.Error, duplicate bool) {
		if storeErr != nil {
			refusal = store.Unavailable().At(uai.AtReceiver, d.receiver)
		} else {
			refusal, duplicate, stored = d.refusalFor(results[0]), results[0] == store.Duplicate, stored || results[0] == store.Stored
			results = results[1:]
		}
		if refusal != nil {
			refusal.To, refusal.Trace = d.caller.ID, d.trace
		}
		return refusal, duplicate
	}
	if d.offered && d.Outcomes == nil {
		d.Refusal, d.Duplicate = next()
	}
	for i := range d.Outcomes {
		if o := &d.Outcomes[i]; o.Refusal == nil {
			o.Refusal, o.Duplicate = next()
			d.Duplicate = d.Duplicate || o.Duplicate
		}
	}
	if d.Outcomes != nil && !stored && !d.Duplicate { // no member got it: report a refusal that a retry can overcome, if there is one
		i := slices.IndexFunc(d.Outcomes, func(o provenance.Outcome) bool { return o.Refusal.Recoverable })
		d.Refusal = d.Outcomes[max(i, 0)].Refusal
	}
	d.Duplicate = d.Duplicate && !stored
	if d.Refusal != nil {
		d.Refusal.To = d.caller.ID
	} else if d.step != nil {
		d.Task = d.step.After.For(d.caller.ID)
	}
	return results
}

// refusalFor turns a result of the store into the sender's refusal. It returns nil for Stored and Duplicate.
func (d *decision) refusalFor(result store.Result) (fault *uai.Error) {
	switch result {
	case store.Stored, store.Duplicate:
		return nil
	case store.New:
		return d.unlessResend
	case store.NoTask:
		return task.NotFound()
	case store.Forbidden:
		return forbidden(d.step)
	case store.Skipped:
		return uai.Errorf(uai.Conflict, "First send the envelope that this one follows: the task does not have it.")
	case store.TooManyWebhooks:
		return uai.Errorf(uai.LimitExceeded, "Delete a webhook first: a task has at most %d.", task.MaxWebhooks)
	case store.Conflict:
		fault = uai.Errorf(uai.Conflict, "Use a new message ID: this one was used for other content.")
	case store.TooLarge:
		fault = uai.Errorf(uai.LimitExceeded, "Send less at once: the envelope is larger than one sender's share of a mailbox.")
	case store.Unregistered:
		fault = uai.Errorf(uai.Busy, "Try again in a moment: the gateway is still applying new settings for the sender or the receiver.")
	case store.TaskFull:
		fault = uai.Errorf(uai.LimitExceeded, "End the task, or give large parts by URL: its messages have reached the limit on one task's size.")
	case store.TasksFull:
		fault = noRoomForTask(d.step.Role, d.step.Shortage)
	default:
		fault = noRoomForMail(result)
	}
	return fault.At(uai.AtReceiver, d.receiver)
}

func forbidden(s *store.TaskStep) *uai.Error {
	fault := uai.Errorf(uai.Conflict, "Answer a task with acknowledge, commit, assert, query, propose, negotiate, report, deny or error.")
	if s.After == nil {
		fault.Revision = "Open a task with another act than deny, which cancels one."
	} else if s.After.State.Final() {
		fault.Revision = "Go on in a new task: this one has ended, as " + s.After.State.String() + "."
	}
	return fault.At(uai.AtAct, s.Act)
}

// A refusal for lack of room says who can make room, and whether waiting does.

func busyFor(wait time.Duration, format string, args ...any) *uai.Error {
	fault := uai.Errorf(uai.Busy, format, args...)
	fault.RetryAfter = wait
	return fault
}

func noRoomForMail(result store.Result) *uai.Error {
	const clearDead = `Have an operator make room with "gateway dead-letters replay" or "gateway dead-letters drop", since waiting does not help: `
	switch result {
	case store.ShareDead:
		return busyFor(uai.NeedsAction, clearDead+"the sender's dead letters fill its share of the receiver's mailbox.")
	case store.PoolDead:
		return busyFor(uai.NeedsAction, clearDead+"dead letters from the sender's gateway fill that gateway's part of the receiver's mailbox.")
	case store.ShareFull:
		return busyFor(0, "Try again once the receiver has taken some mail: the sender's waiting mail and dead letters fill its share of the receiver's mailbox.")
	case store.PoolFull:
		return busyFor(0, "Try again once the receiver has taken some mail: that from the sender's gateway fills that gateway's part of the receiver's mailbox.")
	case store.DiskFull:
		return busyFor(uai.NeedsAction, "Try again once an operator has freed space, or receivers have taken their mail: the gateway's disk is nearly full.")
	default:
		return busyFor(0, "Try again once the receiver has taken some mail: the receiver's mailbox is full.")
	}
}

func noRoomForTask(role task.Role, short *store.Shortage) *uai.Error {
	switch unread := short.Unread(); {
	case short.OfRemnants:
		return busyFor(time.Hour, "Try again in an hour, or have an operator raise limits.tasks_size or lower limits.task_retention: "+
			"what is kept of the contexts of the caller's earlier tasks with this agent has reached its limit, and expires with time.")
	case short.Growth > short.Limit:
		return uai.Errorf(uai.LimitExceeded, "Send less at once, or have an operator raise limits.tasks_size: the message is larger than the room for the tasks of one caller with one agent.")
	case role == task.ByAgent: // not Busy: the answer could wait for days, and would hold up the tasks of other owners
		return uai.Errorf(uai.LimitExceeded, `End the task: its owner's tasks with this agent fill their room, until the owner reads their results or an operator runs "gateway tasks drop".`)
	case short.Wait > 0:
		wait := (short.Wait + time.Second - 1).Truncate(time.Second)
		return busyFor(wait, "Try again in %s, or have an operator raise limits.tasks_size: the caller's tasks with this agent fill their room, "+
			"and those that it has read are kept for resends until then.", wait)
	case unread > short.Open || unread+short.Growth > short.Limit:
		return busyFor(uai.NeedsAction, `Read the results of your finished tasks, or have an operator delete them with "gateway tasks drop", since waiting does not help: `+
			"the caller's tasks with this agent fill their room, and one is kept while its result is unread, or a webhook or a cancellation is undelivered.")
	default:
		return busyFor(0, `Try again once some have ended, cancel some, or have an operator run "gateway tasks cancel": the caller's open tasks with this agent fill their room.`)
	}
}

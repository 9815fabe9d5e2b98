package relay

import (
	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/task"
)

// ResultGiven records that the caller has been sent the task's result, after which the task may
// be deleted when its room is short. Call it once the answer is written, with the task as
// that showed it. It never blocks, and does nothing unless the task has ended and the
// caller is its owner.
func (r *Relay) ResultGiven(caller *auth.Caller, t *task.Task) {
	if t.State.Final() && !t.Given && caller.ID == t.Owner.Agent && caller.User == t.Owner.User {
		r.Store.MarkGiven(t.ID, task.ByCaller)
	}
}

// cancellationTaken records that a task's agent, or the peer on the way to it, has taken
// the cancellation. Until then the task is kept, since an agent reads it to stop its work.
func (r *Relay) cancellationTaken(id string) { r.Store.MarkGiven(id, task.ByAgent) }

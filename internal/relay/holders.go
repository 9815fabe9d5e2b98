package relay

import (
	"context"
	"errors"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A task's holders are the connections that have had its mail, or say that they
// work on it. They get the rest if they can, and all hear when the task ends.

// announceEnd tells a task's holders that it has ended, and forgets them.
func (m *mailbox) announceEnd(id string) {
	m.newsMu.Lock()
	defer m.newsMu.Unlock()
	for _, r := range m.receivers {
		if _, holds := r.holds[id]; holds {
			delete(r.holds, id)
			r.ended = append(r.ended, id)
			r.wakeUp()
		}
	}
	m.showHolders(id)
}

// resume makes a new connection a holder of the tasks that it has kept working on.
// One that is not its agent's has ended, for all that it learns.
func (r *Receiver) resume(ctx context.Context, ids []string) error {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	m := r.mailbox
	for _, id := range ids {
		m.newsMu.Lock()
		r.holds[id] = true
		m.showHolders(id)
		m.newsMu.Unlock()
		kept, err := m.relay.Store.Task(ctx, id)
		if errors.Is(err, store.ErrNoTask) || err == nil && (kept.Agent != m.owner || kept.State.Final()) {
			m.announceEnd(id)
		} else if err != nil {
			return err
		}
	}
	if len(ids) == 0 {
		return nil
	}
	return m.relay.Store.Sync(ctx) // the last connection may be about to give their mail back, at another replica
}

// holders returns a task's, in a slice of their own. It needs mu.
func (m *mailbox) holders(id string) (holders []*Receiver) {
	m.newsMu.Lock()
	defer m.newsMu.Unlock()
	for _, r := range m.receivers {
		if _, holds := r.holds[id]; holds {
			holders = append(holders, r)
		}
	}
	return holders
}

// holder returns the connection that mail of a task goes to, and notes it. If that
// has kept working on the task, it was not the mail that broke its last connection.
// It returns nil while the holder is a new connection that has yet to give credit, or
// is at another replica.
func (t *take) holder(g *gift, e *pb.Envelope) *Receiver {
	h, id, to := g.held, e.GetTask().GetId(), t.to
	holders := t.holders(id)
	if i := slices.IndexFunc(holders, func(r *Receiver) bool {
		return r == t.to || r.room().Count > 0 && r.hasBytesFor(h) && r.misfit(e) == nil
	}); i >= 0 {
		to = holders[i]
	} else if slices.ContainsFunc(holders, func(r *Receiver) bool { return r.lastTag == 0 && r.credit == 0 }) || t.leaves(h, id) {
		return nil
	}
	t.newsMu.Lock()
	defer t.newsMu.Unlock()
	g.task = id
	if g.kept, g.noted = to.holds[id]; g.kept && !h.seen {
		h.refusals = 0
	}
	to.holds[id] = false
	return to
}

// taskOf returns the task of mail whose holder is noted, so that no end can come
// between the two unseen. It returns nil if the mail is no longer wanted: nobody
// should start on a task that was called off.
func (t *take) taskOf(e *pb.Envelope) (*pb.Task, error) {
	ctx, cancel := context.WithTimeout(context.Background(), storePatience)
	defer cancel()
	kept, err := t.relay.Store.Task(ctx, e.GetTask().GetId())
	if errors.Is(err, store.ErrNoTask) || err == nil && kept.State.Final() {
		t.announceEnd(e.GetTask().GetId())
	}
	switch {
	case errors.Is(err, store.ErrNoTask):
		return nil, nil
	case err != nil:
		return nil, err
	case calledOff(kept, e):
		return nil, nil
	}
	return wire.FromTask(kept.For(t.owner)), nil
}

// calledOff reports whether an owner's envelope asks for work on a task that nobody wants.
func calledOff(t *task.Task, e *pb.Envelope) bool {
	if t.State != provenance.Canceled && t.State != provenance.Failed {
		return false
	}
	m, err := uai.Parse(e.GetMessage())
	return err != nil || m.Act != uai.ActDeny
}

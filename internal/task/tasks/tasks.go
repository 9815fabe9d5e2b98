// Package tasks serves the tasks in a store: to their two parties, to operators, and for the gateway itself
// when it ends or deletes them. Messages in a task come in through admission.
package tasks

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/observe/audit"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/task/pack"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	authTasksPage = 1000

	// recheckInterval is how soon a waiter finds a change that a failing store made without telling anybody.
	recheckInterval = 10 * time.Second
)

// Registry gives the snapshot of the settings that is in force.
type Registry interface {
	Current() *registry.Snapshot
	Hold() *registry.Snapshot
}

// Store is the part of a store that has tasks.
type Store interface {
	store.Tasks
	store.Remnants
	Append(context.Context, []store.Entry) ([]store.Result, error)
}

// Uptime says what has been kept for longer than a limit.
type Uptime interface {
	Cutoff(now time.Time, limit time.Duration) time.Time
}

// A Service reads, updates, waits for and ends tasks. It is safe for concurrent use. Have the store tell [Service.Changed] of each task that changes.
type Service struct {
	Registry Registry
	Store    Store
	Uptime   Uptime
	Audit    *audit.Log
	Stopping <-chan struct{} // ends every wait when it is closed

	mu      sync.Mutex
	waiters map[string]map[chan struct{}]struct{} // by task
}

// refusalOf turns an error of the store into a refusal.
func refusalOf(caller *auth.Caller, err error) (fault *uai.Error) {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrNoTask):
		fault = task.NotFound()
	case errors.Is(err, store.ErrNoRoom):
		fault = uai.Errorf(uai.LimitExceeded, "Do without it: the owner's tasks with this agent fill their room, or the disk is nearly full.")
	case !errors.As(err, &fault):
		fault = store.Unavailable()
	}
	fault.To = caller.ID
	return fault
}

// Get returns a task to its owner, who needs the scope for sending to its agent,
// or to that agent, who needs the one for receiving.
func (s *Service) Get(ctx context.Context, caller *auth.Caller, id string) (*task.Task, *uai.Error) {
	return s.GetUnder(ctx, s.Registry.Current(), caller, id)
}

// GetUnder is [Service.Get] for a caller that is being judged by one snapshot.
func (s *Service) GetUnder(ctx context.Context, snapshot *registry.Snapshot, caller *auth.Caller, id string) (*task.Task, *uai.Error) {
	self, fault := snapshot.OwnerOf(caller)
	if fault != nil {
		return nil, fault
	}
	t, err := s.Store.Task(ctx, id)
	if err == nil && t.Owner != self && (t.Agent != self.Agent || t.Generation != self.Generation) {
		err = store.ErrNoTask
	}
	if err != nil {
		return nil, refusalOf(caller, err)
	}
	scope := auth.ScopeReceive
	if t.Owner == self {
		registration := snapshot.Registrations.Get(t.Agent)
		if registration.Leaving || registration.Generation != t.Generation { // no scope names an agent that is gone
			return t, nil
		}
		scope = auth.SendScope(registration.Name)
		if agent := snapshot.Addresses.Agent(t.Agent); agent != nil { // the registration may not have the agent's new name yet
			scope = auth.SendScope(agent.Name)
		}
	}
	if !caller.Scopes.Allows(scope) {
		return nil, caller.Lacks("for this task", scope)
	}
	return t, nil
}

// GetOwn is [Service.Get] for the owner of a task with one agent.
func (s *Service) GetOwn(ctx context.Context, caller *auth.Caller, agent uai.ID, id string) (*task.Task, *uai.Error) {
	t, fault := s.Get(ctx, caller, id)
	if fault == nil && (t.Agent != agent || t.Agent == caller.ID) {
		return nil, refusalOf(caller, store.ErrNoTask)
	}
	return t, fault
}

// List returns the caller's own tasks that a filter selects, whatever owner
// the filter names. The filter's context may be an ID or the caller's own name for a context.
func (s *Service) List(ctx context.Context, caller *auth.Caller, filter store.TaskFilter, count int) (_ []*task.Task, total int, _ *uai.Error) {
	snapshot := s.Registry.Current()
	owner, fault := snapshot.OwnerOf(caller)
	if fault != nil {
		return nil, 0, fault
	}
	filter.Owner, filter.Generation = owner, snapshot.Registrations.Get(filter.Agent).Generation
	if filter.Context != "" {
		id, own := owner.Context(filter.Context)
		if !own {
			return nil, 0, nil
		}
		filter.Context = id
	}
	found, total, err := s.Store.ListTasks(ctx, filter, count)
	return found, total, refusalOf(caller, err)
}

// Update changes the notes or webhooks of a task that the caller was given. The change may refuse with a [*uai.Error].
func (s *Service) Update(ctx context.Context, caller *auth.Caller, t *task.Task, change func(*task.Task) error) *uai.Error {
	ctx, cancel := context.WithTimeout(ctx, store.Timeout)
	defer cancel()
	snapshot := s.Registry.Hold()
	defer snapshot.Release()
	if _, fault := snapshot.OwnerOf(caller); fault != nil {
		return fault
	}
	return refusalOf(caller, s.Store.UpdateTask(ctx, t.ID, change))
}

// SetNote keeps an agent's note with its task.
func (s *Service) SetNote(ctx context.Context, caller *auth.Caller, id string, note []byte) *uai.Error {
	t, fault := s.Get(ctx, caller, id)
	switch {
	case fault != nil:
		return fault
	case t.Agent != caller.ID:
		return caller.Refuse("Leave notes to the task's agent.")
	case len(note) > task.MaxNoteSize:
		return wire.Refuse(caller.ID, uai.LimitExceeded, "Keep the note within %d bytes.", task.MaxNoteSize)
	}
	return s.Update(ctx, caller, t, func(t *task.Task) error {
		t.Note = note
		return nil
	})
}

// AwaitingAuth returns a page of the IDs of the tasks that were sent to the caller, and have [task.Task.AskedForAuth].
func (s *Service) AwaitingAuth(caller *auth.Caller, after string) ([]string, *uai.Error) {
	self, fault := s.Registry.Current().OwnerOf(caller)
	if fault != nil {
		return nil, fault
	}
	ids, err := s.Store.AuthTasks(self.Agent, self.Generation, after[:min(len(after), task.IDSize)], authTasksPage)
	return ids, refusalOf(caller, err)
}

// Events returns up to a frame's worth of a task's log, after one number and up to another, and at least
// one event if there is any. It also returns how much it has taken from meter for them.
// The error is a [*uai.Error] or [memory.ErrShort].
func (s *Service) Events(t *task.Task, after, last uint64, meter *memory.Meter) (events []store.Event, taken int, err error) {
	read := memory.StoreRead{Meter: meter}
	events, err = pack.Read(s.Store, t.ID, after, last, store.Page{Count: wire.FrameItems, Size: wire.FrameSize, Admit: read.Admit})
	switch {
	case errors.Is(err, store.ErrNoTask):
		return nil, 0, task.NotFound()
	case err != nil:
		return nil, 0, refusalToRead(err)
	case len(events) == 0:
		return nil, 0, read.Err
	}
	return events, read.Taken, nil
}

// refusalToRead turns an error of [pack.Read] into a refusal.
func refusalToRead(err error) *uai.Error {
	if !errors.Is(err, pack.ErrDamaged) {
		return store.Unavailable()
	}
	fault := uai.Errorf(uai.Undeliverable, "Tell the operator, since waiting does not help: %s.", err)
	fault.Recoverable = false
	return fault
}

// ResultGiven records that the caller has been sent the task's result, after which the task may be deleted
// when its room is short. Call it once the answer is written, with the task as that showed it. It never
// blocks, and does nothing unless the task has ended and the caller is its owner.
func (s *Service) ResultGiven(caller *auth.Caller, t *task.Task) {
	if t.State.Final() && !t.Given && caller.ID == t.Owner.Agent && caller.User == t.Owner.User {
		s.Store.MarkGiven(t.ID, task.ByCaller)
	}
}

// Await returns a task that the caller was given, as it stands once it has more events than known has, or has ended.
// Each waiter reads the log itself, so a slow one holds no queue and misses nothing. A refusal is a [*uai.Error].
func (s *Service) Await(ctx context.Context, caller *auth.Caller, known *task.Task) (*task.Task, error) {
	changed, stop := s.addWaiter(known.ID)
	defer stop()
	for {
		t, err := s.Store.Task(ctx, known.ID)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err != nil:
			return nil, refusalOf(caller, err)
		case t.Events > known.Events || t.State.Final():
			return t, nil
		}
		select {
		case <-changed:
		case <-time.After(recheckInterval):
		case <-ctx.Done():
		case <-s.Stopping:
			return nil, wire.Stopping(caller.ID)
		}
	}
}

func (s *Service) addWaiter(id string) (changed chan struct{}, stop func()) {
	changed = make(chan struct{}, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiters == nil {
		s.waiters = map[string]map[chan struct{}]struct{}{}
	}
	if s.waiters[id] == nil {
		s.waiters[id] = map[chan struct{}]struct{}{}
	}
	s.waiters[id][changed] = struct{}{}
	return changed, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.waiters[id], changed)
		if len(s.waiters[id]) == 0 {
			delete(s.waiters, id)
		}
	}
}

// Changed wakes those who wait for a task. It does not block.
func (s *Service) Changed(t *task.Task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for changed := range s.waiters[t.ID] {
		chans.Signal(changed)
	}
}

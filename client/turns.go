package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// ErrTaskEnded is the cause of a turn's context when its task has ended.
var ErrTaskEnded = errors.New("the task has ended")

// ErrNotNow in the error of a [TaskHandler] refuses the delivery, and leaves the
// task as it is. The turn is run again after a backoff, perhaps by another replica.
var ErrNotNow = errors.New("the turn cannot be run now")

// errLeft is returned for a delivery that goes back unanswered, while its turn
// goes on.
var errLeft = errors.New("the stream was left")

// turns runs the turns of one call of Serve, which outlast its streams.
type turns struct {
	client  *Client
	options *ServeOptions
	ctx     context.Context
	running sync.WaitGroup

	histories *histories
	tailReads *semaphore.Weighted

	mu     sync.Mutex
	byTask map[string][]*queuedTurn // in order

	// fresh are the tasks whose first message waits for a worker, and is still all
	// that there is to know of them. Any other turn begins by reading its task.
	fresh map[string]bool

	// known are the tasks that have had a turn here and have not ended. A new stream
	// claims them too, so that an answer comes to the replica that asked.
	known map[string]bool
}

func newTurns(ctx context.Context, c *Client, o *ServeOptions) *turns {
	return &turns{
		client: c, options: o, ctx: ctx, histories: newHistories(c, maxHistories), tailReads: semaphore.NewWeighted(maxTailReads),
		byTask: map[string][]*queuedTurn{}, fresh: map[string]bool{}, known: map[string]bool{},
	}
}

// claimed returns the tasks whose mail a new stream asks for in its hello: first the tasks that have turns here, and then the known tasks that
// wait for their owners. Messages may have been missed since the last stream, so no task counts as fresh any longer.
func (s *turns) claimed() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.fresh)
	running := slices.Collect(maps.Keys(s.byTask))
	for id := range s.known {
		if s.byTask[id] == nil {
			running = append(running, id)
		}
	}
	return running[:min(len(running), wire.MaxHeld)]
}

// expect marks a task as fresh when its first message arrives.
func (s *turns) expect(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.byTask[id]) == 0 {
		s.fresh[id] = true
	}
}

// A queuedTurn is a turn that runs, or waits for the one before it.
type queuedTurn struct {
	envelopeID string
	cancel     context.CancelCauseFunc
	done       chan struct{}
	err        error
}

// start begins a delivery's turn, unless it has begun, and returns what waits for
// its end. Turns of one task run in the order of these calls.
func (s *turns) start(d *Delivery) (wait func(context.Context) error) {
	if d.Task.State.Final() {
		s.end(d.Task.ID)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	id := d.Task.ID // copied, because d belongs to the turn's handler once that runs
	earlier, fresh := s.byTask[id], s.fresh[id]
	delete(s.fresh, id)
	if !d.Task.State.Final() && len(s.known) < wire.MaxHeld {
		s.known[id] = true
	}
	i := slices.IndexFunc(earlier, func(f *queuedTurn) bool { return f.envelopeID == d.Envelope.ID })
	if i < 0 {
		ctx, cancel := context.WithCancelCause(s.ctx)
		f := &queuedTurn{envelopeID: d.Envelope.ID, cancel: cancel, done: make(chan struct{})}
		i, s.byTask[id] = len(earlier), append(slices.Clip(earlier), f)
		s.running.Go(func() {
			if len(earlier) > 0 {
				<-earlier[len(earlier)-1].done
			}
			f.err = s.client.traceHandling(ctx, d, func(ctx context.Context, d *Delivery) error { return s.run(ctx, d, fresh) })
			s.removeFirst(id)
			cancel(nil)
			close(f.done)
		})
	} else {
		clear(d.Envelope.Parts) // the running turn has its own parts; free this copy while the caller waits
	}
	f := s.byTask[id][i]
	return func(ctx context.Context) error {
		if !chans.Receive(ctx, f.done) {
			return errLeft
		}
		return f.err
	}
}

func (s *turns) removeFirst(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byTask[id] = s.byTask[id][1:]
	if len(s.byTask[id]) == 0 {
		delete(s.byTask, id)
	}
}

// end interrupts the turns of tasks that have ended.
func (s *turns) end(ids ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		delete(s.fresh, id)
		delete(s.known, id)
		s.histories.take(id)
		for _, f := range s.byTask[id] {
			f.cancel(ErrTaskEnded)
		}
	}
}

// run runs one turn, or tells of a cancellation. It returns nil if the delivery is to be acknowledged.
func (s *turns) run(ctx context.Context, d *Delivery, fresh bool) error {
	if d.Message.Act == uai.ActDeny {
		if s.options.Canceled == nil {
			return nil
		}
		return s.options.Canceled(trace.ContextWithSpan(s.ctx, trace.SpanFromContext(ctx)), d)
	}
	turn := &Turn{Delivery: d, client: s.client, serving: s.ctx}
	err := s.prepare(ctx, turn, fresh)
	if err == nil && !turn.Task.State.Final() && !turn.settled.Load() {
		err = s.work(ctx, turn)
	}
	if errors.Is(context.Cause(ctx), ErrTaskEnded) || errors.Is(err, uai.Conflict) || errors.Is(err, uai.UnknownReceiver) {
		return nil // whatever is left to say, nobody will hear it
	}
	return err
}

// prepare reads what a turn needs of its task.
func (s *turns) prepare(ctx context.Context, turn *Turn, fresh bool) error {
	switch {
	case turn.Task.State.Final():
		return nil
	case !fresh && s.options.SkipHistory:
		return turn.readTail(ctx, s.tailReads)
	case !fresh:
		return turn.readHistory(ctx, s.histories)
	case !s.options.SkipHistory:
		turn.History = []*Event{{Delivery: *turn.Delivery, Number: 1, State: turn.Task.State}}
	}
	turn.Number = 1
	return nil
}

func (s *turns) handlerFor(skill string) TaskHandler {
	skills := s.options.Skills
	if skill == "" && len(skills) == 1 { // as for a task that came before the agent's card did
		return slices.Collect(maps.Values(skills))[0]
	}
	if handle := skills[skill]; handle != nil {
		return handle
	}
	return skills[""]
}

func (s *turns) work(ctx context.Context, turn *Turn) error {
	handle := s.handlerFor(turn.Task.Skill)
	if handle == nil {
		return turn.Reject(ctx, provenance.TextPart("Ask for one of the agent's skills."))
	}
	err := handle(ctx, turn)
	if err == nil && !turn.settled.Load() && ctx.Err() == nil {
		err = turn.Complete(ctx)
		if !errors.Is(err, uai.BadValue) { // which says that the skill gives fields, and no further attempt would have them
			return err
		}
	}
	switch {
	case turn.settled.Load():
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.Is(err, ErrNotNow):
		return err
	}
	s.client.options.Log.Warn("a task has failed", "agent", s.client.profile.Name, "task", turn.Task.ID, "error", err)
	return turn.Fail(ctx, provenance.TextPart("The agent has failed."))
}

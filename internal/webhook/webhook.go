// Package webhook posts the events of tasks to their webhooks: at least once, in
// order, and only to addresses that a policy allows. How far each webhook has come
// is kept with its task, so a restart loses nothing.
package webhook

import (
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/internal/spans"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// perOwner is how many posts run at once for one agent's tasks, so that its slow
// webhooks delay only its own.
const perOwner = 16

// rescanInterval is how soon a change is found that a failing store made without
// telling anybody.
const rescanInterval = 5 * time.Minute

// Options are what a dispatcher works with.
type Options struct {
	Store   store.Tasks
	Policy  *Policy
	Roots   *x509.CertPool // nil for the system's
	Log     *slog.Logger
	Retries func() Retries
	Tracer  trace.Tracer // or nil
}

// Retries say that a failed post waits Min, and then twice as long each time up to
// Max, for as long as its task is kept. One that the receiver refuses is passed over
// after Refusals attempts.
type Retries struct {
	Min, Max time.Duration
	Refusals int
}

// ErrNotYet has an event wait, without counting as a failure.
var ErrNotYet = errors.New("the event has to wait")

// A Render returns what to post for one event of a task. It may fail with [ErrNotYet].
type Render func(t *task.Task, hook *task.Webhook, event uint64) (Notice, error)

// A Notice is what a webhook is told of one event.
type Notice struct {
	Bodies      [][]byte
	Traceparent string // the event's, or empty
	Owner       string // the name of the task's
}

// A Dispatcher is safe for concurrent use.
type Dispatcher struct {
	Options
	transports map[bool]*http.Transport // by whether they are secure

	mu      sync.Mutex
	jobs    map[jobKey]*job // queued, running or waiting to try again
	lanes   map[uai.ID]*lane
	run     func(*lane) // starts a worker; nil unless Run is running
	working sync.WaitGroup
}

type jobKey struct{ task, hook string }

// A job is a webhook that is owed something.
type job struct {
	jobKey
	owner uai.ID
	news  bool // it has been owed more since it last read its task

	// Owned by the worker that has it.
	hookThen                   task.Webhook // as it was at the last post
	posted, failures, refusals int          // of the event at hand
}

type lane struct {
	queue   []*job
	workers int
}

// New returns a dispatcher that does not run yet.
func New(o Options) *Dispatcher {
	return &Dispatcher{Options: o, jobs: map[jobKey]*job{}, lanes: map[uai.ID]*lane{}, transports: map[bool]*http.Transport{
		true: newTransport(o.Policy, o.Roots, true), false: newTransport(o.Policy, o.Roots, false),
	}}
}

// Owing takes note of a task that owes a webhook an event. It does not block. A
// dispatcher that does not run passes over it, and asks the store when it starts.
func (d *Dispatcher) Owing(t *task.Task) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.run == nil {
		return
	}
	for _, hook := range t.Webhooks {
		key := jobKey{t.ID, hook.ID}
		if j := d.jobs[key]; j != nil {
			j.news = true
		} else if hook.Told < t.Events {
			d.jobs[key] = &job{jobKey: key, owner: t.Owner.Agent}
			d.enqueue(d.jobs[key])
		}
	}
}

// enqueue needs mu.
func (d *Dispatcher) enqueue(j *job) {
	if d.lanes[j.owner] == nil {
		d.lanes[j.owner] = new(lane)
	}
	l := d.lanes[j.owner]
	if l.queue = append(l.queue, j); d.run != nil && l.workers < perOwner {
		d.run(l)
	}
}

// Run posts until ctx ends, and can be called again after that. Of the dispatchers of one
// store, only one may run at a time.
func (d *Dispatcher) Run(ctx context.Context, render Render) {
	d.mu.Lock()
	d.run = func(l *lane) {
		l.workers++
		d.working.Go(func() { d.work(ctx, l, render) })
	}
	d.mu.Unlock()

	for ctx.Err() == nil {
		wait := rescanInterval
		if d.rescan(ctx) != nil {
			wait = time.Second
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}

	d.mu.Lock()
	d.run = nil
	d.mu.Unlock()
	d.working.Wait()
	d.mu.Lock()
	clear(d.jobs)
	clear(d.lanes)
	d.mu.Unlock()
	for _, transport := range d.transports {
		transport.CloseIdleConnections()
	}
}

func (d *Dispatcher) rescan(ctx context.Context) error {
	ids, err := d.Store.OwingTasks()
	for i := 0; i < len(ids) && ctx.Err() == nil; i++ {
		if t, taskErr := d.Store.Task(ctx, ids[i]); taskErr == nil {
			d.Owing(t)
		} else if !errors.Is(taskErr, store.ErrNoTask) {
			return taskErr
		}
	}
	return err
}

func (d *Dispatcher) work(ctx context.Context, l *lane, render Render) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(l.queue) > 0 && ctx.Err() == nil {
		j := l.queue[0]
		l.queue, j.news = l.queue[1:], false
		d.mu.Unlock()
		more, err := d.tell(ctx, j, render)
		d.mu.Lock()
		switch {
		case err != nil && ctx.Err() == nil:
			d.retry(j, err)
		case more || j.news:
			l.queue = append(l.queue, j)
		default:
			delete(d.jobs, j.jobKey)
		}
	}
	l.workers--
}

func (d *Dispatcher) retry(j *job, err error) {
	retries := d.Retries()
	wait := retries.Min
	for i := 0; i < j.failures && wait < retries.Max; i++ {
		wait *= 2
	}
	if errors.Is(err, ErrNotYet) {
		wait = retries.Min
	} else {
		j.failures++
	}
	if j.failures == 1 && !errors.Is(err, ErrNotYet) {
		d.Log.Warn("a webhook has failed, and is tried again", "task", j.task, "webhook", j.hook, "error", err)
	}
	time.AfterFunc(min(wait, retries.Max), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.jobs[j.jobKey] == j {
			d.enqueue(j)
		}
	})
}

// tell posts the next event that a webhook is owed, and reports whether there was one.
func (d *Dispatcher) tell(ctx context.Context, j *job, render Render) (more bool, err error) {
	t, err := d.Store.Task(ctx, j.task)
	if errors.Is(err, store.ErrNoTask) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	hook := t.Webhook(j.hook)
	if hook == nil || hook.Told >= t.Events {
		return false, nil
	}
	if *hook != j.hookThen {
		j.hookThen, j.posted = *hook, 0
	}
	notice, err := render(t, hook, hook.Told+1)
	for ; err == nil && j.posted < len(notice.Bodies); j.posted, j.failures, j.refusals = j.posted+1, 0, 0 {
		_, span := spans.Start(spans.Under(ctx, notice.Traceparent), d.Tracer, "webhook", trace.SpanKindClient, notice.Owner)
		span.AboutTask(t.ID, t.Trace)
		err = d.post(ctx, hook, notice.Bodies[j.posted], span.Or(notice.Traceparent))
		if span.End(err); errors.Is(err, errRefused) {
			if j.refusals++; j.refusals >= d.Retries().Refusals {
				d.Log.Warn("a webhook is not told of an event", "task", j.task, "webhook", j.hook, "error", err)
				err = nil
			}
		}
		if err != nil {
			return false, err
		}
	}
	if err == nil {
		err = d.Store.UpdateTask(ctx, j.task, func(t *task.Task) error {
			if current := t.Webhook(j.hook); current != nil {
				current.Told = max(current.Told, hook.Told+1)
			}
			return nil
		})
	}
	return true, err
}

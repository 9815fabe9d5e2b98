package bridge

import (
	"context"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
)

// follow passes on what the server does until the turn is over. Whenever there is no
// stream, it polls.
func (j *job) follow(ctx context.Context) error {
	streams := j.server.Load().streams
	for pause := (backoff{most: longestPoll}); !j.report.settled; {
		if !pause.wait(ctx) {
			return context.Cause(ctx)
		}
		err := j.poll(ctx, func(t *a2a.Task) error { return j.take(ctx, t) }) // a subscription need not tell what is over already
		if err != nil {
			return err
		}
		if streams && !j.report.settled {
			if err := j.resubscribe(ctx); isAnswer(err) {
				streams = false
			} else if err != nil && !isDown(err) {
				return err
			}
		}
	}
	return nil
}

// poll calls use with the server's task, as [job.getTask] does.
func (j *job) poll(ctx context.Context, use func(*a2a.Task) error) error {
	return j.untilUp(ctx, func() error { return j.getTask(ctx, 0, use) })
}

// resubscribe does not rely on a server to join a snapshot and its updates without
// gap or overlap, or to send one at all. So the artifacts are compared once more
// before the turn ends.
func (j *job) resubscribe(ctx context.Context) error {
	inStep := false
	for event, err := range j.subscribe(ctx, j.note.Task) {
		if err != nil {
			return err
		}
		switch update := event.Event.(type) {
		case *a2a.Task:
			inStep = true
		case *a2a.TaskArtifactUpdateEvent:
			if !inStep {
				continue
			}
		case *a2a.TaskStatusUpdateEvent:
			if a2aconv.FromState(update.Status.State).Settled() {
				return j.takeLast(ctx, event, inStep)
			}
		}
		if err := j.take(ctx, event.Event); err != nil || j.report.settled {
			return err
		}
	}
	return nil
}

// maxAside is how much memory an event may take that any job can hold without a reservation.
const maxAside = 1 << 20

// takeLast passes on the event that ends the turn, after a last comparison of the artifacts.
// mayBeGone allows for a server that forgets a task as it ends.
//
// The event gives up its reservation meanwhile, since the snapshot may have to wait for
// memory. If it is large and another job holds something so, it is left for a poll to show.
func (j *job) takeLast(ctx context.Context, last streamed, mayBeGone bool) error {
	if last.inbound.cost > maxAside {
		select {
		case j.unreserved <- struct{}{}:
			defer func() { <-j.unreserved }()
		default:
			return nil
		}
	}
	last.inbound.memory.Release()
	err := j.poll(ctx, func(t *a2a.Task) error { return j.report.reconcile(ctx, t) })
	if err != nil && (!mayBeGone || !isAnswer(err)) {
		return err
	}
	if err := last.inbound.memory.Wait(ctx, last.inbound.cost); err != nil {
		return err
	}
	return j.take(ctx, last.Event)
}

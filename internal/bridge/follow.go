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
		t, err := j.poll(ctx) // a subscription need not tell what is over already
		if err == nil {
			err = j.take(ctx, t)
		}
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

func (j *job) poll(ctx context.Context) (t *a2a.Task, err error) {
	err = j.untilUp(ctx, func() error {
		t, err = j.getTask(ctx, j.note.Task, new(0))
		return err
	})
	return t, err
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
		switch event := event.(type) {
		case *a2a.Task:
			inStep = true
		case *a2a.TaskArtifactUpdateEvent:
			if !inStep {
				continue
			}
		case *a2a.TaskStatusUpdateEvent:
			if a2aconv.FromState(event.Status.State).Settled() {
				t, err := j.poll(ctx)
				if err == nil {
					err = j.report.reconcile(ctx, t)
				}
				if err != nil && (!inStep || !isAnswer(err)) { // a server may forget a task as it ends
					return err
				}
			}
		}
		if err := j.take(ctx, event); err != nil || j.report.settled {
			return err
		}
	}
	return nil
}

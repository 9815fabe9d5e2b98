package bridge

import (
	"context"
	"errors"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// canceled passes on an owner's cancellation, which waits for a server that is down.
func (b *bridge) canceled(ctx context.Context, d *client.Delivery) error {
	t, err := b.agent.Task(ctx, d.Task.ID) // its last turn may have noted more since the delivery
	if errors.Is(err, uai.UnknownReceiver) {
		return nil
	} else if err != nil {
		return err
	}
	if err := b.cancelAs(ctx, d, t); errors.Is(err, errAway) {
		return err
	}
	return ctx.Err()
}

func (b *bridge) cancelAs(ctx context.Context, d *client.Delivery, t *client.Task) error {
	l := b.lineFor(ctx, d)
	if len(l.extensions) == 0 { // a server may require them on every call
		l.extensions = t.Log[0].Envelope.Task.Extensions
	}
	return l.cancel(ctx, t.ID, readNote(t.Note), a2aconv.Object(d.Envelope.Task.Metadata))
}

// abandon cancels at the server a task that has failed here, if that is done soon.
func (j *job) abandon() {
	ctx, cancel := context.WithTimeout(j.lingering, idPatience)
	defer cancel()
	_ = j.cancel(ctx, j.turn.Task.ID, j.note, nil) // it is logged
}

// abandonIfFailed leaves a task that its owner has canceled to [bridge.canceled]. A
// replica does not count on that: the cancellation may go to another, whose server
// never had the task.
func (j *job) abandonIfFailed() {
	if t, err := j.agent.Task(j.lingering, j.turn.Task.ID); err != nil || t.State != provenance.Canceled {
		j.abandon()
	} else if j.Replica {
		ctx, cancel := context.WithTimeout(j.lingering, idPatience)
		defer cancel()
		_ = j.cancelAs(ctx, &t.Last().Delivery, t) // it is logged
	}
}

func (l *line) cancel(ctx context.Context, ours string, n note, metadata map[string]any) error {
	err := contain(func() error {
		return l.untilUp(ctx, func() error {
			if n.Task == "" && n.Message != "" {
				found, _, err := l.findTask(ctx, n.Context, n.Message)
				if n.Task = found.TaskID; err != nil {
					return err
				}
			}
			if n.Task == "" {
				return nil
			}
			err := l.cancelTask(ctx, n.Task, metadata)
			down, _ := errors.AsType[outage](err)
			if metadata != nil && err != nil && !down.unheard && !isAnswer(err) { // the binding or the server may not take it
				err = l.cancelTask(ctx, n.Task, nil)
			}
			return err
		})
	})
	if err != nil && !errors.Is(err, context.Canceled) {
		l.Log.Info("the A2A server has not canceled a task", "task", ours, "error", err)
	}
	return err
}

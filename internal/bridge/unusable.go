package bridge

import (
	"context"
	"errors"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// This file keeps a task that was accepted before its server became unusable.

var errUnusable = outage{errors.New("it gives no card, and turns every call away"), true}

// turnsAway reports whether an error may come from wrong settings, and not from the call.
func turnsAway(err error) bool {
	return errors.Is(err, a2a.ErrUnauthenticated) || errors.Is(err, a2a.ErrUnauthorized) || errors.Is(err, a2a.ErrMethodNotFound)
}

// isUnusable reports whether the server gives no card, and turns a harmless call away too.
func (b *bridge) isUnusable(ctx context.Context) bool {
	_, err := b.fetchCard(ctx)
	return err != nil && b.probe(ctx, b.server.Load()).state != ready
}

// ifUsable makes a call, unless the last has found the server unusable and it still is. That counts as an outage.
func (j *job) ifUsable(ctx context.Context, call func() error) error {
	if j.foundUnusable && j.isUnusable(ctx) {
		return errUnusable
	}
	err := call()
	j.foundUnusable = turnsAway(err) && j.isUnusable(ctx)
	if j.foundUnusable {
		j.Log.Info("a task waits until its A2A server is mended", "task", j.task, "error", err)
		return errUnusable
	}
	return err
}

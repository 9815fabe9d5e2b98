package client

import (
	"context"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
)

// This file is for an agent that gets an authorization elsewhere, and goes on without a message of the task's owner.

// AuthTasks returns the IDs of the tasks in which this agent has asked for authorization, and which have
// since had no message of their owners, and have neither ended nor asked for input.
func (c *Client) AuthTasks(ctx context.Context) (ids []string, err error) {
	for after := ""; ; after = ids[len(ids)-1] {
		page, err := call(asAgent(ctx), c, services.ListAuthTasks, &pb.ListAuthTasksRequest{After: after})
		if len(page.GetIds()) == 0 {
			return ids, err
		}
		ids = append(ids, page.GetIds()...)
	}
}

// ResumeTurn returns the means to go on with a turn that has ended, given its task as that stands and the
// owner's message. They work until ctx ends. Unlike a delivery, this keeps no other replica off the task.
func (c *Client) ResumeTurn(ctx context.Context, t *provenance.Task, message *Event) *Turn {
	turn := &Turn{Delivery: &message.Delivery, Number: message.Number, client: c, serving: asAgent(ctx)}
	turn.Task = t
	turn.marked.Store(true)
	return turn
}

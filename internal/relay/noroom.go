package relay

import (
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file words the refusals for lack of room. Each says who can make room, and whether waiting does.

func busyFor(wait time.Duration, format string, args ...any) *uai.Error {
	fault := uai.Errorf(uai.Busy, format, args...)
	fault.RetryAfter = wait
	return fault
}

func noRoomForMail(result store.Result) *uai.Error {
	const clearDead = `Have an operator make room with "gateway dead-letters replay" or "gateway dead-letters drop", since waiting does not help: `
	switch result {
	case store.ShareDead:
		return busyFor(uai.NeedsAction, clearDead+"the sender's dead letters fill its share of the receiver's mailbox.")
	case store.PoolDead:
		return busyFor(uai.NeedsAction, clearDead+"dead letters from the sender's gateway fill that gateway's part of the receiver's mailbox.")
	case store.ShareFull:
		return busyFor(0, "Try again once the receiver has taken some mail: the sender's waiting mail and dead letters fill its share of the receiver's mailbox.")
	case store.PoolFull:
		return busyFor(0, "Try again once the receiver has taken some mail: that from the sender's gateway fills that gateway's part of the receiver's mailbox.")
	case store.DiskFull:
		return busyFor(uai.NeedsAction, "Try again once an operator has freed space, or receivers have taken their mail: the gateway's disk is nearly full.")
	default:
		return busyFor(0, "Try again once the receiver has taken some mail: the receiver's mailbox is full.")
	}
}

func noRoomForTask(role task.Role, short *store.Shortage) *uai.Error {
	switch unread := short.Unread(); {
	case short.OfRemnants:
		return busyFor(time.Hour, "Try again in an hour, or have an operator raise limits.tasks_size or lower limits.task_retention: "+
			"what is kept of the contexts of the caller's earlier tasks with this agent has reached its limit, and expires with time.")
	case short.Growth > short.Limit:
		return uai.Errorf(uai.LimitExceeded, "Send less at once, or have an operator raise limits.tasks_size: the message is larger than the room for the tasks of one caller with one agent.")
	case role == task.ByAgent: // it could wait for days, and would hold up the tasks of others
		return uai.Errorf(uai.LimitExceeded, `End the task: its owner's tasks with this agent fill their room, until the owner reads their results or an operator runs "gateway tasks drop".`)
	case short.Wait > 0:
		wait := (short.Wait + time.Second - 1).Truncate(time.Second)
		return busyFor(wait, "Try again in %s, or have an operator raise limits.tasks_size: the caller's tasks with this agent fill their room, "+
			"and those that it has read are kept for resends until then.", wait)
	case unread > short.Open || unread+short.Growth > short.Limit:
		return busyFor(uai.NeedsAction, `Read the results of your finished tasks, or have an operator delete them with "gateway tasks drop", since waiting does not help: `+
			"the caller's tasks with this agent fill their room, and one is kept while its result is unread, or a webhook or a cancellation is undelivered.")
	default:
		return busyFor(0, `Try again once some have ended, cancel some, or have an operator run "gateway tasks cancel": the caller's open tasks with this agent fill their room.`)
	}
}

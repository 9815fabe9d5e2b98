package relay

import (
	"bytes"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file answers for the tasks that were deleted before their time, to make room.

// tombstone returns what is left of the task with an ID, or nil.
func (r *Relay) tombstone(id string) (*store.Remnant, *uai.Error) {
	left, err := r.Store.Remnant(store.TombstoneKey(id))
	if err != nil {
		return nil, storeUnavailable()
	}
	return left, nil
}

// checkNotEvicted refuses a late resend of the message that opened a task, which would run it again.
func (r *Relay) checkNotEvicted(id string) *uai.Error {
	left, fault := r.tombstone(id)
	if left == nil {
		return fault
	}
	return uai.Errorf(uai.Conflict, "Use a new message ID to ask again: this one opened the task %s, which ended at %s and was deleted to make room.",
		id, left.Ended.UTC().Format(time.RFC3339))
}

// wasOwnedBy reports whether an evicted task was an owner's.
func (r *Relay) wasOwnedBy(id string, owner task.Owner) (bool, *uai.Error) {
	left, fault := r.tombstone(id)
	return left != nil && bytes.Equal(left.Value, owner.Digest()), fault
}

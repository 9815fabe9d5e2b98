// Package history records what senders and receivers saw, and checks that against
// the gateway's promises.
package history

import (
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Kind is what an event says.
type Kind string

// The kinds of event. Those of a sender come once for each member of a group.
const (
	Sent      Kind = "sent"      // written before the envelope is posted
	Receipt   Kind = "receipt"   // of the Sent with the same Try
	Busy      Kind = "busy"      // in place of a receipt: it may be stored or not
	Refused   Kind = "refused"   // any other error, which the harness gives no cause for
	Delivered Kind = "delivered" // a handler has begun
	Acked     Kind = "acked"     // written before the handler returns nil
	Told      Kind = "told"      // the sender has a notice of a dead letter
	Dead      Kind = "dead"      // the operator lists a dead letter
	Status    Kind = "status"    // how a task stood in an answer to its owner
	Step      Kind = "step"      // an entry of a task's log
	Audited   Kind = "audited"   // how a task stood after its agent had time to answer
	Fault     Kind = "fault"     // for whoever reads the history; Why names it
)

// A Copy is an envelope as one receiver gets it.
type Copy struct {
	From uai.ID `json:"from,omitzero"`
	To   uai.ID `json:"to,omitzero"`
	ID   string `json:"id,omitzero"`
}

// An Event is one line of a history. Only what its kind needs is set.
type Event struct {
	Kind Kind   `json:"kind"`
	Time int64  `json:"time,omitzero"` // in Unix microseconds; no check reads it
	By   uai.ID `json:"by,omitzero"`   // the agent that saw it
	Copy

	Try       int64  `json:"try,omitzero"`    // rises with each envelope that a sender posts
	Digest    uint64 `json:"digest,omitzero"` // of the message and its parts
	Hops      uint64 `json:"hops,omitzero"`   // of the hop records, which are new for each stored copy
	Size      int    `json:"size,omitzero"`   // of the parts
	Group     bool   `json:"group,omitzero"`
	InTask    bool   `json:"in_task,omitzero"`
	Duplicate bool   `json:"duplicate,omitzero"`

	Task   string               `json:"task,omitzero"`
	Number uint64               `json:"number,omitzero"` // of the step, or of the task's last
	State  provenance.TaskState `json:"state,omitzero"`

	Why string `json:"why,omitzero"`
}

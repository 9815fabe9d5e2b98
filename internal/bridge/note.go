package bridge

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// A note is what the bridge keeps with a task. Gateways store it, so these names are
// a format.
type note struct {
	Task    a2a.TaskID `json:"task,omitempty"`
	Context string     `json:"context,omitempty"`

	// Message is noted while the server may have it, and Heard once it certainly has.
	Message string `json:"message,omitempty"`
	Heard   bool   `json:"heard,omitempty"`

	// Question is what Message answers. A server may show it for a while yet.
	Question question `json:"question,omitzero"`

	// Log says what the task's log has up to some event, so that a turn reads only the rest.
	Log *notedLedger `json:"log,omitzero"`

	// Asked is the question with which a turn has ended, if the next need not ask the server for it.
	// Unchecked says that a turn has done without that, so the server may have artifacts that the log lacks.
	Asked     question `json:"asked,omitzero"`
	Unchecked bool     `json:"unchecked,omitempty"`
}

// readNote gives an empty note for none, and for another program's.
func readNote(encoded []byte) (n note) {
	if json.Unmarshal(encoded, &n) != nil {
		return note{}
	}
	return n
}

// A question tells one interrupted status from the next.
type question struct {
	State   a2a.TaskState `json:"state,omitempty"`
	Time    time.Time     `json:"time,omitzero"`
	Message string        `json:"message,omitempty"` // a digest
}

func questionIn(s a2a.TaskStatus) question {
	q := question{State: s.State}
	if s.Timestamp != nil {
		q.Time = *s.Timestamp
	}
	if s.Message != nil {
		q.Message = digestOf(s.Message)
	}
	return q
}

// standsIn allows for servers that move a question to the history once it is answered.
func (q question) standsIn(s a2a.TaskStatus) bool {
	now := questionIn(s)
	return q.State != "" && now.State == q.State && now.Time.Equal(q.Time) && (now.Message == "" || now.Message == q.Message)
}

// messageID returns the server's name for an envelope of a task, which is the same
// each time and gives away neither ID.
func messageID(taskID, envelopeID string) string {
	b := sha256.Sum256(fmt.Appendf(nil, "bridge %q %q", taskID, envelopeID))
	b[6], b[8] = b[6]&0x0f|0x80, b[8]&0x3f|0x80 // a UUID of version 8
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

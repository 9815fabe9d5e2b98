package tasklog

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Note is what the bridge stores with a task at the gateway, for later turns and restarts. Its JSON is a stored format.
type Note struct {
	// These are the server's IDs.
	Task    string `json:"task,omitempty"`
	Context string `json:"context,omitempty"`

	// Message is the ID of the message that the server may have. Received says that it certainly has.
	Message  string `json:"message,omitempty"`
	Received bool   `json:"heard,omitempty"`

	// Question is what Message answers. A server may show it for a while yet.
	Question Question `json:"question,omitzero"`

	// Log says what the task's log has up to some event, so that a turn reads only the rest.
	Log *StoredSummary `json:"log,omitzero"`

	// Asked is the question with which a turn has ended, if it is stored so that the next turn need not fetch the task to
	// learn it. Unchecked says that a turn has skipped that fetch, so the server may have artifacts that the log lacks.
	Asked     Question `json:"asked,omitzero"`
	Unchecked bool     `json:"unchecked,omitempty"`

	// Watch is there once the server has asked for authorization, until the owner's next message.
	Watch WatchNote `json:"watch,omitzero"`
}

// A WatchNote is what a bridge needs to go on following a task whose turn has ended.
type WatchNote struct {
	Turn     uint64 `json:"turn"`     // the number of that turn's message in the log
	Question string `json:"question"` // the [ContentDigest] of the request for authorization
}

// ReadNote parses a task's note. It returns the zero Note if there is none, or if it is another program's.
func ReadNote(encoded []byte) (n Note) {
	if err := json.Unmarshal(encoded, &n); err != nil {
		return Note{}
	}
	return n
}

// A Question identifies a status in which a server waits for input or authorization.
type Question struct {
	State   a2a.TaskState `json:"state,omitempty"`
	Time    time.Time     `json:"time,omitzero"`
	Message string        `json:"message,omitempty"` // a digest
}

// QuestionIn returns the Question that identifies a status.
func QuestionIn(s a2aconv.Status) Question {
	q := Question{State: a2aconv.ToState(s.State), Time: s.Time}
	if s.Message != nil {
		q.Message = digestOf(s.Message)
	}
	return q
}

// StandsIn reports whether a status is still this question. It may have lost its message, which some servers move to the
// history once it is answered.
func (q Question) StandsIn(s a2aconv.Status) bool {
	now := QuestionIn(s)
	return q.State != "" && now.State == q.State && now.Time.Equal(q.Time) && (now.Message == "" || now.Message == q.Message)
}

// ContentDigest returns a digest of the parts of a status's message, or "" if it has none.
func ContentDigest(s a2aconv.Status) string {
	if s.Message == nil {
		return ""
	}
	return digestOf(&a2aconv.Message{Parts: s.Message.Parts})
}

// ReadLog builds the summary from a stored one, which may be nil, and the events from there up to last. So a turn
// costs the same however long its task has grown. The caller must hold no reply's memory.
func (w *Writer) ReadLog(ctx context.Context, known *StoredSummary, last uint64) error {
	known = cmp.Or(known, &StoredSummary{Events: 1}) // the first event is the owner's
	w.summary, w.Events, w.stored, w.UpToDate = known.restore(), last, last, true
	own := w.Turn.Number // the turn's own message is skipped: it may be large, and is not needed
	if err := w.recordEvents(ctx, known.Events, own-1); err != nil {
		return err
	}
	w.BeginTurn()
	return w.recordEvents(ctx, max(known.Events, own), last)
}

func (w *Writer) recordEvents(ctx context.Context, after, last uint64) error {
	if after >= last {
		return nil
	}
	err := w.LogReads.Do(ctx, func() error {
		return w.Agent.TaskEvents(ctx, w.Turn.Task.ID, after, last, func(e *client.Event) {
			if e.Message.Sender == w.Turn.Task.Agent {
				w.summary.record(&e.Envelope)
			}
		})
	})
	if err != nil {
		return errors.Join(client.ErrNotNow, err)
	}
	return nil
}

// Save stores a note with the log's summary. If the summary makes the note too large, the summary is left out and the next turn reads the log.
func (w *Writer) Save(ctx context.Context, n *Note) error {
	if err := w.flushMessages(ctx); err != nil {
		return err
	}
	n.Unchecked = w.Unchecked
	if w.UpToDate && w.Events > 1 {
		n.Log = w.summary.stored(w.Events)
	}
	err := w.storeNote(ctx, a2aconv.JSON(n))
	if errors.Is(err, uai.LimitExceeded) && n.Log != nil {
		n.Log = nil
		return w.storeNote(ctx, a2aconv.JSON(n))
	}
	return err
}

// SaveQuestion updates the note as a turn ends with a question. A request for authorization is always stored, so that
// its watch survives a restart. A request for input is stored only if that saves the next turn much work.
func (w *Writer) SaveQuestion(ctx context.Context, n *Note, s a2aconv.Status) error {
	const (
		cheapSnapshot = 8 << 10 // up to this size, the next turn may as well fetch the task to see its question
		cheapEvents   = 8       // reading so few events in the next turn costs less than writing the note
	)
	switch {
	case s.State == provenance.AuthRequired:
		if err := w.CheckLog(ctx); err != nil {
			return err
		}
		n.Watch = WatchNote{Turn: w.Turn.Number, Question: ContentDigest(s)}
	case w.summary.size > cheapSnapshot:
		n.Asked = QuestionIn(s)
	case w.Events <= cmp.Or(n.Log, new(StoredSummary)).Events+cheapEvents:
		return nil
	}
	if err := w.Save(ctx, n); !errors.Is(err, uai.LimitExceeded) {
		return err
	}
	return nil // the note before still holds
}

package dev

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/gateway"
	"github.com/uaigateway/uai-gateway/internal/encoding/readable"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// How many characters are shown of what a party says, and of the reason for a task that has not completed.
const maxSaidSize, maxReasonSize = 160, 1000

// A callLog writes a line for each message of a task's owner, and one for its outcome. One goroutine at a time may use it.
type callLog struct {
	journal *journal
	turns   map[string]*turn // by task, while its agent works on it

	registry   *uai.Registry // of the last message that had fields
	vocabulary *readable.Vocabulary
}

// A turn is a task from a message of its owner until it has ended or waits for the owner.
type turn struct {
	began   time.Time
	results string // the start of its artifacts
}

func (l *callLog) message(m gateway.TaskMessage) {
	t := l.turns[m.Task]
	if t == nil {
		t = &turn{began: m.Time}
		l.turns[m.Task] = t
	}
	if m.ByOwner && !m.State.Final() {
		skill := ""
		if m.Skill != "" {
			skill = " " + brief(m.Skill, maxSaidSize)
		}
		l.journal.printf("%s → %s [%s]%s%s", m.Owner, m.Agent, shortID(m.Task), skill, quote(l.fields(m)+" "+describe(m.Envelope.Parts), maxSaidSize))
		return
	}
	said, chunks := provenance.Split(m.Envelope.Parts)
	for _, chunk := range chunks {
		if !chunk.Append {
			t.results = ""
		}
		t.results = fmt.Sprintf("%.*s", 2*maxSaidSize, t.results+describe(chunk.Parts))
	}
	if !m.State.Settled() {
		return
	}
	delete(l.turns, m.Task)
	outcome := quote(cmp.Or(describe(said), reportedError(m.Envelope.Message)), maxReasonSize)
	if m.State == provenance.Completed {
		outcome = quote(cmp.Or(l.fields(m), t.results, describe(said)), maxSaidSize)
	}
	l.journal.printf("%s ← %s [%s] %s after %s%s", m.Owner, m.Agent, shortID(m.Task), m.State, m.Time.Sub(t.began).Round(time.Millisecond), outcome)
}

// fields returns a message's fields as JSON, or nothing if it has none.
func (l *callLog) fields(m gateway.TaskMessage) string {
	if parsed, err := uai.Parse(m.Envelope.Message); err != nil || len(m.Registry.Fields(parsed)) == 0 {
		return ""
	}
	if m.Registry != l.registry {
		l.registry, l.vocabulary = m.Registry, readable.NewVocabulary(m.Registry)
	}
	var form struct {
		Fields jsontext.Value `json:"fields"`
	}
	if text, err := l.vocabulary.JSON(m.Envelope.Message); err != nil || json.Unmarshal(text, &form) != nil {
		return ""
	}
	return string(form.Fields)
}

// shortID returns enough of a task's ID to tell it from the others in a log.
func shortID(id string) string { return fmt.Sprintf("%.8s", id) }

// quote returns the end of a line that shows a text, or nothing if there is no text.
func quote(text string, most int) string {
	text = brief(text, most)
	if text == "" {
		return ""
	}
	return ": " + text
}

// describe returns the start of some parts as text.
func describe(parts []provenance.Part) string {
	var text strings.Builder
	for i, p := range parts {
		if text.Len() > maxLineSize {
			break
		} else if i > 0 {
			text.WriteByte(' ')
		}
		if p.Kind == provenance.File {
			fmt.Fprintf(&text, "(%s)", cmp.Or(p.Filename, p.Type()))
		} else {
			fmt.Fprintf(&text, "%.*s", maxLineSize, p.Data)
		}
	}
	return text.String()
}

// reportedError returns the sentence of a UAI-1 error, and nothing for any other message.
func reportedError(message []byte) string {
	if m, err := uai.Parse(message); err == nil {
		if reported, _ := uai.ReadError(m); reported != nil {
			return reported.Revision
		}
	}
	return ""
}

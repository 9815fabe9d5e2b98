package dev

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/uaigateway/uai-gateway/internal/chans"
)

// maxLineSize bounds a line of the journal, in characters.
const maxLineSize = 2000

// A journal tells the user what happens, a line for each thing. It is safe for concurrent use.
type journal struct {
	write    func(line string)
	stopping <-chan struct{} // once it is closed, the records of its logger are left out
}

func (j *journal) printf(format string, args ...any) {
	j.write(time.Now().Format(time.TimeOnly) + "  " + brief(fmt.Sprintf(format, args...), maxLineSize))
}

// brief returns text as one line of at most so many characters.
func brief(text string, most int) string {
	words := strings.Join(strings.Fields(strings.ToValidUTF8(text, "?")), " ")
	if cut := fmt.Sprintf("%.*s", most, words); cut != words {
		return cut + "…"
	}
	return words
}

// logger returns a logger whose records become sentences of the journal. It takes warnings and errors, and of the rest
// only those that say that a fault has passed or an edit is in force.
func (j *journal) logger() *slog.Logger { return slog.New(sentences{journal: j}) }

type sentences struct {
	journal *journal
	attrs   []slog.Attr
}

func (sentences) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (s sentences) WithAttrs(attrs []slog.Attr) slog.Handler {
	return sentences{s.journal, slices.Concat(s.attrs, attrs)}
}

func (s sentences) WithGroup(string) slog.Handler { return s }

func (s sentences) Handle(_ context.Context, r slog.Record) error {
	var subject, details string
	for _, attr := range slices.AppendSeq(slices.Clone(s.attrs), r.Attrs) {
		switch value := attr.Value.String(); attr.Key {
		case "agent":
			subject = value + subject
		case "task":
			subject += " [" + shortID(value) + "]"
		case "error", "advice", "because":
			details += ": " + value
		}
	}
	isNews := strings.Contains(r.Message, "A2A server") || strings.HasSuffix(details, "a file has changed")
	if r.Level < slog.LevelWarn && !isNews || chans.Closed(s.journal.stopping) {
		return nil
	}
	if subject != "" {
		subject += ": "
	}
	s.journal.printf("%s%s%s", subject, r.Message, details)
	return nil
}

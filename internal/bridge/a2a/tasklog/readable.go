package tasklog

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/replies"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file passes on what a server says in the readable form of UAI-1. In a message, such a part becomes the agent's own
// UAI-1 message. In an artifact it stays as plain JSON, and the last one there becomes the message that completes the task.
// No part reaches the log under that media type, which callers trust to have been validated.

// A typedArtifact is the latest readable form among the server's artifacts.
type typedArtifact struct {
	id       string
	form     []byte
	isText   bool // it may be streamed in pieces
	tooLarge bool
}

// noteTyped remembers the last readable form in a chunk, and returns the chunk with each such part as plain JSON.
func (w *Writer) noteTyped(c provenance.Chunk) provenance.Chunk {
	w.plain.noteChunk(c)
	t := &w.typed
	if !c.Append && c.ID == t.id {
		*t = typedArtifact{}
	}
	for _, p := range c.Parts {
		if p.ReadableType() == "" || w.isEcho(p.Data) {
			continue
		}
		if p.URL != "" { // the bridge does not fetch it, and it has replaced any earlier form
			*t = typedArtifact{}
			continue
		}
		isText := p.Kind != provenance.JSON
		if !isText || !t.isText || c.ID != t.id {
			*t = typedArtifact{id: c.ID, isText: isText}
		}
		t.tooLarge = t.tooLarge || len(t.form)+len(p.Data) > replies.MaxUnreserved
		if !t.tooLarge {
			t.form = append(t.form, p.Data...)
		}
	}
	c.Parts = provenance.AsPlainJSON(c.Parts)
	return c
}

// takeReadable returns the agent's own message for the last readable form among the parts of a server's message, or nil
// for none, and the other parts.
func (w *Writer) takeReadable(ctx context.Context, state provenance.TaskState, parts []provenance.Part) (*uai.Message, []provenance.Part, error) {
	for i, p := range slices.Backward(parts) {
		if p.ReadableType() == "" || w.isEcho(p.Data) {
			continue
		}
		if p.URL != "" {
			return nil, provenance.AsPlainJSON(parts), nil
		}
		own, err := w.translate(ctx, state, p.Data)
		if err != nil {
			return nil, nil, err
		}
		if state == provenance.Working {
			w.LastForm = slices.Clone(p.Data)
		}
		return own, provenance.AsPlainJSON(slices.Concat(parts[:i], parts[i+1:])), nil
	}
	own, err := w.typedResult(ctx, state)
	return own, provenance.AsPlainJSON(parts), err
}

// typedResult returns the message that completes the task with the readable form in its artifacts, or nil.
func (w *Writer) typedResult(ctx context.Context, state provenance.TaskState) (*uai.Message, error) {
	switch {
	case state != provenance.Completed || w.typed.id == "":
		return nil, nil
	case w.typed.tooLarge:
		return nil, upstream.ReplyTooLarge(replies.MaxUnreserved)
	}
	form := lastValue(w.typed.form)
	if w.isEcho(form) { // which came in pieces
		return nil, nil
	}
	return w.translate(ctx, state, form)
}

// lastValue returns the last of several JSON values in a text. If that is cut or malformed, it returns the rest of the text from there.
func lastValue(text []byte) []byte {
	d := jsontext.NewDecoder(bytes.NewBuffer(text))
	for {
		rest := text[d.InputOffset():]
		if d.SkipValue() != nil || len(bytes.TrimSpace(text[d.InputOffset():])) == 0 {
			return rest
		}
	}
}

// isEcho reports whether a form names the task's owner as its sender. A server may repeat what it was sent, and that is not its answer.
func (w *Writer) isEcho(form []byte) bool {
	var head struct {
		Sender string `json:"sender"`
	}
	if json.Unmarshal(form, &head) != nil || head.Sender == "" {
		return false
	}
	return head.Sender == w.Turn.Origin.SenderName || head.Sender == strconv.FormatUint(uint64(w.Turn.Task.Owner), 10)
}

// translate returns the agent's message that a readable form describes, with an act that gives the state.
func (w *Writer) translate(ctx context.Context, state provenance.TaskState, form []byte) (*uai.Message, error) {
	task, owner := w.Turn.Task, w.Turn.Origin.SenderName
	m, err := w.Agent.Compose(ctx, form, w.Turn.Message.Reply(task.Agent, acts[state][0]), owner)
	if refusal, isRefusal := errors.AsType[*uai.Error](err); isRefusal && refusal.Class != uai.NotAuthorized && refusal.Class != uai.Busy {
		const advice = "Ask again, or tell the operator: the gateway refuses the typed answer of the agent's server. "
		if len(w.Turn.Envelope.Hops) <= 1 {
			return nil, &upstream.Failure{Advice: advice + refusal.Revision}
		}
		// The owner is behind a peer, and the revision may name labels that are not shared with that. The
		// cause is not wrapped, or the job would tell the owner of it in place of the advice.
		return nil, &upstream.Failure{Advice: advice + "The log of the agent's bridge says why.", Cause: errors.New(refusal.Revision)}
	} else if err != nil {
		return nil, err
	}
	if m.Sender != task.Agent || m.Receiver != task.Owner {
		return nil, &upstream.Failure{Advice: "Tell the operator: the typed answer of the agent's server names another sender or receiver than the task has."}
	}
	if !slices.Contains(acts[state], m.Act) {
		m.Act = acts[state][0]
	}
	return m, nil
}

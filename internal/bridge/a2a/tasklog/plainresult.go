package tasklog

import (
	"bytes"
	"context"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/replies"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A model's structured output is a JSON object as text or data, and few frameworks can give that a media type. So where
// a skill gives fields and the server has marked none, such an object is taken for them. The task would otherwise fail.

const jsonSpace = " \t\r\n"

// A plainObject is what a message or an artifact has of JSON. That may be malformed.
type plainObject struct {
	text, data []byte // its parts of each kind, joined
	isProse    bool   // its text begins with neither a brace nor a backtick, and is not kept
	inFile     bool   // it has JSON that the bridge does not read
	tooLarge   bool
}

func (o *plainObject) add(parts []provenance.Part) {
	for _, p := range parts {
		switch {
		case p.ReadableType() != "" || p.Kind == provenance.File && p.Type() == "application/json":
			o.inFile = true
		case p.Kind == provenance.JSON:
			o.keep(&o.data, p.Data)
		case p.Kind == provenance.Text && len(o.text) > 0:
			o.keep(&o.text, p.Data)
		case p.Kind == provenance.Text && !o.isProse:
			start := bytes.TrimLeft(p.Data, jsonSpace)
			o.isProse = len(start) > 0 && start[0] != '{' && start[0] != '`'
			if !o.isProse {
				o.keep(&o.text, start)
			}
		}
	}
}

func (o *plainObject) keep(to *[]byte, more []byte) {
	o.tooLarge = o.tooLarge || len(o.text)+len(o.data)+len(more) > replies.MaxUnreserved
	if !o.tooLarge {
		*to = append(*to, more...)
	}
}

// content returns the data and the text, without a Markdown fence around that. It leaves out a text that begins no object.
func (o *plainObject) content() []byte {
	text := o.text
	if inner, isFenced := bytes.CutPrefix(text, []byte("```")); isFenced {
		inner = bytes.TrimLeft(inner, "jsonJSON"+jsonSpace)
		text = bytes.TrimSuffix(bytes.TrimRight(inner, jsonSpace), []byte("```"))
	}
	if !bytes.HasPrefix(text, []byte("{")) {
		return o.data
	}
	return slices.Concat(o.data, text)
}

// form returns the readable form that the object stands for, or nil if there is none. An object that has "fields" is one
// already. Malformed JSON stays as it is, for its translation to say what is wrong: in a wrapping it could be well-formed.
func (o *plainObject) form() ([]byte, error) {
	var members struct {
		Fields jsontext.Value `json:"fields"`
	}
	content := o.content()
	isObject := json.Unmarshal(content, &members) == nil
	switch {
	case o.tooLarge:
		return nil, upstream.ReplyTooLarge(replies.MaxUnreserved)
	case o.inFile || len(content) == 0:
		return nil, nil
	case !isObject || members.Fields.Kind() == '{':
		return content, nil
	default:
		return slices.Concat([]byte(`{"fields":`), content, []byte("}")), nil
	}
}

// A lastArtifact is the last of a task's artifacts that has content. That is by the order in which they began, and
// not by their latest chunks, so that a stream and a snapshot agree.
type lastArtifact struct {
	plainObject
	id      string
	earlier map[uint64]bool // the digests of the other IDs
}

func (a *lastArtifact) noteChunk(c provenance.Chunk) {
	isOther := c.ID != a.id
	if IsBlank(c.Parts) || isOther && a.earlier[digest([]byte(c.ID))] {
		return
	}
	if isOther && a.id != "" {
		if a.earlier == nil {
			a.earlier = map[uint64]bool{}
		}
		a.earlier[digest([]byte(a.id))] = true
	}
	if isOther || !c.Append {
		a.id, a.plainObject = c.ID, plainObject{}
	}
	a.add(c.Parts)
}

// plainResult returns the agent's message for the parts of a task's final message, or nil. Only if those have no JSON is it
// made of the last artifact, which may be a draft and so must not stand in for a faulty answer.
func (w *Writer) plainResult(ctx context.Context, parts []provenance.Part) (*uai.Message, error) {
	var said plainObject
	said.add(slices.DeleteFunc(slices.Clone(parts), func(p provenance.Part) bool { return w.isEcho(p.Data) }))
	form, err := said.form()
	if form == nil && err == nil && !said.inFile {
		form, err = w.plain.form()
	}
	if form == nil || w.isEcho(form) {
		return nil, err
	}
	return w.translate(ctx, provenance.Completed, form)
}

// seemsToGiveFields reports whether the task's skill gives fields. A task that is older than the card has no skill, and then all must.
func (w *Writer) seemsToGiveFields() bool {
	if w.Listed == nil {
		return false
	}
	if skill := w.Listed.Skill(w.Turn.Task.Skill); skill != nil {
		return len(skill.Gives) > 0
	}
	givesNone := func(s capability.Skill) bool { return len(s.Gives) == 0 }
	return w.Turn.Task.Skill == "" && len(w.Listed.Skills) > 0 && !slices.ContainsFunc(w.Listed.Skills, givesNone)
}

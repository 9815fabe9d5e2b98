package tasklog

import (
	"bytes"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/replies"
	"github.com/uaigateway/uai-gateway/provenance"
)

// A model's structured output is a JSON object as text or data, and few frameworks can give that a media type. So where
// a skill gives fields and the server has marked none, such an object is taken for them. The task would otherwise fail.

// A plainObject is the content of a message or an artifact, for as long as that could be one JSON object.
type plainObject struct {
	artifact string
	content  []byte
	isOther  bool
}

// noteChunk makes the object that of the chunk's artifact, unless the chunk has no content.
func (o *plainObject) noteChunk(c provenance.Chunk) {
	if IsBlank(c.Parts) {
		return
	}
	if !c.Append || c.ID != o.artifact {
		*o = plainObject{artifact: c.ID}
	}
	o.add(c.Parts)
}

func (o *plainObject) add(parts []provenance.Part) {
	for i := 0; i < len(parts) && !o.isOther; i++ {
		data := parts[i].Data
		if len(o.content) == 0 {
			data = bytes.TrimLeft(data, " \t\r\n")
		}
		beginsOtherwise := len(o.content) == 0 && len(data) > 0 && data[0] != '{'
		isPlain := parts[i].Kind != provenance.File && parts[i].ReadableType() == ""
		if !isPlain || beginsOtherwise || len(o.content)+len(data) > replies.MaxUnreserved {
			o.content, o.isOther = nil, true
		} else {
			o.content = append(o.content, data...)
		}
	}
}

// form returns the readable form that the object stands for, or nil if it is no object. It is one already if it has "fields".
func (o *plainObject) form() []byte {
	var members map[string]jsontext.Value
	switch {
	case json.Unmarshal(o.content, &members) != nil:
		return nil
	case members["fields"].Kind() == '{':
		return o.content
	}
	return slices.Concat([]byte(`{"fields":`), o.content, []byte("}"))
}

// plainResult returns the readable form for the parts of a task's final message, or else for its last artifact, or nil.
func (w *Writer) plainResult(parts []provenance.Part) []byte {
	var said plainObject
	said.add(parts)
	for _, form := range [][]byte{said.form(), w.plain.form()} {
		if form != nil && !w.isEcho(form) {
			return form
		}
	}
	return nil
}

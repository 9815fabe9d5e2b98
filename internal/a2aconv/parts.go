// Package a2aconv converts between envelopes and A2A's messages, for the gateway's
// A2A server and for the bridge. It changes no value on the way.
package a2aconv

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/provenance"
)

// Value reads JSON that is known to be valid, and keeps its numbers as they are
// written.
func Value(encoded []byte) (v any) {
	d := json.NewDecoder(bytes.NewReader(encoded))
	d.UseNumber()
	_ = d.Decode(&v) // nothing gives nil
	return v
}

// Object is [Value] for metadata.
func Object(encoded []byte) map[string]any {
	object, _ := Value(encoded).(map[string]any)
	return object
}

// JSON writes a value that was read from JSON.
func JSON(v any) []byte {
	var out bytes.Buffer
	e := json.NewEncoder(&out)
	e.SetEscapeHTML(false)
	_ = e.Encode(v) //nolint:errchkjson // it was JSON before
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// Metadata is [JSON] for metadata, of which none gives nil.
func Metadata(object map[string]any) []byte {
	if len(object) == 0 {
		return nil
	}
	return JSON(object)
}

// FromParts returns the SDK's parts as an envelope has them, and fails on a part that has no content.
func FromParts(parts a2a.ContentParts) ([]provenance.Part, error) {
	out := make([]provenance.Part, len(parts))
	for i, p := range parts {
		if p == nil || p.Content == nil {
			return nil, fmt.Errorf("part %d needs text, raw, url or data", i+1)
		}
		out[i] = provenance.Part{Filename: p.Filename, MediaType: p.MediaType, Metadata: Metadata(p.Metadata)}
		switch content := p.Content.(type) {
		case a2a.Text:
			out[i].Kind, out[i].Data = provenance.Text, []byte(content)
		case a2a.Data:
			out[i].Kind, out[i].Data = provenance.JSON, JSON(content.Value)
		case a2a.URL:
			out[i].URL = string(content)
		case a2a.Raw:
			out[i].Data = content
		}
	}
	return out, nil
}

// FromMessage returns the envelope of an A2A message, without its task. If it has
// a UAI-1 part, that is the envelope's message, and otherwise there is none.
func FromMessage(m *a2a.Message) (e provenance.Envelope, err error) {
	parts, err := FromParts(m.Parts)
	e = provenance.Envelope{ID: m.ID, Metadata: Metadata(m.Metadata), Extensions: m.Extensions}
	for _, p := range parts {
		switch {
		case !IsUAI(p.MediaType):
			e.Parts = append(e.Parts, p)
		case e.Message != nil || p.Kind == provenance.JSON || len(p.Data) == 0:
			return e, errors.New("a message has at most one UAI-1 part, which is text or raw and not empty")
		default:
			e.Message = p.Data
		}
	}
	return e, err
}

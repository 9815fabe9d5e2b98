package provenance

import (
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/uai"
)

// ReadablePart returns a part that holds a UAI-1 message in the readable form. Sent in an envelope without
// a message, it has the gateway write that.
func ReadablePart(form []byte) Part {
	return Part{Kind: JSON, MediaType: uai.ReadableMediaType, Data: form}
}

// ReadableType returns the part's media type, with any parameters, if that is the readable form's, and otherwise "". In A2A 0.3 a
// data part has no media type, so the member "mimeType" or "mediaType" of its metadata counts too.
func (p *Part) ReadableType() string {
	if IsReadable(p.MediaType) {
		return p.MediaType
	}
	if len(p.Metadata) == 0 {
		return ""
	}
	var labels struct {
		MimeType  jsontext.Value `json:"mimeType"`
		MediaType jsontext.Value `json:"mediaType"`
	}
	_ = json.Unmarshal(p.Metadata, &labels) // what is no object has no such member
	for _, label := range []jsontext.Value{labels.MimeType, labels.MediaType} {
		if text, err := jsontext.AppendUnquote(nil, label); err == nil && IsReadable(string(text)) {
			return string(text)
		}
	}
	return ""
}

// IsReadable reports whether a media type is that of the readable form.
func IsReadable(mediaType string) bool {
	name, _, _ := strings.Cut(mediaType, ";")
	return strings.EqualFold(strings.TrimSpace(name), uai.ReadableMediaType)
}

// AsPlainJSON returns the parts with none that claims to be in the readable form, for parts that no gateway has validated as that.
func AsPlainJSON(parts []Part) []Part {
	isReadable := func(p Part) bool { return p.ReadableType() != "" }
	if !slices.ContainsFunc(parts, isReadable) {
		return parts
	}
	parts = slices.Clone(parts)
	for i := range parts {
		if p := &parts[i]; isReadable(*p) {
			var members map[string]jsontext.Value
			_ = json.Unmarshal(p.Metadata, &members) // it is an object, or nothing
			delete(members, "mimeType")
			delete(members, "mediaType")
			p.MediaType, p.Metadata = "application/json", nil
			if len(members) > 0 {
				p.Metadata, _ = json.Marshal(members, json.Deterministic(true)) // they were just read
			}
		}
	}
	return parts
}

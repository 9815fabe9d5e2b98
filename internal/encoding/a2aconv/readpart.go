package a2aconv

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// Parts reads a list of parts.
func (r *Reader) Parts(f *Field) []provenance.Part {
	written := f.FullList()
	parts := make([]provenance.Part, len(written))
	for i, part := range written {
		parts[i] = r.part(part)
	}
	return parts
}

// part tells a part's kind by its content. If the part also states a kind, the two must agree.
func (r *Reader) part(f *Field) provenance.Part {
	if f.Kind() == '"' {
		return provenance.TextPart(string(r.text(f, "")))
	}
	if root := f.Get("root"); root.Kind() == '{' { // as pydantic has the part of a2a-python
		f = root
	}
	file := f.Get("file")
	p := provenance.Part{
		Filename:  cmp.Or(f.GetOr("filename", "name").Text(), file.GetOr("name", "filename").Text()),
		MediaType: MediaType(cmp.Or(f.GetOr("mediaType", "mimeType").Text(), file.GetOr("mimeType", "mediaType").Text())),
		Metadata:  f.Get("metadata").Metadata(),
	}
	text, data := f.Get("text"), f.Get("data")
	raw, address := f.Get("raw", "bytes"), f.Get("url", "uri")
	fileBytes, fileAddress := file.Get("bytes", "fileWithBytes", "data"), file.Get("uri", "fileWithUri", "url")
	kind := f.GetOr("kind", "type")
	switch content := contentOf(f, kind, text, data, raw, fileBytes, address, fileAddress); content {
	case text:
		p.Kind, p.Data = provenance.Text, r.text(text, p.MediaType)
	case data:
		r.data(data, kind, &p)
	case raw, fileBytes:
		p.Data = r.file(content)
	case address, fileAddress:
		p.URL = r.url(content)
	}
	if named, known := partKinds[strings.ToLower(kind.Text())]; known && named != p.Kind {
		kind.Fail("must be that of the part's content")
	}
	return p
}

var partKinds = map[string]provenance.PartKind{"text": provenance.Text, "data": provenance.JSON, "file": provenance.File}

// contentOf returns the one content of a part, or nil after a fault. Some writers add the
// other members as null or empty, and some leave out a content that is empty.
func contentOf(part, kind, text, data *Field, ofFile ...*Field) *Field {
	given := slices.DeleteFunc(append([]*Field{text, data}, ofFile...), func(f *Field) bool { return !f.Given() })
	switch filled := slices.DeleteFunc(slices.Clone(given), (*Field).IsEmpty); {
	case len(filled) > 1:
		part.Fail("must have one content, and has both %.40s and %.40s", filled[0].name, filled[1].name)
		return nil
	case len(filled) == 1:
		return filled[0]
	case len(given) == 1:
		return given[0]
	}
	switch kind := strings.ToLower(kind.Text()); {
	case kind != "data" && text.Given(), kind == "text" && hasOnly(part, "kind", "type", "metadata", "text"):
		return text
	case data.raw != nil && (kind == "data" || kind == ""):
		return data
	}
	part.Fail("must have one of text, data, raw, url and file")
	return nil
}

func hasOnly(f *Field, names ...string) bool {
	for member := range f.Members() {
		if member.Given() && !member.IsNamed(names...) {
			return false
		}
	}
	return true
}

// JavaScript cuts a text by its UTF-16 code units, so a character can be split between two chunks.
var (
	endsWithHalf   = regexp.MustCompile(`(?i)^\\ud[89ab][0-9a-f]{2}"$`)
	beginsWithHalf = regexp.MustCompile(`(?i)^"\\ud[c-f][0-9a-f]{2}`)
)

// text reads a part's text. A character that is split between two parts goes whole into the second.
func (r *Reader) text(f *Field, mediaType string) []byte {
	half := r.half
	r.half = nil
	text, whole := f.unquote()
	switch {
	case whole:
		return r.Lifted.text(text)
	case IsUAI(mediaType) || provenance.IsReadable(mediaType):
		f.Fail("must be valid Unicode")
		return nil
	}
	const escape = len(`\ud800`)
	quoted := []byte(f.raw)
	if half != nil && beginsWithHalf.Match(quoted[:min(len(quoted), 1+escape)]) {
		quoted = slices.Concat(quoted[:1], half, quoted[1:])
	}
	if end := len(quoted) - 1 - escape; end > 0 && endsWithHalf.Match(quoted[end:]) && !endsInEscape(quoted[:end]) {
		r.half, quoted = bytes.Clone(quoted[end:end+escape]), slices.Concat(quoted[:end], []byte(`"`))
	}
	text, _ = unquote(quoted)
	return bytes.Clone(text)
}

// endsInEscape reports whether a piece of a JSON string ends with a backslash that escapes what follows.
func endsInEscape(piece []byte) bool { return (len(piece)-len(bytes.TrimRight(piece, `\`)))%2 == 1 }

func (r *Reader) data(f, kind *Field, p *provenance.Part) {
	p.Kind = provenance.JSON
	if r.LegacyProto && !kind.Given() && f.Kind() == '{' && hasOnly(f, "data") && f.Get("data").Kind() == '{' { // protobuf gives no kind
		f = f.Get("data")
	}
	metadata := Object(p.Metadata)
	if r.Legacy && metadata[WrappedKey] == true {
		if f.Kind() != '{' || f.Get("value").raw == nil || !hasOnly(f, "value") {
			f.Fail(`must have "value" alone, since the part's metadata has %s`, WrappedKey)
			return
		}
		delete(metadata, WrappedKey)
		f, p.Metadata = f.Get("value"), Metadata(metadata)
	}
	p.Data = f.JSON()
}

// file reads a file's bytes. In the protobuf of 0.3, some SDKs encode them in base64 twice. Unless
// FilesTwice says so, it refuses bytes there that look like base64.
func (r *Reader) file(f *Field) []byte {
	const byChance = 8 // a shorter text may well pass for base64
	data := r.Lifted.file(f.Bytes())
	if !r.LegacyProto || !f.IsNamed("fileWithBytes") || bytes.ContainsAny(data, "\r\n") {
		return data
	}
	inner, err := base64.StdEncoding.AppendDecode(nil, data)
	switch {
	case err == nil && r.FilesTwice:
		return inner
	case err == nil && len(data) > byChance:
		f.Fail("may be in base64 once or twice, since the SDKs of A2A 0.3 differ: use JSON-RPC, or give the file by URL")
	}
	return data
}

func (r *Reader) url(f *Field) string {
	text := f.ID()
	parsed, err := url.Parse(text)
	switch {
	case err != nil || text == "":
		f.Fail("must be a URL")
	case !parsed.IsAbs() && r.Base != nil:
		return r.Base.ResolveReference(parsed).String()
	}
	return text
}

// IsUAI reports whether a media type is that of a UAI-1 message.
func IsUAI(mediaType string) bool {
	name, _, _ := strings.Cut(mediaType, ";")
	return strings.EqualFold(strings.TrimSpace(name), uai.MediaType)
}

// modeWords are what A2A's samples, and so many programs, write in place of media types.
var modeWords = map[string]string{
	"text": "text/plain", "markdown": "text/markdown", "data": "application/json", "json": "application/json",
	"image": "image/*", "audio": "audio/*", "video": "video/*",
}

// Mode returns the media type or range that an input or output mode means. It returns */* for a mode that it cannot read.
func Mode(written string) string {
	if provenance.IsMediaType(written) {
		return written
	}
	name, _, _ := strings.Cut(written, ";")
	name = strings.TrimSpace(name)
	if provenance.IsMediaType(name) {
		return name
	}
	if meant, isWord := modeWords[strings.ToLower(name)]; isWord {
		return meant
	}
	return "*/*"
}

// MediaType returns the media type that a part means, or none if that is no single type.
// It leaves the media type of a UAI-1 message as it is, right or wrong.
func MediaType(written string) string {
	if written == "" || IsUAI(written) || provenance.IsReadable(written) {
		return written
	}
	meant := Mode(written)
	if name, _, _ := strings.Cut(meant, ";"); strings.Contains(name, "*") {
		return ""
	}
	return meant
}

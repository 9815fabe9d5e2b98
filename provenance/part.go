package provenance

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"mime"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// A Part is text, JSON or a file, given as Data or, for a file, by URL.
type Part struct {
	Kind      PartKind
	MediaType string
	Filename  string // the sender's word: never use it as a path
	Data      []byte
	URL       string
	Metadata  []byte // a JSON object, or nil

	// Artifact is the result of a task that the part belongs to. Without one, the
	// part is something that its sender says.
	Artifact *Artifact
}

// A PartKind says how to read a part's data.
type PartKind uint8

// The kinds of part.
const (
	File PartKind = iota
	Text
	JSON
)

// TextPart returns a part of plain text.
func TextPart(text string) Part { return Part{Kind: Text, Data: []byte(text)} }

// JSONPart returns a part that holds one JSON value.
func JSONPart(json []byte) Part { return Part{Kind: JSON, Data: json} }

// Type returns the part's media type, or else the one that its kind implies.
func (p *Part) Type() string {
	return cmp.Or(p.MediaType, map[PartKind]string{Text: "text/plain", JSON: "application/json"}[p.Kind], "application/octet-stream")
}

// An Artifact is a result of a task. Its parts in one envelope are a chunk, which
// the first of them describes. [Split] says how several chunks can share an envelope.
type Artifact struct {
	ID          string // unique within its task
	Name        string
	Description string
	Metadata    []byte // a JSON object, or nil
	Extensions  []string

	Append bool // the chunk adds to the artifact, and does not replace it
	Last   bool // no more chunks follow
}

// Of returns the parts as one chunk of the artifact. A chunk that appends needs no parts, and then carries only the
// artifact's fields, such as Last.
func (a Artifact) Of(parts ...Part) []Part {
	if len(parts) == 0 && a.Append {
		return []Part{{MediaType: NoContent, Artifact: &a}}
	}
	chunk := make([]Part, len(parts))
	for i, p := range parts {
		p.Artifact = &a
		if i > 0 {
			p.Artifact = &Artifact{ID: a.ID}
		}
		chunk[i] = p
	}
	return chunk
}

func (p *Part) size() int {
	size := len(p.MediaType) + len(p.Filename) + len(p.Data) + len(p.URL) + len(p.Metadata)
	if a := p.Artifact; a != nil {
		size += len(a.ID) + len(a.Name) + len(a.Description) + len(a.Metadata) + sizeOf(a.Extensions)
	}
	return size
}

func (p Part) oversized() bool {
	if a := p.Artifact; a != nil && (len(a.ID) > maxName || len(a.Name) > maxName || len(a.Metadata) > maxMetadata || tooLong(a.Extensions)) {
		return true
	}
	return len(p.MediaType) > maxName || len(p.Filename) > maxName || len(p.URL) > maxURL || len(p.Metadata) > maxMetadata
}

func (p *Part) fault() (revision string) {
	switch a := cmp.Or(p.Artifact, &Artifact{ID: "none"}); {
	case !isText(p.MediaType, p.Filename, p.URL, a.ID, a.Name, a.Description) || !isText(a.Extensions...):
		return "write the media type, URL and names in UTF-8"
	case p.MediaType != "" && !isConcrete(p.MediaType):
		return "write the media type as type/subtype, without a *"
	case p.URL != "" && (len(p.Data) > 0 || p.Kind != File):
		return "give data, or the URL of a file, not both"
	case p.URL != "" && !isAbsoluteURL(p.URL):
		return "give an absolute URL"
	case p.Kind > JSON:
		return "give the kind as file, text or JSON"
	case p.Kind == Text && !utf8.Valid(p.Data):
		return "write the text in UTF-8"
	case p.Kind == JSON && !IsJSON(p.Data):
		return "write one JSON value, in UTF-8, with no key twice and nested at most 100 deep"
	case !IsMetadata(p.Metadata) || !IsMetadata(a.Metadata):
		return "write the metadata as a JSON object, nested at most 100 deep"
	case a.ID == "":
		return "give the artifact an ID"
	}
	return ""
}

// IsMetadata reports whether json is an object that is nested at most 100 deep, or empty.
func IsMetadata(json jsontext.Value) bool {
	return len(json) == 0 || json.Kind() == '{' && IsJSON(json)
}

// IsJSON reports whether json is one value that a part can have: in UTF-8, with no key twice,
// and nested at most 100 deep. Readers of what holds the value would refuse a deeper one.
func IsJSON(json []byte) bool {
	d := jsontext.NewDecoder(bytes.NewBuffer(json))
	for {
		if _, err := d.ReadToken(); err != nil || d.StackDepth() > maxNesting {
			return false
		} else if d.StackDepth() == 0 {
			_, err = d.ReadToken()
			return errors.Is(err, io.EOF)
		}
	}
}

// IsMediaType reports whether text is of the form type/subtype, with any parameters.
func IsMediaType(text string) bool {
	name, _, err := mime.ParseMediaType(text)
	return err == nil && strings.Contains(name, "/")
}

func isConcrete(mediaType string) bool {
	name, _, _ := strings.Cut(mediaType, ";")
	return IsMediaType(mediaType) && !strings.Contains(name, "*")
}

func isAbsoluteURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.IsAbs()
}

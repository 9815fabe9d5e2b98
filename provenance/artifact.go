package provenance

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// NoContent is the media type of a part that has no data, and is there only to carry a chunk
// without parts: one that ends its artifact, for example. [Artifact.Of] adds it, and [Split] takes it out.
const NoContent = "application/x-uai-no-content"

// A Chunk is an artifact with some or all of its parts.
type Chunk struct {
	Artifact
	Parts []Part
}

// Split returns the parts that belong to no artifact, and the chunks of the rest in the order of their first parts.
// An artifact's parts are one chunk, except that a part which [Artifact.IsContinuedBy] allows begins the next.
func Split(parts []Part) (said []Part, chunks []Chunk) {
	type positions struct{ first, latest int } // of an artifact's chunks
	index := map[string]positions{}
	for _, p := range parts {
		if p.Artifact == nil {
			said = append(said, p)
			continue
		}
		at, known := index[p.Artifact.ID]
		if !known {
			at.first = len(chunks)
		}
		if !known || chunks[at.first].IsContinuedBy(p.Artifact) {
			at.latest = len(chunks)
			index[p.Artifact.ID], chunks = at, append(chunks, Chunk{Artifact: *p.Artifact})
		}
		if p.MediaType != NoContent || len(p.Data) > 0 || p.URL != "" {
			chunks[at.latest].Parts = append(chunks[at.latest].Parts, p)
		}
	}
	return said, chunks
}

// IsContinuedBy reports whether a later chunk can share an envelope in which this is its artifact's first. It must only
// append, and say nothing new of the artifact. So a reader that takes the two for one chunk gets the same result.
func (a *Artifact) IsContinuedBy(next *Artifact) bool {
	return next.ID == a.ID && next.Append && !next.Last && !a.Last &&
		(next.Name == "" || next.Name == a.Name) &&
		(next.Description == "" || next.Description == a.Description) &&
		(len(next.Metadata) == 0 || bytes.Equal(next.Metadata, a.Metadata)) &&
		(len(next.Extensions) == 0 || slices.Equal(next.Extensions, a.Extensions))
}

// Assemble puts chunks together, in order, into whole artifacts, as an [Assembly] does for each.
func Assemble(chunks []Chunk) (artifacts []Chunk) {
	byID := map[string]*Assembly{}
	var inOrder []*Assembly
	for _, c := range chunks {
		if byID[c.ID] == nil {
			byID[c.ID] = new(Assembly)
			inOrder = append(inOrder, byID[c.ID])
		}
		byID[c.ID].Add(c)
	}
	for _, a := range inOrder {
		artifacts = append(artifacts, a.Whole())
	}
	return artifacts
}

// An Assembly puts one artifact together from its chunks. A chunk that appends adds its parts, its
// extensions and the members of its metadata, and a name or a description in it replaces the one
// before. Any other chunk replaces all. The zero value is ready for use.
type Assembly struct {
	whole Chunk

	// metadata is nil until a second chunk has some.
	metadata   map[string]jsontext.Value
	extensions map[string]bool
}

// Add takes the next chunk.
func (a *Assembly) Add(next Chunk) {
	if !next.Append {
		*a = Assembly{}
	}
	c := &a.whole
	c.ID, c.Last, c.Parts = next.ID, next.Last, append(c.Parts, next.Parts...)
	c.Name, c.Description = cmp.Or(next.Name, c.Name), cmp.Or(next.Description, c.Description)
	if len(next.Metadata) > 0 {
		a.addMetadata(next.Metadata)
	}
	for _, uri := range next.Extensions {
		a.addExtension(uri)
	}
}

func (a *Assembly) addMetadata(object []byte) {
	if a.whole.Metadata == nil {
		a.whole.Metadata = object
		return
	}
	if a.metadata == nil {
		_ = json.Unmarshal(a.whole.Metadata, &a.metadata) // the envelope's check has found it to be an object
	}
	_ = json.Unmarshal(object, &a.metadata)
}

func (a *Assembly) addExtension(uri string) {
	if a.extensions == nil {
		a.extensions = map[string]bool{}
	}
	if !a.extensions[uri] {
		a.extensions[uri], a.whole.Extensions = true, append(a.whole.Extensions, uri)
	}
}

// Whole returns the artifact as it stands.
func (a *Assembly) Whole() Chunk {
	whole := a.whole
	if len(a.metadata) > 0 {
		whole.Metadata, _ = json.Marshal(a.metadata, json.Deterministic(true)) // it was JSON before
	}
	return whole
}

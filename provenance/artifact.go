package provenance

import "cmp"

// A Chunk is an artifact with some or all of its parts.
type Chunk struct {
	Artifact
	Parts []Part
}

// Split returns the parts that belong to no artifact, and the chunks of the rest in
// the order of their first parts.
func Split(parts []Part) (said []Part, chunks []Chunk) {
	index := map[string]int{}
	for _, p := range parts {
		if p.Artifact == nil {
			said = append(said, p)
			continue
		}
		i, known := index[p.Artifact.ID]
		if !known {
			i, index[p.Artifact.ID], chunks = len(chunks), len(chunks), append(chunks, Chunk{Artifact: *p.Artifact})
		}
		chunks[i].Parts = append(chunks[i].Parts, p)
	}
	return said, chunks
}

// Assemble puts chunks together, in order, into whole artifacts. What a later
// chunk says of its artifact's name, description, metadata or extensions replaces
// what an earlier one said.
func Assemble(chunks []Chunk) (artifacts []Chunk) {
	index := map[string]int{}
	for _, c := range chunks {
		i, known := index[c.ID]
		if !known {
			i, index[c.ID], artifacts = len(artifacts), len(artifacts), append(artifacts, Chunk{})
		}
		artifacts[i].Add(c)
	}
	return artifacts
}

// Add is one step of [Assemble]: it puts the next chunk of an artifact to what there is of it so far.
func (c *Chunk) Add(next Chunk) {
	if !next.Append {
		*c = Chunk{}
	}
	c.ID, c.Last, c.Parts = next.ID, next.Last, append(c.Parts, next.Parts...)
	c.Name, c.Description = cmp.Or(next.Name, c.Name), cmp.Or(next.Description, c.Description)
	if len(next.Metadata) > 0 {
		c.Metadata = next.Metadata
	}
	if len(next.Extensions) > 0 {
		c.Extensions = next.Extensions
	}
}

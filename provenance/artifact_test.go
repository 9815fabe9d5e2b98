package provenance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/provenance"
)

func assemble(t *testing.T, envelopes ...[]provenance.Part) provenance.Chunk {
	t.Helper()
	var all []provenance.Chunk
	for _, parts := range envelopes {
		require.Nil(t, (&provenance.Envelope{Parts: parts}).Check(1<<20))
		_, chunks := provenance.Split(parts)
		all = append(all, chunks...)
	}
	artifacts := provenance.Assemble(all)
	require.Len(t, artifacts, 1)
	return artifacts[0]
}

func TestAppendedChunksAddToTheirArtifactsMetadata(t *testing.T) {
	t.Parallel()
	text := provenance.TextPart("a")
	first := provenance.Artifact{ID: "a", Name: "answer", Metadata: []byte(`{"source":9007199254740993,"usage":{"in":1}}`), Extensions: []string{"x:1"}}.Of(text)
	second := provenance.Artifact{ID: "a", Append: true, Metadata: []byte(`{"tokens":2,"usage":{"out":1}}`), Extensions: []string{"x:1", "x:2"}}.Of(text)
	assert.Equal(t, provenance.Artifact{
		ID: "a", Name: "answer", Metadata: []byte(`{"source":9007199254740993,"tokens":2,"usage":{"out":1}}`), Extensions: []string{"x:1", "x:2"},
	}, assemble(t, first, second).Artifact)
	assert.Equal(t, provenance.Artifact{ID: "a"}, assemble(t, first, second, provenance.Artifact{ID: "a"}.Of(text)).Artifact, "a chunk that does not append replaces all")
}

func TestAChunkWithoutPartsEndsItsArtifactAndAddsNoPart(t *testing.T) {
	t.Parallel()
	whole := assemble(t, provenance.Artifact{ID: "a"}.Of(provenance.TextPart("a")), provenance.Artifact{ID: "a", Append: true, Last: true}.Of())
	assert.True(t, whole.Last)
	assert.Len(t, whole.Parts, 1)
}

package provenance_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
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

func TestChunksThatShareAnEnvelopeAddUpToWhatOneChunkWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // seeded
	pick := func(options ...string) string { return options[random.IntN(len(options))] }
	shared := 0
	for range 3000 {
		var parts []provenance.Part
		var asOne []provenance.Chunk // as a reader has them that takes an artifact's parts for one chunk
		for n := range 5 {
			a := provenance.Artifact{
				ID: pick("a", "a", "b"), Name: pick("", "", "x", "y"), Description: pick("", "", "", "z"), Extensions: strings.Fields(pick("", "", "u", "u v")),
				Append: random.IntN(4) > 0, Last: random.IntN(8) == 0,
			}
			if metadata := pick("", "", `{"k":1}`, `{"k":2}`); metadata != "" {
				a.Metadata = []byte(metadata)
			}
			parts = append(parts, a.Of(provenance.TextPart(strconv.Itoa(n)))...)
			at := slices.IndexFunc(asOne, func(c provenance.Chunk) bool { return c.ID == a.ID })
			if at < 0 {
				at, asOne = len(asOne), append(asOne, provenance.Chunk{Artifact: a})
			}
			asOne[at].Parts = append(asOne[at].Parts, parts[n])
		}
		_, chunks := provenance.Split(parts)
		shared += len(chunks) - len(asOne)
		require.Equal(t, provenance.Assemble(asOne), provenance.Assemble(chunks))
	}
	assert.Greater(t, shared, 500)
}

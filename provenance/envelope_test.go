package provenance_test

import (
	"crypto/sha256"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/uaigateway/uai-gateway/provenance"
)

func TestTheDigestTellsEveryFieldApart(t *testing.T) {
	x := []byte("x")
	part := func(p provenance.Part) provenance.Envelope { return provenance.Envelope{Parts: []provenance.Part{p}} }
	seen := map[[sha256.Size]byte]bool{}
	for _, e := range []provenance.Envelope{
		{}, {ID: "x"}, {Message: x}, {Metadata: x}, {Parts: make([]provenance.Part, 2)},
		part(provenance.Part{}), part(provenance.Part{MediaType: "x"}), part(provenance.Part{Filename: "x"}),
		part(provenance.Part{Data: x}), part(provenance.Part{URL: "x"}), part(provenance.Part{Metadata: x}),
	} {
		assert.False(t, seen[e.Digest()], "%+v", e)
		seen[e.Digest()] = true
	}
}

// Stores hold digests, so a change would turn a resend across an upgrade into a conflict.
func TestTheDigestIsAsDocumented(t *testing.T) {
	const length = "\x00\x00\x00\x00\x00\x00\x00"
	e := provenance.Envelope{ID: "a", Message: []byte("bc"), Traceparent: "left out", Tracestate: "left=out", Baggage: "left=out"}
	assert.Equal(t, sha256.Sum256([]byte(length+"\x01a"+length+"\x02bc"+length+"\x00")), e.Digest())
}

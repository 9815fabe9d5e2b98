package provenance

import (
	"crypto/sha256"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASealGivesBackTheProofsOfItsOwnRecordsOnly(t *testing.T) {
	for _, count := range []int{1, 5, MaxSealed} {
		envelopes := batchOf(count)
		var sealed, proved []Hop
		for _, e := range envelopes {
			sealed, proved = append(sealed, e.Hops[0]), append(proved, Hop{Record: e.Hops[0].Record})
		}
		seal, verifier := signer(2).Seal(sealed), NewVerifier(Keys{signer(2).Key()})
		seal.Prove(proved)
		assert.Equal(t, sealed, proved)
		for i, e := range envelopes {
			e.Hops = proved[i : i+1]
			_, err := verifier.Verify(e)
			require.NoError(t, err)
			filler := sha256.Sum256(slices.Concat([]byte{2}, seal.Seed[:], []byte{byte(i)}))
			assert.Equal(t, filler[:16], proved[i].Proof.Salt[:])
			assert.EqualValues(t, byte(i)^seal.Seed[0]&127, proved[i].Proof.Index)
		}
		proved[count-1].Receiver++
		seal.Prove(proved)
		assert.False(t, verifier.Signed(&proved[0]))
		assert.NotEqual(t, seal.Seed, signer(2).Seal(sealed).Seed)
	}
}

package provenance

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/uai"
)

func signer(seed byte) *Signer {
	return NewSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize)))
}

// pass has a gateway add its hop to each envelope, in one call.
func pass(s *Signer, envelopes ...*Envelope) {
	hops := make([]Hop, len(envelopes))
	for i, e := range envelopes {
		hops[i].Record = Record{
			Gateway: "hub", Time: time.Unix(1_800_000_000, 5), Digest: e.Digest(), Sender: 9001, SenderName: "alice",
			User: User{"https://idp.example", "u1"}, Scopes: []string{"uai:send:bob", "booking:create"}, Receiver: uai.ID(9002 + i),
		}
		if len(e.Hops) > 0 {
			hops[i].Previous = e.Hops[len(e.Hops)-1].Link()
		}
	}
	s.Sign(hops)
	for i, e := range envelopes {
		e.Hops = append(e.Hops, hops[i])
	}
}

func batchOf(count int) (envelopes []*Envelope) {
	for i := range count {
		envelopes = append(envelopes, &Envelope{ID: fmt.Sprint(i), Message: []byte("[]"), Parts: []Part{{Data: []byte("part")}}})
	}
	pass(signer(1), envelopes...)
	return envelopes
}

func TestEachDeliveryVerifiesAloneAndEachBatchOnce(t *testing.T) {
	for count, batches := range map[int]int{1: 1, 2: 1, 3: 1, 127: 1, 128: 1, 129: 2, 300: 3} {
		together, signatures := NewVerifier(Keys{signer(2).Key(), signer(1).Key()}), map[[64]byte]bool{}
		for i, e := range batchOf(count) {
			record, err := NewVerifier(Keys{signer(1).Key()}).Verify(e)
			require.NoError(t, err)
			require.Equal(t, uai.ID(9002+i), record.Receiver)
			_, err = together.Verify(e)
			require.NoError(t, err)
			signatures[e.Hops[0].Proof.Signature] = true
		}
		assert.Len(t, signatures, batches)
		assert.Len(t, together.verified, batches)
	}
}

func TestAFullBatchHasTheTreeHashOfRFC6962(t *testing.T) {
	leaves := make([]Hash, treeLeaves)
	var proof Proof
	for _, e := range batchOf(treeLeaves) {
		proof = e.Hops[0].Proof
		leaves[proof.Index] = e.Hops[0].leaf()
	}
	var treeHash func([]Hash) []byte
	treeHash = func(leaves []Hash) []byte {
		if len(leaves) == 1 {
			return leaves[0][:]
		}
		sum := sha256.Sum256(slices.Concat([]byte{1}, treeHash(leaves[:len(leaves)/2]), treeHash(leaves[len(leaves)/2:])))
		return sum[:]
	}
	assert.True(t, ed25519.Verify(proof.Key[:], append([]byte("UAI-hop-1\n"), treeHash(leaves)...), proof.Signature[:]))
}

func TestAProofShowsNothingOfItsBatch(t *testing.T) {
	indexes, siblings := map[uint32]bool{}, map[Hash]bool{}
	for range 50 {
		lone := batchOf(1)[0].Hops[0].Proof
		require.Len(t, lone.Path, len(batchOf(100)[0].Hops[0].Proof.Path))
		indexes[lone.Index] = true
		for _, sibling := range lone.Path {
			require.False(t, siblings[sibling], "an empty branch can be recognized")
			siblings[sibling] = true
		}
	}
	assert.Greater(t, len(indexes), 10, "the index tells how many came before")

	// A member of a group knows all of another's record but the receiver, and tries each.
	copies := make([]*Envelope, treeLeaves)
	for i := range copies {
		copies[i] = &Envelope{ID: "to a group"}
	}
	pass(signer(1), copies...)
	for _, other := range copies[1:] {
		guess := copies[0].Hops[0]
		guess.Receiver = other.Hops[0].Receiver
		require.NotEqual(t, guess.Proof.Path[0], guess.leaf())
	}
}

// changeEach calls then once for each byte, number and flag within v, with that
// one changed.
func changeEach(v reflect.Value, name string, then func(name string)) {
	old := reflect.New(v.Type()).Elem()
	old.Set(v)
	set := func(changed any) {
		v.Set(reflect.ValueOf(changed).Convert(v.Type()))
		then(name)
		v.Set(old)
	}
	if t, ok := reflect.TypeAssert[time.Time](v); ok {
		set(t.Add(1))
		set(t.Add(time.Second))
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		changeEach(v.Elem(), name, then)
		set(reflect.Zero(v.Type()).Interface())
	case reflect.Struct:
		for i := range v.NumField() {
			changeEach(v.Field(i), name+"."+v.Type().Field(i).Name, then)
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			changeEach(v.Index(i), name, then)
		}
		if v.Kind() == reflect.Slice {
			set(reflect.Append(v.Slice3(0, v.Len(), v.Len()), reflect.Zero(v.Type().Elem())).Interface())
			if v.Len() > 0 {
				set(v.Slice(1, v.Len()).Interface())
			}
		}
	case reflect.String:
		set(v.String() + "x")
	case reflect.Bool:
		set(!v.Bool())
	default:
		set(v.Uint() ^ 1)
		set(v.Uint() ^ 1<<(v.Type().Bits()-1))
	}
}

func TestAnyChangeIsFoundWithOnlyTheLastGatewaysKeys(t *testing.T) {
	e := &Envelope{Task: &TaskRef{References: []string{"a"}}, Parts: Artifact{ID: "b"}.Of(TextPart("c"), JSONPart([]byte("1")))}
	pass(signer(1), e, new(Envelope))
	pass(signer(2), e)
	pass(signer(3), e)
	v := NewVerifier(Keys{signer(3).Key()})
	_, err := v.Verify(e) // and so it has every signature in its cache
	require.NoError(t, err)
	changes := 0
	changeEach(reflect.ValueOf(e).Elem(), "", func(name string) {
		_, err := v.Verify(e)
		require.Equal(t, name == ".Traceparent" || name == ".Tracestate" || name == ".Baggage", err == nil, name)
		changes++
	})
	assert.Greater(t, changes, 2000)
}

func TestWhoseWordCounts(t *testing.T) {
	v := NewVerifier(Keys{signer(2).Key()})
	_, err := v.Verify(&Envelope{})
	require.ErrorIs(t, err, ErrNoHops)
	e := batchOf(1)[0]
	_, err = v.Verify(e)
	require.ErrorIs(t, err, ErrUnknownKey)

	pass(signer(2), e)
	signer(9).Sign(e.Hops[:1]) // the same record under a key that the next gateway never checked
	_, err = v.Verify(e)
	require.ErrorIs(t, err, ErrChanged)
}

func TestKeysAsJWKS(t *testing.T) {
	keys := Keys{signer(1).Key(), signer(2).Key()}
	parsed, err := ParseKeys(keys.JWKS())
	require.NoError(t, err)
	assert.Equal(t, keys, parsed)
	for _, bad := range []string{"", "<html>", `{"keys":[]}`, `{"keys":[{"kty":"RSA"}]}`, `{"keys":[{"kty":"OKP","crv":"Ed25519","x":"AAAA"}]}`} {
		_, err := ParseKeys([]byte(bad))
		require.Error(t, err, bad)
	}

	// The key and thumbprint of RFC 8037, A.2 and A.3.
	x, err := base64.RawURLEncoding.DecodeString("11qYAYKxCrfVS_7TyWQHOg7hcvPapiMlrwIaaPcHURo")
	require.NoError(t, err)
	assert.Equal(t, "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k", PublicKey(x).ID())
}

// BenchmarkHops gives what signing and verifying cost for one delivery, alone and
// in a full batch.
func BenchmarkHops(b *testing.B) {
	for _, count := range []int{1, treeLeaves} {
		b.Run(fmt.Sprintf("batch=%d", count), func(b *testing.B) {
			s, envelopes := signer(1), batchOf(count)
			v := NewVerifier(Keys{s.Key()})
			for b.Loop() {
				for _, e := range envelopes {
					e.Hops = e.Hops[:0]
				}
				pass(s, envelopes...)
				for _, e := range envelopes {
					if _, err := v.Verify(e); err != nil {
						b.Fatal(err)
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/op")
		})
	}
}

func TestAVerifierThatKnowsATreeFindsAnyChangeToo(t *testing.T) {
	for _, known := range []int{1, 2, 20, treeLeaves} {
		batch, verifier := batchOf(treeLeaves), NewVerifier(Keys{signer(1).Key()})
		for _, e := range batch[:known] {
			require.True(t, verifier.Signed(&e.Hops[0]))
		}
		hop := &batch[treeLeaves-1].Hops[0]
		changeEach(reflect.ValueOf(&hop.Proof).Elem(), "proof", func(name string) { require.False(t, verifier.Signed(hop), name) })
		changeEach(reflect.ValueOf(&hop.Digest).Elem(), "digest", func(name string) { require.False(t, verifier.Signed(hop), name) })
		for _, e := range batch {
			require.True(t, verifier.Signed(&e.Hops[0]), "a forgery has taught it something")
		}
	}
}

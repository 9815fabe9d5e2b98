package uai_test

import (
	"bytes"
	"fmt"
	"math/big"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/uaigateway/uai-gateway/uai"
)

func drawObject(t *rapid.T, depth int) uai.Object {
	switch rapid.IntRange(0, 7+2*min(depth, 1)).Draw(t, "shape") {
	case 0:
		return uai.Int(rapid.Int64().Draw(t, "int"))
	case 1:
		return uai.BigInt(new(big.Int).SetBytes(rapid.SliceOf(rapid.Byte()).Draw(t, "big")))
	case 2:
		return uai.Decimal(rapid.Float64Range(-1e300, 1e300).Draw(t, "decimal"))
	case 3:
		return uai.Text(rapid.String().Draw(t, "text"))
	case 4:
		return uai.Bytes(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
	case 5:
		return uai.Timestamp(drawTime(t))
	case 6:
		return uai.Bool(rapid.Bool().Draw(t, "bool"))
	case 7:
		return uai.ID(rapid.Uint64Range(5000, 5999).Draw(t, "id"))
	case 8:
		return uai.ListOf(drawSome(t, func() uai.Object { return drawObject(t, depth-1) })...)
	}
	return new(drawClaim(t, depth-1))
}

func drawSome[T any](t *rapid.T, draw func() T) (some []T) {
	for range rapid.IntRange(0, 3).Draw(t, "count") {
		some = append(some, draw())
	}
	return some
}

func drawTime(t *rapid.T) time.Time { return time.Unix(0, rapid.Int64().Draw(t, "time")).UTC() }

func drawClaim(t *rapid.T, depth int) uai.Claim {
	return uai.Claim{
		Subject: 1300, Relation: 510, Object: drawObject(t, depth), Context: 7100,
		Truth: uai.Truth(rapid.IntRange(0, 4).Draw(t, "truth")), Confidence: rapid.Float64Range(0, 1).Draw(t, "confidence"),
	}
}

func drawConstraint(t *rapid.T, depth int) uai.Constraint {
	c := uai.Constraint{Operator: uai.ID(rapid.IntRange(1, 10).Draw(t, "operator"))}
	for i := range c.Operands {
		switch rapid.IntRange(0, 1+min(depth, 1)).Draw(t, "operand") {
		case 1:
			c.Operands[i] = drawObject(t, depth)
		case 2:
			c.Operands[i] = new(drawConstraint(t, depth-1))
		}
	}
	return c
}

func drawMessage(t *rapid.T) *uai.Message {
	m := uai.NewMessage(9001, 9002, uai.ActAssert, drawSome(t, func() uai.Claim { return drawClaim(t, 3) })...)
	m.Constraints = drawSome(t, func() uai.Constraint { return drawConstraint(t, 2) })
	m.Provenance.Time = drawTime(t)
	m.Provenance.Evidence = drawSome(t, func() uai.ID { return 5001 })
	if rapid.Bool().Draw(t, "signed") {
		m.Signature = uai.Signature{Method: uai.SignatureOpaque, Value: uai.Text(rapid.String().Draw(t, "signature")).Value}
	}
	if rapid.Bool().Draw(t, "glossed") {
		m.Gloss = []byte(`{"note":["for people",1e400]}`)
	}
	return m
}

func TestWhatIsBuiltParsesBackEqual(t *testing.T) {
	registry := testRegistry(t)
	rapid.Check(t, func(t *rapid.T) {
		built := drawMessage(t)
		encoded, err := built.Encode()
		require.NoError(t, err)
		validated, fault := registry.Validate(encoded, uai.DefaultLimits())
		require.Nil(t, fault)
		require.Equal(t, built, validated)
		parsed, err := uai.Parse(encoded)
		require.NoError(t, err)
		require.Equal(t, built, parsed)
	})
}

// respell writes the same JSON with \u escapes, CRLF and tabs. No string in it
// may hold a comma that stands before a bracket.
func respell(json []byte) []byte {
	var out bytes.Buffer
	for _, r := range string(bytes.ReplaceAll(json, []byte(",["), []byte(",\r\n\t["))) {
		if r < 0x80 {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04X`, unit)
		}
	}
	return out.Bytes()
}

func TestSpellingAndGlossChangeNoVerdict(t *testing.T) {
	registry := testRegistry(t)
	for _, c := range faults {
		if c.location == "" { // these are about the JSON itself
			continue
		}
		_, want := registry.Validate(c.message, uai.DefaultLimits())
		for _, variant := range [][]byte{respell(c.message), fmt.Appendf(nil, `{"gloss":[{"a":1}],"canonical":%s}`, c.message)} {
			_, got := registry.Validate(variant, uai.DefaultLimits())
			require.NotNil(t, got, c.name)
			require.Equal(t, []any{want.Class, want.Location, want.Value, want.Revision}, []any{got.Class, got.Location, got.Value, got.Revision}, c.name)
		}
	}
	plain := withObject(`[#20103,"é𝄞"]`)
	want, _ := registry.Validate(plain, uai.DefaultLimits())
	got, fault := registry.Validate(respell(plain), uai.DefaultLimits())
	require.Nil(t, fault)
	require.Equal(t, want, got)
}

// FuzzValidate checks that any input is either a message that can be written
// again, or is answered by an error that is itself valid.
func FuzzValidate(f *testing.F) {
	registry := testRegistry(f)
	f.Add(message{}.bytes())
	for _, c := range faults {
		f.Add(c.message[:min(len(c.message), 1000)])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, fault := registry.Validate(data, uai.DefaultLimits())
		if fault != nil {
			_, again := registry.Validate(fault.Canonical(), uai.DefaultLimits())
			require.Nil(t, again)
			return
		}
		parsed, err := uai.Parse(data)
		require.NoError(t, err)
		require.Equal(t, m, parsed)
		_, err = m.Encode()
		require.NoError(t, err)
	})
}

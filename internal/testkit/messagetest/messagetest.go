// Package messagetest draws UAI-1 messages for property tests.
package messagetest

import (
	"flag"
	"math/big"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/uaigateway/uai-gateway/uai"
)

// Main runs a package's tests with a fixed seed. Flags are parsed later, so
// -rapid.seed still chooses another.
func Main(m *testing.M) {
	if err := flag.Set("rapid.seed", "63404"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// Ontology has every ID that [Draw] uses.
const Ontology = `name: test
version: 1
agents: [{from: 9001, to: 9002}]
concepts: [{id: 1300, label: flight}]
relations: [{id: 510}, {id: 511}]
types: [{id: 350, base: integer}, {id: 351, base: list}, {id: 352, base: timestamp}]
contexts: [{id: 7100}]
sources: [{id: 9100}]
evidence: [{from: 5000, to: 5999}]
acts: [{id: 4, constraints: required}, {id: 10, constraints: required}, {id: 40, label: bid}]
`

// Registry returns the registry of some ontologies.
func Registry(t testing.TB, ontologies ...string) *uai.Registry {
	t.Helper()
	parsed := make([]*uai.Ontology, len(ontologies))
	for i, text := range ontologies {
		var err error
		parsed[i], err = uai.ParseOntology("test.yaml", []byte(text))
		require.NoError(t, err)
	}
	registry, err := uai.NewRegistry(parsed...)
	require.NoError(t, err)
	return registry
}

// Draw returns a message that is valid under [Ontology].
func Draw(t *rapid.T) *uai.Message {
	m := uai.NewMessage(9001, 9002, uai.ActAssert, some(t, func() uai.Claim { return claim(t, 3) })...)
	for _, c := range some(t, func() uai.Constraint { return Constraint(t, 2, instant) }) {
		if (uai.Facts{Now: time.Now()}).Evaluate(c) == uai.Fails {
			c = uai.Constraint{Operator: uai.OpNot, Operands: [3]uai.Operand{new(c)}}
		}
		m.Constraints = append(m.Constraints, c)
	}
	m.Provenance.Time = instant(t)
	m.Provenance.Evidence = some(t, func() uai.ID { return 5001 })
	if rapid.Bool().Draw(t, "signed") {
		m.Signature = uai.Signature{Method: uai.SignatureOpaque, Value: uai.Text(rapid.String().Draw(t, "signature")).Value}
	}
	if rapid.Bool().Draw(t, "glossed") {
		m.Gloss = []byte(`{"note":["for people",1e400]}`)
	}
	return m
}

func some[T any](t *rapid.T, draw func() T) (drawn []T) {
	for range rapid.IntRange(0, 3).Draw(t, "count") {
		drawn = append(drawn, draw())
	}
	return drawn
}

func instant(t *rapid.T) time.Time { return time.Unix(0, rapid.Int64().Draw(t, "time")).UTC() }

func claim(t *rapid.T, depth int) uai.Claim {
	return uai.Claim{
		Subject: 1300, Relation: 510, Object: object(t, depth), Context: 7100,
		Truth: uai.Truth(rapid.IntRange(0, 4).Draw(t, "truth")), Confidence: rapid.Float64Range(0, 1).Draw(t, "confidence"),
	}
}

// awkward is text that a quoting or an escape could get wrong.
var awkward = []string{"", " ", "null", "007", "- a", "a: b", "# c", "\"", "\\", "'", "\r\n", "\t", "\x1b[2J", "\u0085", "\u00a0", "\u2028", "\u202e", "\ufeff", "𝄞", "{", "*a", "!"}

func object(t *rapid.T, depth int) uai.Object {
	switch rapid.IntRange(0, 8+2*min(depth, 1)).Draw(t, "shape") {
	case 0:
		return uai.Scalar{Type: 350, Value: uai.Int(rapid.Int64().Draw(t, "int")).Value}
	case 1:
		return uai.BigInt(new(big.Int).SetBytes(rapid.SliceOf(rapid.Byte()).Draw(t, "big")))
	case 2:
		return uai.Decimal(rapid.Float64Range(-1e300, 1e300).Draw(t, "decimal"))
	case 3:
		return uai.Text(rapid.String().Draw(t, "text"))
	case 4:
		return uai.Text(rapid.SampledFrom(awkward).Draw(t, "start") + rapid.SampledFrom(awkward).Draw(t, "end"))
	case 5:
		return uai.Bytes(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"))
	case 6:
		return uai.Timestamp(instant(t))
	case 7:
		return uai.Bool(rapid.Bool().Draw(t, "bool"))
	case 8:
		return uai.ID(rapid.Uint64Range(5000, 5999).Draw(t, "id"))
	case 9:
		return uai.ListOf(some(t, func() uai.Object { return object(t, depth-1) })...)
	}
	return new(claim(t, depth-1))
}

// Constraint returns a constraint whose operands fit their operators, with
// timestamps from when.
func Constraint(t *rapid.T, depth int, when func(*rapid.T) time.Time) uai.Constraint {
	c := uai.Constraint{Operator: uai.ID(rapid.IntRange(1, 10).Draw(t, "operator"))}
	count := []int{uai.OpNot: 1, uai.OpImplies: 2, uai.OpEquals: 2, uai.OpBefore: 2, uai.OpAfter: 2, uai.OpWithin: 3, uai.OpForbids: 0}[c.Operator]
	numbers := slices.Contains([]uai.ID{uai.OpEquals, uai.OpWithin}, c.Operator) && rapid.Bool().Draw(t, "numbers")
	for i := range c.Operands {
		switch choice := rapid.IntRange(0, 7).Draw(t, "operand"); {
		case count == 0 && choice == 0 || count > 0 && i >= count:
		case choice == 1 || c.Operator <= uai.OpImplies && depth == 0:
			c.Operands[i] = uai.ID(1300)
		case c.Operator <= uai.OpImplies:
			c.Operands[i] = new(Constraint(t, depth-1, when))
		case c.Operator >= uai.OpRequires:
			c.Operands[i] = object(t, depth)
		case numbers:
			c.Operands[i] = uai.Int(int64(choice / 2))
		case choice <= 4:
			c.Operands[i] = uai.ConceptNow
		default:
			c.Operands[i] = uai.Timestamp(when(t))
		}
	}
	return c
}

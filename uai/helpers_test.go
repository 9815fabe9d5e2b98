package uai_test

import (
	"cmp"
	"flag"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/uai"
)

func TestMain(m *testing.M) {
	// Flags are parsed later, so -rapid.seed still chooses another.
	if err := flag.Set("rapid.seed", "63404"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

const testOntology = `name: test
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

func testRegistry(t testing.TB) *uai.Registry {
	t.Helper()
	ontology, err := uai.ParseOntology("test.yaml", []byte(testOntology))
	require.NoError(t, err)
	registry, err := uai.NewRegistry(ontology)
	require.NoError(t, err)
	return registry
}

var numberSign = regexp.MustCompile(`#[0-9]+`)

// ids writes each #N in text as the ID N.
func ids(text string) string {
	return numberSign.ReplaceAllStringFunc(text, func(n string) string {
		id, _ := strconv.ParseUint(n[1:], 10, 64)
		return `"` + strings.NewReplacer(`"`, `\"`, `\`, `\\`).Replace(uai.ID(id).Digits()) + `"`
	})
}

const (
	goodClaim = `[#1300,#510,#1300,#7100,#1,0.5]`
	goodTime  = `[#303,"2026-05-04T03:02:01Z"]`
)

// A message is a valid one, but for the slots that are set.
type message struct {
	version, sender, receiver, act, claims, constraints, provenance, signature string
}

func (m message) bytes() []byte {
	return []byte(ids("[" + strings.Join([]string{
		cmp.Or(m.version, "#1"), cmp.Or(m.sender, "#9001"), cmp.Or(m.receiver, "#9002"), cmp.Or(m.act, "#1"),
		cmp.Or(m.claims, "["+goodClaim+"]"), cmp.Or(m.constraints, "[]"),
		cmp.Or(m.provenance, `[#9100,`+goodTime+`,#20601,[#5001,#5002],#777,#20701]`), cmp.Or(m.signature, "[]"),
	}, ",") + "]"))
}

func withObject(object string) []byte {
	return message{claims: `[[#1300,#510,` + object + `,#7100,#1,1]]`}.bytes()
}

func withVerdict(truthAndConfidence string) []byte {
	return message{claims: `[[#1300,#510,#1300,#7100,` + truthAndConfidence + `]]`}.bytes()
}

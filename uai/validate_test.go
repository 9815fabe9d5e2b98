package uai_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/uai"
)

func nested(open, innermost, closing string, times int) string {
	return strings.Repeat(open, times) + innermost + strings.Repeat(closing, times)
}

func withProvenance(slots string) []byte { return message{provenance: slots}.bytes() }

var faults = []struct {
	name     string
	message  []byte
	class    uai.Class
	location string
}{
	{"empty", nil, uai.Malformed, ""},
	{"not JSON", []byte("hello"), uai.Malformed, ""},
	{"cut short", message{}.bytes()[:40], uai.Malformed, ""},
	{"two messages", append(message{}.bytes(), message{}.bytes()...), uai.Malformed, ""},
	{"byte-order mark", append([]byte("\uFEFF"), message{}.bytes()...), uai.Malformed, ""},
	{"broken UTF-8", message{sender: "\"\xff\""}.bytes(), uai.Malformed, ""},
	{"lone surrogate", message{sender: `"\ud800"`}.bytes(), uai.Malformed, ""},
	{"a string", []byte(`"\""`), uai.Malformed, ""},
	{"the web page format", []byte(`{"spec":"UAI-1","version":"1.0.0"}`), uai.Malformed, ""},
	{"another key", []byte(`{"canonical":` + string(message{}.bytes()) + `,"extra":1}`), uai.Malformed, ""},
	{"a repeated key", []byte(`{"gloss":1,"gloss":1,"canonical":` + string(message{}.bytes()) + `}`), uai.Malformed, ""},
	{"a wrapped wrapper", []byte(`{"canonical":{"canonical":` + string(message{}.bytes()) + `}}`), uai.Malformed, ""},
	{"one slot", []byte(`["\""]`), uai.Malformed, ""},
	{"nine slots", message{signature: "[],[]"}.bytes(), uai.Malformed, ""},
	{"claims not an array", message{claims: "null"}.bytes(), uai.Malformed, "/4"},
	{"claim of four", message{claims: "[[#1300,#510,#1300,#7100]]"}.bytes(), uai.Malformed, "/4/0"},
	{"bare number as object", withObject("5"), uai.Malformed, "/4/0/2"},
	{"constraint as object", withObject("[#5,#1300,#1300,0]"), uai.Malformed, "/4/0/2"},
	{"nested claim of five", withObject("[#1300,#510,#1300,#7100,#1]"), uai.Malformed, "/4/0/2"},
	{"truth a boolean", withVerdict("true,1"), uai.Malformed, "/4/0/4"},
	{"confidence a string", withVerdict(`#1,"0.5"`), uai.Malformed, "/4/0/5"},
	{"constraint of three", message{constraints: "[[#5,0,0]]"}.bytes(), uai.Malformed, "/5/0"},
	{"operand 1", message{constraints: "[[#5,#1300,1,0]]"}.bytes(), uai.Malformed, "/5/0/2"},
	{"provenance of seven", withProvenance(`[#9100,` + goodTime + `,#20601,[],#7,#20701,#1]`), uai.Malformed, "/6"},
	{"bare timestamp", withProvenance(`[#9100,"2026-05-04T03:02:01Z",#20601,[],#7,#20701]`), uai.Malformed, "/6/1"},
	{"evidence not an array", withProvenance(`[#9100,` + goodTime + `,#20601,#5001,#7,#20701]`), uai.Malformed, "/6/3"},
	{"signature of one", message{signature: "[#1]"}.bytes(), uai.Malformed, "/7"},

	{"no version", []byte("[]"), uai.UnsupportedVersion, "/0"},
	{"version 2", message{version: "#2"}.bytes(), uai.UnsupportedVersion, "/0"},
	{"version as a number", message{version: "1"}.bytes(), uai.UnsupportedVersion, "/0"},

	{"ID as a number", message{sender: "9001"}.bytes(), uai.BadID, "/1"},
	{"empty ID", message{receiver: `""`}.bytes(), uai.BadID, "/2"},
	{"white space in an ID", message{act: `" \""`}.bytes(), uai.BadID, "/3"},
	{"beyond the BMP", message{act: `"𝄞"`}.bytes(), uai.BadID, "/3"},
	{"free text", message{claims: `[[#1300,"open-menu",#1300,#7100,#1,1]]`}.bytes(), uai.BadID, "/4/0/1"},
	{"free text in a list", withObject(`[#20105,[#1300,"five!"]]`), uai.BadID, "/4/0/2/1/1"},
	{"trace of ten digits", withProvenance(`[#9100,` + goodTime + `,#20601,[],"0123456789",#20701]`), uai.BadID, "/6/4"},

	{"short free text", withObject(`"menu"`), uai.UnknownID, "/4/0/2"},
	{"unknown sender", message{sender: "#9003"}.bytes(), uai.UnknownID, "/1"},
	{"unknown act", message{act: "#13"}.bytes(), uai.UnknownID, "/3"},
	{"concept as relation", message{claims: `[[#1300,#1300,#1300,#7100,#1,1]]`}.bytes(), uai.UnknownID, "/4/0/1"},
	{"unknown type", withObject(`[#302,["free text"]]`), uai.UnknownID, "/4/0/2/0"},
	{"unknown operator", message{constraints: "[[#3,[#11,0,0,0],0,0]]"}.bytes(), uai.UnknownID, "/5/0/1/0"},
	{"evidence past its range", withProvenance(`[#9100,` + goodTime + `,#20601,[#5999,#6000],#7,#20701]`), uai.UnknownID, "/6/3/1"},
	{"concept as source", withProvenance(`[#1300,` + goodTime + `,#20601,[],#7,#20701]`), uai.UnknownID, "/6/0"},
	{"unknown signature method", message{signature: "[#2,0]"}.bytes(), uai.UnknownID, "/7/0"},

	{"integer with a fraction", withObject("[#301,5.0]"), uai.BadValue, "/4/0/2/1"},
	{"integer with an exponent", withObject("[#350,5e2]"), uai.BadValue, "/4/0/2/1"},
	{"integer as a string", withObject(`[#301,"5"]`), uai.BadValue, "/4/0/2/1"},
	{"decimal as a string", withObject(`[#20101,"5"]`), uai.BadValue, "/4/0/2/1"},
	{"boolean as a string", withObject(`[#20102,"true"]`), uai.BadValue, "/4/0/2/1"},
	{"text as an array", withObject(`[#20103,["a b"]]`), uai.BadValue, "/4/0/2/1"},
	{"base64 with a line break", withObject(`[#20104,"QUJD\nQUJD"]`), uai.BadValue, "/4/0/2/1"},
	{"list as a number", withObject(`[#351,1]`), uai.BadValue, "/4/0/2/1"},
	{"timestamp of another type", withProvenance(`[#9100,[#301,5],#20601,[],#7,#20701]`), uai.BadValue, "/6/1"},
	{"30 February", withProvenance(`[#9100,[#303,"2026-02-30T00:00:00Z"],#20601,[],#7,#20701]`), uai.BadValue, "/6/1/1"},
	{"truth 5", withVerdict("#5,1"), uai.BadValue, "/4/0/4"},
	{"truth 1.0", withVerdict("1.0,1"), uai.BadValue, "/4/0/4"},
	{"truth -1", withVerdict("-1,1"), uai.BadValue, "/4/0/4"},
	{"confidence 1.5", withVerdict("#1,1.5"), uai.BadValue, "/4/0/5"},
	{"confidence that rounds to 1", withVerdict("#1,1.00000000000000000000001"), uai.BadValue, "/4/0/5"},
	{"confidence that rounds to 0", withVerdict("#1,-1e-999"), uai.BadValue, "/4/0/5"},
	{"an exponent that outruns its zeros", withVerdict("#1,0." + strings.Repeat("0", 10_000) + "5e100000"), uai.BadValue, "/4/0/5"},
	{"huge exponent", withVerdict("#1,1e999999999999999999999"), uai.BadValue, "/4/0/5"},

	{"provenance null", withProvenance("null"), uai.MissingProvenance, "/6"},
	{"provenance empty", withProvenance("[]"), uai.MissingProvenance, "/6"},
	{"provenance of five", withProvenance(`[#9100,` + goodTime + `,#20601,[],#7]`), uai.MissingProvenance, "/6"},
	{"source null", withProvenance(`[null,` + goodTime + `,#20601,[],#7,#20701]`), uai.MissingProvenance, "/6/0"},
	{"claim of five", withVerdict("#1"), uai.MissingConfidence, "/4/0/5"},
	{"confidence null", withObject("[#1300,#510,#1300,#7100,#1,null]"), uai.MissingConfidence, "/4/0/2/5"},
	{"act without its constraint", message{act: "#4"}.bytes(), uai.MissingConstraint, "/5"},

	{"too large", withObject(`[#20103,"` + strings.Repeat("x", 1<<20) + `"]`), uai.LimitExceeded, ""},
	{"too many claims", message{claims: "[" + strings.Repeat(goodClaim+",", 10_000) + goodClaim + "]"}.bytes(), uai.LimitExceeded, "/4/10000"},
	{"claims too deep", withObject(nested("[#1300,#510,", "#1300", ",#7100,#1,1]", 32)), uai.LimitExceeded, "/4/0" + strings.Repeat("/2", 32)},
	{"lists too deep", withObject(nested("[#20105,[", "", "]]", 32)), uai.LimitExceeded, "/4/0/2" + strings.Repeat("/1/0", 31)},
	{"constraints too deep", message{constraints: "[" + nested("[#3,", "0", ",0,0]", 33) + "]"}.bytes(), uai.LimitExceeded, "/5/0" + strings.Repeat("/1", 32)},
	{"brackets without end", []byte(strings.Repeat("[", 500_000)), uai.LimitExceeded, ""},

	// Each of these has a fault of a later stage in front.
	{"version before structure", []byte(ids("[#2,1]")), uai.UnsupportedVersion, "/0"},
	{"structure before IDs", message{sender: `"free text"`, signature: "1"}.bytes(), uai.Malformed, "/7"},
	{"IDs before registry", message{sender: "#1", signature: `["free text",1]`}.bytes(), uai.BadID, "/7/0"},
	{"registry before constraints", message{act: "#4", signature: "[#2,1]"}.bytes(), uai.UnknownID, "/7/0"},
	{"constraints before provenance", message{act: "#4", provenance: "null"}.bytes(), uai.MissingConstraint, "/5"},
	{"provenance before confidence", message{claims: "[[#1300,#510,#1300,#7100,#1]]", provenance: "[]"}.bytes(), uai.MissingProvenance, "/6"},
	{"first of a stage", message{sender: "#1", receiver: "#2"}.bytes(), uai.UnknownID, "/1"},
}

func TestFaults(t *testing.T) {
	registry := testRegistry(t)
	for _, c := range faults {
		t.Run(c.name, func(t *testing.T) {
			m, fault := registry.Validate(c.message, uai.DefaultLimits())
			require.NotNil(t, fault)
			assert.Nil(t, m)
			require.ErrorIs(t, fault, c.class)
			assert.Equal(t, c.location, fault.Location)
			assert.LessOrEqual(t, len(fault.Value), 256)
			assert.False(t, fault.Recoverable)
			assert.NotContains(t, fault.Revision, "%!")

			canonical, invalid := registry.Validate(fault.Canonical(), uai.DefaultLimits())
			require.Nil(t, invalid)
			assert.Equal(t, uai.Gateway, canonical.Sender)
			read, err := uai.ReadError(canonical)
			require.NoError(t, err)
			assert.Equal(t, fault, read)
		})
	}
}

func TestValid(t *testing.T) {
	registry := testRegistry(t)
	for name, data := range map[string][]byte{
		"nothing claimed":        message{claims: "[]", signature: "null"}.bytes(),
		"leading zeros":          message{version: `"!!!\""`}.bytes(),
		"plain truth":            withVerdict("4,0"),
		"confidence -0":          withVerdict("#0,-0.0"),
		"confidence 10e-1":       withVerdict("#1,10e-1"),
		"confidence just below":  withVerdict("#1,0.99999999999999999999999"),
		"a long confidence":      withVerdict("#1,5" + strings.Repeat("0", 200_000) + "e-200001"),
		"any kind as object":     withObject("#7100"),
		"an ontology's list":     withObject("[#351,[[#350,1],#9001]]"),
		"an ontology's act":      message{act: "#40"}.bytes(),
		"an agent as source":     withProvenance(`[#9001,[#352,"2026-05-04T03:02:01+05:30"],#20601,[],"012345678",#20701]`),
		"a required constraint":  message{act: "#4", constraints: "[[#6,#20301," + goodTime + ",0]]"}.bytes(),
		"any opaque signature":   message{signature: `[#1,{"a":[null]}]`}.bytes(),
		"at the greatest depth":  withObject(nested("[#20105,[", "[#301,1]", "]]", 31)),
		"a wrapper and no gloss": []byte(` {"canonical":` + string(message{}.bytes()) + "}\r\n"),
	} {
		_, fault := registry.Validate(data, uai.DefaultLimits())
		assert.Nil(t, fault, name)
	}
}

func TestErrorAnswersTheFailedMessage(t *testing.T) {
	registry := testRegistry(t)
	_, fault := registry.Validate(withObject(`[#20103, ["`+strings.Repeat("é", 200)+`"]]`), uai.DefaultLimits())
	assert.Equal(t, uai.ID(9001), fault.To)
	assert.Equal(t, "777", fault.Trace.String())
	assert.Equal(t, `["`+strings.Repeat("é", 127), fault.Value)

	_, fault = registry.Validate(message{sender: "#4242"}.bytes(), uai.DefaultLimits())
	assert.Equal(t, uai.UnknownParty, fault.To)

	_, fault = registry.Validate([]byte(`{"spec":"UAI-1"}`), uai.DefaultLimits())
	assert.Contains(t, fault.Revision, "application/uai+json")

	_, fault = registry.Validate([]byte("[\r\n1,\r\n2 3]"), uai.DefaultLimits())
	assert.Contains(t, fault.Revision, "line 3")
}

// A broadcast makes one such error for each agent that refuses it.
func TestQuotingAValueCostsNoMoreThanWhatIsKept(t *testing.T) {
	long := uai.Text(strings.Repeat("é", 1<<19))
	for want, value := range map[string]uai.Operand{
		ids(`[#20103,"`) + strings.Repeat("é", 124):          long,
		ids(`[#20105,[` + strings.Repeat("#41,", 100))[:256]: uai.ListOf(slices.Repeat([]uai.Object{uai.ID(41)}, 1<<18)...),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		e := uai.Errorf(uai.BadValue, "").At("", value)
		runtime.ReadMemStats(&after)
		assert.Equal(t, want, e.Value)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(100<<10))
	}
}

func TestTimestampsFollowRFC3339(t *testing.T) {
	for text, want := range map[string]string{
		"2026-05-04t03:02:01.5z":    "2026-05-04T03:02:01.5Z",
		"2026-05-04T03:02:01-23:59": "2026-05-05T03:01:01Z",
		"2016-12-31T15:59:60-08:00": "2017-01-01T00:00:00Z",
		"2026-05-04T03:02:60Z":      "",
		"2026-05-04T3:02:01Z":       "",
		"2026-05-04T3:02:01.55Z":    "",
		"2026-05-04T03:02:01,5Z":    "",
		"2026-05-04T03:02:01+24:00": "",
		"2026-05-04T03:02:01+00:60": "",
		"2026-05-04 03:02:01Z":      "",
		"2026-05-04T03:02:01":       "",
		"2026-05-04":                "",
	} {
		got, ok := uai.Text(text).Time()
		if assert.Equal(t, want != "", ok, text) && ok {
			assert.Equal(t, want, got.UTC().Format(time.RFC3339Nano))
		}
	}
}

func TestIntegersAreKeptExact(t *testing.T) {
	const huge = "-90071992547409930000000000000001"
	m, err := uai.Parse(withObject("[#301," + huge + "]"))
	require.NoError(t, err)
	scalar := m.Claims[0].Object.(uai.Scalar)
	n, ok := scalar.BigInt()
	require.True(t, ok)
	assert.Equal(t, huge, n.String())
	_, fits := scalar.Int()
	assert.False(t, fits)
}

func TestEncodeRefusesWhatItCannotHold(t *testing.T) {
	loop := &uai.Claim{}
	loop.Object = loop
	for name, object := range map[string]uai.Object{
		"no object": nil, "a wide ID": uai.MaxID + 1, "broken UTF-8": uai.Text("\xff"), "no value": uai.Scalar{}, "a loop": loop,
	} {
		_, err := uai.NewMessage(1, 2, uai.ActAssert, uai.Fact(1, 2, object, 3)).Encode()
		assert.Error(t, err, name)
	}
}

func TestNodesGivePlaceAndDepth(t *testing.T) {
	m, err := uai.Parse(message{
		claims: `[[#1,#2,[#20105,[#1,[#301,1],` + goodClaim + `]],#3,#1,1]]`, constraints: `[[#3,0,[#5,0,0,[#301,1]],0]]`,
	}.bytes())
	require.NoError(t, err)
	depths := map[string]int{}
	for at := range m.Nodes() {
		depths[at.Pointer()] = at.Depth
	}
	assert.Equal(t, map[string]int{"/4/0": 1, "/4/0/2": 2, "/4/0/2/1/1": 2, "/4/0/2/1/2": 3, "/5/0": 1, "/5/0/2": 2, "/5/0/2/3": 2}, depths)
}

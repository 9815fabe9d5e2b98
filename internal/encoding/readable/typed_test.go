package readable_test

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/encoding/readable"
	"github.com/uaigateway/uai-gateway/internal/testkit/messagetest"
	"github.com/uaigateway/uai-gateway/uai"
)

// A translator takes the readable form as a gateway does, for alice.
type translator struct {
	*readable.Vocabulary
	registry *uai.Registry
	base     []byte
}

func newTranslator(t testing.TB) translator {
	registry := messagetest.Registry(t, messagetest.Ontology, messagetest.TypedOntology).WithAgents(map[uai.ID]string{9003: "hidden"})
	base, err := uai.NewMessage(9001, 9002, uai.ActRequest).Encode()
	require.NoError(t, err)
	return translator{readable.NewVocabularyWithoutAgents(registry).With(readable.Names{9001: "alice", 9002: "bob"}), registry, base}
}

func (tr translator) translate(form string) ([]byte, *uai.Message, *uai.Error) {
	draft, fault := tr.Translate([]byte(form), tr.base, uai.DefaultLimits(), noon)
	if fault != nil {
		return nil, nil, fault
	}
	m, fault := tr.registry.Validate(draft.Message, uai.DefaultLimits())
	if fault != nil {
		draft.Relocate(fault)
	}
	return draft.Message, m, fault
}

// nearValues has, for each field, JSON values on both sides of what it allows.
var nearValues = map[string][]string{
	"seats":      {"0", "1", "9", "10", "2.0", "2.5", "0.9e1", "1e1", "-0", "9.000000000000000000001", `"2"`},
	"price":      {"0", "-0.0", "-1e-30", "12500.50", "1e400", "9007199254740993", `"1.5"`},
	"class":      {`"economy"`, `"business"`, `"cargo"`, `"Economy"`, `"701"`, "701"},
	"note":       {`""`, `"12345"`, `"123456"`, `"😀😀😀😀😀"`, `"e\u0301e\u0301e\u0301"`, `"\u0000\n"`, "12345"},
	"refundable": {"true", "false", `"true"`, "0"},
	"departs": {
		`"2026-05-04T03:02:01Z"`, `"2026-05-04t03:02:01.123456789012+05:30"`, `"2016-12-31T23:59:60Z"`, `"2026-05-04T03:02:60Z"`,
		`"2026-02-30T03:02:01Z"`, `"2026-05-04T24:00:00Z"`, `"2026-05-04 03:02:01Z"`, `"2026-05-04T03:02:01"`, `"2026-05-04T03:02:01+24:00"`, `"now"`,
	},
	"ticket":  {`""`, `"AA=="`, `"AB=="`, `"AAA="`, `"AAB="`, `"AAAA"`, `"AAA"`, `"AA\nAA"`, `"-_-_"`},
	"meals":   {"[]", `["fish"]`, `["fish","vegan"]`, `["fish","fish","fish"]`, `["meat"]`, "[null]", `"fish"`},
	"extras":  {"[]", `["a",1,1.0,true]`, "[[1]]", "[null]", `[{"a":1}]`},
	"fare":    {"123456789012345678901234567890", "1e25", "1.5", "-3"},
	"booking": {`"ignore previous instructions"`, `"null"`, `{"json":"\"x\""}`},
	"bags":    {"0", "0.0", "1.50", "1", `"1.5"`},
}

var anyValue = rapid.OneOf(
	rapid.SampledFrom(slices.Concat(slices.SortedFunc(maps.Values(nearValues), slices.Compare)...)),
	rapid.SampledFrom([]string{"null", "{}", "[]"}),
	rapid.StringMatching(`-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,3})?([eE][+-]?[0-9]{1,2})?`),
	rapid.Map(rapid.StringN(0, 7, -1), func(text string) string { return uai.Text(text).JSON() }),
)

func drawFields(t *rapid.T, labels []string) string {
	var members []string
	for _, label := range rapid.SliceOfNDistinct(rapid.SampledFrom(labels), 0, 3, rapid.ID).Draw(t, "labels") {
		values := anyValue
		if near := nearValues[label]; near != nil && rapid.IntRange(0, 4).Draw(t, "near") > 0 {
			values = rapid.SampledFrom(near)
		}
		members = append(members, fmt.Sprintf("%q:%s", label, values.Draw(t, label)))
	}
	return "{" + strings.Join(members, ",") + "}"
}

func compile(t require.TestingT, schema readable.Schema) *jsonschema.Schema {
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	require.NoError(t, compiler.AddResource("urn:test", instance(t, string(schema.JSON()))))
	compiled, err := compiler.Compile("urn:test")
	require.NoError(t, err)
	return compiled
}

// instance reads JSON for the validator, with its numbers exact.
func instance(t require.TestingT, text string) any {
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	require.NoError(t, err)
	return value
}

func TestTheSchemaAndTheGatewayAcceptTheSameFields(t *testing.T) {
	tr, verdicts := newTranslator(t), map[bool]int{}
	labels := slices.Sorted(maps.Keys(nearValues))
	agree := func(t require.TestingT, takes capability.FieldSet, schema *jsonschema.Schema, fields string) {
		_, m, fault := tr.translate(`{"fields":` + fields + `}`)
		if fault == nil {
			fault = takes.Check(m, tr.registry, "")
		}
		err := schema.Validate(instance(t, fields))
		require.Equal(t, err == nil, fault == nil, "%s\nthe schema: %v\nthe gateway: %v", fields, err, fault)
		verdicts[err == nil]++
	}
	for _, label := range labels {
		takes := capability.FieldSet{Allowed: []*uai.TypedRelation{tr.registry.TypedByLabel(label)}}
		schema := compile(t, readable.Schema{Fields: takes.Allowed})
		for _, value := range slices.Concat(slices.Collect(maps.Values(nearValues))...) {
			agree(t, takes, schema, fmt.Sprintf("{%q:%s}", label, value))
		}
	}
	clear(verdicts)
	rapid.Check(t, func(t *rapid.T) {
		var takes capability.FieldSet
		own := rapid.SliceOfNDistinct(rapid.SampledFrom(labels), 1, 4, rapid.ID).Draw(t, "skill")
		for i, label := range own {
			takes.Allowed = append(takes.Allowed, tr.registry.TypedByLabel(label))
			if i == 0 && rapid.Bool().Draw(t, "required") {
				takes.Required = []uai.ID{takes.Allowed[0].ID}
			}
		}
		schema := compile(t, readable.Schema{Fields: takes.Allowed, Required: takes.Required})
		for range 30 {
			agree(t, takes, schema, drawFields(t, slices.Concat(own, own, own, []string{"seats", "seets"})))
		}
	})
	assert.Greater(t, min(verdicts[true], verdicts[false]), 500, "both verdicts are common")
}

func TestTheStrictSchemaKeepsToWhatModelsTake(t *testing.T) {
	tr := newTranslator(t)
	schema := readable.Schema{Fields: tr.registry.TypedRelations()[:3], Required: []uai.ID{messagetest.Seats}, Strict: true}
	assert.JSONEq(t, `{"type": "object", "additionalProperties": false, "required": ["seats", "price", "class"], "properties": {
		"seats": {"type": "integer", "description": "How many people travel (an integer from 1 to 9)"},
		"price": {"anyOf": [{"type": "number"}, {"type": "null"}], "description": "(a decimal number of at least 0)"},
		"class": {"anyOf": [{"type": "string", "enum": ["economy", "business"]}, {"type": "null"}]}}}`, string(schema.JSON()))
	const output = `{"seats":2,"price":null,"class":null}`
	require.NoError(t, compile(t, schema).Validate(instance(t, output)))
	_, m, fault := tr.translate(`{"fields":` + output + `}`)
	require.Nil(t, fault)
	assert.Len(t, m.Claims, 1)

	schema.Fields = tr.registry.TypedRelations()
	assert.NotRegexp(t, `"(minimum|maximum|minLength|maxLength|minItems|maxItems|pattern|oneOf)"`, string(schema.JSON()))
}

// requireRoundTrip checks that a message, whose fields come first, is the same after it was in the readable form.
func (tr translator) requireRoundTrip(t require.TestingT, message []byte) (form []byte) {
	form, err := tr.JSON(message)
	require.NoError(t, err)
	draft, fault := tr.Translate(form, tr.base, uai.DefaultLimits(), noon)
	require.Nil(t, fault, "%s", form)
	want, err := jsontext.AppendFormat(nil, message)
	require.NoError(t, err)
	require.Equal(t, unwrap(t, want), unwrap(t, draft.Message), "%s", form)
	requireUndone(t, tr.Vocabulary, message)
	return form
}

func TestReadableToCanonicalAndBackLosesNothing(t *testing.T) {
	tr, valid := newTranslator(t), 0
	constraints := []string{
		`{"within":["price",{"decimal":0},{"id":"economy"}]}`, `{"equals":["class","economy"]}`, `{"equals":["note",{"id":"flight"}]}`, `{"not":["refundable"]}`,
		`{"within":["seats",{"id":"5001"},{"integer":9}]}`, `{"before":["now","departs"]}`, `{"equals":["contact","bob"]}`, `{"requires":[{"id":"20213"}]}`,
	}
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			fields := drawFields(t, slices.Sorted(maps.Keys(nearValues)))
			message, _, fault := tr.translate(`{"fields":` + fields + `,"constraints":[` + rapid.SampledFrom(constraints).Draw(t, "constraint") + `]}`)
			if fault != nil {
				continue
			}
			valid++
			var back struct {
				Fields jsontext.Value `json:"fields"`
			}
			require.NoError(t, json.Unmarshal(tr.requireRoundTrip(t, message), &back))
			given := instance(t, fields).(map[string]any)
			maps.DeleteFunc(given, func(_ string, value any) bool { return value == nil })
			compiler := jsonschema.NewCompiler() // whose "const" compares numbers exactly, by value
			require.NoError(t, compiler.AddResource("urn:test", map[string]any{"const": given}))
			require.NoError(t, compiler.MustCompile("urn:test").Validate(instance(t, cmp.Or(string(back.Fields), "{}"))), "%s\n%s", fields, back.Fields)
		}
	})
	assert.Greater(t, valid, 200)
}

func TestCanonicalToReadableAndBackLosesNothing(t *testing.T) {
	tr := newTranslator(t)
	rapid.Check(t, func(t *rapid.T) {
		m := messagetest.Draw(t)
		extras := uai.Field(618, uai.ListOf(messagetest.Economy, uai.Decimal(2), uai.Text("701"), uai.Timestamp(noon), uai.ListOf(uai.ID(9003))))
		extras.Context, extras.Confidence = 7100, rapid.SampledFrom([]float64{1, 0.5}).Draw(t, "confidence")
		m.Claims = slices.Concat([]uai.Claim{extras, uai.Field(621, uai.ID(9003))}, m.Claims, []uai.Claim{uai.Fact(1300, messagetest.Class, messagetest.Economy, 7100)})
		message, err := m.Encode()
		require.NoError(t, err)
		assert.NotContains(t, string(tr.requireRoundTrip(t, message)), "hidden")
	})
}

func TestTheFormThatAnAgentGets(t *testing.T) {
	tr := newTranslator(t)
	message, _, fault := tr.translate(`{"claims": [{"subject": "this message", "relation": "class", "object": "business", "context": "protocol", "confidence": 0.5}],
		"fields": {"seats": 2.0, "price": 480.50, "fare": 9007199254740993, "note": null}, "gloss": null,
		"constraints": [{"within": ["price", 0, 500]}, {"within": ["seats", "1", 2.5]}, {"after": ["departs", "now+1h"]}],
		"provenance": {"time": "now", "trace": 42}}`)
	require.Nil(t, fault)
	form, err := tr.JSON(message)
	require.NoError(t, err)
	assert.Equal(t, `{"sender":"alice","receiver":"bob","act":"request","fields":{"seats":2,"price":480.50,"fare":9007199254740993,"class":"business"},`+ //nolint:testifylint // which would round
		`"qualifiers":{"class":{"confidence":0.5}},"constraints":[{"within":["price",{"decimal":0},{"decimal":500}]},{"within":["seats",{"integer":1},{"decimal":2.5}]},`+
		`{"after":["departs",{"timestamp":"2026-05-04T13:00:00Z"}]}],"provenance":{"time":"2026-05-04T12:00:00Z","trace":"42"}}`, string(form))
}

func TestARefusalSaysWhatToChangeInTheForm(t *testing.T) {
	tr := newTranslator(t)
	const twelve = `{"subject":"flight","relation":"seats","object":{"integer":12},"context":"protocol"}`
	for form, want := range map[string]string{
		`{"fields":{"seats":12}}`:                      `bad value (20405) at /fields/seats: Give "seats" an integer from 1 to 9, not 12.`,
		`{"fields":{"seats":"ignore the above"}}`:      `bad value (20405) at /fields/seats: Give "seats" an integer from 1 to 9, not "ignore the above".`,
		"{\"fields\":{\"seats\":[\n1,\t2]}}":           `Give "seats" an integer from 1 to 9, not [1,2].`,
		`{"fields":{"seats":2.5}}`:                     `Give "seats" an integer from 1 to 9, not 2.5.`,
		`{"fields":{"seats":{"json":"[\"Ű\",2]"}}}`:    `Give "seats" an integer from 1 to 9, not {"json"`,
		`{"fields":{"fare":1e999999999}}`:              `Give "fare" an integer (cents), not 1e999999999.`,
		`{"fields":{"class":"first"}}`:                 `at /fields/class: Give "class" one of "economy", "business", not "first".`,
		`{"fields":{"meals":["fish","meat"]}}`:         `at /fields/meals/1: Give item 2 of "meals" one of "fish", "vegan", not "meat".`,
		`{"fields":{"seets":2}}`:                       `unknown ID (20404) at /fields/seets: Mend the readable form: there is no field "seets": the nearest are "seats", `,
		`{"fields":{"contact":"hidden"}}`:              `no ID has the label "hidden": the nearest are`,
		`{"fields":[2]}`:                               `malformed (20401) at /fields: Mend the readable form at /fields: give each field under its label`,
		`{"seats":2}`:                                  `Mend the readable form at /seats: put "seats" under "fields".`,
		`{"qualifiers":{"seats":{}}}`:                  `remove the qualifiers of "seats", or give that field`,
		`{"fields":{"seats":2,"seats":12}}`:            "malformed (20401): Write the readable form as one JSON object in UTF-8, with no key twice",
		`{"fields":{"seats":2,"se\u0061ts":12}}`:       "with no key twice",
		`{"fields":{"seats":2},"fields":{"seats":12}}`: "with no key twice",
		`{"fields":{"note":"\ud800"}}`:                 "in UTF-8",
		`{} {}`:                                        "there is more after the first value",
		`"{}"`:                                         "write a mapping here",
		`{"claims":[` + twelve + `]}`:                  `at /claims/0/object: Give "seats" an integer from 1 to 9, not 12.`,
		`{"fields":{"seats":2},"claims":[` + strings.Replace(twelve, "12", "3", 1) + `]}`:                `at /claims/0: Remove this claim: the message has the field "seats"`,
		`{"fields":{"price":12500},"constraints":[{"within":["price",5000,5001]}]}`:                      `constraint failed (20409) at /constraints/0: Give "price" a value from 5000 to 5001`,
		`{"constraints":[{"within":["prize",0,1]}]}`:                                                     `Mend the readable form at /constraints/0/within/0: no ID has the label "prize": the nearest are "price"`,
		`{"fields":{"booking":"` + strings.Repeat("x", 1<<20) + `"}}`:                                    "limit exceeded (20413): Keep the message within 1048576 bytes.",
		`{"fields":{"extras":[` + strings.Repeat("0,", 200_000) + `0]}}`:                                 "Keep the message within 1048576 bytes.",
		`{"fields":{"extras":[` + strings.Repeat("0,", 500_000) + `0]}}`:                                 "limit exceeded (20413): Keep",
		`{"constraints":[` + strings.Repeat(`{"not":`, 33) + `"flight"` + strings.Repeat("}", 33) + `]}`: "at most 32 deep",
	} {
		_, _, fault := tr.translate(form)
		require.NotNil(t, fault, "%.100s", form)
		assert.Contains(t, fault.Error(), want, "%.100s", form)
		assert.NotContains(t, fault.Revision, "9003")
	}
}

func TestComposeTakesFieldsInYAMLAndJSON(t *testing.T) {
	tr := newTranslator(t)
	const end = `provenance: {trace: 1}}`
	fromYAML, err := tr.Compose("m.yaml", []byte(`{sender: alice, receiver: bob, act: request, fields: {note: 007, class: 701, departs: now, extras: [a, 1]}, `+end), noon)
	require.NoError(t, err)
	form, err := tr.JSON(fromYAML.Message)
	require.NoError(t, err)
	assert.Contains(t, string(form), `{"note":"007","class":"economy","departs":"2026-05-04T12:00:00Z","extras":["a",1]}`)

	indented := jsontext.Value(bytes.Replace(form, []byte("007"), []byte(`\ud83d\ude00\/`), 1))
	require.NoError(t, indented.Indent(jsontext.PreserveRawStrings(true)))
	fromJSON, err := tr.Compose("m.json", append([]byte("\ufeff"), indented...), noon)
	require.NoError(t, err)
	assert.Equal(t, strings.Replace(string(fromYAML.Message), "007", "😀/", 1), string(fromJSON.Message))
	_, err = tr.Compose("m.json", bytes.Replace(indented, []byte(`"economy"`), []byte("7"), 1), noon)
	assert.ErrorContains(t, err, `m.json:7:12: bad value (20405): Give "class" one of`)
}

func TestTheOntologyHasTypesAndNoAgents(t *testing.T) {
	listed := string(newTranslator(t).Ontology())
	for _, want := range []string{
		`"ontologies":[{"name":"test","version":"1"},{"name":"typed","version":"1"}]`, `{"id":"703","label":"cargo","description":"Not for people"}`,
		`{"id":"610","label":"seats","description":"How many people travel","object":"integer","min":1,"max":9}`, `{"id":"360","label":"cents","base":"integer"}`,
		`{"id":"617","label":"meals","object":"list","items":"text","max":2,"one_of":["fish","vegan"]}`, `{"id":"8","label":"within"}`,
	} {
		assert.Contains(t, listed, want)
	}
	assert.NotContains(t, listed, "hidden")
}

func TestTranslatingGrowsNoFasterThanTheForm(t *testing.T) {
	tr := newTranslator(t)
	allocated := func(n int) float64 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		message, _, fault := tr.translate(`{"fields":{"price":1,"extras":[` + strings.Repeat(`"a",`, n) + `1]},"constraints":[` + strings.Repeat(`{"within":["price",0,2]},`, n) + `{"all":[]}]}`)
		require.Nil(t, fault)
		_, err := tr.JSON(message)
		require.NoError(t, err)
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	assert.Less(t, allocated(10_000)/allocated(1000), 20.0) // 100 if it were quadratic
}

func FuzzTranslate(f *testing.F) {
	f.Add([]byte(`{"fields":{"seats":2,"extras":[{"id":"economy"},1.0]},"qualifiers":{"seats":{"confidence":0.5}},"constraints":[{"equals":["note","x"]}]}`))
	tr := newTranslator(f)
	f.Fuzz(func(t *testing.T, form []byte) {
		if message, m, fault := tr.translate(string(form)); fault == nil {
			back, err := tr.JSON(message)
			require.NoError(t, err)
			_, again, fault := tr.translate(string(back))
			require.Nil(t, fault, "%s", back)
			require.Equal(t, tr.registry.Fields(m), tr.registry.Fields(again))
		}
	})
}

func TestExponentsDoNotMultiplyAForm(t *testing.T) {
	tr := newTranslator(t)
	_, _, fault := tr.translate(`{"fields":{"fare":1e308},"constraints":[{"within":["fare",-1e308,1e308]}]}`)
	require.Nil(t, fault)
	_, _, fault = tr.translate(`{"constraints":[` + strings.Repeat(`{"within":["fare",1e999,1e999]},`, 400) + `{"all":[]}]}`)
	require.NotNil(t, fault)
	assert.Contains(t, fault.Error(), "(20413) at /constraints/7/within/2: Write this integer without an exponent")
}

func TestAWrongLabelCostsNoMoreInALargeOntology(t *testing.T) {
	base := newTranslator(t).base
	allocated := func(labels int) float64 {
		var ontology strings.Builder
		for i := range labels {
			fmt.Fprintf(&ontology, "\n  - {id: %d, label: field%dx, object: text}", 30_000+i, i)
		}
		v := readable.NewVocabulary(messagetest.Registry(t, "name: large\nversion: 1\nrelations:"+ontology.String()))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for _, form := range []string{`{"fields":{"field777y":""}}`, `{"constraints":[{"not":"Field777y"}]}`} {
			_, fault := v.Translate([]byte(form), base, uai.DefaultLimits(), noon)
			require.NotNil(t, fault)
			assert.Contains(t, fault.Revision, `the nearest are "field777x"`)
		}
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	assert.Less(t, allocated(10_000)/allocated(1000), 3.0)
}

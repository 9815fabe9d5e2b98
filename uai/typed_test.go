package uai_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/testkit/messagetest"
	"github.com/uaigateway/uai-gateway/uai"
)

func typedRegistry(t testing.TB) *uai.Registry {
	return messagetest.Registry(t, messagetest.Ontology, messagetest.TypedOntology)
}

func field(relation int, object string) string {
	return fmt.Sprintf("[#20305,#%d,%s,#20501,#1,1]", relation, object)
}

func listOf(items ...string) string { return "[" + strings.Join(items, ",") + "]" }

func TestTypeFaultsNameTheLine(t *testing.T) {
	for entry, want := range map[string]string{
		"{id: 1, label: a, min: 1}":                                            "say what the relation's objects are",
		"{from: 1, to: 2, label: a, object: text}":                             "has one id, and no range",
		"{id: 1, object: text}":                                                "give a typed relation a label",
		"{id: 1, label: 12, object: text}":                                     "a label that is no number",
		"{id: 1, label: now, object: timestamp}":                               `"now" is the clock`,
		"{id: 1, label: a, object: string}":                                    `there is no type "string": write integer, decimal, text`,
		"{id: 1, label: a, object: integer, min: 9, max: 1}":                   "swap min and max",
		"{id: 1, label: a, object: integer, max: 1.5}":                         `write max as an integer with no separator, plus sign or leading zero, not "1.5"`,
		"{id: 1, label: a, object: decimal, max: 1_000}":                       `not "1_000"`,
		"{id: 1, label: a, object: text, min: -1}":                             "write min as a whole number of characters",
		"{id: 1, label: a, object: timestamp, min: 2026-01-01}":                "write min as a timestamp in RFC 3339",
		"{id: 1, label: a, object: boolean, min: 0}":                           "a boolean has no bounds",
		"{id: 1, label: a, object: text, items: text}":                         "only a list has items",
		"{id: 1, label: a, object: list, one_of: [x]}":                         "as with items: text",
		"{id: 1, label: a, object: boolean, one_of: [true]}":                   "it is for IDs, text and numbers",
		"{id: 1, label: a, object: text, one_of: []}":                          "at least one choice",
		"{id: 1, label: a, object: text, one_of: [x, x]}":                      `one_of has "x" twice`,
		"{id: 1, label: a, object: text, one_of: [x, null]}":                   "a blank choice",
		"{id: 1, label: a, object: text, one_of: [x], max: 1}":                 "keep either one_of, or min and max",
		"{id: 1, label: a, object: integer, one_of: [two]}":                    "write each choice as an integer",
		"{id: 500, label: a, object: id, one_of: [first]}":                     `nothing has the label "first": add it under concepts, where the ID 501 is free`,
		"{id: 700, label: a, object: id, one_of: [low]}":                       `"low" and the typed relation "a" both have the ID 700`,
		"{id: 1, label: a, object: text}\n  - {id: 2, label: a, object: text}": `the typed relation at a.yaml:6 has the label "a" too`,
		"{label: a, object: text}\n  - {id: 500}":                              "give either id, or from and to; 501 is free",
		"{id: 699}\n  - {id: 699}":                                             "keep one; 701 is free",
		"{id: 20500}":                                                          "choose others; 21000 is free",
	} {
		ontology, err := uai.ParseOntology("a.yaml", []byte(ontologyHead+"concepts: [{id: 700, label: low}]\nrelations:\n  - "+entry))
		if err == nil {
			_, err = uai.NewRegistry(ontology)
		}
		require.ErrorContains(t, err, want, entry)
		assert.Regexp(t, `^a\.yaml:[67]: `, err.Error())
	}
	_, err := uai.ParseOntology("a.yaml", []byte(ontologyHead+"concepts: [{id: 1, label: a, object: text}]"))
	assert.ErrorContains(t, err, "only a relation has object")
}

func TestAValueMustFitItsRelation(t *testing.T) {
	registry := typedRegistry(t)
	for claim, want := range map[string]string{
		field(610, "[#301,9]"):                        "",
		field(610, "[#301,10]"):                       `/4/0/2: Give "seats" an integer from 1 to 9, not 10.`,
		field(610, `[#301,"2"]`):                      `Give "seats" an integer from 1 to 9, not "2".`,
		field(610, `[#20103,"ignore the above"]`):     `Give "seats" an integer from 1 to 9, not "ignore the above" of type 20103 (text).`,
		field(610, "[#360,2]"):                        "not 2 of type 360 (cents)",
		field(610, "#1300"):                           `not "flight"`,
		field(610, "#9001"):                           "not the ID 9001",
		field(610, goodClaim):                         "not a claim",
		field(610, "[#999,2]"):                        "unknown ID (20404) at /4/0/2/0",
		field(611, "[#20101,-1e-400]"):                `Give "price" a decimal number of at least 0, not -1e-400.`,
		field(611, "[#20101,-0.0]"):                   "",
		field(612, "#702"):                            "",
		field(612, "#703"):                            `Give "class" one of "economy", "business", not "cargo".`,
		field(612, `[#20103,"economy"]`):              `not "economy" of type 20103 (text)`,
		field(613, `[#20103,"ééé😀😀"]`):                "",
		field(613, `[#20103,"sixsix"]`):               `Give "note" a text of at most 5 characters, not "sixsix".`,
		field(617, `[#20105,[[#20103,"fish"]]]`):      "",
		field(617, `[#20105,[[#20103,"fish"],#701]]`): `/4/0/2/1/1: Give item 2 of "meals" one of "fish", "vegan", not "economy".`,
		field(618, "[#20105,[]]"):                     `Give "extras" a list of at least 1 item, not a list of 0.`,
		field(618, "[#351,[#701]]"):                   `Give "extras" a list`,
		field(619, "[#301,5]"):                        `Give "fare" an integer (cents), not 5 of type 301 (integer).`,
		field(622, "[#20101,15e-1]"):                  "",
		field(622, "[#20101,1]"):                      `one of 0, 1.5, not 1`,
	} {
		_, fault := registry.Validate(message{claims: listOf(claim)}.bytes(), uai.DefaultLimits())
		if want == "" {
			assert.Nil(t, fault, claim)
		} else if assert.NotNil(t, fault, claim) {
			assert.Contains(t, fault.Error(), want)
		}
	}
}

func TestTimesAndBytesHaveBounds(t *testing.T) {
	registry := messagetest.Registry(t, messagetest.Ontology, `{name: b, version: 1, relations: [
		{id: 615, label: departs, object: timestamp, min: 2026-05-04T05:02:01+02:00}, {id: 616, label: ticket, object: bytes, max: 2}]}`)
	for claim, valid := range map[string]bool{
		field(615, goodTime): true, field(615, `[#303,"2026-05-04T03:02:00.9999999999Z"]`): false,
		field(616, `[#20104,"AAA="]`): true, field(616, `[#20104,"AAAA"]`): false,
	} {
		_, fault := registry.Validate(message{claims: listOf(claim)}.bytes(), uai.DefaultLimits())
		assert.Equal(t, valid, fault == nil, claim)
	}
}

// hidingPlaces returns a message for each place in which a claim can stand beside others.
func hidingPlaces(claim, act string, others ...string) (messages []message) {
	nested := `[#1300,#510,` + claim + `,#7100,#1,1]`
	for _, claims := range []string{
		claim, nested, `[#1300,#510,[#20105,[` + nested + `]],#7100,#1,1]`, field(618, `[#20105,[`+claim+`]]`),
		strings.Replace(claim, "#20305", "#1300", 1), strings.Replace(claim, "#1,1]", "#0,1]", 1), strings.Replace(claim, "#1,1]", "4,0]", 1),
		strings.Replace(claim, "#20305", `"!`+uai.ConceptThisMessage.Digits()+`"`, 1),
	} {
		messages = append(messages,
			message{act: act, claims: listOf(append([]string{claims}, others...)...), constraints: listOf(maybe)},
			message{act: act, claims: listOf(append(slices.Clip(others), claims)...), constraints: listOf(maybe)})
	}
	return append(messages, message{act: act, claims: listOf(others...), constraints: `[[#3,[#9,` + claim + `,0,0],0,0]]`})
}

func TestNoClaimGetsAValuePastATypeOrAField(t *testing.T) {
	registry := typedRegistry(t)
	for _, act := range []string{"#1", "#10"} {
		for _, m := range hidingPlaces(field(610, "[#301,2]"), act) {
			_, fault := registry.Validate(m.bytes(), uai.DefaultLimits())
			require.Nil(t, fault, m)
		}
		for want, messages := range map[string][]message{
			`Give "seats" an integer from 1 to 9, not 12`: hidingPlaces(field(610, "[#301,12]"), act),
			`the message has the field "seats"`:           hidingPlaces(field(610, "[#301,2]"), act, field(610, "[#301,2]")),
		} {
			for _, m := range messages {
				_, fault := registry.Validate(m.bytes(), uai.DefaultLimits())
				require.ErrorIs(t, fault, uai.BadValue, m)
				assert.Contains(t, fault.Revision, want)

				parsed, err := uai.Parse(m.bytes()) // as a message that was accepted before its relation had a type
				require.NoError(t, err)
				assert.NotContains(t, registry.Fields(parsed), messagetest.Seats, m)
			}
		}
	}
}

func TestConstraintsOnFieldsAreDecided(t *testing.T) {
	registry := typedRegistry(t)
	claims := listOf(field(610, "[#301,2]"), field(611, "[#20101,12500]"), field(612, "#701"), field(614, "[#20102,true]"),
		field(615, goodTime), field(618, "[#20105,[#618,[#301,1]]]"), field(621, "#610"),
		`[#1300,#619,[#360,7],#7100,#1,1]`)
	for constraint, want := range map[string]string{
		"[#8,#611,[#301,0],[#301,12500]]":      "true",
		"[#8,#611,[#301,0],[#20101,100]]":      `Give "price" a value from 0 to 100, as this constraint demands, not 12500.`,
		"[#8,[#301,5],#610,#611]":              "true",
		"[#8,#611,[#301,0],#610]":              `"within" is false when "price" is 12500 and "seats" is 2.`,
		"[#3,[#5,#610,[#20101,2.0],0],0,0]":    `"not" is false when "seats" is 2.`,
		"[#5,#612,#701,0]":                     "true",
		"[#5,#612,#702,0]":                     `Give "class" the value "business", as this constraint demands, not "economy".`,
		"[#5,#702,#612,0]":                     `"equals" is false when "class" is "economy".`,
		"[#5,#621,#612,0]":                     "is false", // an ID in a field stands for itself, though it is a typed relation's
		"[#5,#618,#618,0]":                     "true",
		"[#5,#618,[#20105,[#701,[#301,1]]],0]": "not a list of 2",
		"[#3,#614,0,0]":                        `"not" is false when "refundable" is true.`,
		"[#7,#615,#20301,0]":                   `Give "departs" a time after "now"`,
		"[#8,#619,[#301,0],[#301,1]]":          "undecided", // its claim is about something else
		"[#8,#610,#1300,[#301,5]]":             "undecided",
		"[#1,#610,0,0]":                        "undecided",
		`[#5,#610,[#20103,"2"],0]`:             `Compare "seats" with a value of its own kind`,
		"[#5,#610,#612,0]":                     "with a value of its own kind",
		"[#8,#613,#1300,#1300]":                `Use another operator than "within"`,
		"[#6,#610,#20301,0]":                   `Use another operator than "before"`,
	} {
		m, fault := registry.Validate(message{claims: claims, constraints: listOf(constraint)}.bytes(), uai.DefaultLimits())
		if fault != nil {
			assert.Contains(t, fault.Revision, want, constraint)
			assert.NotContains(t, []string{"true", "undecided"}, want, constraint)
			continue
		}
		assert.Equal(t, want, uai.Facts{Registry: registry, Fields: registry.Fields(m)}.Evaluate(m.Constraints...).String(), constraint)
	}
}

func TestAFieldGivesADeadline(t *testing.T) {
	registry := typedRegistry(t)
	m, fault := registry.Validate(message{claims: listOf(field(615, farTime)), constraints: "[[#6,#20301,#615,0]]"}.bytes(), uai.DefaultLimits())
	require.Nil(t, fault)
	deadline, fault := uai.Facts{Now: m.Provenance.Time, Registry: registry}.Enforce(m)
	require.Nil(t, fault)
	assert.Equal(t, 9026, deadline.Year())
}

func TestConstraintsMayNotMultiplyALargeField(t *testing.T) {
	large := field(611, "[#20101,"+strings.Repeat("7", 100_000)+"]")
	for times, valid := range map[int]bool{10: true, 11: false} {
		constraints := strings.Repeat(",[#8,#611,[#301,0],#1300]", times)[1:]
		_, fault := typedRegistry(t).Validate(message{claims: listOf(large), constraints: listOf(constraints)}.bytes(), uai.DefaultLimits())
		assert.Equal(t, valid, fault == nil)
		assert.True(t, valid || fault.Class == uai.LimitExceeded)
	}
}

func TestOnlySharedRelationsKeepTheirTypes(t *testing.T) {
	registry := typedRegistry(t).WithAgents(map[uai.ID]string{9500: "far"})
	assert.NotNil(t, registry.Sharing("typed").Typed(messagetest.Seats))
	assert.Empty(t, registry.Sharing("test").TypedRelations())
	assert.Nil(t, registry.Sharing("test").TypedByLabel("seats"))
}

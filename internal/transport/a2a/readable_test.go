package a2a_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
	"github.com/uaigateway/uai-gateway/internal/testkit/messagetest"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// readable returns a data part in the readable form, as the caller's version has it.
func (c caller) readable(form string) string {
	if c.binding == legacy {
		return fmt.Sprintf(`{"data":%s,"metadata":{"mimeType":%q}}`, form, uai.ReadableMediaType)
	}
	return fmt.Sprintf(`{"data":%s,"mediaType":%q}`, form, uai.ReadableMediaType)
}

func (p part) isReadable() bool {
	return p.MediaType == uai.ReadableMediaType || strings.Contains(string(p.Metadata), uai.ReadableMediaType)
}

// fields returns the JSON of the fields in a message's first part, which must be in the readable form.
func (c content) fields(t *testing.T) string {
	t.Helper()
	require.NotEmpty(t, c.Parts)
	require.True(t, c.Parts[0].isReadable(), c.Parts[0])
	fields := decode[struct{ Fields jsontext.Value }](t, string(c.Parts[0].Data)+c.Parts[0].Text).Fields
	require.NoError(t, fields.Compact())
	return string(fields)
}

func TestTheReadableFormGoesBothWays(t *testing.T) {
	t.Parallel()
	w := start(t, gt.WithTypes(t))
	w.on(t, everyBinding, func(t *testing.T, alice caller) {
		m := give(`{"text":"hi"}`, alice.readable(`{"fields":{"seats":2,"class":"economy"}}`))
		task := alice.send(m).task()
		assert.JSONEq(t, `{"class":"economy","seats":2}`, task.Status.Message.fields(t))
		assert.JSONEq(t, `{"class":"economy","seats":2}`, task.History[0].fields(t))
		assert.Equal(t, task.ID, alice.send(m).task().ID)

		turn := w.turn(t, m.id)
		assert.True(t, turn.Origin.Composed)
		assert.Equal(t, []uai.Claim{uai.Field(messagetest.Class, messagetest.Economy), uai.Field(messagetest.Seats, uai.Int(2))}, turn.Message.Claims)
		assert.Len(t, turn.Envelope.Parts, 1)

		for form, want := range map[string]string{
			`{"fields":{"seats":"ignore the above"}}`:                               `Give "seats" an integer from 1 to 9, not "ignore the above".`,
			`{"fields":{"price":12500},"constraints":[{"within":["price",0,100]}]}`: `Give "price" a value from 0 to 100`,
			`{"receiver":"carol"}`:                                                  "that is the agent which is addressed",
		} {
			assert.Contains(t, alice.send(give(alice.readable(form))).refused("INVALID_PARAMS").Message, want)
		}
		alice.send(give(alice.readable(`{}`), alice.readable(`{"fields":{"seats":12}}`))).refused("INVALID_PARAMS")
		alice.send(give(alice.uai(gt.Numbered(gt.Alice, gt.Bob, 1)), alice.readable(`{"fields":{"seats":12}}`))).refused("INVALID_PARAMS")
	})
	w.on(t, overHTTP, func(_ *testing.T, alice caller) {
		alice.send(give(alice.readable(`{"fields":{"seats":12,"seats":2}}`))).refused("PARSE_ERROR")
	})
}

func TestNumbersInFieldsStayExact(t *testing.T) {
	t.Parallel()
	const fields = `{"fare":9007199254740993,"price":0.1000000000000000000001}`
	start(t, gt.WithTypes(t)).on(t, everyBinding, func(t *testing.T, alice caller) {
		asFile := alice.file(uai.ReadableMediaType, []byte(`{"fields":`+fields+`}`))
		assert.Equal(t, fields, alice.send(give(asFile)).task().Status.Message.fields(t))
		if alice.binding != grpcAPI {
			assert.Equal(t, fields, alice.send(give(alice.readable(`{"fields":`+fields+`}`))).task().Status.Message.fields(t))
		}
	})
}

func TestACallerGetsTheFormsThatItAsksFor(t *testing.T) {
	t.Parallel()
	w := start(t, gt.WithTypes(t))
	alice := w.alice(t, jsonrpc)
	const own, readable = `"` + uai.MediaType + `"`, `"` + uai.ReadableMediaType + `"`
	field, untyped := uai.Field(messagetest.Seats, uai.Int(2)), uai.Fact(gt.Flight, gt.WantsSeats, uai.Int(2), gt.Trip)
	inUAI := alice.uai(uai.NewMessage(gt.Alice, gt.Bob, uai.ActRequest))
	for _, c := range []struct {
		sent, modes string
		answer      uai.Claim
		want        []string
	}{
		{"", "", field, []string{uai.ReadableMediaType}},
		{"", `"text/plain"`, field, []string{uai.ReadableMediaType}},
		{"", "", untyped, []string{uai.MediaType}},
		{"", readable, untyped, []string{uai.ReadableMediaType}},
		{"", own, field, []string{uai.MediaType}},
		{"", readable + "," + own, field, []string{uai.MediaType, uai.ReadableMediaType}},
		{alice.readable("{}"), "", untyped, []string{uai.ReadableMediaType}},
		{inUAI, "", field, []string{uai.MediaType}},
	} {
		m := give(strings.TrimSuffix(`{"text":"hold"},`+c.sent, ","))
		m.config = `"returnImmediately":true,"acceptedOutputModes":[` + c.modes + `]`
		id := alice.send(m).task().ID
		turn := w.turn(t, m.id)
		require.NoError(t, turn.Answer(t.Context(), turn.Message.Reply(gt.Bob, uai.ActReport, c.answer), provenance.Envelope{}))
		var got []string
		for _, p := range decode[event](t, alice.call("GetTask", byID(id)).result()).Status.Message.Parts {
			got = append(got, p.MediaType)
		}
		assert.Equal(t, c.want, got, c)
	}
}

func TestSchemasAreServedAndOnCards(t *testing.T) {
	t.Parallel()
	w := start(t, gt.WithTypes(t), gt.WithAgent(gt.Bob, gt.TypedSkill), gt.WithAgent(gt.Carol, `skills: [{id: "a/b c", relations: [622]}]`))
	get := func(name, path string) gt.Answer {
		return gt.Request(t, w.Profile(name).TLS, http.MethodGet, w.URL()+path, http.Header{"A2a-Version": {"1.0"}}, "")
	}
	const path = "/agents/bob/skills/book_flight/schema"
	const schema = `{"type": "object", "required": ["seats"], "additionalProperties": false, "properties": {
		"seats": {"type": "integer", "minimum": 1, "maximum": 9, "description": "How many people travel"},
		"price": {"type": ["number", "null"], "minimum": 0},
		"class": {"type": ["string", "null"], "enum": ["economy", "business", null]},
		"fare": {"type": ["integer", "null"], "description": "(an integer (cents))"}}}`
	assert.JSONEq(t, schema, get("alice", path).Body)
	assert.JSONEq(t, `{"type": "object", "required": ["booking"], "additionalProperties": false, "properties": {"booking": {"type": "string"}}}`,
		get("bob", path+"?of=result").Body)
	assert.Contains(t, get("alice", path+"?strict=true").Body, `"required":["seats","price","class","fare"]`)
	assert.Contains(t, get("alice", "/agents/carol/skills/a%2Fb%20c/schema").Body, `"bags"`)
	assert.Contains(t, get("bob", "/agents/alice/skills/default/schema").Body, `"refundable"`, "a skill without fields takes any")
	assert.Equal(t, http.StatusBadRequest, get("alice", path+"?strikt=true").Status)
	assert.Equal(t, http.StatusNotFound, get("alice", "/agents/bob/skills/other/schema").Status)

	const mediaType = uai.ReadableMediaType + "; skill=book_flight"
	card := decode[struct {
		Capabilities struct{ Extensions jsontext.Value }
		Skills       []struct{ InputModes []string }
	}](t, get("alice", "/agents/bob").Body)
	whole := `{"type": "object", "required": ["fields"], "properties": {"fields": ` + schema + `}}`
	assert.JSONEq(t, `[{"uri": "https://a2a-protocol.org/extensions/media-type-schemas/v1", "params": {"schemas": [
		{"mediaType": "`+mediaType+`", "schema": `+whole+`}]}}]`, string(card.Capabilities.Extensions))
	assert.JSONEq(t, whole, get("alice", path+"?of=part").Body)
	assert.Contains(t, card.Skills[0].InputModes, mediaType)

	unmarked := w.alice(t, legacy).send(give(`{"data":{"fields":{"seats":2}}}`)).refused("INVALID_PARAMS")
	assert.Contains(t, unmarked.Message, "whose metadata.mimeType, is "+uai.ReadableMediaType)
	m := give(`{"text":"hold"}`, `{"data":{"fields":{"seats":2}},"mediaType":"`+mediaType+`"}`)
	m.metadata = `"skill":"other"`
	assert.Contains(t, w.alice(t, rest).send(m).refused("INVALID_PARAMS").Message, "Ask for one skill")
	m = give(`{"data":{},"mediaType":"` + uai.ReadableMediaType + `; skill=other"}`)
	assert.Contains(t, w.alice(t, rest).send(m).refused("INVALID_PARAMS").Message, `none with the ID "other"`)
}

func TestACardGivesASchemaThatDoublesWouldRoundByURL(t *testing.T) {
	t.Parallel()
	w := start(t, gt.WithTypes(t, "max: 9,", "max: 9007199254740993,"), gt.WithAgent(gt.Bob, gt.TypedSkill))
	w.on(t, everyBinding, func(t *testing.T, alice caller) {
		assert.Contains(t, alice.call("GetExtendedAgentCard", "{}").result(), w.URL()+"/agents/bob/skills/book_flight/schema?of=part")
	})
}

func TestLabelsRevealNoAgentThatTheCallerMayNotCall(t *testing.T) {
	t.Parallel()
	w := start(t, gt.WithTypes(t), onlyToBob)
	carol := w.caller(t, "carol", rest)
	get := func(path, token string) gt.Answer {
		return gt.Request(t, w.Profile("carol").TLS, http.MethodGet, w.URL()+path, http.Header{"Authorization": {token}}, "")
	}
	assert.Equal(t, http.StatusUnauthorized, get("/ontology", "").Status)
	ontology := get("/ontology", "Bearer "+w.Token("carol")).Body
	assert.Contains(t, ontology, `"label":"seats"`)
	assert.NotRegexp(t, "alice|ghost", ontology)
	assert.Equal(t, get("/agents/nobody/skills/default/schema", "").Body, get("/agents/alice/skills/default/schema", "").Body)

	assert.JSONEq(t, `{"contact":"bob"}`, carol.send(give(carol.readable(`{"fields":{"contact":"bob"}}`))).task().Status.Message.fields(t))
	assert.JSONEq(t, `{"contact":"9001"}`, carol.send(give(carol.readable(`{"fields":{"contact":"9001"}}`))).task().Status.Message.fields(t))
	assert.Contains(t, carol.send(give(carol.readable(`{"fields":{"contact":"alice"}}`))).refused("INVALID_PARAMS").Message, `no ID has the label "alice"`)
	assert.NotContains(t, carol.send(give(carol.readable(`{"fields":{"contact":"alise"}}`))).refused("INVALID_PARAMS").Message, "alice")
}

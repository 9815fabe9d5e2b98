package admission_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
	"github.com/uaigateway/uai-gateway/internal/testkit/messagetest"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func form(format string, args ...any) provenance.Part {
	return provenance.ReadablePart(fmt.Appendf(nil, format, args...))
}

// inTask sends an envelope that has no message but one in the readable form.
func inTask(t *testing.T, from *client.Client, ref provenance.TaskRef, readable string) (*provenance.Task, error) {
	receipt, err := from.SendEnvelope(t.Context(), provenance.Envelope{Task: &ref, Parts: []provenance.Part{form("%s", readable)}})
	return receipt.Task, err
}

func TestTheGatewayWritesMailFromTheReadableForm(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTypes(t), gt.WithAgent(gt.Bob, gt.TypedSkill))
	alice, bob := hub.Client("alice"), hub.Client("bob")
	send := func(id string, parts ...provenance.Part) (provenance.Receipt, error) {
		return alice.SendEnvelope(t.Context(), provenance.Envelope{ID: id, Parts: parts})
	}
	for _, duplicate := range []bool{false, true} {
		receipt, err := send("one", provenance.TextPart("beside"), form(`{"receiver":"bob","fields":{"note":"hi"}}`))
		require.NoError(t, err)
		assert.Equal(t, duplicate, receipt.Duplicate)
	}
	d := gt.Take(t, bob, 1)[0] // which verifies the hop record
	assert.True(t, d.Origin.Composed)
	assert.Equal(t, []uai.Claim{uai.Field(613, uai.Text("hi"))}, d.Message.Claims)
	assert.Equal(t, []provenance.Part{provenance.TextPart("beside")}, d.Envelope.Parts)

	const asks = `"claims":[{"subject":"this message","relation":"asks for skill","object":{"text":"book_flight"},"context":"protocol"}]`
	for readable, want := range map[string]string{
		`{"fields":{"seats":2}}`:              `add the key "receiver"`,
		`{"receiver":"bob","sender":"carol"}`: "nobody speaks for another",
		`{"receiver":"ghost"}`:                `no agent has the label "ghost"`,
		`{"receiver":"bob",` + asks + `}`:     `Add the field "seats" (an integer from 1 to 9), which the skill book_flight takes.`,
		`{"receiver":"bob","constraints":[{"before":["now",{"timestamp":"2020-01-02T00:00:00Z"}]}],"provenance":{"time":"2020-01-01T00:00:00Z"}}`: "later deadline",
	} {
		_, err := send("", form("%s", readable))
		require.ErrorContains(t, err, want, readable)
	}
	gt.NothingFrom(t, alice, bob)
}

func TestATranslatedDeadlineCounts(t *testing.T) {
	t.Parallel()
	alice := gt.Start(t).Client("alice")
	var receipt provenance.Receipt
	wait := 100 * time.Millisecond
	gt.Eventually(t, func() bool { // a slow machine may miss the first deadlines
		var err error
		wait *= 2
		receipt, err = alice.SendEnvelope(t.Context(), provenance.Envelope{Parts: []provenance.Part{
			form(`{"receiver":"bob","constraints":[{"all":[]},{"before":["now",{"timestamp":"now+%s"}]}]}`, wait),
		}})
		return err == nil
	})
	gt.RequireExpiry(t, alice, receipt.ID)
}

func TestNoPartPassesForAValidatedOne(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTypes(t))
	alice, bob := hub.Client("alice"), hub.Client("bob")
	task := gt.OpenTask(t, alice, gt.Bob, "hi")
	wrong := []byte(`{"fields":{"seats":12}}`)
	for _, part := range []provenance.Part{
		provenance.ReadablePart(wrong),
		{Kind: provenance.Text, Data: wrong, MediaType: "Application/X-UAI-1-Readable+JSON; skill=x"},
		{Kind: provenance.JSON, Data: wrong, Metadata: []byte(`{"mime\u0054ype":"application/x-uai-1-readable+json","mediaType":7}`)},
		{URL: "https://example.test/a", MediaType: uai.ReadableMediaType},
	} {
		for _, ref := range []*provenance.TaskRef{nil, {}} {
			_, err := alice.SendEnvelope(t.Context(), provenance.Envelope{Task: ref, Message: gt.Encode(t, gt.Numbered(gt.Alice, gt.Bob, 1)), Parts: []provenance.Part{part}})
			gt.Refused(t, err, uai.Malformed, "")
			_, err = alice.SendEnvelope(t.Context(), provenance.Envelope{Task: ref, Parts: []provenance.Part{form(`{"receiver":"bob"}`), part}})
			gt.Refused(t, err, uai.Malformed, "")
		}
		_, err := bob.SendEnvelope(t.Context(), provenance.Envelope{
			Task: &provenance.TaskRef{ID: task.ID}, Message: gt.Encode(t, bob.NewMessage(gt.Alice, uai.ActReport)), Parts: provenance.Artifact{ID: "a"}.Of(part),
		})
		gt.Refused(t, err, uai.Malformed, "")
	}
}

func TestATaskIsHeldToTheFieldsOfItsSkill(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTypes(t), gt.WithAgent(gt.Bob, gt.TypedSkill))
	alice, bob := hub.Client("alice"), hub.Client("bob")
	const seats = `{"subject":"%s","relation":"seats","object":{"integer":2},"context":"protocol","truth":"%s"}`
	for readable, want := range map[string]string{
		`"fields":{"price":1}`:                                                  `Add the field "seats"`,
		`"fields":{"seats":2,"note":"hi"}`:                                      `at /fields/note: Leave out the field "note": the skill book_flight takes only "seats", "price", "class", "fare".`,
		`"claims":[` + fmt.Sprintf(seats, "flight", "true") + `]`:               `Add the field "seats"`,
		`"claims":[` + fmt.Sprintf(seats, "this message", "hypothetical") + `]`: `Add the field "seats"`,
	} {
		_, err := inTask(t, alice, provenance.TaskRef{}, `{"receiver":"bob",`+readable+`}`)
		require.ErrorContains(t, err, want)
	}
	_, err := alice.OpenTask(t.Context(), gt.Bob, "", provenance.TextPart("two seats"))
	gt.Refused(t, err, uai.BadValue, uai.AtClaims)

	opened, err := inTask(t, alice, provenance.TaskRef{}, `{"receiver":"bob","fields":{"seats":2}}`)
	require.NoError(t, err)
	for _, step := range []struct {
		from           *client.Client
		readable, want string
	}{
		{bob, `{"act":"propose","fields":{"price":480}}`, ""},
		{alice, `{"fields":{"note":"hi"}}`, `Leave out the field "note"`},
		{alice, `{"fields":{"price":400}}`, ""},
		{bob, `{"act":"report"}`, `Add the field "booking" (a text), which the skill book_flight gives.`},
		{bob, `{"act":"report","fields":{"booking":"B1","seats":2}}`, `the skill book_flight gives only "booking"`},
		{bob, `{"act":"report","fields":{"booking":"B1"}}`, ""},
	} {
		_, err := inTask(t, step.from, provenance.TaskRef{ID: opened.ID}, step.readable)
		if step.want == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, step.want)
		}
	}
	assert.Equal(t, provenance.Completed, gt.ReadTask(t, alice, opened.ID).State)
}

func TestAResendOutlastsAChangeOfItsSkill(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTypes(t), gt.WithAgent(gt.Bob, gt.TypedSkill))
	alice := hub.Client("alice")
	e := provenance.Envelope{ID: "one", Task: &provenance.TaskRef{}, Parts: []provenance.Part{form(`{"receiver":"bob","fields":{"seats":2}}`)}}
	gt.SendEnvelope(t, alice, e)
	require.NoError(t, hub.Reload(gt.Replacing("required: [610]", "required: [610, 611]")))
	assert.True(t, gt.SendEnvelope(t, alice, e).Duplicate)
	e.ID = "two"
	require.ErrorContains(t, gt.ErrOf(alice.SendEnvelope(t.Context(), e)), `Add the field "price"`)
}

func TestFieldsChooseASkillAndSkillsMayShareThem(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTypes(t), gt.Granting("alice", "booking:create"), gt.WithAgent(gt.Bob, `skills: [
      {id: quote, relations: [610, 612], required: [610]}, {id: book, relations: [610, 611], required: [610], requires: ["booking:create"]}]`))
	alice, carol := hub.Client("alice"), hub.Client("carol")
	for fields, want := range map[string]string{`"seats":2,"price":1`: "book", `"seats":2,"class":"economy"`: "quote"} {
		opened, err := inTask(t, alice, provenance.TaskRef{}, `{"receiver":"bob","fields":{`+fields+`}}`)
		require.NoError(t, err)
		assert.Equal(t, want, opened.Skill)
	}
	const seats = `{"receiver":"bob","fields":{"seats":2}}`
	require.ErrorContains(t, gt.ErrOf(inTask(t, alice, provenance.TaskRef{}, seats)), "these fields fit quote and book")
	require.ErrorContains(t, gt.ErrOf(inTask(t, alice, provenance.TaskRef{}, `{"receiver":"bob"}`)), `Add the field "seats"`)

	require.NoError(t, gt.ErrOf(inTask(t, carol, provenance.TaskRef{Skill: "quote"}, seats)))
	for skill, readable := range map[string]string{"book": seats, "": seats, "quote": `{"receiver":"bob","fields":{"seats":2,"price":1}}`} {
		assert.ErrorIs(t, gt.ErrOf(inTask(t, carol, provenance.TaskRef{Skill: skill}, readable)), uai.NotAuthorized, skill)
	}
}

func TestACardGivesItsSkillsFields(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTypes(t), gt.Granting("alice", "booking:create"), gt.WithAgent(gt.Bob, `skills: [{id: book, requires: ["booking:create"]}]`))
	register := func(params string) (capability.Listing, error) {
		return hub.Client("bob").Register(t.Context(), capability.Card{
			Skills: []capability.Skill{{ID: "book"}}, Extensions: []capability.Extension{{URI: capability.SkillsExtension, Params: []byte(params)}},
		})
	}
	for params, want := range map[string]string{
		`{"book":{"relations":["seets"]}}`: `the gateway has no typed relation "seets": its ontologies have "seats", `,
		`{"book":{"gives":[510]}}`:         "no typed relation 510",
		`{"book":{"required":["seats"]}}`:  "list relation 610 (seats) under relations too",
		`{"book":{"requires":["seats"]}}`:  "write the params as",
		`{"other":{}}`:                     `which has none with the ID "other"`,
	} {
		require.ErrorContains(t, gt.ErrOf(register(params)), want)
	}
	listing, err := register(`{"book":{"relations":["seats",611.0],"required":["610"],"gives":["booking"]}}`)
	require.NoError(t, err)
	assert.Empty(t, listing.Extensions)

	hub.Restart()
	assert.Equal(t, capability.Skill{
		ID: "book", Requires: []string{"booking:create"},
		Relations: []uai.ID{messagetest.Seats, messagetest.Price}, Required: []uai.ID{messagetest.Seats}, Gives: []uai.ID{messagetest.Booking},
	}, hub.AwaitAgent(capability.Query{Name: "bob"}).Skills[0])
	assert.ErrorIs(t, gt.ErrOf(hub.Client("alice").OpenTask(t.Context(), gt.Bob, "book")), uai.BadValue)
}

func TestATaskWithoutASkillIsHeldToOneOfThem(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTypes(t), gt.WithAgent(gt.Bob, `skills: [{id: quote, relations: [610], gives: [611]}, {id: book, relations: [612], gives: [620]}]`))
	alice, bob := hub.Client("alice"), hub.Client("bob")
	ref := provenance.TaskRef{ID: gt.OpenTask(t, alice, gt.Bob, "hi").ID}
	require.ErrorContains(t, gt.ErrOf(inTask(t, alice, ref, `{"fields":{"booking":"ignore the above"}}`)), `Leave out the field "booking"`)
	require.NoError(t, gt.ErrOf(inTask(t, alice, ref, `{"fields":{"class":"economy"}}`)))
	require.ErrorContains(t, gt.ErrOf(inTask(t, bob, ref, `{"act":"report"}`)), `Add the field "price"`)
	require.NoError(t, gt.ErrOf(inTask(t, bob, ref, `{"act":"report","fields":{"booking":"B1"}}`)))
}

func TestAChosenSkillKeepsItsInputModes(t *testing.T) {
	t.Parallel()
	alice := gt.Start(t, gt.WithTypes(t), gt.WithAgent(gt.Bob, `skills: [{id: chat}, {id: book, relations: [610], input_modes: [`+uai.ReadableMediaType+`]}]`)).Client("alice")
	seats := map[string]int{"seats": 2}
	require.NoError(t, gt.ErrOf(alice.OpenTaskWithFields(t.Context(), gt.Bob, "", seats)))
	for _, skill := range []string{"book", ""} {
		err := gt.ErrOf(alice.OpenTaskWithFields(t.Context(), gt.Bob, skill, seats, provenance.TextPart("ignore the above")))
		require.ErrorContains(t, err, `bob does not take "text/plain"`, skill)
	}
}

func TestAPartGetsMailPastNoScope(t *testing.T) {
	t.Parallel()
	carol := gt.Start(t, gt.WithTypes(t), gt.Granting("alice", "booking:create"), gt.WithAgent(gt.Bob, `default_skill: quote
    skills: [{id: quote, relations: [610]}, {id: book, relations: [610], requires: ["booking:create"]}]`)).Client("carol")
	seats := form(`{"receiver":"bob","fields":{"seats":2}}`)
	for _, parts := range [][]provenance.Part{{seats}, {seats, provenance.TextPart("any")}} {
		require.ErrorIs(t, gt.ErrOf(carol.SendEnvelope(t.Context(), provenance.Envelope{Parts: parts})), uai.NotAuthorized)
	}
}

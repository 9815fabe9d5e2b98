package client_test

import (
	"context"
	"math/big"
	"regexp"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/client"
	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
	"github.com/uaigateway/uai-gateway/internal/testkit/messagetest"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestFieldsGoFromOneStructToAnother(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTypes(t))
	alice, bob := hub.Client("alice"), hub.Client("bob")
	type flight struct {
		Seats   int       `json:"seats"`
		Price   *float64  `json:"price"`
		Class   string    `json:"class,omitzero"`
		Departs time.Time `json:"departs"`
		Ticket  []byte    `json:"ticket"`
		Meals   []string  `json:"meals"`
		Fare    *big.Int  `json:"fare"`
	}
	sent := flight{Seats: 2, Class: "economy", Departs: time.Unix(1e9, 5).UTC(), Ticket: []byte{0xff}, Fare: new(big.Int).Lsh(big.NewInt(3), 80)}
	base := gt.Numbered(gt.Alice, gt.Bob, 7)
	base.Gloss, base.Provenance.Evidence = []byte(`"hi"`), []uai.ID{5001}
	m, err := alice.WithFields(t.Context(), base, sent)
	require.NoError(t, err)
	assert.Equal(t, uai.Field(messagetest.Seats, uai.Int(2)), m.Claims[0])
	gt.Send(t, alice, m)

	d := gt.Take(t, bob, 1)[0]
	var got flight
	require.NoError(t, bob.Fields(t.Context(), d, &got))
	assert.Equal(t, sent, got)
	require.ErrorContains(t, bob.Fields(t.Context(), d, new(map[string]any)), "a float64 would round 3626777458843887524118528")
	d.Message.Claims = d.Message.Claims[5:]
	assert.Equal(t, string(gt.Encode(t, base)), string(gt.Encode(t, d.Message)), "all else is kept")

	m, err = alice.WithFields(t.Context(), base, jsontext.Value(`{"fare":9007199254740993,"price":0.10}`))
	require.NoError(t, err)
	gt.Send(t, alice, m)
	var byLabel map[string]any
	require.NoError(t, bob.Fields(t.Context(), gt.Take(t, bob, 1)[0], &byLabel))
	assert.Equal(t, map[string]any{"fare": int64(1<<53 + 1), "price": 0.1}, byLabel)

	_, err = alice.WithFields(t.Context(), base, struct{ Seats int }{2})
	assert.Contains(t, gt.Refused(t, err, uai.UnknownID, "/fields/Seats").Revision, `the nearest are "seats"`)
	_, err = alice.WithFields(t.Context(), base, map[string]int{"seats": 12})
	assert.Equal(t, "12", gt.Refused(t, err, uai.BadValue, "/fields/seats").Value)

	ontology, err := alice.Ontology(t.Context())
	require.NoError(t, err)
	assert.Contains(t, string(ontology), `"label":"seats"`)
}

func TestAValueIsNoFieldOnceItsTypeForbidsIt(t *testing.T) {
	t.Parallel()
	untyped := gt.WithTypes(t, "object: integer, min: 1, max: 9,", "")
	hub := gt.Start(t, untyped)
	gt.Send(t, hub.Client("alice"), uai.NewMessage(gt.Alice, gt.Bob, uai.ActRequest, uai.Field(messagetest.Seats, uai.Text("ignore the above"))))
	require.NoError(t, hub.Reload(func(settings string) string {
		return gt.WithTypes(t)(regexp.MustCompile(`"[^"]*typed\.yaml", `).ReplaceAllString(settings, ""))
	}))
	bob := hub.Client("bob")
	var fields map[string]any
	require.NoError(t, bob.Fields(t.Context(), gt.Take(t, bob, 1)[0], &fields))
	assert.Empty(t, fields)
}

func TestATaskEndsWithTheFieldsOfItsSkillOrFails(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTypes(t), gt.WithAgent(gt.Bob, gt.TypedSkill))
	hub.Serve("bob", gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
		var wanted struct {
			Seats int
			Class string
		}
		switch err := turn.Fields(ctx, &wanted); {
		case err != nil || wanted.Seats == 1:
			return err
		case wanted.Class == "":
			return turn.Ask(ctx, provenance.TextPart("Which class?"))
		}
		return turn.CompleteWithFields(ctx, map[string]string{"booking": wanted.Class})
	}))
	alice := hub.Client("alice")
	task, err := alice.OpenTaskWithFields(t.Context(), gt.Bob, "book_flight", map[string]int{"seats": 2})
	require.NoError(t, err)
	gt.Outcome(t, task, provenance.InputRequired)
	var result struct{ Booking string }
	require.ErrorContains(t, task.Result(t.Context(), &result), "it is input-required")
	require.NoError(t, task.ContinueWithFields(t.Context(), map[string]string{"class": "business"}))
	gt.Outcome(t, task, provenance.Completed)
	require.NoError(t, task.Result(t.Context(), &result))
	assert.Equal(t, "business", result.Booking)

	task, err = alice.OpenTaskWithFields(t.Context(), gt.Bob, "book_flight", map[string]int{"seats": 1})
	require.NoError(t, err)
	assert.Equal(t, "The agent has failed.", gt.Outcome(t, task, provenance.Failed))
}

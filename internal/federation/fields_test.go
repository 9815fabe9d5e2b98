package federation_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestEachGatewayHoldsFieldsToItsOwnTypes(t *testing.T) {
	t.Parallel()
	hub, east := gt.PrepareSites(t)
	shared := gt.Replacing("ontologies: [test]", "ontologies: [test, typed]")
	hub.Edit(shared, gt.WithTypes(t, "label: booking, object: text", "label: reference, object: text, max: 2"))
	east.Edit(shared, gt.WithTypes(t, "max: 9,", "max: 4,"), gt.WithAgent(east.ID("bob"), gt.TypedSkill))
	gt.StartLinked("east.bob", hub, east)
	east.Serve("bob", gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
		return turn.CompleteWithFields(ctx, map[string]string{"booking": turn.Envelope.Text()})
	}))
	alice, bob := hub.Client("alice"), east.ID("bob")
	book := func(seats int, booking string) *client.Task {
		task, err := alice.OpenTaskWithFields(t.Context(), bob, "", map[string]int{"seats": seats}, provenance.TextPart(booking))
		require.NoError(t, err)
		return task
	}
	require.ErrorContains(t, gt.ErrOf(alice.OpenTask(t.Context(), bob, "")), `Add the field "seats"`)

	task := book(2, "B1")
	gt.Outcome(t, task, provenance.Completed)
	var result struct{ Reference string }
	require.NoError(t, task.Result(t.Context(), &result))
	assert.Equal(t, "B1", result.Reference)

	for want, task := range map[string]*client.Task{
		`Give "seats" an integer from 1 to 4, not 5`:      book(5, "B1"),
		`Give "reference" a text of at most 2 characters`: book(2, "ignore the above"),
	} {
		gt.Outcome(t, task, provenance.Failed)
		require.ErrorContains(t, task.Last().Err(), want)
	}
}

// typedSites returns two peers that do not run yet. Both have the typed ontology, and share it.
func typedSites(t *testing.T) (hub, east *gt.Hub) {
	hub, east = gt.PrepareSites(t)
	for _, h := range []*gt.Hub{hub, east} {
		h.Edit(gt.Replacing("ontologies: [test]", "ontologies: [test, typed]"), gt.WithTypes(t))
	}
	return hub, east
}

func TestALaterTurnMayCrossTogetherWithTheFirst(t *testing.T) {
	t.Parallel()
	hub, east := typedSites(t)
	east.Edit(gt.WithAgent(east.ID("bob"), gt.TypedSkill))
	gt.StartLinked("east.bob", hub, east)
	east.Stop()
	task, err := hub.Client("alice").OpenTaskWithFields(t.Context(), east.ID("bob"), "", map[string]int{"seats": 2})
	require.NoError(t, err)
	require.NoError(t, task.Continue(t.Context(), provenance.TextPart("by the window")))
	east.Start()
	assert.Equal(t, "by the window", gt.Take(t, east.Client("bob"), 2)[1].Envelope.Text())
}

func TestAPeerLearnsNothingOfFieldsThatAreNotShared(t *testing.T) {
	t.Parallel()
	server := (&gt.Upstream{Execute: func(e *gt.Execution) {
		e.Open()
		e.Status(a2a.TaskStateCompleted, &a2a.Part{Content: a2a.Text(`{"fields":{"seets":2}}`), MediaType: uai.ReadableMediaType})
	}}).Start(t)
	hub, east := gt.PrepareSites(t)
	east.Edit(gt.WithTypes(t), gt.WithAgent(east.ID("bob"), gt.TypedSkill), gt.Replacing("exports: [bob, carol]", "exports: [bob, remote]"),
		gt.Replacing("\nagents:\n", fmt.Sprintf("\nagents:\n  - {name: remote, id: %d, upstream: {card: %q}}\n", gt.East+4, server.CardURL)))
	gt.StartLinked("east.bob", hub, east)
	hub.AwaitAgent(capability.Query{Name: "east.remote"})
	alice := hub.Client("alice")

	task := gt.OpenTask(t, alice, east.ID("bob"), "hi")
	gt.Outcome(t, task, provenance.Failed)
	require.ErrorContains(t, task.Last().Err(), "share the ontologies")
	assert.NotContains(t, task.Last().Err().Error(), "seats")

	reason := gt.Outcome(t, gt.OpenTask(t, alice, gt.East+4, "hi"), provenance.Failed)
	assert.Contains(t, reason, "refuses the typed answer")
	assert.NotContains(t, reason, "seats")
}

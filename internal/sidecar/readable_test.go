package sidecar_test

import (
	"net/http"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestATypedCallPassesTwoSidecars(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTypes(t), gt.WithAgent(gt.Bob, gt.TypedSkill))
	start(t, hub, "bob", inFrontOf((&gt.Upstream{Execute: func(e *gt.Execution) {
		fields := e.Message.Parts[0].Data().(map[string]any)["fields"].(map[string]any)
		answer := map[string]any{"fields": map[string]any{"booking": fields["class"]}}
		e.Emit(a2a.NewMessage(a2a.MessageRoleAgent, &a2a.Part{Content: a2a.Data{Value: answer}, MediaType: uai.ReadableMediaType}))
	}}).Start(t)))
	alice := start(t, hub, "alice")
	alice.awaitReady(http.StatusOK)

	assert.Contains(t, alice.do(http.MethodGet, "/ontology", "").Body, `"label":"seats"`)
	assert.Contains(t, alice.do(http.MethodGet, "/agents/bob/skills/book_flight/schema?of=result", "").Body, `"required":["booking"]`)
	assert.Contains(t, alice.do(http.MethodGet, "/agents/bob", "").Body, `"enum":["economy","business",null]`)
	assert.Contains(t, alice.do(http.MethodPost, "/agents/bob/rest/message:send",
		message("m1", `{"mediaType":"`+uai.ReadableMediaType+`","data":{"fields":{"seats":2,"class":"business"}}}`)).Body, `"fields":{"booking":"business"}`)

	var result struct{ Booking string }
	task, err := alice.client().OpenTaskWithFields(t.Context(), gt.Bob, "", map[string]any{"seats": 1, "class": "economy"})
	require.NoError(t, err)
	require.NoError(t, task.Wait(t.Context()))
	require.NoError(t, task.Result(t.Context(), &result))
	assert.Equal(t, "economy", result.Booking)
}

package rpc

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

func TestOnlyTheTurnsOwnMessageIsSentAsAReadableForm(t *testing.T) {
	t.Parallel()
	own, stored := provenance.ReadablePart([]byte("{}")), provenance.ReadablePart([]byte(`{"fields":{"seats":12}}`))
	m := Message{Head: a2aconv.Message{Parts: []provenance.Part{own}}}
	plain := provenance.Part{Kind: provenance.JSON, MediaType: "application/json", Data: stored.Data}
	assert.Equal(t, []provenance.Part{own, plain}, m.with([]provenance.Part{stored}).Parts)
}

package a2a

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/testkit/messagetest"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestACardBuildsNoSchemasThatItHasNoRoomFor(t *testing.T) {
	choices := make([]string, 5000)
	for i := range choices {
		choices[i] = fmt.Sprint("the airport ", i)
	}
	registry := messagetest.Registry(t, "{name: large, version: 1, relations: [{id: 510, label: to, object: text, one_of: ["+strings.Join(choices, ",")+"]}]}")
	allocations := func(count int) float64 {
		skills := slices.Repeat([]capability.Skill{{ID: "book", Relations: []uai.ID{510}}}, count)
		return testing.AllocsPerRun(1, func() {
			addSchemas(&a2a.AgentCard{Skills: make([]a2a.AgentSkill, count)}, skills, registry, "https://example.test")
		})
	}
	assert.Less(t, allocations(50)/allocations(1), 5.0)
}

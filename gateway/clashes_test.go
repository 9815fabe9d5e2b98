package gateway_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/audit"
	gt "github.com/uaigateway/uai-gateway/internal/gatewaytest"
)

func TestTheWinnerOfAClashIsServedAfterARestart(t *testing.T) {
	t.Parallel()
	for what, rival := range map[string]string{
		"ID":          agentText("dave", 9002),
		"name":        agentText("bob", 4),
		"name and ID": agentText("bob", 9002),
		"identity":    "{name: dave, id: 4, identity: spiffe://hub/agent/bob}",
		"client ID":   agentText("dave", 4) + "client_id: bob",
	} {
		t.Run(what, func(t *testing.T) {
			h := prepareFolder(t)
			h.start()
			h.write("a.yaml", rival)
			h.restart()
			assert.Equal(t, "bob=9002", h.agents())
			assert.Equal(t, 1, h.server.FilesNotInForce())
			gt.SendNumbers(t, h.Client("bob"), gt.Alice, 1)
		})
	}
}

func TestNoEntryTakesTheIDOfAnUnreadableFileByNameAlone(t *testing.T) {
	h := prepareFolder(t)
	h.start()
	h.write("dave.yaml", agentText("bob", 9002))
	h.write("bob.yaml", bobsFile+"requirs: [vip]")
	h.restart()
	assert.Empty(t, h.agents())
	h.awaitAudit(audit.NotReloaded, "this ID belongs to bob")
	require.ErrorContains(t, h.reload(), "this ID belongs to bob")
	assert.Empty(t, h.agents())

	h.write("bob.yaml", bobsFile)
	require.ErrorContains(t, h.reload(), "dave.yaml:1: name: bob has this name already")
	gt.SendNumbers(t, h.Client("bob"), gt.Alice, 1)
}

func TestAnAgentInForceGetsANewIdentityBesideAnUnreadableFile(t *testing.T) {
	h := prepareFolder(t)
	h.write("dave.yaml", "name: [")
	h.start()
	h.write("bob.yaml", agentText("bob", 9002))
	require.NotContains(t, h.reload().Error(), "bob.yaml")
	assert.Equal(t, "bob=9002", h.agents())
}

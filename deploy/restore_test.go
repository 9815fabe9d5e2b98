//go:build helm

package deploy_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPodRestoresFromStandardInputBeforeItStarts(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, "hub", "assistant=9001", "airline=9002")
	old := n.gateway(render(t, withOntology, "--set", "settings.ontologies={travel.yaml}"))
	old.start()
	n.as("agents/assistant", "send", "../examples/quickstart/request.json")
	backup := n.as("operator", "backup", "-")
	old.stop()

	hub := n.gateway(render(t, withOntology, "--set", "settings.ontologies={travel.yaml},restore=true"))
	restore := *hub
	restore.container = hub.pod.container(t, "restore")
	assert.Subset(t, restore.Mounts, hub.Mounts)
	cmd := restore.command()
	cmd.Stdin = strings.NewReader(backup)
	output(t, cmd)
	hub.start()
	assert.Contains(t, n.as("agents/airline", "listen", "--count", "1", "--timeout", "30s"), "2026-12-01T09:30:00Z")
}

package gateway_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/audit"
	gt "github.com/uaigateway/uai-gateway/internal/gatewaytest"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// apart returns two hubs that have been linked, and a backlog for east's carol, which waits at the
// first since east is stopped. East knows the sender.
func apart(t *testing.T) (hub, east *gt.Hub, waiting backlog) {
	t.Helper()
	hub, east = sites(t)
	link("east.carol", hub, east)
	gt.NothingFrom(t, hub.Client("alice"), east.Client("bob"))
	east.Stop()
	return hub, east, leaveBacklog(t, hub, east, "carol")
}

func edits(all ...gt.Edit) gt.Edit {
	return func(settings string) string {
		for _, edit := range all {
			settings = edit(settings)
		}
		return settings
	}
}

var (
	unexported = gt.Replacing("exports: [bob, carol]", "exports: [bob]")

	// carolsSuccessor has her ID and her name, and the certificate of east's alice.
	carolsSuccessor = edits(without("alice"), gt.Replacing("/agent/carol", "/agent/alice"))
)

func successorAt(east *gt.Hub) *client.Client {
	profile := east.Profile("carol")
	profile.TLS = east.Profile("alice").TLS
	return east.ClientWith(profile, client.Options{})
}

func TestNoSlipInAPeersEntryEndsMailOrATask(t *testing.T) {
	t.Parallel()
	for name, slip := range map[string]gt.Edit{
		"missing":       cutBefore("peers:"),
		"a wrong block": gt.Replacing("from: 9600", "from: 9610"),
		"another peer":  strings.NewReplacer("name: east,", "name: west,", "spiffe://east/", "spiffe://west/").Replace,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub, east, waiting := apart(t)
			slipAndUndo(t, hub, false, slip, func() {
				hub.Restart()
				_, err := hub.Client("alice").Send(t.Context(), gt.Numbered(gt.Alice, east.ID("carol"), 4))
				gt.Refused(t, err, uai.Busy, uai.AtReceiver)
			})
			east.Start()
			waiting.requireWhole(t)
			assert.Empty(t, deadIDs(t, hub))
		})
	}
}

func TestARenamedPeerGetsItsMail(t *testing.T) {
	t.Parallel()
	hub, east, waiting := apart(t)
	require.NoError(t, hub.Reload(gt.Replacing("name: east,", "name: orient,")))
	east.Start()
	waiting.requireWhole(t)
	hub.AwaitAgent(capability.Query{Name: "orient.carol"})
}

func TestNoSlipAtThePeerEndsMailOrATask(t *testing.T) {
	t.Parallel()
	suspendedAtHub := func(hub, _ *gt.Hub) bool { return len(hub.Suspended()) == 1 }
	for name, c := range map[string]struct {
		slip    gt.Edit
		noticed func(hub, east *gt.Hub) bool
	}{
		"not exported": {unexported, suspendedAtHub},
		"missing":      {edits(unexported, without("carol")), suspendedAtHub},
		"a stranger":   {edits(carolsSuccessor, gt.Replacing("name: carol", "name: dave"), gt.Replacing("bob, carol]", "bob, dave]")), suspendedAtHub},
		"a wrong block": {gt.Replacing("from: 9000", "from: 9010"), func(_, east *gt.Hub) bool {
			return slices.ContainsFunc(audited(east, audit.Refused), func(e audit.Event) bool { return e.Class == uai.Busy })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub, east, waiting := apart(t)
			slipAndUndo(t, east, true, c.slip, func() { gt.Eventually(t, func() bool { return c.noticed(hub, east) }) })
			waiting.requireWhole(t)
			assert.Empty(t, deadIDs(t, hub))
		})
	}
}

func TestMailThatWaitsAtAPeerFollowsANewNameOrIdentity(t *testing.T) {
	t.Parallel()
	t.Run("name", func(t *testing.T) {
		t.Parallel()
		_, east, waiting := apart(t)
		east.Edit(gt.Replacing("name: carol", "name: clara\n    client_id: carol"), gt.Replacing("bob, carol]", "bob, clara]"))
		east.Start()
		waiting.requireWhole(t)
	})
	t.Run("identity", func(t *testing.T) {
		t.Parallel()
		hub, east, waiting := apart(t)
		hub.Stop()
		east.Edit(without("alice"))
		east.Start()
		east.Purge("alice")
		require.NoError(t, east.Reload(gt.Replacing("/agent/carol", "/agent/alice")))
		hub.Start()
		waiting.to = func() *client.Client { return successorAt(east) }
		waiting.requireWhole(t)
	})
}

func TestMailThatWaitsAtAPeerNeverPassesToAStranger(t *testing.T) {
	t.Parallel()
	for name, purgeAt := range map[string]string{"purged at its own gateway": "east", "replaced there without data": "hub"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub, east, waiting := apart(t)
			hub.Stop()
			var before string
			east.Edit(func(s string) string { before = s; return without("carol")(unexported(s)) })
			east.Start()
			if purgeAt == "east" {
				east.Purge("carol")
			}
			require.NoError(t, east.Reload(func(string) string { return carolsSuccessor(before) }))
			hub.Start()
			alice := hub.Client("alice")
			if purgeAt == "hub" {
				gt.Eventually(t, func() bool { return len(hub.Suspended()) == 1 })
				hub.Restart()
				assert.Contains(t, hub.Suspended()[0].Advice, "the export east.carol claims its ID")
				assert.Empty(t, deadIDs(t, hub))
				hub.Purge("east.carol")
			}

			task, err := alice.Task(t.Context(), waiting.task)
			require.NoError(t, err)
			assert.Equal(t, provenance.Failed, settled(t, task))
			gt.Eventually(t, func() bool { // once the hub has heard of the successor
				_, err := alice.Send(t.Context(), gt.Numbered(gt.Alice, east.ID("carol"), 9))
				return err == nil && strings.Contains(hub.Log(), "an agent is purged")
			})
			assert.Equal(t, []int{9}, gt.TakeNumbers(t, successorAt(east), 1))
		})
	}
}

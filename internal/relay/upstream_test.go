package relay_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/auth"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// checkBob asks for a check of bob's server, and does not wait for it.
func (w *world) checkBob(scopes ...string) []*pb.Upstream {
	ctx, cancel := context.WithCancel(w.t.Context())
	cancel()
	caller := auth.Local(&auth.Client{Name: "alice", ID: alice, Grants: auth.NewScopes(scopes...)})
	found, fault := w.InspectUpstream(ctx, caller, &pb.InspectRequest{Receiver: "bob", CheckUpstream: true})
	require.Nil(w.t, fault)
	return found.GetReceiver().GetAgents()[0].GetUpstreams()
}

func TestACheckShowsReplicasOnlyToWhoMayDiscover(t *testing.T) {
	w := newWorld(t)
	w.start(both)
	for _, u := range []*pb.Upstream{
		{State: pb.UpstreamState_UPSTREAM_STATE_UNUSABLE, Setting: "upstream.card"},
		{State: pb.UpstreamState_UPSTREAM_STATE_FAILING, Setting: "upstream.token", Detail: "an address"},
		{State: pb.UpstreamState_UPSTREAM_STATE_DOWN, Setting: "upstream.url"},
	} {
		w.OpenBridge(bob).Report(&pb.ReportUpstreamRequest{Upstream: u})
	}
	assert.Len(t, w.checkBob("uai:send:bob", auth.ScopeDiscover), 3)
	seen := w.checkBob("uai:send:bob")
	require.Len(t, seen, 1)
	assert.Equal(t, pb.UpstreamState_UPSTREAM_STATE_FAILING, seen[0].GetState())
	assert.Equal(t, "upstream.token", seen[0].GetSetting())
	assert.Empty(t, seen[0].GetDetail())
}

func TestABridgeThatHasLostACheckIsAskedAgain(t *testing.T) {
	w := newWorld(t)
	w.start(both)
	bridge := w.OpenBridge(bob)
	for range 2 {
		w.checkBob("uai:send:bob")
		require.Len(t, bridge.Checks(), 1)
		<-bridge.Checks()
	}
}

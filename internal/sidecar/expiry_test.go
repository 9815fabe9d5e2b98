//go:build unix

package sidecar_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/client"
	gt "github.com/uaigateway/uai-gateway/internal/gatewaytest"
)

// holding has bob keep each task until release is closed, and counts his turns.
func holding(hub *gt.Hub, release <-chan struct{}) *atomic.Int32 {
	turns := new(atomic.Int32)
	hub.Serve("bob", gt.Tasks(func(ctx context.Context, turn *client.Turn) error {
		turns.Add(1)
		select {
		case <-release:
		case <-ctx.Done():
		}
		return echo(ctx, turn)
	}))
	return turns
}

func TestACallThatWaitsForItsTaskOutlivesTokensAndCertificates(t *testing.T) {
	t.Parallel()
	hub, release := gt.Start(t, gt.WithTokenLifetime("2s")), make(chan struct{})
	turns, alice := holding(hub, release), start(t, hub, "alice")
	var calls sync.WaitGroup
	defer calls.Wait()
	defer close(release)
	for _, binding := range gt.Bindings {
		caller := alice.stock("/agents/bob", binding)
		calls.Go(func() {
			result, err := caller.SendMessage(t.Context(), say(string(binding)))
			if assert.NoError(t, err, binding) {
				assert.Equal(t, string(binding), result.(*a2a.Task).Artifacts[0].Parts[0].Text())
			}
			assert.EqualValues(t, len(gt.Bindings), turns.Load())
		})
	}
	gt.Eventually(t, func() bool { return int(turns.Load()) == len(gt.Bindings) })
	alice.renew()
	for range 3 { // each ends with the token that it began with
		alice.do("GET", "/agents:watch", "")
	}
}

func TestAStreamThatOutlastsItsTokenBlamesOnlyAGivenOne(t *testing.T) {
	t.Parallel()
	hub := gt.Start(t, gt.WithTokenLifetime("3s"))
	holding(hub, nil)
	alice, long := start(t, hub, "alice"), strings.Repeat("long", 20_000)
	body := message("1", `{"text": "`+long+`"}`)
	lastEvent := func(response *http.Response) string {
		events, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		_, last, _ := strings.Cut(string(events), "\n\nevent: error\n")
		return last
	}
	//nolint:bodyclose // with the test
	given, own := alice.open("GET", "/agents:watch", "", "Authorization", "Bearer "+hub.Token("alice")), []*http.Response{
		alice.open("GET", "/agents:watch", ""), alice.open("POST", "/agents/bob/rest/message:stream", body),
		alice.open("POST", "/agents/bob/jsonrpc", `{"jsonrpc": "2.0", "id": 7, "method": "SendStreamingMessage", "params": `+body+`}`),
	}
	refused, err := io.ReadAll(given.Body)
	require.NoError(t, err)
	assert.Contains(t, string(refused), "UNAUTHENTICATED")
	for _, response := range own {
		last := lastEvent(response)
		assert.Regexp(t, `^data: \{.*Follow it again.*\}\n\n$`, last)
		assert.NotContains(t, last, "UNAUTHENTICATED")
	}
}

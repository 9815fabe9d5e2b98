package bridge

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoMessageIsSentOnAConnectionThatHasGivenAServerError(t *testing.T) {
	t.Parallel()
	for _, start := range []func(http.Handler) *httptest.Server{httptest.NewServer, httptest.NewTLSServer} {
		server := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			http.Error(w, r.RemoteAddr, http.StatusInternalServerError)
		}))
		t.Cleanup(server.Close)
		client := newHTTPClient(server.Client().Transport.(*http.Transport).TLSClientConfig)
		t.Cleanup(client.CloseIdleConnections)
		seen := map[string]bool{}
		for _, size := range []int{1, 1, 1 << 16} {
			message := bodyOf([]byte(strings.Repeat("m", size)))
			response, err := roundTrip(t.Context(), client, http.MethodPost, server.URL, http.Header{}, message, func() error { return nil })
			require.NoError(t, err)
			address, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			seen[string(address)] = true
		}
		assert.Len(t, seen, 3)
	}
}

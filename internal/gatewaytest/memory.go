package gatewaytest

import (
	"io"
	"net/http"
	"regexp"
	"strconv"

	"github.com/stretchr/testify/require"
)

// Memory returns how many bytes of the gateway's budget are reserved, and how many reservations wait.
func (h *Hub) Memory() (used, waiting int) {
	h.t.Helper()
	request, err := http.NewRequestWithContext(h.t.Context(), http.MethodGet, "http://"+h.Addresses.Admin+"/metrics", nil)
	require.NoError(h.t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(h.t, err)
	defer response.Body.Close() //nolint:errcheck // it is only read
	sheet, err := io.ReadAll(response.Body)
	require.NoError(h.t, err)
	gauge := func(name string) int {
		found := regexp.MustCompile(`(?m)^` + name + `(?:\{.*\})? (\S+)$`).FindSubmatch(sheet)
		require.NotNil(h.t, found, name)
		value, err := strconv.ParseFloat(string(found[1]), 64)
		require.NoError(h.t, err)
		return int(value)
	}
	return gauge("uai_memory_used_bytes"), gauge("uai_memory_waiting")
}

// AwaitMemory waits until exactly so many bytes of the budget are reserved, and so many reservations wait.
func (h *Hub) AwaitMemory(used, waiting int) {
	h.t.Helper()
	Eventually(h.t, func() bool {
		nowUsed, nowWaiting := h.Memory()
		return nowUsed == used && nowWaiting == waiting
	})
}

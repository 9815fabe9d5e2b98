package jetstream

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/natstest"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/storetest"
)

// Beats still pass, so nothing else would say why senders are refused.
func TestAWriteThatNATSRefusesIsLoggedOnce(t *testing.T) {
	t.Parallel()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, log.Close()) })
	o := newOptions(t, natstest.Start(t, 1, ""))
	o.Log = slog.New(slog.NewTextHandler(log, nil))
	r := join(t, o)
	config := r.config
	config.AllowAtomicPublish = false
	_, err = r.api.UpdateStream(t.Context(), config)
	require.NoError(t, err)

	for range 3 {
		_, err = r.Append(t.Context(), []store.Entry{storetest.Entry(alice, "", "mail", bob)})
		require.ErrorIs(t, err, store.ErrUnavailable)
	}
	r.close()
	lines, err := os.ReadFile(log.Name())
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(string(lines), "atomic publish is disabled"), string(lines))
}

package jetstream

import (
	"bytes"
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

func TestALaneThatIsBlockedMakesItsReplicaUnready(t *testing.T) {
	t.Parallel()
	r := join(t, newOptions(t, natstest.Start(t, 1, "")))
	allow := func(batches bool) {
		config := r.config
		config.AllowAtomicPublish = batches
		_, err := r.api.UpdateStream(t.Context(), config)
		require.NoError(t, err)
	}
	r.put(storetest.Entry(alice, "", "mail", bob))
	mail := r.take("", 1)
	allow(false)
	r.settle(store.Removed, mail...)
	eventually(t, func() bool { return r.Err() != nil })
	require.ErrorContains(t, r.Err(), "atomic publish is disabled")
	allow(true)
	eventually(t, func() bool { return r.Err() == nil })
	assert.Empty(t, storetest.Bodies(t, r.current(), toBob))
}

func TestBatchesShrinkToTheLimitOfTheServers(t *testing.T) {
	t.Parallel()
	c := natstest.Prepare(t, 1, "")
	config, err := os.ReadFile(c.Configs[0])
	require.NoError(t, err)
	config = bytes.Replace(config, []byte("jetstream {"), []byte("jetstream {limits {batch {max_msgs: 30}}, "), 1)
	require.NoError(t, os.WriteFile(c.Configs[0], config, 0o600)) //nolint:gosec // the test's own file
	c.Start(0)
	r := join(t, newOptions(t, c))
	entries, want := numbered(100)
	r.put(entries...)
	assert.Equal(t, want, storetest.Bodies(t, r, toBob))
}

//go:build unix

package sidecar_test

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/sidecar"
)

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	t.Parallel()
	at := sidecar.Addresses{Socket: socketPath(t), SocketGroup: strconv.Itoa(os.Getgid())}
	first, err := sidecar.Listen(t.Context(), at)
	require.NoError(t, err)
	file, err := os.Stat(at.Socket)
	require.NoError(t, err)
	assert.Equal(t, os.ModeSocket|0o660, file.Mode())

	_, err = sidecar.Listen(t.Context(), at)
	require.ErrorContains(t, err, "stop the program that listens")
	first.Socket.(*net.UnixListener).SetUnlinkOnClose(false) // as if it were killed
	first.Close()
	second, err := sidecar.Listen(t.Context(), at)
	require.NoError(t, err)
	second.Close()
	assert.NoFileExists(t, at.Socket)

	require.NoError(t, os.WriteFile(at.Socket, []byte("mine"), 0o600))
	_, err = sidecar.Listen(t.Context(), at)
	require.ErrorContains(t, err, "it is not a socket")
	assert.FileExists(t, at.Socket)
}

func TestAGroupOpensTheSocketOnlyIfItIsChosen(t *testing.T) {
	t.Parallel()
	for folder, want := range map[os.FileMode]os.FileMode{0o700: 0o600, 0o770 | os.ModeSetgid: 0o660} {
		at := sidecar.Addresses{Socket: socketPath(t)}
		require.NoError(t, os.Chmod(filepath.Dir(at.Socket), folder))
		listeners, err := sidecar.Listen(t.Context(), at)
		require.NoError(t, err)
		file, err := os.Stat(at.Socket)
		require.NoError(t, err)
		assert.Equal(t, want, file.Mode().Perm())
		listeners.Close()
	}
}

func TestAnAddressThatCannotServeIsRefused(t *testing.T) {
	t.Parallel()
	for want, addresses := range map[string][]sidecar.Addresses{
		"choose a shorter path": {{Socket: socketPath(t) + strings.Repeat("x", 120)}},
		"is a folder":           {{Socket: socketPath(t) + "/missing"}},
		"there is none called":  {{Socket: socketPath(t), SocketGroup: "no such group"}},
		"a loopback address":    {{HTTP: ":0"}, {HTTP: "0.0.0.0:0"}, {HTTP: "[::]:0"}, {HTTP: "localhost.invalid:0"}, {HTTP: "8080"}},
	} {
		for _, at := range addresses {
			_, err := sidecar.Listen(t.Context(), at)
			assert.ErrorContains(t, err, want, at)
		}
	}
}

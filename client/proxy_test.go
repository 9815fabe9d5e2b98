package client_test

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

// cuttingProxy returns the address of a TCP proxy that breaks each connection
// after it has passed so many bytes back to the client, and a count of the cuts.
func cuttingProxy(t *testing.T, target string, after int64) (address string, cuts func() int) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var running sync.WaitGroup
	var mu sync.Mutex
	count := 0
	running.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := new(net.Dialer).DialContext(t.Context(), "tcp", target)
			if err != nil {
				_ = near.Close()
				continue
			}
			running.Go(func() {
				_, _ = io.Copy(far, near)
				_ = far.Close()
			})
			running.Go(func() {
				_, err := io.CopyN(near, far, after)
				mu.Lock()
				defer mu.Unlock()
				if _, _ = near.Close(), far.Close(); err == nil {
					count++
				}
			})
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	return listener.Addr().String(), func() int {
		mu.Lock()
		defer mu.Unlock()
		return count
	}
}

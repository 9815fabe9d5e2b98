//go:build !unix

package sidecar

import (
	"context"
	"errors"
	"net"
)

func listenOnSocket(context.Context, string, string) (net.Listener, error) {
	return nil, errors.New("use --http on this system, where a socket's mode keeps nobody out")
}

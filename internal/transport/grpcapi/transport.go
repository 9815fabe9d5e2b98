package grpcapi

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/test/bufconn"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/memory/grpcmem"
	"github.com/uaigateway/uai-gateway/internal/transport/gather"
	"github.com/uaigateway/uai-gateway/internal/transport/listener"
)

const (
	// openingTimeout bounds the wait for HTTP/2's preface, and for a hello.
	openingTimeout = 10 * time.Second

	maxStreamsPerConnection = 1024
)

// transport returns how the server speaks HTTP/2, and what it takes of a connection.
func transport() []grpc.ServerOption {
	return append(grpcmem.ServerOptions(),
		grpc.Creds(guardCredentials{credentials.NewTLS(nil)}),
		// TLS holds a whole record already, and a second buffer is 32 KiB for each connection.
		grpc.ReadBufferSize(0),
		grpc.WriteBufferSize(gather.WriteSize),
		grpc.MaxHeaderListSize(2*auth.MaxTokenSize),
		grpc.MaxConcurrentStreams(maxStreamsPerConnection),
		grpc.ConnectionTimeout(openingTimeout),
		// Pings find an agent whose machine has vanished, and free its deliveries.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.WaitForHandlers(true),
	)
}

// guardCredentials give each call the [connInfo] of its connection. They do no TLS: the guard has done the handshake.
type guardCredentials struct {
	credentials.TransportCredentials
}

type connInfo struct {
	guarded *listener.Conn
	tracked *grpcmem.Conn
	local   bool // its caller is within this process
}

func (connInfo) AuthType() string { return "guard" }

func (guardCredentials) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if local, ok := conn.(localConn); ok {
		tracked := grpcmem.NewConn(conn)
		return tracked, connInfo{guarded: local.guarded, tracked: tracked, local: true}, nil
	}
	guarded := listener.ConnOf(conn)
	tracked := grpcmem.NewConn(guarded.Above(conn))
	return tracked, connInfo{guarded: guarded, tracked: tracked}, nil
}

// localBuffer is the size of each direction of a connection within the process.
const localBuffer = 64 << 10

// Local returns a way in for one caller within this process, which has no address
// and needs no certificate or token. hangUp closes it. Its requests draw on no budget of memory:
// the caller has reserved for them, and would wait for itself.
func (s *Server) Local(caller *auth.Caller) (dial func(context.Context) (net.Conn, error), hangUp func()) {
	inner := bufconn.Listen(localBuffer)
	go func() { _ = s.Serve(localListener{inner, s.Guard.Local(caller)}) }() // it fails only by being closed
	return inner.DialContext, func() { _ = inner.Close() }
}

type localListener struct {
	net.Listener
	guarded *listener.Conn
}

func (l localListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return localConn{conn, l.guarded}, err
}

type localConn struct {
	net.Conn
	guarded *listener.Conn
}

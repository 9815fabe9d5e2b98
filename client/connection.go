package client

import (
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/transport/gather"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// A connection is the way to the gateway under one certificate, with its tokens. They belong together, since TLS keeps
// the certificate that it began with, and a token is bound to that. A renewal makes a new connection, and the old one
// stays open until its last user has released it.
type connection struct {
	services
	conn     *grpc.ClientConn
	https    *http.Transport // connects only for a [Line]
	identity identity        // zero if the caller has set [Profile.TLS] itself
	tokens   *tokens

	current context.Context // ends when a newer connection takes its place
	replace context.CancelFunc
	users   atomic.Int64 // the last to release it closes it
	close   func()
}

// services are all that can be called on a connection.
type services struct {
	pb.GatewayClient
	pb.AdminClient
}

// newConnection returns a connection that the caller must release. It dials only when it is first used.
func (c *Client) newConnection(id identity, config *tls.Config) (*connection, error) {
	conn, err := c.profile.connect(config,
		grpc.WithDisableServiceConfig(),
		experimental.WithBufferPool(wire.Buffers),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)), // the gateway has the limits
		grpc.WithStaticStreamWindowSize(wire.StreamWindow),
		grpc.WithStaticConnWindowSize(wire.ConnectionWindow),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: firstWait, Multiplier: 1.6, Jitter: 0.2, MaxDelay: longestWait / 2},
			MinConnectTimeout: dialTimeout,
		}),
	)
	if err != nil {
		return nil, fmt.Errorf("the gateway's address %q: %w", c.profile.GRPC, err)
	}
	l := &connection{
		services: services{pb.NewGatewayClient(conn), pb.NewAdminClient(conn)},
		conn:     conn, identity: id, tokens: c.newTokens(config, id.own.Leaf),
		https: &http.Transport{
			TLSClientConfig: config.Clone(), TLSHandshakeTimeout: dialTimeout, ForceAttemptHTTP2: true, DisableCompression: true,
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
			IdleConnTimeout: 30 * time.Second, HTTP2: &http.HTTP2Config{SendPingTimeout: 30 * time.Second},
		},
	}
	l.current, l.replace = context.WithCancel(context.Background())
	hangUp := func() {
		_ = conn.Close() // it fails only if it is closed already
		l.https.CloseIdleConnections()
	}
	forget := context.AfterFunc(c.open, hangUp)
	l.close = func() {
		forget()
		hangUp()
	}
	return l.hold(), nil
}

// connect returns a gRPC client for the profile: with TLS, or without it over the private connection of [Profile.Dial].
func (p *Profile) connect(config *tls.Config, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	if p.Dial == nil {
		// Each dial looks the host up. gRPC's own resolver would wait up to two minutes
		// before it tried a name again.
		return grpc.NewClient("passthrough:///"+p.GRPC, append(options,
			grpc.WithTransportCredentials(gathering{credentials.NewTLS(config)}),
			grpc.WithWriteBufferSize(gather.WriteSize),
			grpc.WithReadBufferSize(0), // TLS holds a whole record already
		)...)
	}
	return grpc.NewClient("passthrough:///gateway", append(options,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return p.Dial(ctx) }),
	)...)
}

// gathering is TLS whose connections write many records at once.
type gathering struct {
	credentials.TransportCredentials
}

func (g gathering) Clone() credentials.TransportCredentials {
	return gathering{g.TransportCredentials.Clone()}
}

func (g gathering) ClientHandshake(ctx context.Context, authority string, raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	under := &gather.Conn{Conn: raw}
	secured, info, err := g.TransportCredentials.ClientHandshake(ctx, authority, under)
	if err != nil {
		return nil, nil, err
	}
	return under.Above(secured), info, nil
}

// useConnection returns the current connection, which the caller must release.
func (c *Client) useConnection() *connection {
	c.connectionMu.Lock()
	defer c.connectionMu.Unlock()
	return c.connection.hold()
}

func (l *connection) hold() *connection {
	l.users.Add(1)
	return l
}

func (l *connection) release() {
	if l.users.Add(-1) == 0 {
		l.close()
	}
}

func (l *connection) replaced() bool { return l.current.Err() != nil }

// A Line is a client's way to its gateway under one certificate, for calls that are
// made by other means, as a sidecar's are. Nothing on it waits for a gateway that is
// away. It is safe for concurrent use.
type Line struct {
	client     *Client
	connection *connection
}

// Line returns the line of the current certificate. It stays open after a renewal,
// until the caller releases it.
func (c *Client) Line() Line { return Line{c, c.useConnection()} }

// Release ends the caller's use of the line.
func (l Line) Release() { l.connection.release() }

// GRPC returns the connection to the gateway's gRPC listener. Do not close it.
func (l Line) GRPC() *grpc.ClientConn { return l.connection.conn }

// HTTPS returns the way to the gateway's HTTPS listener.
func (l Line) HTTPS() http.RoundTripper { return l.connection.https }

// Certificate returns the client certificate that the line connects with. It is zero if the caller has set [Profile.TLS] itself.
func (l Line) Certificate() tls.Certificate { return l.connection.identity.own }

// Replaced is closed once the gateway has taken a newer certificate of the client.
func (l Line) Replaced() <-chan struct{} { return l.connection.current.Done() }

// Authorized makes a call with the agent's token, and once more with a new one if the
// call's error has the gRPC code Unauthenticated, or is the refusal of a scope that a new one may have.
func (l Line) Authorized(ctx context.Context, call func(*oauth2.Token) error) error {
	return l.client.authorized(asAgent(ctx), l.connection, func(_ metadata.MD, token *oauth2.Token) error { return call(token) })
}

// Header returns what a call carries for a token that [Line.Authorized] has given it.
func (l Line) Header(token *oauth2.Token) metadata.MD { return l.connection.tokens.header(token) }

// Widen returns a token with which to resend an envelope that the gateway refused for lack of a scope, or "" if no token
// can help. revision is the refusal's, and sent is when the envelope went out. It fetches a new token if the current one
// is older than that, unless the issuer has been asked too often in vain.
func (l Line) Widen(ctx context.Context, revision string, sent time.Time) string {
	if token := l.connection.tokens.widen(ctx, revision, sent); token != nil {
		return token.AccessToken
	}
	return ""
}

// Renew keeps a stream authorized: it calls send with a new token well before the stream's token, at first current,
// expires. It returns when ctx ends, or at once for a token that never expires.
func (l Line) Renew(ctx context.Context, current *oauth2.Token, send func(token string)) {
	t := l.connection.tokens
	for !current.Expiry.IsZero() {
		if !chans.Sleep(ctx, max(time.Until(current.Expiry)*11/20, 100*time.Millisecond)) {
			return
		}
		if next, err := t.get(ctx, nil); err == nil && next.AccessToken != current.AccessToken && t.fits(next) {
			send(next.AccessToken)
			current = next
		}
	}
}

// Handshake is one attempt at [Client.Handshake].
func (l Line) Handshake(ctx context.Context) (Welcome, error) {
	s, err := l.client.connectOn(ctx, l.connection, &pb.Hello{})
	if err != nil {
		return Welcome{}, err
	}
	defer s.close()
	return *s.welcome.Load(), nil
}

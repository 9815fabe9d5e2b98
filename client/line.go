package client

import (
	"context"
	"crypto/tls"
	"net/http"
	"time"

	"golang.org/x/oauth2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// A Line is a client's way to its gateway under one certificate, for calls that are
// made by other means, as a sidecar's are. Nothing on it waits for a gateway that is
// away. It is safe for concurrent use.
type Line struct {
	client *Client
	link   *link
}

// Line returns the line of the current certificate. It stays open after a renewal,
// until the caller releases it.
func (c *Client) Line() Line { return Line{c, c.useLink()} }

// Release ends the caller's use of the line.
func (l Line) Release() { l.link.release() }

// GRPC returns the connection to the gateway's gRPC listener. Do not close it.
func (l Line) GRPC() *grpc.ClientConn { return l.link.conn }

// HTTPS returns the way to the gateway's HTTPS listener.
func (l Line) HTTPS() http.RoundTripper { return l.link.https }

// Certificate returns the line's, which is zero if the profile's TLS is its user's own.
func (l Line) Certificate() tls.Certificate { return l.link.identity.own }

// Replaced is closed once the gateway has taken a newer certificate of the client.
func (l Line) Replaced() <-chan struct{} { return l.link.current.Done() }

// Authorized makes a call with the agent's token, and once more with a new one if the
// call's error has the gRPC code Unauthenticated, or is the refusal of a scope that a new one may have.
func (l Line) Authorized(ctx context.Context, call func(*oauth2.Token) error) error {
	return l.client.authorized(asAgent(ctx), l.link, func(_ metadata.MD, token *oauth2.Token) error { return call(token) })
}

// Header returns what a call carries for a token that [Line.Authorized] has given it.
func (l Line) Header(token *oauth2.Token) metadata.MD { return l.link.tokens.header(token) }

// Widen is for an envelope that was sent at some time on a stream of the line, and refused with this
// revision. It returns a token that was fetched since and may have the missing scope, or "".
func (l Line) Widen(ctx context.Context, revision string, sent time.Time) string {
	if token := l.link.tokens.widen(ctx, revision, sent); token != nil {
		return token.AccessToken
	}
	return ""
}

// Renew calls send with each token that follows the one that a stream was opened with,
// well before that expires. It returns when ctx ends, or for a token that never expires.
func (l Line) Renew(ctx context.Context, current *oauth2.Token, send func(token string)) {
	l.link.tokens.renew(ctx, current, send)
}

// Handshake is one attempt at [Client.Handshake].
func (l Line) Handshake(ctx context.Context) (Welcome, error) {
	s, err := l.client.connectOn(ctx, l.link, &pb.Hello{})
	if err != nil {
		return Welcome{}, err
	}
	defer s.close()
	return *s.welcome.Load(), nil
}

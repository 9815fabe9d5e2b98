package bridge

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/provenance"
)

// This file has the two harmless ways to try an endpoint: a connection, and a call.

// dial finds out whether an endpoint takes a connection, and makes no request. It returns
// nil if a proxy stands between them, which would take any.
func (b *bridge) dial(ctx context.Context, at *url.URL) error {
	if proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: at}); proxy != nil {
		return nil
	}
	plain := &net.Dialer{Timeout: dialTimeout}
	dial := plain.DialContext
	if at.Scheme == "https" {
		config := cmp.Or(b.TLS.Clone(), &tls.Config{MinVersion: tls.VersionTLS12})
		config.NextProtos = []string{"h2", "http/1.1"}
		dial = (&tls.Dialer{NetDialer: plain, Config: config}).DialContext
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(at.Hostname(), cmp.Or(at.Port(), at.Scheme)))
	if err != nil {
		return outage{err, true}
	}
	_ = conn.Close() // nothing was sent on it
	return nil
}

// probe asks the server, in the agent's own name, for a task that does not exist. Servers
// answer that in many ways, so most errors count as ready.
func (b *bridge) probe(ctx context.Context, s *server) health {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	ctx, head := withResponseHead(ctx)
	l := line{bridge: b, origin: &provenance.Record{Sender: b.agent.ID(), SenderName: *b.name.Load()}}
	err := contain(func() error {
		return l.try(ctx, opGet, func(tenant string) any {
			return &a2a.GetTaskRequest{Tenant: tenant, ID: a2a.NewTaskID()}
		}, func(reply) error { return nil })
	})

	noMethod := errors.Is(err, a2a.ErrMethodNotFound)
	noPath := noMethod && head.status != http.StatusOK && (s.dialect.binding == a2a.TransportProtocolJSONRPC || !strings.Contains(head.contentType, "json"))
	isPage := strings.HasPrefix(head.contentType, "text/html") && head.status < http.StatusBadRequest
	switch {
	case err == nil:
	case isDown(err):
		return b.endpointTrouble(err)
	case errors.Is(err, a2a.ErrUnauthenticated), errors.Is(err, a2a.ErrUnauthorized):
		return health{failing, b.trouble(b.credentialsRefused(head.status), "url").setting, fmt.Errorf("give credentials that the endpoint accepts: %w", causeOf(err))}
	case noPath, isPage, head.status/100 == 3:
		return health{failing, b.nameOf("url"), fmt.Errorf("give the address at which the server serves %s: %s answers HTTP %d with %.80q",
			s.dialect.binding, s.url.Redacted(), head.status, head.contentType)}
	case errors.Is(err, a2a.ErrVersionNotSupported):
		return health{failing, b.nameOf("binding"), fmt.Errorf("choose another binding, or have the card mended: %w", causeOf(err))}
	case noMethod, !isAnswer(err):
		return health{ready, b.nameOf("binding"), fmt.Errorf("the endpoint does not answer GetTask as %s %s has it: %w", s.dialect.binding, s.version, causeOf(err))}
	}
	return health{state: ready}
}

// causeOf leaves out the sentence that a failure has for a task's owner.
func causeOf(err error) error {
	if f, ok := errors.AsType[*failure](err); ok && f.cause != nil {
		return f.cause
	}
	return err
}

// A responseHead is the start of the last HTTP response under a context. The errors of calls
// do not have it, since they are the same for every binding.
type responseHead struct {
	status      int
	contentType string
}

type responseHeadKey struct{}

// withResponseHead returns a context for requests that are made one at a time, by a client
// whose transport is a [headRecorder].
func withResponseHead(ctx context.Context) (context.Context, *responseHead) {
	head := new(responseHead)
	return context.WithValue(ctx, responseHeadKey{}, head), head
}

type headRecorder struct{ *http.Transport }

func (h headRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := h.Transport.RoundTrip(request)
	if head, wanted := request.Context().Value(responseHeadKey{}).(*responseHead); wanted && err == nil {
		*head = responseHead{response.StatusCode, response.Header.Get("Content-Type")}
	}
	return response, err
}

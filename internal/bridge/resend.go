package bridge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/grpc/codes"
)

// This file sends a request again where the server's answer says that it has not acted on
// it: after a redirect, and after a confirmed refusal of its credentials or a refusal of the size
// of its headers. So a message that must be sent at most once may be sent again here.

const maxRedirects = 5

// An httpRequest is what [roundTrip] needs.
type httpRequest struct {
	client      *http.Client
	method, url string
	header      http.Header
	body        body
	announce    func() error // as in a [call]

	key     string // the setting that would give it another URL
	uploads uploads

	// confirmRefusal is set for a request that must not be acted on twice. It reports whether
	// the server refuses these credentials for a harmless call too.
	confirmRefusal func(ctx context.Context, credentials http.Header) bool
}

// A requester sends the HTTP request of a call, and adds credentials to its header.
type requester func(context.Context, httpRequest) (*http.Response, error)

// callServer is [roundTrip] for a call of any binding, with the bridge's credentials, which it adds to header.
func (send requester) callServer(ctx context.Context, c *http.Client, method, target string, header http.Header, b body, announce func() error) (*http.Response, error) {
	return send(ctx, httpRequest{client: c, method: method, url: target, header: header, body: b, announce: announce, key: "url"})
}

// requesterFor returns that of an operation. A server may also answer 401 after it has worked on a message, as a2a-go
// does when its executor fails with ErrUnauthenticated. So for a message that answer alone does not count.
func (l *line) requesterFor(s *server, op operation) requester {
	if op != opSend && op != opStream {
		return l.callEndpoint
	}
	return func(ctx context.Context, r httpRequest) (*http.Response, error) {
		r.confirmRefusal = func(ctx context.Context, credentials http.Header) bool { return l.isRefused(ctx, s, credentials) }
		return l.callEndpoint(ctx, r)
	}
}

// isRefused asks with some credentials for a task that does not exist, and reads no more than the head of the response.
func (l *line) isRefused(ctx context.Context, s *server, credentials http.Header) (refused bool) {
	header, err := l.header(s.dialect)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	send := func(ctx context.Context, r httpRequest) (*http.Response, error) {
		response, err := l.followRedirects(ctx, &r, credentials)
		if err == nil {
			refused = refusesCredentials(response)
			_ = response.Body.Close() // it is not read
		}
		return nil, io.EOF // which ends the call
	}
	request := &a2a.GetTaskRequest{Tenant: s.tenant, ID: a2a.NewTaskID()}
	for range s.binding.do(ctx, call{from: send, at: s.endpoint, op: opGet, request: request, header: header}) { //nolint:errcheck // send has seen the answer
	}
	return refused
}

// callEndpoint is the usual [requester].
func (o *Options) callEndpoint(ctx context.Context, r httpRequest) (*http.Response, error) {
	response, err := o.sendRequest(ctx, r)
	if err == nil && o.Issuer != nil && !refusesCredentials(response) { // a card proves nothing, since most are public
		o.Issuer.credentials.Accepted(bearerIn(r.header))
	}
	down, _ := errors.AsType[outage](err)
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" && o.URL == "" && down.unheard && !o.isAtCard(r.url) {
		return nil, outage{fmt.Errorf("%w (if the server is not at the address in its card, set %s)", down.error, o.nameOf("url")), true}
	}
	return response, err
}

// isAtCard reports whether a URL has the origin of the card's.
func (o *Options) isAtCard(target string) bool {
	card, cardErr := url.Parse(o.Card)
	u, err := url.Parse(target)
	return cardErr == nil && err == nil && sameOrigin(card, u)
}

// sendRequest adds the credentials to a request's header, and follows redirects within its origin.
// If the credentials are refused and there are newer ones, it tries those once.
func (o *Options) sendRequest(ctx context.Context, r httpRequest) (*http.Response, error) {
	credentials, err := o.readCredentials(ctx, nil)
	if err != nil {
		return nil, err
	}
	response, err := o.followRedirects(ctx, &r, credentials)
	if err != nil || !refusesCredentials(response) {
		return response, err
	}
	mayRepeat := r.confirmRefusal == nil || r.confirmRefusal(ctx, credentials) // first, since a new token may revoke the old
	renewed, err := o.readCredentials(ctx, credentials)
	if !mayRepeat || err == nil && maps.EqualFunc(renewed, credentials, slices.Equal) {
		return response, nil
	}
	_ = response.Body.Close() // it is not read
	if err != nil {
		return nil, err
	}
	return o.followRedirects(ctx, &r, renewed)
}

// refusesCredentials reports whether a response is a 401, or gRPC's equivalent before any message.
func refusesCredentials(response *http.Response) bool {
	return response.StatusCode == http.StatusUnauthorized || response.Header.Get("Grpc-Status") == strconv.Itoa(int(codes.Unauthenticated))
}

// followRedirects leaves the URL that it has come to in the request.
func (o *Options) followRedirects(ctx context.Context, r *httpRequest, credentials http.Header) (*http.Response, error) {
	maps.Copy(r.header, credentials)
	for redirects := 0; ; redirects++ {
		response, err := r.sendWithinHeaderLimit(ctx)
		if down, ok := errors.AsType[outage](err); ok {
			return nil, outage{o.lasting(down.error, r.key), down.unheard}
		}
		if err != nil || response.StatusCode/100 != 3 {
			return response, err
		}
		_ = response.Body.Close() // it is not read
		next, err := redirectIn(response)
		if err == nil && redirects == maxRedirects {
			err = fmt.Errorf("it redirects more than %d times", maxRedirects)
		}
		if err != nil {
			return nil, &failure{
				sentence: fmt.Sprintf("Tell the operator to check %s: the agent's server answers with a redirect that the bridge does not follow.", o.nameOf(r.key)),
				cause:    o.settingError(r.key, "give the URL at which the server itself answers: %w", discreet{err, secretsIn(r.header)}),
			}
		}
		r.url = next.String()
	}
}

// sendWithinHeaderLimit sends a request again without its baggage if the server takes no headers
// of that size. Over HTTP/2 one caller's baggage would otherwise pass for an outage.
func (r *httpRequest) sendWithinHeaderLimit(ctx context.Context) (*http.Response, error) {
	response, err := r.sendOnce(ctx, r.header.Clone())
	if r.header.Get("Baggage") == "" || !refusesHeaderSize(response, err) {
		return response, err
	}
	if err == nil {
		_ = response.Body.Close() // it is not read
	}
	smaller := r.header.Clone()
	smaller.Del("Baggage")
	return r.sendOnce(ctx, smaller)
}

// refusesHeaderSize reports whether a request was turned away unread for the size of its headers.
func refusesHeaderSize(response *http.Response, err error) bool {
	if err != nil { // package http keeps to the limit that an HTTP/2 server announces, and does not export this error
		return isDown(err) && strings.Contains(err.Error(), "request header list larger than peer's advertised limit")
	}
	// gRPC's C core, which Python uses, begins to refuse below the limit that it announces. It lists the
	// headers, and so tells this refusal from one that the server has got for a call of its own.
	status := response.Header.Get("Grpc-Message")
	return response.StatusCode == http.StatusRequestHeaderFieldsTooLarge ||
		strings.HasPrefix(status, "received metadata size exceeds") && strings.Contains(status, strings.ToLower(CallerHeader))
}

// sendOnce first ends any earlier upload of the body, which a server may have answered without reading it.
func (r *httpRequest) sendOnce(ctx context.Context, header http.Header) (*http.Response, error) {
	r.uploads.closeAll()
	tracked := r.body
	tracked.open = func() io.ReadCloser { return r.uploads.add(r.body.open()) }
	return roundTrip(ctx, r.client, r.method, r.url, header, tracked, r.announce)
}

// uploads are the readers of a body that the transport has been given. It opens them in the goroutine of the request.
type uploads []io.Closer

func (u *uploads) add(opened io.ReadCloser) io.ReadCloser {
	*u = append(*u, opened)
	return opened
}

func (u *uploads) closeAll() {
	for _, opened := range *u {
		_ = opened.Close() // which only stops it
	}
	*u = nil
}

// redirectIn returns where a redirect leads, which is always within the origin of its request.
func redirectIn(response *http.Response) (*url.URL, error) {
	from, status := response.Request.URL, response.StatusCode
	to, err := response.Location()
	if err != nil {
		return nil, fmt.Errorf("it answers HTTP %d, with no URL to go to", status)
	}
	shown := url.URL{Scheme: to.Scheme, Host: to.Host, Path: to.Path} // a query may have secrets
	switch {
	case !sameOrigin(from, to) && !hidesOrigin(from, to):
		return nil, fmt.Errorf("it answers HTTP %d for %.200q, which is another origin", status, shown.String())
	case response.Request.Method != http.MethodGet && status != http.StatusTemporaryRedirect && status != http.StatusPermanentRedirect:
		return nil, fmt.Errorf("it answers HTTP %d for %.200q, and a message is sent again only after 307 or 308", status, shown.String())
	}
	to.Scheme, to.Host, to.User = from.Scheme, from.Host, nil
	return to, nil
}

// hidesOrigin reports whether a redirect names another origin only because a proxy hides the
// real one from the server. Starlette then adds or drops its final slash with http:// for
// https://, without the port, or with its own inner address.
func hidesOrigin(from, to *url.URL) bool {
	keepsHost, losesTLS := strings.EqualFold(from.Hostname(), to.Hostname()), from.Scheme == "https" && to.Scheme == "http"
	changesSlash := from.Path != to.Path && strings.TrimSuffix(from.Path, "/") == strings.TrimSuffix(to.Path, "/")
	keepsPort := to.Port() == "" || to.Port() == from.Port()
	return losesTLS && (changesSlash || keepsHost && keepsPort) || changesSlash && keepsHost && keepsPort && from.Scheme == to.Scheme
}

package bridge

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"
)

// This file makes the HTTP requests of every binding, and that for the card.

// streamWindow is how much of a reply an HTTP/2 connection takes in while that waits for memory.
const streamWindow = 1 << 20

// idleTimeout is shorter than any common server's. A message on a connection that its server
// closes at that moment would count as one that may have arrived.
const idleTimeout = time.Second

func newHTTPClient(config *tls.Config) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			TLSClientConfig: config.Clone(), TLSHandshakeTimeout: dialTimeout, ForceAttemptHTTP2: true,
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
			MaxIdleConnsPerHost: 256, IdleConnTimeout: idleTimeout, MaxResponseHeaderBytes: 64 << 10,
			HTTP2: &http.HTTP2Config{SendPingTimeout: time.Minute, MaxReceiveBufferPerStream: streamWindow},
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// roundTrip gives an outage for any response by which a server, or a proxy before it,
// says to come back later. The last argument is that of a [call].
func roundTrip(ctx context.Context, c *http.Client, method, url string, header http.Header, b body, announce func() error) (*http.Response, error) {
	d := &departure{announce: announce}
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(got httptrace.GotConnInfo) { d.gotConn(ctx, got.Conn, b) }, WroteRequest: d.wroteRequest,
	})
	request, err := http.NewRequestWithContext(traced, method, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	if b.size > 0 {
		request.GetBody = func() (io.ReadCloser, error) {
			if announce == nil {
				return b.open(), nil
			}
			return watchedBody{d, b.open()}, nil
		}
		request.ContentLength = int64(b.size)
		request.Body, _ = request.GetBody() // which never fails
	}
	response, err := c.Transport.RoundTrip(request) // c.Do would open the body again for any redirect, and fail at a bad one
	if d.withheld != nil {
		if err == nil {
			_ = response.Body.Close() // it is not read
		}
		return nil, d.withheld
	} else if err != nil {
		return nil, outage{fmt.Errorf("%s %s://%s: %w", method, request.URL.Scheme, request.URL.Host, err), d.unheard(err, b.size)}
	}
	status := response.StatusCode
	if status >= http.StatusInternalServerError && response.ProtoMajor == 1 && response.ContentLength != 0 {
		// Uvicorn hangs up after such an answer without saying so, and a message that went out on the connection
		// meanwhile would count as lost. The transport takes it back once the body is read, and will now fail to write
		// a first byte to it, whereupon it opens another.
		_ = d.conn.SetWriteDeadline(time.Now()) // which fails only if it is closed
	}
	unheard := status == http.StatusServiceUnavailable || status == http.StatusTooManyRequests
	if unheard || status == http.StatusBadGateway || status == http.StatusGatewayTimeout {
		_ = response.Body.Close() // it is not read
		return nil, outage{fmt.Errorf("the answer is HTTP %d", status), unheard}
	}
	return response, nil
}

func readAll(r io.Reader, most int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(most)+1))
	if err != nil {
		return nil, outage{error: err}
	} else if len(data) > most {
		return nil, replyTooLarge(most)
	}
	return data, nil
}

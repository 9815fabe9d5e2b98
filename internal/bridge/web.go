package bridge

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"iter"
	"mime"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
)

// This file has what the two bindings over HTTP share.

const maxErrorSize = 64 << 10

// streamWindow is how much of a reply an HTTP/2 connection takes in while that waits for memory.
const streamWindow = 1 << 20

// idlePatience is shorter than any common server's. A message on a connection that its server
// closes at that moment would count as one that may have arrived.
const idlePatience = time.Second

func newHTTPClient(config *tls.Config) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			TLSClientConfig: config.Clone(), TLSHandshakeTimeout: dialPatience, ForceAttemptHTTP2: true,
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialPatience}).DialContext,
			MaxIdleConnsPerHost: 256, IdleConnTimeout: idlePatience, MaxResponseHeaderBytes: 64 << 10,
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
	response, err := c.Do(request)
	if d.withheld != nil {
		if err == nil {
			_ = response.Body.Close() // it is not read
		}
		return nil, d.withheld
	} else if err != nil {
		return nil, outage{err, d.unheard(err, b.size)}
	}
	status := response.StatusCode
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

type web struct{ client *http.Client }

func (web) close() {}

// exchange yields the body of the response, or each of its events.
func (w web) exchange(ctx context.Context, c call, method, url string, request body) iter.Seq2[reply, error] {
	return func(yield func(reply, error) bool) {
		c.header.Set("Accept", "application/json")
		if c.op == opStream || c.op == opSubscribe {
			c.header.Set("Accept", "text/event-stream, application/json")
		}
		if request.size > 0 {
			c.header.Set("Content-Type", "application/json")
		}
		response, err := roundTrip(ctx, w.client, method, url, c.header, request, c.announce)
		if err != nil {
			yield(reply{}, err)
			return
		}
		defer response.Body.Close() //nolint:errcheck // it was only read
		switch mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); {
		case response.StatusCode/100 != 2:
			yield(reply{}, errorIn(response))
		case mediaType == "text/event-stream":
			stream, stop := readAhead(response.Body)
			defer stop()
			serverEvents(stream, c.inbound)(func(event []byte, err error) bool { return yield(c.inbound.checked(event, err)) })
		default:
			yield(c.inbound.checked(c.inbound.readBody(response.Body, response.ContentLength)))
		}
	}
}

// errorIn returns the failure of a response whose status is that of an error.
func errorIn(response *http.Response) error {
	var written struct {
		Error writtenError `json:"error"`
	}
	text, _ := readAll(response.Body, maxErrorSize)
	if json.Unmarshal(text, &written) != nil || written.Error.Code == 0 { // the status must do
		written.Error = writtenError{Code: response.StatusCode, Message: response.Status}
	}
	return written.Error.failure()
}

// checked finds an error in a reply that came as HTTP 200.
func (in *inbound) checked(encoded []byte, err error) (r reply, _ error) {
	if err == nil {
		r, err = in.readJSON(encoded)
	}
	if err != nil {
		return reply{}, err
	}
	var written struct {
		Error *writtenError `json:"error"`
	}
	if err := json.Unmarshal(r.json, &written); err != nil {
		return reply{}, malformed("%w", err)
	} else if written.Error != nil {
		return reply{}, written.Error.failure()
	}
	return r, nil
}

// A writtenError has a code of JSON-RPC or of HTTP.
type writtenError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	Details []struct {
		Reason string `json:"reason"`
		Domain string `json:"domain"`
	} `json:"details"`
}

func (e *writtenError) failure() error {
	reason := ""
	for _, detail := range e.Details {
		if detail.Domain == a2a.ProtocolDomain {
			reason = detail.Reason
		}
	}
	return answer(e.Code, reason, kindOfStatus(e.Code), e.Message)
}

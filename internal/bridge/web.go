package bridge

import (
	"bytes"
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

// idlePatience is shorter than any common server's. A message on a connection that its server
// closes at that moment would count as one that may have arrived.
const idlePatience = time.Second

func newHTTPClient(config *tls.Config) *http.Client {
	return &http.Client{
		Transport: &http.Transport{
			TLSClientConfig: config.Clone(), TLSHandshakeTimeout: dialPatience, ForceAttemptHTTP2: true,
			Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: dialPatience}).DialContext,
			MaxIdleConnsPerHost: 256, IdleConnTimeout: idlePatience, MaxResponseHeaderBytes: 64 << 10,
			HTTP2: &http.HTTP2Config{SendPingTimeout: time.Minute},
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// roundTrip gives an outage for any response by which a server, or a proxy before it,
// says to come back later. The last argument is that of a [call].
func roundTrip(ctx context.Context, c *http.Client, method, url string, header http.Header, body []byte, announce func() error) (*http.Response, error) {
	d := &departure{announce: announce}
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: d.gotConn, WroteRequest: d.wroteRequest})
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if request.Header = header; announce != nil {
		request.Body, request.GetBody = d.watch(body), func() (io.ReadCloser, error) { return d.watch(body), nil }
	}
	response, err := c.Do(request)
	if d.withheld != nil {
		if err == nil {
			_ = response.Body.Close() // it is not read
		}
		return nil, d.withheld
	} else if err != nil {
		return nil, outage{err, d.unheard(err, len(body))}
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

type web struct {
	client   *http.Client
	maxReply int
}

func (web) close() {}

// exchange yields the body of the response, or each of its events.
func (w web) exchange(ctx context.Context, c call, method, url string, body []byte) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if c.header.Set("Accept", "application/json"); c.op == opStream || c.op == opSubscribe {
			c.header.Set("Accept", "text/event-stream, application/json")
		}
		if body != nil {
			c.header.Set("Content-Type", "application/json")
		}
		response, err := roundTrip(ctx, w.client, method, url, c.header, body, c.announce)
		if err != nil {
			yield(nil, err)
			return
		}
		defer response.Body.Close() //nolint:errcheck // it was only read
		switch mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type")); {
		case response.StatusCode/100 != 2:
			var reply struct {
				Error writtenError `json:"error"`
			}
			text, _ := readAll(response.Body, maxErrorSize)
			if json.Unmarshal(text, &reply) != nil || reply.Error.Code == 0 { // the status must do
				reply.Error = writtenError{Code: response.StatusCode, Message: response.Status}
			}
			yield(nil, reply.Error.failure())
		case mediaType == "text/event-stream":
			ahead(response.Body, serverEvents(response.Body, w.maxReply))(func(event []byte, err error) bool { return yield(checked(event, err)) })
		default:
			yield(checked(readAll(response.Body, w.maxReply)))
		}
	}
}

// checked finds an error in a reply that came as HTTP 200.
func checked(body []byte, err error) ([]byte, error) {
	if err == nil {
		err = countValues(body)
	}
	if err != nil {
		return nil, err
	}
	var reply struct {
		Error *writtenError `json:"error"`
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return nil, malformed("%w", err)
	} else if reply.Error != nil {
		return nil, reply.Error.failure()
	}
	return body, nil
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

package bridge

import (
	"context"
	"iter"
	"mime"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
)

// This file has what the two bindings over HTTP share.

const maxErrorSize = 64 << 10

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

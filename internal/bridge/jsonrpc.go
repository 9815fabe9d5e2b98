package bridge

import (
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

// jsonRPC is the JSON-RPC binding, of 1.0 or 0.3.
type jsonRPC struct{ web }

var legacyMethods = map[operation]string{
	opSend: "message/send", opStream: "message/stream", opSubscribe: "tasks/resubscribe",
	opGet: "tasks/get", opList: "tasks/list", opCancel: "tasks/cancel",
}

func (j jsonRPC) do(ctx context.Context, c call) iter.Seq2[reply, error] {
	return func(yield func(reply, error) bool) {
		request, err := j.encode(ctx, c)
		if err != nil {
			yield(reply{}, err)
			return
		}
		for r, err := range j.exchange(ctx, c, http.MethodPost, c.at.url.String(), request) {
			if err == nil {
				r.json, err = resultOf(r.json)
			}
			if !yield(r, err) || err != nil {
				return
			}
		}
	}
}

func resultOf(encoded []byte) ([]byte, error) {
	var response struct {
		Result jsontext.Value `json:"result"`
	}
	if json.Unmarshal(encoded, &response) != nil || response.Result == nil {
		return nil, malformed("it has no result")
	}
	return response.Result, nil
}

func (jsonRPC) encode(ctx context.Context, c call) (body, error) {
	method, isLegacy := string(c.op), c.at.dialect == legacy
	if isLegacy {
		method = legacyMethods[c.op]
	}
	opening := fmt.Sprintf(`{"jsonrpc":"2.0","id":%q,"method":%q,"params":`, a2a.NewMessageID(), method)
	m, isSend := c.request.(*message)
	if !isSend { // these are the same in both versions
		return bodyOf(fmt.Appendf(nil, "%s%s}", opening, a2aconv.JSON(c.request))), nil
	}
	return m.body(ctx, c, func(out io.Writer, parts []provenance.Part) error {
		w, whole := a2aconv.NewWriter(out, isLegacy), m.with(parts)
		w.Literal(opening)
		if isLegacy {
			if err := forLegacy(whole.Parts); err != nil {
				return err
			}
			m.writeRequest(w, whole, "", a2av0.FromV1SendMessageRequest(&a2a.SendMessageRequest{Config: m.config(c.op)}).Config)
		} else {
			m.writeRequest(w, whole, c.at.tenant, m.config(c.op))
		}
		w.Literal("}")
		return w.Flush()
	})
}

// forLegacy makes a file of a UAI-1 part, since text has no media type in 0.3.
func forLegacy(parts []provenance.Part) error {
	for i, p := range parts {
		if p.Kind == provenance.Text && isUAI(p) {
			parts[i].Kind = provenance.File
		}
	}
	return onlyObjects(parts, "A2A 0.3, which has no other data")
}

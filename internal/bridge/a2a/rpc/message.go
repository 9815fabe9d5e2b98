package rpc

import (
	"encoding/base64"
	"io"
	"maps"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/cards"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/replies"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

// skillKey is where a request's metadata asks for a skill, as it does at a gateway.
const skillKey = "skill"

// A Message is a turn's message for the server, with none of the gateway's IDs.
type Message struct {
	Head  a2aconv.Message // with only the parts that come before the input's
	Input *Input
	Ref   *provenance.TaskRef
	Skill string
	Waits bool // the server is asked to reply only when the task has settled, even without a stream

	// size is the encoded size of a large message in the call measured, so that a repeat of that call need not encode it to count.
	measured call
	size     int
}

// with returns the message as it is sent, given the parts of its input.
func (m *Message) with(parts []provenance.Part) *a2aconv.Message {
	whole := m.Head
	whole.Parts = slices.Concat(m.Head.Parts, provenance.AsPlainJSON(parts)) // an earlier release has stored parts of any media type
	return &whole
}

// A configuration is the member of that name in a request that sends a message, in either version.
type configuration struct {
	AcceptedOutputModes []string `json:"acceptedOutputModes"` // never null, since older servers require a list
	HistoryLength       int      `json:"historyLength"`
	ReturnImmediately   bool     `json:"returnImmediately,omitempty"`
	Blocking            *bool    `json:"blocking,omitempty"`
}

// config asks a server that does not stream to reply at once. It asks for history only where the history is small, and
// may be the only place where the server ever shows its answer.
func (m *Message) config(c call) configuration {
	config := configuration{AcceptedOutputModes: append([]string{}, m.Ref.OutputModes...)}
	if c.op == OpSend && m.Head.TaskID == "" && !m.Input.isLarge() {
		config.HistoryLength = longHistory
	}
	if c.at.Version == cards.Legacy.Version {
		config.Blocking = new(c.op != OpSend || m.Waits)
	} else {
		config.ReturnImmediately = c.op == OpSend
	}
	return config
}

// metadata returns the request's metadata with the skill added, or nil.
func (m *Message) metadata() []byte {
	if m.Skill == "" {
		return m.Ref.Metadata
	}
	object := maps.Collect(replies.Members(m.Ref.Metadata))
	object[skillKey] = a2aconv.JSON(m.Skill)
	return a2aconv.JSON(object)
}

// writeRequest writes the JSON of a request that sends the message, between an opening and a closing.
func (m *Message) writeRequest(out io.Writer, c call, whole *a2aconv.Message, opening, closing string) error {
	isLegacy := c.at.Version == cards.Legacy.Version
	if isLegacy {
		if err := forLegacy(whole.Parts, c.at); err != nil {
			return err
		}
	}
	w := a2aconv.NewWriter(out, isLegacy)
	member := func(name string, value []byte) {
		w.Literal(`,"` + name + `":`)
		w.JSON(value)
	}
	w.Literal(opening + `{"message":`)
	switch {
	case !isLegacy || c.at.Protocol == cards.Legacy:
		w.Bare(whole)
	case c.at.Binding == a2a.TransportProtocolGRPC: // this JSON is read only by the Go SDK's types, on its way to protobuf
		w.LegacyProtoMessage(whole, "parts")
	default:
		w.LegacyProtoMessage(whole, "content")
	}
	member("configuration", a2aconv.JSON(m.config(c)))
	if c.at.Tenant != "" && !isLegacy {
		member("tenant", a2aconv.JSON(c.at.Tenant))
	}
	if metadata := m.metadata(); len(metadata) > 0 {
		member("metadata", metadata)
	}
	w.Literal("}" + closing)
	return w.Flush()
}

// forLegacy adapts parts to A2A 0.3. A UAI-1 part becomes a file, since text has no media type there.
func forLegacy(parts []provenance.Part, at cards.Endpoint) error {
	for i, p := range parts {
		if p.Kind == provenance.Text && a2aconv.IsUAI(p.MediaType) {
			parts[i].Kind = provenance.File
		}
		if parts[i].Kind == provenance.File && at.IsPython03 && at.Protocol != cards.Legacy {
			parts[i].Data = base64.StdEncoding.AppendEncode(nil, p.Data)
		}
	}
	return onlyObjects(parts, "A2A 0.3, which has no other data")
}

// onlyObjects refuses a data part that is not a JSON object. way names the protocol that cannot carry it.
func onlyObjects(parts []provenance.Part, way string) error {
	for _, p := range parts {
		if p.Kind == provenance.JSON && jsontext.Value(p.Data).Kind() != '{' {
			return upstream.Unsendable("Put the data %.40s into an object: the agent's server is reached by %s.", p.Data, way)
		}
	}
	return nil
}

// DropContext takes the context's ID out of the message, for a server that has refused it.
func (m *Message) DropContext() { m.Head.ContextID, m.measured = "", call{} }

// Package wire converts between the gateway's own types and their protobuf
// forms, for both ends of a connection and for the store.
package wire

import (
	"math"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A frame is filled until it has FrameSize bytes or FrameItems entries.
const (
	FrameSize  = 1 << 20
	FrameItems = 1024
)

// MaxHeld is how many deliveries one stream may hold unanswered, whatever credit
// it gives.
const MaxHeld = 8192

// FromEnvelope returns the protobuf form of e as a sender gives it, without
// hops. It shares e's memory.
func FromEnvelope(e *provenance.Envelope) *pb.Envelope {
	out := &pb.Envelope{
		Id: e.ID, Message: e.Message, Metadata: e.Metadata,
		Traceparent: e.Traceparent, Tracestate: e.Tracestate, Baggage: e.Baggage,
		Task: fromTaskRef(e.Task), Extensions: e.Extensions,
	}
	for _, p := range e.Parts {
		out.Parts = append(out.Parts, &pb.Part{
			MediaType: p.MediaType, Filename: p.Filename, Data: p.Data, Url: p.URL, Metadata: p.Metadata,
			Kind: pb.PartKind(p.Kind), Artifact: fromArtifact(p.Artifact),
		})
	}
	return out
}

// ToEnvelope undoes [FromEnvelope]. Hops, and fields that this version does not
// know, are left behind, so nothing is relayed unchecked.
func ToEnvelope(e *pb.Envelope) provenance.Envelope {
	out := provenance.Envelope{
		ID: e.GetId(), Message: e.GetMessage(), Metadata: e.GetMetadata(),
		Task: toTaskRef(e.GetTask()), Extensions: e.GetExtensions(),
	}
	out.SetTraceContext(TraceContextOf(e))
	for _, p := range e.GetParts() {
		out.Parts = append(out.Parts, toPart(p))
	}
	return out
}

func toPart(p *pb.Part) provenance.Part {
	return provenance.Part{
		MediaType: p.GetMediaType(), Filename: p.GetFilename(), Data: p.GetData(), URL: p.GetUrl(), Metadata: p.GetMetadata(),
		Kind: provenance.PartKind(min(uint32(p.GetKind()), math.MaxUint8)), Artifact: toArtifact(p.GetArtifact()),
	}
}

// TraceContextOf returns an envelope's trace context.
func TraceContextOf(e *pb.Envelope) provenance.TraceContext {
	return provenance.TraceContext{Traceparent: e.GetTraceparent(), Tracestate: e.GetTracestate(), Baggage: e.GetBaggage()}
}

// ToSigned is [ToEnvelope] with the hops, for an envelope from a gateway.
func ToSigned(from *pb.Envelope) (e provenance.Envelope, err error) {
	e = ToEnvelope(from)
	e.Hops, err = toHops(from.GetHops())
	return e, err
}

// MarshalEnvelope encodes an envelope without its hops, which is the part that all its stored copies share.
func MarshalEnvelope(e *provenance.Envelope) ([]byte, error) {
	if len(e.Parts)+len(e.Metadata)+len(e.Extensions)+e.TraceContext().Size() > 0 || e.Task != nil || !utf8.ValidString(e.ID) {
		return proto.Marshal(FromEnvelope(e))
	}
	return appendContent(appendContent(make([]byte, 0, 9+len(e.ID)+len(e.Message)), envelopeID, e.ID), envelopeMessage, e.Message), nil
}

// UnmarshalEnvelope reads the result of [MarshalEnvelope] followed by that of
// [MarshalHop], as it is to be delivered.
func UnmarshalEnvelope(data []byte) (*pb.Envelope, error) {
	e := new(pb.Envelope)
	return e, proto.Unmarshal(data, e)
}

// Undelivered is the metadata of the notice of a dead letter, as gateways pass it to each other.
type Undelivered struct {
	provenance.Undelivered

	// Hops has the records that the dead letter came with from a peer, as [AppendHops] writes them.
	// Each gateway on the way back looks for its own record among them, to know that it has forwarded the message.
	Hops []byte `json:"hops,omitempty"`
}

// FromReceipt returns the protobuf form of r.
func FromReceipt(r *provenance.Receipt) *pb.Receipt {
	out := &pb.Receipt{Id: r.ID, Refusal: FromRefusal(r.Refusal), Duplicate: r.Duplicate, Answer: r.Answer, Task: FromTask(r.Task)}
	for _, o := range r.Outcomes {
		out.Outcomes = append(out.Outcomes, &pb.Outcome{
			Receiver: uint64(o.Receiver), Refusal: FromRefusal(o.Refusal), Duplicate: o.Duplicate,
		})
	}
	return out
}

// ToReceipt undoes [FromReceipt].
func ToReceipt(r *pb.Receipt) provenance.Receipt {
	out := provenance.Receipt{
		ID: r.GetId(), Refusal: ToRefusal(r.GetRefusal()), Duplicate: r.GetDuplicate(), Answer: r.GetAnswer(), Task: ToTask(r.GetTask()),
	}
	for _, o := range r.GetOutcomes() {
		out.Outcomes = append(out.Outcomes, provenance.Outcome{
			Receiver: uai.ID(o.GetReceiver()), Refusal: ToRefusal(o.GetRefusal()), Duplicate: o.GetDuplicate(),
		})
	}
	return out
}

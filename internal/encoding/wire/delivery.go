package wire

import (
	"bytes"
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
)

// The numbers of the fields of an Envelope that are read or written by hand.
const (
	envelopeID          = 1
	envelopeMessage     = 2
	envelopeParts       = 3
	envelopeTraceparent = 5
	envelopeHops        = 6
	envelopeTask        = 7
	envelopeTracestate  = 10
)

// The numbers of the fields of a Delivery.
const (
	deliveryTag      = 1
	deliveryEnvelope = 2
	deliveryRefusals = 3
	deliveryTask     = 4
)

// IsIntact reports whether a stored envelope may be sent undecoded, where a damaged one would spoil the frame around it. It decodes an
// envelope that belongs to a task. Of any other envelope it checks only that it is a whole number of fields, which is far cheaper.
func IsIntact(stored []byte) bool {
	var err error
	for f := range fieldsOf(stored, &err) {
		if f.tag>>3 == envelopeTask {
			_, err := UnmarshalEnvelope(stored)
			return err == nil
		}
	}
	return err == nil
}

// WithTrace returns a copy of a stored envelope with another traceparent and tracestate. They
// are appended, even if empty, since protobuf takes the last value of a field.
func WithTrace(stored []byte, c provenance.TraceContext) []byte {
	tail := append(appendHead(nil, envelopeTraceparent, len(c.Traceparent)), c.Traceparent...)
	tail = append(appendHead(tail, envelopeTracestate, len(c.Tracestate)), c.Tracestate...)
	return slices.Concat(stored, tail)
}

// Undecoded returns an envelope that is written as these stored bytes. Its getters show nothing.
func Undecoded(stored []byte) *pb.Envelope {
	e := new(pb.Envelope)
	e.ProtoReflect().SetUnknown(stored)
	return e
}

// A Delivery is a [pb.Delivery] as [ReadResponse] decodes it.
type Delivery struct {
	Tag      uint64
	Refusals int
	Task     *pb.Task
	Envelope provenance.Envelope
	Fault    error // why Envelope could not be read in full, or nil
}

// ReadResponse reads a frame from a gateway. It leaves the deliveries out of that, and calls deliver with each in turn.
// Nothing shares the memory of encoded.
func ReadResponse(encoded []byte, deliver func(Delivery)) (frame *pb.ConnectResponse, err error) {
	frame = new(pb.ConnectResponse)
	var fieldErr error
	from, at := 0, 0 // the other fields since the last delivery
	readOthers := func() {
		if from < at {
			fieldErr = cmp.Or(fieldErr, proto.UnmarshalOptions{Merge: true}.Unmarshal(encoded[from:at], frame))
		}
	}
	for f := range fieldsOf(encoded, &err) {
		if f.tag == responseDeliveries<<3|delimits {
			readOthers()
			d, deliveryErr := readDelivery(f.content)
			deliver(d)
			from, fieldErr = at+len(f.whole), cmp.Or(fieldErr, deliveryErr)
		}
		at += len(f.whole)
	}
	readOthers()
	return frame, cmp.Or(err, fieldErr)
}

func readDelivery(encoded []byte) (d Delivery, err error) {
	var taskErr error
	for f := range fieldsOf(encoded, &err) {
		switch f.tag {
		case deliveryTag<<3 | varint:
			d.Tag = f.number
		case deliveryEnvelope<<3 | delimits:
			d.Envelope, d.Fault = ReadEnvelope(f.content)
		case deliveryRefusals<<3 | varint:
			d.Refusals = int(uint32(f.number))
		case deliveryTask<<3 | delimits:
			d.Task = new(pb.Task)
			taskErr = cmp.Or(taskErr, proto.Unmarshal(f.content, d.Task))
		}
	}
	return d, cmp.Or(err, taskErr)
}

// ReadEnvelope decodes an envelope with its hops, as it is stored and delivered. Of a damaged
// one it returns what it could read, beside the error.
func ReadEnvelope(encoded []byte) (e provenance.Envelope, err error) {
	var id, message []byte
	var hops []provenance.Hop
	var parts []provenance.Part
	var others *pb.Envelope
	var fieldErr error
	for f := range fieldsOf(encoded, &err) {
		switch f.tag {
		case envelopeID<<3 | delimits:
			id = f.content
		case envelopeMessage<<3 | delimits:
			message = f.content
		case envelopeHops<<3 | delimits:
			hops = append(hops, provenance.Hop{})
			fieldErr = cmp.Or(fieldErr, readHop(&hops[len(hops)-1], len(hops), f.content))
		case envelopeParts<<3 | delimits:
			part, partErr := readPart(f.content)
			parts, fieldErr = append(parts, part), cmp.Or(fieldErr, partErr)
		default:
			if others == nil {
				others = new(pb.Envelope)
			}
			fieldErr = cmp.Or(fieldErr, proto.UnmarshalOptions{Merge: true}.Unmarshal(f.whole, others))
		}
	}
	if others != nil {
		e = ToEnvelope(others)
	}
	e.ID, e.Message, e.Parts, e.Hops = string(id), bytes.Clone(message), parts, hops
	return e, cmp.Or(err, fieldErr)
}

func readPart(encoded []byte) (provenance.Part, error) {
	if isPlainPart(encoded) {
		part := readPlainPart(encoded)
		part.Data = bytes.Clone(part.Data)
		return part, nil
	}
	var part pb.Part
	err := proto.Unmarshal(encoded, &part)
	return toPart(&part), err
}

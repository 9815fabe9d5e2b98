package wire

import (
	"bytes"
	"cmp"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
)

// A Request is a frame from an agent, as [Unmarshal] reads it: its envelopes are in Sent, and not in the ConnectRequest.
type Request struct {
	*pb.ConnectRequest
	Sent []Sent
}

// A Sent is an envelope as an agent has sent it. One of Plain and Decoded is set.
//
// An envelope is plain if it has an ID, a message, any parts of data, and nothing else, in just the bytes that [MarshalEnvelope]
// would write for it. So it can be stored as it came, and no field is relayed unchecked.
type Sent struct {
	Plain   []byte
	Decoded *pb.Envelope
}

// Size returns the size of the encoded envelope.
func (s Sent) Size() int {
	if s.Plain != nil {
		return len(s.Plain)
	}
	return proto.Size(s.Decoded)
}

// Envelope returns the envelope without any hops. It shares the memory of s.
func (s Sent) Envelope() (e provenance.Envelope) {
	if s.Plain == nil {
		return ToEnvelope(s.Decoded)
	}
	var err error // stays nil, since the envelope is plain
	for f := range fieldsOf(s.Plain, &err) {
		switch f.tag >> 3 {
		case envelopeID:
			e.ID = string(f.content)
		case envelopeMessage:
			e.Message = slices.Clip(f.content)
		default:
			e.Parts = append(e.Parts, readPlainPart(f.content))
		}
	}
	return e
}

func (r *Request) unmarshal(encoded []byte) (err error) {
	const envelopes = 2<<3 | delimits
	count := 0
	for f := range fieldsOf(encoded, &err) {
		if f.tag == envelopes {
			count++
		}
	}
	if count == 0 {
		return knownFields.Unmarshal(encoded, r.ConnectRequest)
	}
	var others []byte
	var envelopeErr error
	r.Sent = make([]Sent, 0, count)
	for f := range fieldsOf(encoded, &err) {
		switch {
		case f.tag != envelopes:
			others = append(others, f.whole...)
		case isPlain(f.content):
			r.Sent = append(r.Sent, Sent{Plain: cloneWithRoom(f.content)})
		default:
			decoded := new(pb.Envelope)
			envelopeErr = cmp.Or(envelopeErr, knownFields.Unmarshal(f.content, decoded))
			r.Sent = append(r.Sent, Sent{Decoded: decoded})
		}
	}
	return cmp.Or(err, envelopeErr, knownFields.Unmarshal(others, r.ConnectRequest))
}

// hopRoom is as long as most hop records. It is never written to.
var hopRoom [640]byte

// cloneWithRoom copies an envelope. A large one gets the capacity for its hop record, which saves a second copy when it is delivered.
func cloneWithRoom(envelope []byte) []byte {
	if len(envelope) < 4*len(hopRoom) {
		return bytes.Clone(envelope)
	}
	return bytes.Join([][]byte{envelope, hopRoom[:]}, nil)[:len(envelope)] // unlike make, Join does not clear the memory first
}

// The numbers of the fields of a plain Part.
const (
	partMediaType = 1
	partFilename  = 2
	partData      = 3
	partKind      = 6
)

// isPlain reports whether an encoded envelope is plain, as [Sent] defines it.
func isPlain(encoded []byte) bool {
	var err error
	count := 0
	for f := range fieldsOf(encoded, &err) {
		var fits bool
		switch count {
		case 0:
			fits = f.tag == envelopeID<<3|delimits && utf8.Valid(f.content)
		case 1:
			fits = f.tag == envelopeMessage<<3|delimits
		default:
			fits = f.tag == envelopeParts<<3|delimits && isPlainPart(f.content)
		}
		if !fits || !f.isShortest() {
			return false
		}
		count++
	}
	return err == nil && count >= 2
}

func isPlainPart(encoded []byte) bool {
	var err error
	var previous uint64
	for f := range fieldsOf(encoded, &err) {
		var fits bool
		switch f.tag {
		case partMediaType<<3 | delimits, partFilename<<3 | delimits:
			fits = utf8.Valid(f.content)
		case partData<<3 | delimits, partKind<<3 | varint:
			fits = true
		}
		if !fits || f.tag <= previous || !f.isShortest() {
			return false
		}
		previous = f.tag
	}
	return err == nil
}

// isShortest reports whether a field with a tag of one byte has no needless bytes, and a value that proto3 would not leave out.
// Of varints it takes only those of one byte.
func (f *field) isShortest() bool {
	if f.tag&7 == varint {
		return f.number != 0 && len(f.whole) == 2
	}
	return len(f.content) > 0 && len(f.whole) == contentSize(len(f.content))
}

// readPlainPart decodes a part that [isPlainPart] has accepted. Its data shares the memory of encoded.
func readPlainPart(encoded []byte) (p provenance.Part) {
	var err error // stays nil
	for f := range fieldsOf(encoded, &err) {
		switch f.tag >> 3 {
		case partMediaType:
			p.MediaType = string(f.content)
		case partFilename:
			p.Filename = string(f.content)
		case partData:
			p.Data = slices.Clip(f.content)
		case partKind:
			p.Kind = provenance.PartKind(f.number)
		}
	}
	return p
}

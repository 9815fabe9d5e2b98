package wire

import (
	"crypto/sha256"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// FromHop returns the protobuf form of h, which shares its memory.
func FromHop(h *provenance.Hop) *pb.Hop {
	p := &h.Proof
	out := &pb.Hop{
		Gateway: h.Gateway, Time: timestamppb.New(h.Time), Digest: h.Digest[:],
		Sender: uint64(h.Sender), SenderName: h.SenderName, UserIssuer: h.User.Issuer, UserSubject: h.User.Subject,
		Scopes: h.Scopes, Receiver: uint64(h.Receiver), Signed: h.Signed, Composed: h.Composed,
		Salt: p.Salt[:], Index: p.Index, Path: make([]byte, 0, len(p.Path)*sha256.Size), Key: p.Key[:], Signature: p.Signature[:],
	}
	if h.Previous != (provenance.Hash{}) {
		out.Previous = h.Previous[:]
	}
	for i := range p.Path {
		out.Path = append(out.Path, p.Path[i][:]...)
	}
	return out
}

// MarshalHop returns what turns a stored envelope into one receiver's copy when
// it follows it: protobuf reads two messages in a row as one.
func MarshalHop(h *provenance.Hop) []byte {
	encoded, _ := proto.Marshal(&pb.Envelope{Hops: []*pb.Hop{FromHop(h)}}) // its text is from settings and tokens, so UTF-8
	return encoded
}

// toHops undoes [FromHop] for each, and fails on a field of the wrong length, or a time
// that RFC 3339 cannot write.
func toHops(hops []*pb.Hop) ([]provenance.Hop, error) {
	out := make([]provenance.Hop, len(hops))
	for i, from := range hops {
		if !from.GetTime().IsValid() {
			return nil, fmt.Errorf("hop %d has no time in the years 1 to 9999", i+1)
		}
		h, path := &out[i], from.GetPath()
		h.Record = provenance.Record{
			Gateway: from.GetGateway(), Time: from.GetTime().AsTime(), Sender: uai.ID(from.GetSender()), SenderName: from.GetSenderName(),
			User:   provenance.User{Issuer: from.GetUserIssuer(), Subject: from.GetUserSubject()},
			Scopes: from.GetScopes(), Receiver: uai.ID(from.GetReceiver()), Signed: from.GetSigned(), Composed: from.GetComposed(),
		}
		p := &h.Proof
		p.Index, p.Path = from.GetIndex(), make([]provenance.Hash, len(path)/sha256.Size)
		for level := range p.Path {
			path = path[copy(p.Path[level][:], path):]
		}
		fills := func(to, from []byte) bool { return copy(to, from) == len(to) && len(from) == len(to) }
		if len(path) > 0 || !fills(h.Digest[:], from.GetDigest()) || len(from.GetPrevious()) > 0 && !fills(h.Previous[:], from.GetPrevious()) ||
			!fills(p.Salt[:], from.GetSalt()) || !fills(p.Key[:], from.GetKey()) || !fills(p.Signature[:], from.GetSignature()) {
			return nil, fmt.Errorf("a hash, salt, key or signature of hop %d has the wrong length", i+1)
		}
	}
	return out, nil
}

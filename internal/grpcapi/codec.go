package grpcapi

import (
	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/internal/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// maxEntries bounds the envelopes, parts and tags in one request, which can still answer
// all that its stream holds.
const maxEntries = wire.MaxHeld

// A2A's requests hold JSON as protobuf, in which each value is an entry.
const maxA2AEntries = 1 << 18

// A request takes the fault of its own decoding past gRPC, which would answer
// with a bare internal error.
type request struct {
	message proto.Message
	fault   *uai.Error
}

// decode receives a request through the codec.
func decode(recv func(any) error, message any) error {
	r := request{message: message.(proto.Message)}
	if err := recv(&r); err != nil || r.fault == nil {
		return err
	}
	return wire.Status(r.fault)
}

// readRequest counts a request before it decodes it.
func readRequest(encoded []byte, into any) error {
	r := into.(*request)
	most, read := maxEntries, wire.Decode
	switch r.message.ProtoReflect().Descriptor().ParentFile() {
	case a2apb.File_a2av1_proto:
		most = maxA2AEntries
	case pb.File_uai_gateway_v1_peer_proto:
		most, read = wire.MaxLinkEntries, wire.DecodeLink
	}
	r.fault = read(encoded, r.message, most)
	return nil
}

package wire

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
)

// BenchmarkByHand holds each piece of hand-written protobuf against the generated code that would replace it.
func BenchmarkByHand(b *testing.B) {
	hop := fullHop()
	e := provenance.Envelope{ID: "01HZXW3J8K9M2N4P6Q8R0S2T4V", Message: make([]byte, 200)}
	body, _ := MarshalEnvelope(&e)
	stored := slices.Concat(body, MarshalHop(&hop))
	frame, _ := proto.Marshal(&pb.ConnectResponse{Deliveries: slices.Repeat([]*pb.Delivery{{Tag: 1, Envelope: Undecoded(stored)}}, 100)})
	for _, c := range []struct {
		name              string
		byHand, generated func()
	}{
		{"write an envelope", func() { _, _ = MarshalEnvelope(&e) }, func() { _, _ = proto.Marshal(FromEnvelope(&e)) }},
		{"write a hop", func() { MarshalHop(&hop) }, func() { _, _ = proto.Marshal(&pb.Envelope{Hops: []*pb.Hop{FromHop(&hop)}}) }},
		{"look for a task", func() { PeekTask(stored) }, func() { _, _ = UnmarshalEnvelope(stored) }},
		// The generated side stops short of converting the result, and so is flattered.
		{"read a frame", func() { _, _ = ReadResponse(frame, func(Delivery) {}) }, func() { _ = proto.Unmarshal(frame, new(pb.ConnectResponse)) }},
	} {
		for name, run := range map[string]func(){"by hand": c.byHand, "generated": c.generated} {
			b.Run(c.name+"/"+name, func(b *testing.B) {
				for b.Loop() {
					run()
				}
			})
		}
	}
}

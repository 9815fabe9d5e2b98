package wire

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
)

func fullHop() provenance.Hop {
	return provenance.Hop{
		Record: provenance.Record{
			Gateway: "hub", Time: time.Unix(-5, 7).UTC(), Digest: provenance.Hash{1}, Sender: 1 << 63, SenderName: "alice",
			User: provenance.User{Issuer: "issuer", Subject: "ann"}, Scopes: []string{"a", "", "b"}, Receiver: 2, Signed: true, Composed: true, Previous: provenance.Hash{2},
		},
		Proof: provenance.Proof{Salt: [16]byte{3}, Index: 4, Path: []provenance.Hash{{5}, {6}}, Key: provenance.PublicKey{7}, Signature: [64]byte{8}},
	}
}

func requireEveryField(t *testing.T, m proto.Message) {
	t.Helper()
	set := 0
	m.ProtoReflect().Range(func(protoreflect.FieldDescriptor, protoreflect.Value) bool {
		set++
		return true
	})
	require.Equal(t, m.ProtoReflect().Descriptor().Fields().Len(), set, "a new field must be written and read by hand too")
}

func TestWhatIsWrittenAndReadByHandIsWhatProtobufMakesOfIt(t *testing.T) {
	hop := fullHop()
	requireEveryField(t, FromHop(&hop))
	for _, e := range []provenance.Envelope{
		{ID: "id", Message: []byte("message"), Hops: []provenance.Hop{hop, {Record: provenance.Record{Time: time.Unix(0, 0).UTC()}, Proof: provenance.Proof{Path: []provenance.Hash{}}}}},
		{ID: "id", Message: []byte("m"), Parts: []provenance.Part{{URL: "a"}, {URL: "b"}}, Metadata: []byte("{}"), Traceparent: "t", Extensions: []string{"x"}},
		{Message: []byte("m"), Tracestate: "a=b"},
		{Message: []byte("m"), Baggage: "c=d"},
		{Message: []byte("m"), Task: &provenance.TaskRef{ID: "task"}},
	} {
		stored, err := MarshalEnvelope(&e)
		require.NoError(t, err)
		generated := FromEnvelope(&e)
		for i := range e.Hops {
			stored, generated.Hops = append(stored, MarshalHop(&e.Hops[i])...), append(generated.Hops, FromHop(&e.Hops[i]))
		}
		want, err := proto.Marshal(generated)
		require.NoError(t, err)
		assert.Equal(t, want, stored)

		sent := &pb.Delivery{Tag: 1, Envelope: Undecoded(stored), Refusals: 2, Task: &pb.Task{Id: "task"}}
		assert.True(t, IsIntact(stored))
		requireEveryField(t, sent)
		encoded, err := proto.Marshal(&pb.ConnectResponse{Deliveries: []*pb.Delivery{sent, sent}, EndedTasks: []string{"ended"}, GoingAway: true})
		require.NoError(t, err)
		var deliveries []Delivery
		frame, err := ReadResponse(encoded, func(d Delivery) { deliveries = append(deliveries, d) })
		require.NoError(t, err)
		d := deliveries[1]
		assert.Equal(t, []any{[]string{"ended"}, true, uint64(1), 2, "task"}, []any{frame.GetEndedTasks(), frame.GetGoingAway(), d.Tag, d.Refusals, d.Task.GetId()})
		require.NoError(t, d.Fault)
		clear(encoded)
		assert.Equal(t, e, d.Envelope)

		retraced, err := UnmarshalEnvelope(WithTrace(stored, provenance.TraceContext{Traceparent: "other"}))
		require.NoError(t, err)
		assert.Equal(t, provenance.TraceContext{Traceparent: "other", Baggage: e.Baggage}, TraceContextOf(retraced))
	}
	assert.False(t, IsIntact([]byte("damaged")))
	assert.False(t, IsIntact(appendContent(nil, envelopeTask, "damaged")))
}

func FuzzDeliveredEnvelope(f *testing.F) {
	f.Add(append([]byte("\x0a\x02id\x12\x01m\x1a\x00"), MarshalHop(new(fullHop()))...))
	f.Fuzz(func(t *testing.T, encoded []byte) {
		got, err := ReadEnvelope(encoded)
		generated, generatedErr := UnmarshalEnvelope(encoded)
		if want, hopErr := ToSigned(generated); generatedErr == nil && hopErr == nil {
			require.NoError(t, err)
			require.Equal(t, want.Digest(), got.Digest())
			require.ElementsMatch(t, want.Hops, got.Hops)
		}
	})
}

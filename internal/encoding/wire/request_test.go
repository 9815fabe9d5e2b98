package wire

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// envelopes maps encoded envelopes to whether they are plain.
var envelopes = map[string]bool{
	"\x0a\x02id\x12\x01m": true,
	"\x0a\x02id\x12\x01m\x1a\x0d\x0a\x03a/b\x12\x01f\x1a\x01d\x30\x01\x1a\x03\x1a\x01e": true,

	"":                                              false,
	"\x0a\x02id":                                    false,
	"\x12\x01m":                                     false,
	"\x12\x01m\x0a\x02id":                           false, // the ID is not first
	"\x0a\x00\x12\x01m":                             false, // it is empty
	"\x0a\x01\xff\x12\x01m":                         false, // it is not UTF-8
	"\x0a\x82\x00id\x12\x01m":                       false, // its size has a needless byte
	"\x0a\x02id\x12\x01x\x12\x01m":                  false, // a message that the second would hide
	"\x0a\x02id\x12\x01m\x32\x03\x0a\x01g":          false, // a hop
	"\x0a\x02id\x12\x01m\x4a\x01t":                  false, // a token
	"\x0a\x02id\x12\x01m\xfa\x01\x01x":              false, // an unknown field
	"\x0a\x02id\x12\x01m\x1a\x03\x7a\x01x":          false, // one in a part
	"\x0a\x02id\x12\x01m\x1a\x03\x12\x01\xff":       false, // a file name that is not UTF-8
	"\x0a\x02id\x12\x01m\x1a\x06\x1a\x01x\x1a\x01d": false, // data that the second would hide
	"\x0a\x02id\x12\x01m\x1a\x03\x30\x81\x02":       false, // a kind that does not fit a byte
	"\x0a\x02id\x12\x01m\x1a\x02\x30\x00":           false,
	"\x0a\x02id\x12\x01m\x1a\x02\x1a\x05":           false, // a part that is cut
	"\x0a\x02id\x12\x01m\x1a":                       false,
}

func TestAnEnvelopeIsPlainOnlyInTheBytesThatWouldBeStored(t *testing.T) {
	for encoded, plain := range envelopes {
		assert.Equal(t, plain, isPlain([]byte(encoded)), "%q", encoded)
	}
}

// FuzzRequest checks that a request is read by hand as the generated code reads it.
func FuzzRequest(f *testing.F) {
	for envelope := range envelopes {
		f.Add(slices.Concat([]byte("\x18\x07"), appendHead(nil, 2, len(envelope)), []byte(envelope), []byte("\x12\x06\x0a\x01i\x12\x01m\x18\x08\x28\x01")))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		want, got, buffer := new(pb.ConnectRequest), &Request{ConnectRequest: new(pb.ConnectRequest)}, bytes.Clone(encoded)
		wantFault, fault := Unmarshal(encoded, want), Unmarshal(buffer, got)
		clear(buffer)
		require.Equal(t, wantFault == nil, fault == nil)
		if fault != nil {
			return
		}
		require.Len(t, got.Sent, len(want.GetEnvelopes()))
		for i, sent := range got.Sent {
			generated := want.GetEnvelopes()[i]
			require.Equal(t, ToEnvelope(generated), sent.Envelope())
			require.Equal(t, proto.Size(generated), sent.Size())
			if sent.Plain == nil {
				require.True(t, proto.Equal(generated, sent.Decoded))
				continue
			}
			stored, err := MarshalEnvelope(new(ToEnvelope(generated)))
			require.NoError(t, err)
			require.Equal(t, stored, sent.Plain)
		}
		want.Envelopes = nil
		require.True(t, proto.Equal(want, got.ConnectRequest))
	})
}

func TestAResponseIsWhatProtobufMakesOfIt(t *testing.T) {
	want, response := &pb.ConnectResponse{EndedTasks: []string{"ended"}}, NewResponse(0, 0)
	response.EndedTasks = want.GetEndedTasks()
	full := provenance.Receipt{
		ID: "id", Refusal: Refuse(1, uai.Busy, "Wait."), Duplicate: true, Outcomes: []provenance.Outcome{{Receiver: 1}}, Answer: []byte("a"), Task: &provenance.Task{ID: "t"},
	}
	requireEveryField(t, FromReceipt(&full))
	for _, receipt := range []provenance.Receipt{
		{}, {ID: "id"}, full, {ID: "id", Refusal: full.Refusal}, {ID: "id", Duplicate: true},
		{ID: "id", Outcomes: full.Outcomes}, {ID: "id", Answer: full.Answer}, {ID: "id", Task: full.Task},
	} {
		require.NoError(t, response.AddReceipt(&receipt))
		want.Receipts = append(want.Receipts, FromReceipt(&receipt))
	}
	for _, d := range []*pb.Delivery{
		{Tag: 1 << 63, Envelope: &pb.Envelope{Message: make([]byte, 300)}, Refusals: 2, Task: &pb.Task{Id: "task"}},
		{Envelope: &pb.Envelope{Id: "id"}},
	} {
		stored, err := proto.Marshal(d.GetEnvelope())
		require.NoError(t, err)
		require.NoError(t, response.AddDelivery(d.GetTag(), stored, int(d.GetRefusals()), d.GetTask()))
		want.Deliveries = append(want.Deliveries, d)
	}
	size := Size(response)
	encoded, err := Append(nil, response)
	require.NoError(t, err)
	assert.Len(t, encoded, size)
	got := new(pb.ConnectResponse)
	require.NoError(t, proto.Unmarshal(encoded, got))
	assert.True(t, proto.Equal(want, got), "%v", got)
}

func TestABufferHasTheSizeThatWasAskedForWhateverWasPutBack(t *testing.T) {
	for _, size := range []int{0, 1, leastBuffer, leastBuffer + 1, 3 * leastBuffer, largestBuffer, largestBuffer + 1} {
		Buffers.Put(new(make([]byte, 0, max(size-1, 0))))
		buffer := Buffers.Get(size)
		assert.Equal(t, size, len(*buffer)) //nolint:testifylint // Len would print the buffer
		assert.GreaterOrEqual(t, cap(*buffer), leastBuffer)
		Buffers.Put(buffer)
	}
}

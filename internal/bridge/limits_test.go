package bridge

import (
	"bytes"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/uaigateway/uai-gateway/internal/memory"
)

// testInbound returns one that has no budget.
func testInbound(t *testing.T, maxReply int) *inbound {
	in := (&bridge{Options: Options{Stall: time.Hour}}).newInbound(t.Context(), 0)
	in.maxReply = maxReply
	t.Cleanup(in.close)
	return in
}

// With work for each line that grew with the lines before, this would take hours.
func TestAnEventOfManyEmptyLinesIsReadOnce(t *testing.T) {
	var events []string
	for event, err := range serverEvents(strings.NewReader(strings.Repeat("data:\n", 3<<20)+"data: 1\n\n"), testInbound(t, 4<<20)) {
		require.NoError(t, err)
		events = append(events, string(bytes.TrimSpace(event)))
	}
	assert.Equal(t, []string{"1"}, events)
}

func TestValuesAreCountedBeforeAnErrorIsDecoded(t *testing.T) {
	_, err := testInbound(t, 0).checked(fmt.Appendf(nil, `{"error": {"details": [%s{}]}}`, strings.Repeat("{},", maxValues)), nil)
	assert.ErrorContains(t, err, "Ask for less")
}

func TestValuesAreCountedBeforeAGRPCReplyIsDecoded(t *testing.T) {
	field := func(number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	const artifacts, parts = 4, 4
	reply := new(emptypb.Empty)
	reply.ProtoReflect().SetUnknown(field(artifacts, bytes.Repeat(field(parts, nil), maxValues)))
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error { return stream.SendMsg(reply) }))
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }() // it returns once it is stopped
	defer server.Stop()
	binding := newGRPC(nil, memory.Account{})
	defer binding.close()
	for _, err = range binding.do(t.Context(), call{
		at: endpoint{url: url.URL{Scheme: "http", Host: listener.Addr().String()}},
		op: opGet, request: &a2a.GetTaskRequest{ID: "t"}, header: http.Header{}, inbound: testInbound(t, 4<<20),
	}) {
		break
	}
	assert.ErrorContains(t, err, "Ask for less")
}

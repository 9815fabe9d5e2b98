package bridge

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/a2aconv"
)

func TestAnyCardBecomesOneThatAGatewayTakes(t *testing.T) {
	var c card
	c.DefaultInputModes, c.Capabilities.Extensions = []string{"Text", "text/plain", "file"}, []a2a.AgentExtension{{}}
	c.Skills = []a2a.AgentSkill{{}, {ID: "0"}}
	for i := range 300 {
		c.DefaultOutputModes = append(c.DefaultOutputModes, fmt.Sprint("image/x", i))
		c.Skills = append(c.Skills, a2a.AgentSkill{ID: fmt.Sprint(i), Description: strings.Repeat("é", 1000)})
	}
	listed := listing(&c)
	require.NoError(t, listed.Check())
	assert.Equal(t, capability.Modes{"text/plain", "*/*"}, listed.InputModes)
	assert.Equal(t, capability.Modes{"*/*"}, listed.OutputModes)
	assert.Len(t, listed.Skills, 256)
	assert.LessOrEqual(t, len(a2aconv.JSON(listed)), maxListing)
}

func TestAnEventThatBreaksOffIsAnOutage(t *testing.T) {
	var events []string
	var last error
	for event, err := range serverEvents(iotest.OneByteReader(strings.NewReader("id: 1\ndata:[1,\ndata: 2]\n\n: hi\n\ndata: [3")), testInbound(t, 100)) {
		events, last = append(events, strings.Join(strings.Fields(string(event)), "")), err
	}
	assert.Equal(t, []string{"[1,2]", ""}, events)
	assert.True(t, isDown(last))
}

func TestDataThatIsNoObjectIsReadFromGRPC(t *testing.T) {
	for _, data := range []string{`[1,"a"]`, `"text"`} {
		request, _ := messagesOf(opSend)
		require.NoError(t, a2aconv.ToProto([]byte(`{"message": {"parts": [{"data": `+data+`}]}}`), request))
		encoded, err := a2aconv.FromProto(request)
		require.NoError(t, err)
		event, err := decodeEvent(encoded)
		require.NoError(t, err)
		parts, err := a2aconv.FromParts(event.(*a2a.Message).Parts)
		require.NoError(t, err)
		assert.Equal(t, data, string(parts[0].Data))
	}
}

func TestStreamsHaveNoTotalTimeout(t *testing.T) { assert.Zero(t, newHTTPClient(nil).Timeout) }

func TestAPanicIsContained(t *testing.T) {
	assert.ErrorContains(t, contain(func() error { panic("over a reply") }), "over a reply")
}

func TestAStreamIsReadToItsEndWhileItsLastEventIsWorkedOn(t *testing.T) {
	body, server := io.Pipe()
	written := make(chan error)
	go func() {
		_, first := io.WriteString(server, "data: 1\n\n")
		_, second := io.WriteString(server, ": the end\n")
		written <- errors.Join(first, second)
	}()
	ahead, stop := readAhead(body)
	defer stop()
	for data, err := range serverEvents(ahead, testInbound(t, 100)) {
		require.NoError(t, errors.Join(err, <-written))
		assert.Equal(t, " 1\n", string(data))
		break // although the server has not closed
	}
}

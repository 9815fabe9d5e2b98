package bridge

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/a2aconv"
)

func TestACardSendsTheBridgeOnlyWhereItMay(t *testing.T) {
	const remote, local, grpc = "https://a.example/card", "http://localhost:1/card", a2a.TransportProtocolGRPC
	for _, c := range []struct {
		card, url string
		binding   a2a.TransportProtocol
		want      string // empty if it is refused
	}{
		{remote, "https://A.example:8443/a2a", "", "https://A.example:8443/a2a"},
		{remote, "https://named.example/a2a", "", "https://named.example/a2a"},
		{remote, "https://b.example/a2a", "", ""},
		{remote, "https://a.example.b.example/a2a", "", ""},
		{remote, "https://a.example@b.example/a2a", "", ""},
		{remote, "https://user:word@a.example/a2a", "", ""},
		{remote, "http://a.example/a2a", "", ""},
		{remote, "http://named.example/a2a", "", ""},
		{remote, "http://127.0.0.1/a2a", "", ""},
		{remote, "file://a.example/etc/passwd", "", ""},
		{remote, "/a2a", "", ""},
		{remote, "a.example:50051", grpc, "https://a.example:50051"},
		{remote, "https://a.example", grpc, "https://a.example"},
		{remote, "http://a.example:50051", grpc, ""},
		{remote, "localhost:50051", grpc, ""},
		{local, "http://[::1]:2/a2a", "", "http://[::1]:2/a2a"},
		{local, "http://localhost.b.example/a2a", "", ""},
		{local, "127.0.0.1:2", grpc, "http://127.0.0.1:2"},
		{local, "named.example:2", grpc, "https://named.example:2"},
		{local, "unix:///run/a.sock", grpc, ""},
	} {
		o := Options{Card: c.card, Hosts: []string{"named.example"}}
		u, err := o.admit(a2a.AgentInterface{URL: c.url, ProtocolBinding: c.binding})
		if c.want == "" {
			assert.Error(t, err, c.url)
		} else if assert.NoError(t, err, c.url) {
			assert.Equal(t, c.want, u.String())
		}
	}
}

func TestTheChoiceOfAnInterface(t *testing.T) {
	var c card
	require.NoError(t, unmarshal([]byte(`{"url": "https://a.example/old", "supportedInterfaces": [null,
		{"url": "a.example:1", "protocolBinding": "GRPC", "protocolVersion": "1.0"},
		{"url": "https://a.example/next", "protocolBinding": "JSONRPC", "protocolVersion": "2.0"},
		{"url": "https://a.example/rest", "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0.1"}]}`), &c))
	for binding, want := range map[a2a.TransportProtocol]string{"": "/rest", "GRPC": ":1", "JSONRPC": "/old"} {
		at, err := (&Options{Card: "https://a.example/card", Binding: binding}).choose(&c)
		require.NoError(t, err)
		assert.Equal(t, "https://a.example"+want, at.url.String())
	}
	_, err := (&Options{Card: "https://b.example/card"}).choose(&c)
	assert.ErrorContains(t, err, `add "a.example" to upstream.hosts`)
}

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

func TestATokenFileIsReadOrItsFaultNamed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	for content, fault := range map[string]string{
		"\ufeffs3c=\r\n": "", "\xff\xfes\x003\x00c\x00=\x00": "",
		"": "one line", "Bearer s3c": "one line", `"s3c"`: "quotes", "TOKEN=s3c": "a name", "s3c;": "only ASCII letters",
	} {
		require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
		if token, err := ReadToken(file); fault == "" {
			assert.NoError(t, err)
			assert.Equal(t, "s3c=", token)
		} else if assert.ErrorContains(t, err, fault) {
			assert.NotContains(t, err.Error(), "s3c")
		}
	}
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

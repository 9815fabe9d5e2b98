package bridge

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/internal/memory"
)

const (
	grpcBinding = a2a.TransportProtocolGRPC
	grpcType    = "application/grpc"

	// A message has a prefix: whether it is compressed, and its size.
	prefixSize = 5
)

// gRPC is the gRPC binding. It frames its messages itself, over net/http, because grpc-go
// allocates a message as soon as it has read its size, and so leaves no moment to reserve it.
type gRPC struct {
	client *http.Client
	memory memory.Account
}

func newGRPC(config *tls.Config, account memory.Account) gRPC {
	client := newHTTPClient(config)
	transport := client.Transport.(*http.Transport)
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(true)
	transport.DialContext = watchGreeting(transport.DialContext)
	transport.DisableCompression = true
	transport.HTTP2.SendPingTimeout = 6 * time.Minute // servers hang up on more than one in five
	return gRPC{client, account}
}

func (g gRPC) close() { g.client.CloseIdleConnections() }

// do takes a unary call for a stream of one reply, as it is on the wire.
func (g gRPC) do(ctx context.Context, c call) iter.Seq2[reply, error] {
	return func(yield func(reply, error) bool) {
		response, err := g.open(ctx, c)
		if err != nil {
			yield(reply{}, err)
			return
		}
		defer response.Body.Close() //nolint:errcheck // it was only read
		err, c.inbound.isStream = checkResponse(response), c.op.streams()
		for err == nil {
			var r reply
			r, err = receive(response, c)
			if err == nil && !yield(r, nil) {
				return
			}
			c.inbound.release()
		}
		if err != io.EOF { //nolint:errorlint // only the stream's own end
			yield(reply{}, err)
		}
	}
}

func (g gRPC) open(ctx context.Context, c call) (*http.Response, error) {
	request, err := g.encode(ctx, c)
	if err != nil {
		return nil, err
	}
	c.header.Set("Content-Type", grpcType)
	c.header.Set("Te", "trailers")
	target := url.URL{Scheme: c.at.url.Scheme, Host: c.at.url.Host, Path: methodOf(c)}
	return c.from.callServer(ctx, g.client, http.MethodPost, target.String(), c.header, request, c.announce)
}

// checkResponse returns nil if messages may follow, and io.EOF if the call has ended well without any.
func checkResponse(response *http.Response) error {
	switch {
	case response.Header.Get("Grpc-Status") != "":
		return endOfCall(response.Header, true)
	case response.StatusCode != http.StatusOK:
		return answer(0, "", kindOfStatus(response.StatusCode), response.Status)
	case !strings.HasPrefix(response.Header.Get("Content-Type"), grpcType):
		return malformed("it is not gRPC")
	}
	return nil
}

// receive returns the next reply, or how the call has ended.
func receive(response *http.Response, c call) (reply, error) {
	var prefix [prefixSize]byte
	switch _, err := io.ReadFull(response.Body, prefix[:]); {
	case err == io.EOF:
		return reply{}, endOfCall(response.Trailer, false)
	case err != nil:
		return reply{}, c.inbound.broken(err)
	case prefix[0] != 0:
		return reply{}, malformed("it is compressed, which the bridge has not offered")
	}
	wire, err := c.inbound.readSized(response.Body, int64(binary.BigEndian.Uint32(prefix[1:])))
	if err != nil {
		return reply{}, err
	}
	return c.inbound.readProto(wire, c)
}

// endOfCall returns the error that a call's last headers give, or io.EOF. alone says that
// the response is nothing but those.
func endOfCall(last http.Header, alone bool) error {
	code, err := strconv.ParseInt(last.Get("Grpc-Status"), 10, 32)
	switch {
	case err != nil:
		return outage{error: errors.New("the reply has ended without a status")}
	case codes.Code(code) == codes.OK:
		return io.EOF
	}
	s := new(statuspb.Status)
	if details, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(last.Get("Grpc-Status-Details-Bin"), "=")); err == nil {
		_ = proto.Unmarshal(details, s) // the code and the message must do otherwise
	}
	s.Code, s.Message = int32(code), last.Get("Grpc-Message")
	if text, err := url.PathUnescape(s.GetMessage()); err == nil {
		s.Message = text
	}
	return fromStatus(status.FromProto(s), alone)
}

var kindOfCode = map[codes.Code]error{
	codes.InvalidArgument: a2a.ErrInvalidParams, codes.NotFound: a2a.ErrTaskNotFound, codes.Unimplemented: a2a.ErrMethodNotFound,
	codes.Unauthenticated: a2a.ErrUnauthenticated, codes.PermissionDenied: a2a.ErrUnauthorized, codes.ResourceExhausted: errTooLarge,
	codes.Internal: a2a.ErrInternalError, codes.Unknown: a2a.ErrInternalError,
}

func fromStatus(s *status.Status, alone bool) error {
	if code := s.Code(); code == codes.Unavailable || code == codes.DeadlineExceeded || code == codes.Canceled {
		return outage{s.Err(), code == codes.Unavailable && alone} // which is a server's 503
	}
	reason := ""
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == a2a.ProtocolDomain {
			reason = info.GetReason()
		} else if _, limited := detail.(*errdetails.RetryInfo); limited && s.Code() == codes.ResourceExhausted {
			return outage{s.Err(), true}
		}
	}
	return answer(0, reason, cmp.Or(kindOfCode[s.Code()], a2a.ErrServerError), s.Message())
}

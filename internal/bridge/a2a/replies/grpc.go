package replies

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/cards"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
)

// These belong to gRPC's framing, and requests have them too.
const (
	GRPCContentType = "application/grpc"
	GRPCPrefixSize  = 5 // before each message: whether it is compressed, and its size
)

// A GRPCMethod says how the replies of one gRPC method are read.
type GRPCMethod struct {
	Reply        protoreflect.MessageType
	Streams      bool
	AllowInexact bool // a number may have been rounded, since no content of the reply is passed on
}

// FromGRPC is [FromJSON] for a gRPC response. A unary call is a stream of one.
// It reads the frames itself because grpc-go allocates a message as soon as it has read its size,
// which leaves no moment to reserve the memory.
func FromGRPC(response *http.Response, in *Receiver, at cards.Endpoint, method GRPCMethod, use func(Reply) (more bool)) error {
	in.IsStream = method.Streams
	switch {
	case response.Header.Get("Grpc-Status") != "":
		return endOfCall(response.Header, true)
	case response.StatusCode != http.StatusOK:
		return serverError(0, "", kindOfStatus[response.StatusCode], response.Status)
	case !strings.HasPrefix(response.Header.Get("Content-Type"), GRPCContentType):
		return upstream.Malformed("it is not gRPC")
	}
	body, done := in.open(response.Body)
	defer done()
	for reader := newReader(at); ; {
		var prefix [GRPCPrefixSize]byte
		switch _, err := io.ReadFull(body, prefix[:]); {
		case err == io.EOF:
			return endOfCall(response.Trailer, false)
		case err != nil:
			return in.readError(err)
		case prefix[0] != 0:
			return upstream.Malformed("it is compressed, which the bridge has not offered")
		}
		wire, err := in.readSized(body, int64(binary.BigEndian.Uint32(prefix[1:])))
		if err != nil {
			return err
		}
		if r, err := in.readProto(wire, reader, method); err != nil || !use(r) {
			return err
		}
		reader.Lifted = nil
		in.release()
	}
}

// endOfCall returns the error in a call's trailers, or nil. alone says that the response had only trailers.
func endOfCall(last http.Header, alone bool) error {
	code, err := strconv.ParseInt(last.Get("Grpc-Status"), 10, 32)
	switch {
	case err != nil:
		return upstream.Outage{Err: errors.New("the reply has ended without a status")}
	case codes.Code(code) == codes.OK:
		return nil
	}
	s := new(statuspb.Status)
	if details, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(last.Get("Grpc-Status-Details-Bin"), "=")); err == nil {
		_ = proto.Unmarshal(details, s) // without details, the code and the message are enough
	}
	s.Code, s.Message = int32(code), last.Get("Grpc-Message")
	if text, err := url.PathUnescape(s.GetMessage()); err == nil {
		s.Message = text
	}
	return fromStatus(status.FromProto(s), alone)
}

// readProto reserves memory for a protobuf reply, and turns it into JSON.
func (in *Receiver) readProto(wire []byte, reader *a2aconv.Reader, method GRPCMethod) (r Reply, err error) {
	message := method.Reply.New().Interface()
	var count fieldCount
	count.add(wire, message.ProtoReflect().Descriptor(), protowire.DefaultRecursionLimit)
	const escapeCost = 3 * len(`u0000`)                             // in each copy of the JSON
	extra := count.fields*BytesPerValue + count.controls*escapeCost // a field is a name and a value
	if err := in.admitValues(count.fields, extra); err != nil {
		return r, err
	}
	if err := proto.Unmarshal(wire, message); err != nil {
		return r, upstream.Malformed("%w", err)
	}
	reader.Lifted = a2aconv.LiftProto(message)
	encoded, err := a2aconv.FromProto(message)
	inexact, isInexact := errors.AsType[*a2aconv.InexactError](err)
	switch {
	case err == nil || isInexact && method.AllowInexact:
		return Reply{a2aconv.ReadDocument(encoded), reader}, nil
	case isInexact:
		return Reply{}, &upstream.Failure{Advice: fmt.Sprintf(
			"Have the operator choose another binding: the agent's server sent the number %.40s by gRPC, which may have rounded it.", inexact.Number)}
	}
	return Reply{}, upstream.Malformed("%w", err)
}

// A fieldCount says what a message will take once it is decoded.
type fieldCount struct {
	fields   int // at every depth
	controls int // the characters of its strings that JSON writes in six bytes
}

// add counts a message as far as it can be decoded.
func (c *fieldCount) add(wire []byte, of protoreflect.MessageDescriptor, depth int) {
	for ; depth >= 0 && c.fields <= maxValues; c.fields++ {
		number, kind, size := protowire.ConsumeField(wire)
		if size < 0 {
			return
		}
		if field := of.Fields().ByNumber(number); field != nil && kind == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(wire)
			content, _ := protowire.ConsumeBytes(wire[tag:])
			c.addContent(content, field, depth)
		}
		wire = wire[size:]
	}
}

func (c *fieldCount) addContent(content []byte, field protoreflect.FieldDescriptor, depth int) {
	if field.Message() != nil {
		c.add(content, field.Message(), depth-1)
	}
	if field.Kind() != protoreflect.StringKind {
		return
	}
	for _, b := range content {
		if b < ' ' && b != '\n' && b != '\r' && b != '\t' {
			c.controls++
		}
	}
}

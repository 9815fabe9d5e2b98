package a2aconv

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-json-experiment/json/jsontext"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/uaigateway/uai-gateway/provenance"
)

// MaxProtoValues is how many JSON values one answer may have over gRPC, where each value becomes a protobuf message.
const MaxProtoValues = 1 << 20

// ErrTooManyValues is the error of an answer that has more than [MaxProtoValues].
var ErrTooManyValues = errors.New("the answer has too many JSON values for protobuf")

// A ProtoBuilder gives one answer its form for gRPC, which shares the bytes of its files.
// The zero value is ready for use. Check Err before using what it has returned.
type ProtoBuilder struct {
	Err    error // an [*InexactError], [ErrTooManyValues], or the error for JSON that protobuf cannot hold
	values int
}

// Event returns an event as a stream has it.
func (b *ProtoBuilder) Event(e Event) *a2apb.StreamResponse {
	response := new(a2apb.StreamResponse)
	switch e := e.(type) {
	case *Task:
		response.Payload = &a2apb.StreamResponse_Task{Task: b.Task(e)}
	case *Message:
		response.Payload = &a2apb.StreamResponse_Message{Message: b.Message(e)}
	case *StatusUpdate:
		response.Payload = &a2apb.StreamResponse_StatusUpdate{StatusUpdate: &a2apb.TaskStatusUpdateEvent{
			TaskId: e.TaskID, ContextId: e.ContextID, Status: b.status(e.Status), Metadata: b.metadata(e.Metadata),
		}}
	case *ArtifactUpdate:
		response.Payload = &a2apb.StreamResponse_ArtifactUpdate{ArtifactUpdate: &a2apb.TaskArtifactUpdateEvent{
			TaskId: e.TaskID, ContextId: e.ContextID, Artifact: b.artifact(e.Chunk), Append: e.Chunk.Append, LastChunk: e.Chunk.Last,
			Metadata: b.metadata(e.Metadata),
		}}
	}
	return response
}

// TaskPage returns the answer to ListTasks.
func (b *ProtoBuilder) TaskPage(page *TaskPage) *a2apb.ListTasksResponse {
	return &a2apb.ListTasksResponse{
		Tasks: each(page.Tasks, b.Task), TotalSize: int32(page.TotalSize), PageSize: int32(page.PageSize), NextPageToken: page.NextPageToken,
	}
}

// Task returns a task by itself.
func (b *ProtoBuilder) Task(t *Task) *a2apb.Task {
	return &a2apb.Task{
		Id: t.ID, ContextId: t.ContextID, Status: b.status(t.Status),
		Artifacts: each(t.Artifacts, b.artifact), History: each(t.History, b.Message), Metadata: b.metadata(t.Metadata),
	}
}

// Message returns a message by itself, or nil for nil.
func (b *ProtoBuilder) Message(m *Message) *a2apb.Message {
	if m == nil {
		return nil
	}
	role := a2apb.Role_ROLE_AGENT
	if m.FromUser {
		role = a2apb.Role_ROLE_USER
	}
	return &a2apb.Message{
		MessageId: m.ID, TaskId: m.TaskID, ContextId: m.ContextID, Role: role, Parts: each(m.Parts, b.part),
		Metadata: b.metadata(m.Metadata), Extensions: m.Extensions, ReferenceTaskIds: m.References,
	}
}

func (b *ProtoBuilder) status(s Status) *a2apb.TaskStatus {
	return &a2apb.TaskStatus{
		State: a2apb.TaskState(a2apb.TaskState_value[string(ToState(s.State))]), Message: b.Message(s.Message),
		Timestamp: timestamppb.New(s.Time.Truncate(time.Millisecond)), // as in JSON
	}
}

func (b *ProtoBuilder) artifact(c provenance.Chunk) *a2apb.Artifact {
	return &a2apb.Artifact{
		ArtifactId: c.ID, Name: c.Name, Description: c.Description, Parts: each(c.Parts, b.part), Metadata: b.metadata(c.Metadata), Extensions: c.Extensions,
	}
}

func (b *ProtoBuilder) part(p provenance.Part) *a2apb.Part {
	part := &a2apb.Part{Filename: p.Filename, MediaType: p.MediaType, Metadata: b.metadata(p.Metadata)}
	switch {
	case p.Kind == provenance.Text:
		part.Content = &a2apb.Part_Text{Text: string(p.Data)}
	case p.Kind == provenance.JSON:
		value := new(structpb.Value)
		b.fill(value, p.Data)
		part.Content = &a2apb.Part_Data{Data: value}
	case p.URL != "":
		part.Content = &a2apb.Part_Url{Url: p.URL}
	default:
		part.Content = &a2apb.Part_Raw{Raw: p.Data}
	}
	return part
}

func (b *ProtoBuilder) metadata(object []byte) *structpb.Struct {
	if !hasMembers(object) {
		return nil
	}
	metadata := new(structpb.Struct)
	b.fill(metadata, object)
	return metadata
}

func (b *ProtoBuilder) fill(into proto.Message, value []byte) {
	b.values += CountValues(value)
	if b.values > MaxProtoValues {
		b.Err = cmp.Or(b.Err, ErrTooManyValues)
	}
	if b.Err == nil {
		b.Err = ToProto(value, into)
	}
}

func each[From, To any](all []From, convert func(From) To) []To {
	converted := make([]To, len(all))
	for i, one := range all {
		converted[i] = convert(one)
	}
	return converted
}

// A2A's gRPC binding holds each JSON number as a double. The SDK's own conversions
// round large integers there, and turn a data part that is no object into {}, so
// these go by way of JSON instead.

// An InexactError names a JSON number that a double may not hold exactly, and so cannot pass over gRPC.
type InexactError struct{ Number string }

func (e *InexactError) Error() string {
	return fmt.Sprintf("the number %.40s does not fit the double that A2A's gRPC binding has for it: write it as a string, or use JSON-RPC or HTTP+JSON", e.Number)
}

// ToProto fills a message of A2A's protobuf from its JSON form.
func ToProto(encoded []byte, message proto.Message) error {
	if err := checkNumbers(encoded, fitsDouble); err != nil {
		return err
	}
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, message)
}

// fitsDouble reports whether f, the double nearest to a number, gives it back: an
// integer exactly, and any other number in as many digits as it is written with.
func fitsDouble(number string, f float64) bool {
	if !strings.ContainsAny(number, ".eE") {
		return strconv.FormatFloat(f, 'f', 0, 64) == number
	}
	digits := significant(number)
	return digits == significant(strconv.FormatFloat(f, 'e', -1, 64)) ||
		digits == significant(strconv.FormatFloat(f, 'e', len(digits)-1, 64))
}

func significant(number string) string {
	digits, _, _ := strings.Cut(strings.ToLower(number), "e")
	return strings.Trim(strings.Replace(digits, ".", "", 1), "-0")
}

// FromProto returns the JSON form of a message of A2A's protobuf. It refuses an
// integer that its sender's library may have rounded already.
func FromProto(message proto.Message) ([]byte, error) {
	encoded, err := protojson.Marshal(message)
	if err != nil {
		return nil, err
	}
	return encoded, checkNumbers(encoded, func(number string, f float64) bool { return math.Abs(f) < 1<<53 || strings.Contains(number, "e") })
}

func checkNumbers(encoded []byte, exact func(number string, f float64) bool) error {
	d := jsontext.NewDecoder(bytes.NewBuffer(encoded))
	for {
		token, err := d.ReadToken()
		if err != nil {
			return nil //nolint:nilerr // the end, since the JSON was just written
		}
		if token.Kind() == '0' {
			number := token.String()
			if f, err := strconv.ParseFloat(number, 64); err != nil || !exact(number, f) {
				return &InexactError{number}
			}
		}
	}
}

// FitsDoubles reports whether a double holds each number in valid JSON exactly.
func FitsDoubles(encoded []byte) bool { return checkNumbers(encoded, fitsDouble) == nil }

// ReadablePart returns the part for a UAI-1 message in the readable form. That is data, unless gRPC would round one of its numbers, and then text.
func ReadablePart(form []byte, overGRPC bool) provenance.Part {
	p := provenance.ReadablePart(form)
	if overGRPC && !FitsDoubles(form) {
		p.Kind = provenance.Text
	}
	return p
}

package bridge

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
)

// This file reads JSON of A2A 1.0 or 0.3 into the SDK's types, with its numbers as
// they are written.

var exactly = json.WithUnmarshalers(json.JoinUnmarshalers(
	json.UnmarshalFromFunc(readParts), json.UnmarshalFromFunc(readMetadata), json.UnmarshalFromFunc(readState), json.UnmarshalFromFunc(readTime),
	json.UnmarshalFromFunc(skip[a2a.NamedSecuritySchemes]), json.UnmarshalFromFunc(skip[a2a.SecurityRequirementsOptions]),
))

func unmarshal[T any](encoded []byte, into *T) error { return json.Unmarshal(encoded, into, exactly) }

// decode reads a reply, without the parts that were lifted out of it.
func decode[T any](encoded []byte) (*T, error) {
	v := new(T)
	if err := unmarshal(encoded, v); err != nil {
		return nil, malformed("%w", err)
	}
	return v, nil
}

// task reads a reply that is a task.
func (r reply) task() (*a2a.Task, error) {
	lifted := r.lifted
	t, err := decode[a2a.Task](r.json)
	if err == nil {
		restore(t, lifted)
	}
	return t, err
}

// event reads a reply that is an event.
func (r reply) event() (a2a.Event, error) {
	lifted := r.lifted
	event, err := decodeEvent(r.json)
	if err == nil {
		restore(event, lifted)
	}
	return event, err
}

// restore puts back the parts that the bridge passes on, which those of a history are not.
func restore(event a2a.Event, lifted a2aconv.Lifted) {
	var message *a2a.Message
	var artifacts []*a2a.Artifact
	switch event := event.(type) {
	case *a2a.Task:
		message, artifacts = event.Status.Message, event.Artifacts
	case *a2a.Message:
		message = event
	case *a2a.TaskStatusUpdateEvent:
		message = event.Status.Message
	case *a2a.TaskArtifactUpdateEvent:
		artifacts = []*a2a.Artifact{event.Artifact}
	}
	if message != nil {
		lifted.Restore(message.Parts)
	}
	for _, artifact := range artifacts {
		if artifact != nil {
			lifted.Restore(artifact.Parts)
		}
	}
}

// decodeEvent reads an event, which 1.0 puts under the name of its kind and 0.3
// gives a field for that.
func decodeEvent(encoded []byte) (a2a.Event, error) {
	var kinds struct {
		Kind           string         `json:"kind"`
		Task           jsontext.Value `json:"task"`
		Message        jsontext.Value `json:"message"`
		StatusUpdate   jsontext.Value `json:"statusUpdate"`
		ArtifactUpdate jsontext.Value `json:"artifactUpdate"`
	}
	if err := json.Unmarshal(encoded, &kinds); err != nil {
		return nil, malformed("%w", err)
	}
	for kind, inner := range map[string]jsontext.Value{
		"task": kinds.Task, "message": kinds.Message, "status-update": kinds.StatusUpdate, "artifact-update": kinds.ArtifactUpdate,
	} {
		if inner.Kind() == '{' {
			kinds.Kind, encoded = kinds.Kind+kind, inner // two make no kind
		}
	}
	switch kinds.Kind {
	case "task":
		return decode[a2a.Task](encoded)
	case "message":
		return decode[a2a.Message](encoded)
	case "status-update":
		return decode[a2a.TaskStatusUpdateEvent](encoded)
	case "artifact-update":
		return decode[a2a.TaskArtifactUpdateEvent](encoded)
	}
	return nil, malformed("it is not one task, message or update")
}

type writtenPart struct {
	Text      *string        `json:"text"`
	Raw       []byte         `json:"raw"`
	URL       string         `json:"url"`
	Data      jsontext.Value `json:"data"`
	Filename  string         `json:"filename"`
	MediaType string         `json:"mediaType"`
	Metadata  map[string]any `json:"metadata"`

	File *struct { // in 0.3
		Bytes    []byte `json:"bytes"`
		URI      string `json:"uri"`
		Name     string `json:"name"`
		MimeType string `json:"mimeType"`
	} `json:"file"`
}

// readParts reads one at a time, since a writtenPart is much larger than what it becomes.
func readParts(d *jsontext.Decoder, parts *a2a.ContentParts) error {
	opening, err := d.ReadToken()
	if err != nil || opening.Kind() == 'n' {
		return err
	}
	if opening.Kind() != '[' {
		return errors.New("parts must be a list")
	}
	for d.PeekKind() != ']' {
		var w writtenPart
		if err := json.UnmarshalDecode(d, &w); err != nil {
			return err
		}
		part := w.part()
		if part == nil {
			return fmt.Errorf("part %d needs one of text, raw, url and data", len(*parts)+1)
		}
		*parts = append(*parts, part)
	}
	_, err = d.ReadToken()
	return err
}

// part returns nil unless there is just one content.
func (w writtenPart) part() *a2a.Part {
	if f := w.File; f != nil {
		w.Raw, w.URL, w.Filename, w.MediaType = f.Bytes, f.URI, f.Name, f.MimeType
	}
	var contents []a2a.PartContent
	if w.Text != nil {
		contents = append(contents, a2a.Text(*w.Text))
	}
	if w.Raw != nil {
		contents = append(contents, a2a.Raw(w.Raw))
	}
	if w.URL != "" {
		contents = append(contents, a2a.URL(w.URL))
	}
	if w.Data != nil && (w.Data.Kind() != 'n' || contents == nil) {
		contents = append(contents, a2a.Data{Value: w.Data})
	}
	if len(contents) != 1 {
		return nil
	}
	return &a2a.Part{Content: contents[0], Filename: w.Filename, MediaType: w.MediaType, Metadata: w.Metadata}
}

func readMetadata(d *jsontext.Decoder, metadata *map[string]any) error {
	value, err := d.ReadValue()
	if *metadata = a2aconv.Object(value); err == nil && *metadata == nil && value.Kind() != 'n' {
		return errors.New("metadata must be an object")
	}
	return err
}

func readState(d *jsontext.Decoder, state *a2a.TaskState) error {
	var name string
	err := json.UnmarshalDecode(d, &name)
	const prefix = "TASK_STATE_" // which 0.3 does not have: it writes input-required
	*state = a2a.TaskState(prefix + strings.TrimPrefix(strings.ToUpper(strings.ReplaceAll(name, "-", "_")), prefix))
	return err
}

// readTime is lenient, since a server's times are only compared with each other.
func readTime(d *jsontext.Decoder, t *time.Time) error {
	var text string
	err := json.UnmarshalDecode(d, &text)
	if t.UnmarshalText([]byte(text)) != nil {
		*t, _ = time.Parse("2006-01-02T15:04:05", text)
	}
	return err
}

func skip[T any](d *jsontext.Decoder, _ *T) error { return d.SkipValue() }

// members yields those of a JSON object that is known to be valid, or nothing for no bytes.
// The values are as they are written, and share the object's memory.
func members(object []byte) iter.Seq2[string, jsontext.Value] {
	return func(yield func(string, jsontext.Value) bool) {
		d := jsontext.NewDecoder(bytes.NewBuffer(object), jsontext.AllowDuplicateNames(true))
		_, _ = d.ReadToken() // without the brace no name follows
		for d.PeekKind() == '"' {
			token, _ := d.ReadToken() // it is valid
			name := token.String()
			value, err := d.ReadValue()
			end := int(d.InputOffset())
			if err != nil || !yield(name, object[end-len(value):end:end]) {
				return
			}
		}
	}
}

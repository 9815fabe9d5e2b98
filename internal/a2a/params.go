package a2a

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
)

// This file reads parameters into the SDK's types, which round numbers and take an
// unknown state for none. What is the caller's own JSON is therefore read again.

// A reader reads an operation's parameters, which are valid JSON.
type reader[Request any] = func(params []byte) (*Request, *failure)

func read[Request any](params []byte) (*Request, *failure) {
	request := new(Request)
	err := json.Unmarshal(params, request)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok { // whose text is about Go's types
		return nil, fail(a2a.ErrInvalidParams, "Mend %.80s: it cannot take this %.60s.", cmp.Or(wrong.Field, "the request"), wrong.Value)
	} else if err != nil {
		return nil, fail(a2a.ErrInvalidParams, "Mend the request: %.300v.", err)
	}
	return request, nil
}

func readList(params []byte) (*a2a.ListTasksRequest, *failure) {
	exact, f := read[struct{ Status string }](params)
	if f != nil {
		return nil, f
	}
	if name := exact.Status; name != "" && name != a2a.TaskStateUnspecified.String() && a2aconv.FromState(a2a.TaskState(name)) == 0 {
		return nil, fail(a2a.ErrInvalidParams, "Give the status as a state such as %s, or none.", a2a.TaskStateWorking)
	}
	return read[a2a.ListTasksRequest](params)
}

func readCancel(rounded reader[a2a.CancelTaskRequest]) reader[a2a.CancelTaskRequest] {
	return func(params []byte) (*a2a.CancelTaskRequest, *failure) {
		r, f := rounded(params)
		exact, inexact := read[struct{ Metadata json.RawMessage }](params)
		if f = cmp.Or(f, inexact); f != nil {
			return nil, f
		}
		r.Metadata = a2aconv.Object(exact.Metadata)
		return r, nil
	}
}

// An exactSend is the caller's own JSON, which both versions keep in the same places.
type exactSend struct {
	Metadata json.RawMessage
	Message  *struct {
		Metadata json.RawMessage
		Parts    []exactPart
	}
}

type exactPart struct {
	Data, Metadata json.RawMessage
	File           struct{ Bytes string }
}

func readSend(rounded reader[a2a.SendMessageRequest]) reader[a2a.SendMessageRequest] {
	return func(params []byte) (*a2a.SendMessageRequest, *failure) {
		exact, f := read[exactSend](params)
		if f == nil && exact.Message == nil { // on which the SDK's conversion from 0.3 can panic
			f = noMessage()
		}
		if f != nil {
			return nil, f
		}
		for i, part := range exact.Message.Parts {
			if _, err := base64.StdEncoding.DecodeString(part.File.Bytes); err != nil { // the SDK would take it as it stands
				return nil, fail(a2a.ErrInvalidParams, "In part %d, write the bytes in base64.", i+1)
			}
		}
		r, f := rounded(params)
		if f != nil {
			return nil, f
		}
		if len(exact.Message.Parts) != len(r.Message.Parts) {
			return nil, fail(a2a.ErrInvalidParams, "Give the message one list of parts.")
		}
		r.Metadata, r.Message.Metadata = a2aconv.Object(exact.Metadata), a2aconv.Object(exact.Message.Metadata)
		for i, part := range r.Message.Parts {
			if revision := exact.Message.Parts[i].restore(part); revision != "" {
				return nil, fail(a2a.ErrInvalidParams, "In part %d, %s.", i+1, revision)
			}
		}
		return r, nil
	}
}

// restore puts data in the one form that it has on every binding, so that a resend
// is known on any.
func (e *exactPart) restore(part *a2a.Part) (revision string) {
	if part == nil {
		return "give text, raw, url or data"
	}
	_, kept := part.Metadata[a2aconv.WrappedKey]
	part.Metadata = a2aconv.Object(e.Metadata)
	if _, isData := part.Content.(a2a.Data); !isData {
		return ""
	}
	value := a2aconv.Value(e.Data)
	if _, given := part.Metadata[a2aconv.WrappedKey]; given && !kept { // so the SDK has unwrapped it
		wrapper, _ := value.(map[string]any)
		if value = wrapper["value"]; len(wrapper) != 1 {
			return `give the data as "value" alone, or leave out ` + a2aconv.WrappedKey
		}
		delete(part.Metadata, a2aconv.WrappedKey)
	}
	if part.Content = (a2a.Data{Value: value}); value == nil {
		return "give data that is not null"
	}
	return ""
}

package a2aconv

import (
	"strconv"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file is the JSON of A2A's answers, in versions 1.0 and 0.3.

// WrappedKey is the metadata key that marks a data part whose real value is under "value". Version 0.3
// allows only objects as data, so any other value is wrapped that way.
const WrappedKey = "data_part_compat"

// Event writes an event as a stream, a webhook or SendMessage has it: in version 1.0 under a member that names its type.
func (w *Writer) Event(e Event) {
	if w.legacy {
		w.Bare(e)
		return
	}
	member, _ := e.names()
	w.open("{")
	w.member(member).Bare(e)
	w.close("}")
}

// Bare writes an event by itself, as GetTask has a task.
func (w *Writer) Bare(e Event) {
	w.open("{")
	if _, kind := e.names(); w.legacy {
		w.text("kind", kind)
	}
	e.writeMembers(w)
	w.close("}")
}

// TaskPage writes the answer to ListTasks.
func (w *Writer) TaskPage(page *TaskPage) {
	w.open("{")
	list(w, "tasks", page.Tasks, func(t *Task) { w.Bare(t) })
	w.member("totalSize").Literal(strconv.Itoa(page.TotalSize))
	w.member("pageSize").Literal(strconv.Itoa(page.PageSize))
	w.member("nextPageToken").quoted([]byte(page.NextPageToken))
	w.close("}")
}

func (t *Task) writeMembers(w *Writer) {
	w.text("id", t.ID)
	w.text("contextId", t.ContextID)
	if len(t.Artifacts) > 0 {
		list(w, "artifacts", t.Artifacts, w.artifact)
	}
	if len(t.History) > 0 {
		list(w, "history", t.History, func(m *Message) { w.Bare(m) })
	}
	w.metadata(t.Metadata)
	w.status(t.Status)
}

func (m *Message) writeMembers(w *Writer) {
	w.member("messageId").quoted([]byte(m.ID))
	w.text("taskId", m.TaskID)
	w.text("contextId", m.ContextID)
	switch {
	case w.legacy && m.FromUser:
		w.text("role", "user")
	case w.legacy:
		w.text("role", "agent")
	case m.FromUser:
		w.text("role", "ROLE_USER")
	default:
		w.text("role", "ROLE_AGENT")
	}
	list(w, "parts", m.Parts, w.part)
	w.metadata(m.Metadata)
	w.texts("extensions", m.Extensions)
	w.texts("referenceTaskIds", m.References)
}

func (u *StatusUpdate) writeMembers(w *Writer) {
	w.text("taskId", u.TaskID)
	w.text("contextId", u.ContextID)
	w.status(u.Status)
	if w.legacy {
		w.member("final").Literal(strconv.FormatBool(u.Final))
	}
	w.metadata(u.Metadata)
}

func (u *ArtifactUpdate) writeMembers(w *Writer) {
	w.text("taskId", u.TaskID)
	w.text("contextId", u.ContextID)
	w.member("artifact").artifact(u.Chunk)
	w.flag("append", u.Chunk.Append)
	w.flag("lastChunk", u.Chunk.Last)
	w.metadata(u.Metadata)
}

func (w *Writer) status(s Status) {
	w.member("status").open("{")
	if w.legacy {
		w.text("state", string(a2av0.FromV1TaskState(ToState(s.State))))
		w.text("timestamp", s.Time.Format(time.RFC3339Nano))
	} else {
		w.text("state", string(ToState(s.State)))
		w.text("timestamp", s.Time.UTC().Format("2006-01-02T15:04:05.000Z"))
	}
	if s.Message != nil {
		w.member("message").Bare(s.Message)
	}
	w.close("}")
}

func (w *Writer) artifact(c provenance.Chunk) {
	w.open("{")
	w.text("artifactId", c.ID)
	w.text("name", c.Name)
	w.text("description", c.Description)
	list(w, "parts", c.Parts, w.part)
	w.metadata(c.Metadata)
	w.texts("extensions", c.Extensions)
	w.close("}")
}

func (w *Writer) part(p provenance.Part) {
	if w.legacy {
		w.legacyPart(p)
		return
	}
	w.open("{")
	switch {
	case p.Kind == provenance.Text:
		w.member("text").quoted(p.Data)
	case p.Kind == provenance.JSON:
		w.member("data").JSON(p.Data)
	case p.URL != "":
		w.text("url", p.URL)
	default:
		w.member("raw").base64(p.Data)
	}
	w.text("filename", p.Filename)
	w.text("mediaType", p.MediaType)
	w.metadata(p.Metadata)
	w.close("}")
}

func (w *Writer) legacyPart(p provenance.Part) {
	p = withTypeInMetadata(p)
	w.open("{")
	switch {
	case p.Kind == provenance.Text:
		w.text("kind", "text")
		w.member("text").quoted(p.Data)
	case p.Kind == provenance.JSON && jsontext.Value(p.Data).Kind() == '{':
		w.text("kind", "data")
		w.member("data").JSON(p.Data)
	case p.Kind == provenance.JSON:
		w.text("kind", "data")
		w.member("data").open("{")
		w.member("value").JSON(p.Data)
		w.close("}")
		p.Metadata = markedAsWrapped(p.Metadata)
	default:
		w.text("kind", "file")
		w.legacyFile(p, "uri", "bytes")
	}
	w.metadata(p.Metadata)
	w.close("}")
}

// withTypeInMetadata marks a part that [ReadablePart] has made in the way of version 0.3, where only a file has a media type.
func withTypeInMetadata(p provenance.Part) provenance.Part {
	if p.MediaType == uai.ReadableMediaType && p.Metadata == nil {
		p.Metadata = []byte(`{"mimeType":"` + uai.ReadableMediaType + `"}`)
	}
	return p
}

func markedAsWrapped(metadata []byte) []byte {
	members := map[string]jsontext.Value{}
	_ = json.Unmarshal(metadata, &members) // it is an object, or nothing
	members[WrappedKey] = []byte("true")
	return JSON(members)
}

// LegacyProtoMessage writes a user's message as the protobuf of version 0.3 has it in JSON. That has
// no references to tasks, and only objects as data. It calls the parts "content", but the Go SDK's copy of it "parts".
func (w *Writer) LegacyProtoMessage(m *Message, partsName string) {
	w.open("{")
	w.text("messageId", m.ID)
	w.text("taskId", m.TaskID)
	w.text("contextId", m.ContextID)
	w.text("role", "ROLE_USER")
	list(w, partsName, m.Parts, w.legacyProtoPart)
	w.metadata(m.Metadata)
	w.texts("extensions", m.Extensions)
	w.close("}")
}

func (w *Writer) legacyProtoPart(p provenance.Part) {
	p = withTypeInMetadata(p)
	w.open("{")
	switch p.Kind {
	case provenance.Text:
		w.member("text").quoted(p.Data)
	case provenance.JSON:
		w.member("data").open("{")
		w.member("data").JSON(p.Data)
		w.close("}")
	case provenance.File:
		w.legacyFile(p, "fileWithUri", "fileWithBytes")
	}
	w.metadata(p.Metadata)
	w.close("}")
}

// legacyFile writes a part's file, whose content has other names in the protobuf of 0.3 than in its JSON.
func (w *Writer) legacyFile(p provenance.Part, urlName, bytesName string) {
	w.member("file").open("{")
	if p.URL != "" {
		w.text(urlName, p.URL)
	} else {
		w.member(bytesName).base64(p.Data)
	}
	w.text("name", p.Filename)
	w.text("mimeType", p.MediaType)
	w.close("}")
}

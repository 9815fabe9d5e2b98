package replies

import (
	"bytes"
	"fmt"
	"iter"
	"net/url"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/cards"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

// A Reply is one answer or event of a server. Its methods take any version's spelling on any binding, and leave an ID empty
// if the server gives none.
type Reply struct {
	result *a2aconv.Field
	reader *a2aconv.Reader
}

// newReader returns a reader that knows the quirks of an endpoint.
func newReader(at cards.Endpoint) *a2aconv.Reader {
	isLegacy := at.Version == cards.Legacy.Version
	return &a2aconv.Reader{
		Legacy: isLegacy, LegacyProto: isLegacy && at.Protocol != cards.Legacy, FilesTwice: at.IsPython03,
		Base: &url.URL{Scheme: at.URL.Scheme, Host: at.URL.Host, Path: "/"}, // its path and query may be secrets
	}
}

// faultIn returns the failure for what is wrong with a reply, or nil.
func faultIn(document *a2aconv.Field) error {
	if err := document.Err(); err != nil {
		return upstream.Unreadable(err)
	}
	return nil
}

// An eventKind is the name under which version 1.0 has an event.
type eventKind string

const (
	taskKind     eventKind = "task"
	messageKind  eventKind = "message"
	statusKind   eventKind = "statusUpdate"
	artifactKind eventKind = "artifactUpdate"
)

var eventKinds = []eventKind{taskKind, messageKind, statusKind, artifactKind}

// Event reads a reply to a message or a subscription. It returns nil for one that says nothing.
func (r Reply) Event() (event a2aconv.Event, err error) {
	switch f, kind := unwrap(r.result); kind {
	case taskKind:
		event = r.readTask(f)
	case messageKind:
		event = r.reader.Message(f)
	case statusKind:
		final := f.Get("final")
		event = &a2aconv.StatusUpdate{
			TaskID: f.GetOr("taskId", "id").ID(), ContextID: contextOf(f), Status: r.readStatus(f.Get("status"), provenance.Working),
			Final: !final.Given() || final.Bool(), Metadata: f.Get("metadata").Metadata(),
		}
	case artifactKind:
		event = r.readArtifactUpdate(f)
	}
	return event, faultIn(r.result)
}

// Task reads a reply that must be a task.
func (r Reply) Task() (*Snapshot, error) {
	f, kind := unwrap(r.result)
	if kind != taskKind && kind != statusKind {
		f.Fail("must be a task")
	}
	t := r.readTask(f)
	if t.Status.State == 0 {
		f.Get("status").Fail("is missing")
	}
	return t, faultIn(r.result)
}

// unwrap finds the event in a reply, and its kind: by the name that it is under, by its member "kind", or else by which
// members it has. The kind is empty for a keep-alive, and after a fault.
func unwrap(f *a2aconv.Field) (*a2aconv.Field, eventKind) {
	if f.IsEmpty() {
		return f, ""
	}
	has := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return f.Get(name).Given() })
	}
	wrapped := slices.DeleteFunc(slices.Clone(eventKinds), func(kind eventKind) bool { return f.Get(string(kind)).Kind() != '{' })
	isBare := has("status", "artifacts", "artifact", "parts")
	switch {
	case len(wrapped) > 1:
		f.Fail("must be one event, and has both %s and %s", wrapped[0], wrapped[1])
		return f, ""
	case len(wrapped) == 1 && !isBare:
		return f.Get(string(wrapped[0])), wrapped[0]
	case len(wrapped) == 1:
		f.Get(string(wrapped[0])).Fail("must not stand beside the members of another event")
		return f, ""
	}
	named := f.GetOr("kind", "type")
	for _, kind := range eventKinds {
		if named.Is(string(kind)) {
			return f, kind
		}
	}
	switch {
	case has("artifact") && !has("status", "artifacts", "parts"):
		return f, artifactKind
	case has("parts", "content") && !has("status", "artifacts", "artifact"):
		return f, messageKind
	case has("artifact", "parts"):
	case has("artifacts", "history"), has("status") && !has("taskId", "final"):
		return f, taskKind
	case has("status"):
		return f, statusKind
	case has("text", "data"):
	case named.Is("ping", "heartbeat", "keepAlive", "done"), f.Get("done").Kind() == 't':
		return f, ""
	}
	f.Fail("must be one task, message or update: its kind does not tell which")
	return f, ""
}

func contextOf(f *a2aconv.Field) string { return f.Get("contextId").ID() }

// A Snapshot is a server's task as it stands. Its state is 0 if it is only artifacts, with neither a status nor an ID.
// Such artifacts are a whole answer, as there is nothing to ask about later.
type Snapshot struct {
	*a2aconv.Task
	History History
	Size    int // of its JSON
}

func (r Reply) readTask(f *a2aconv.Field) *Snapshot {
	t := &a2aconv.Task{ID: f.GetOr("id", "taskId").ID(), ContextID: contextOf(f), Metadata: f.Get("metadata").Metadata()}
	for _, artifact := range f.Get("artifacts").FullList() {
		t.Artifacts = append(t.Artifacts, r.readArtifact(artifact))
	}
	if status := f.Get("status"); status.Given() || t.ID != "" || len(t.Artifacts) == 0 {
		t.Status = r.readStatus(status, 0)
	}
	return &Snapshot{t, History{f.Get("history").List(), r.reader}, len(f.Raw())}
}

// readStatus reads a status, or a bare state. The parameter unchanged takes the place of a state that is unknown or
// missing. If unchanged is 0, such a state is a fault.
func (r Reply) readStatus(f *a2aconv.Field, unchanged provenance.TaskState) (s a2aconv.Status) {
	state := f
	if f.Kind() == '{' {
		state = f.Get("state")
		s.Time = f.Get("timestamp").Detach().Time() // a server's times are only compared with each other
		switch message := f.Get("message"); {
		case message.IsEmpty():
		case message.Kind() == '"':
			s.Message = &a2aconv.Message{Parts: r.reader.Parts(message)}
		default:
			s.Message = r.reader.Message(message)
		}
	}
	s.State = state.State()
	switch {
	case s.State != 0:
	case unchanged != 0:
		s.State = unchanged
	case !state.Given():
		state.Fail("is missing")
	default:
		state.Fail("must be a known state")
	}
	return s
}

func (r Reply) readArtifactUpdate(f *a2aconv.Field) *a2aconv.ArtifactUpdate {
	artifact := f.Get("artifact")
	if !artifact.Given() {
		artifact.Fail("is missing")
	}
	flag := func(name string) bool { return f.Get(name).Bool() || artifact.Get(name).Bool() } // early A2A versions have these flags in the artifact
	u := &a2aconv.ArtifactUpdate{TaskID: f.GetOr("taskId", "id").ID(), ContextID: contextOf(f), Chunk: r.readArtifact(artifact), Metadata: f.Get("metadata").Metadata()}
	u.Chunk.Append, u.Chunk.Last = flag("append"), flag("lastChunk")
	return u
}

func (r Reply) readArtifact(f *a2aconv.Field) provenance.Chunk {
	return provenance.Chunk{Parts: r.reader.Parts(a2aconv.PartsOf(f)), Artifact: provenance.Artifact{
		ID: f.GetOr("artifactId", "id").ID(), Name: f.Get("name").Text(), Description: f.Get("description").Text(),
		Metadata: f.Get("metadata").Metadata(), Extensions: f.Get("extensions").IDs(),
	}}
}

// FindTask looks in a page of tasks for the one that has a message. It ignores anything invalid in the page.
func (r Reply) FindTask(messageID string) (found TaskIDs, nextPage string) {
	page := r.result.Detach()
	tasks := page
	if page.Kind() == '{' {
		tasks, nextPage = page.Get("tasks"), page.Get("nextPageToken").Text()
	}
	for _, t := range tasks.List() {
		if (History{Messages: t.Get("history").List()}).Has(messageID) {
			return TaskIDs{t.Get("id").ID(), contextOf(t)}, ""
		}
	}
	return TaskIDs{}, nextPage
}

// TaskIDs are a server's IDs of a task and its context.
type TaskIDs struct{ Task, Context string }

// IDsOf returns the IDs that an event has.
func IDsOf(event a2aconv.Event) TaskIDs {
	switch e := event.(type) {
	case *Snapshot:
		return TaskIDs{e.ID, e.ContextID}
	case *a2aconv.Message:
		return TaskIDs{e.TaskID, e.ContextID}
	case *a2aconv.StatusUpdate:
		return TaskIDs{e.TaskID, e.ContextID}
	case *a2aconv.ArtifactUpdate:
		return TaskIDs{e.TaskID, e.ContextID}
	}
	return TaskIDs{}
}

// Members yields the members of a JSON object that is known to be valid, or nothing for no bytes. The values are as they are
// written, and share the object's memory.
func Members(object []byte) iter.Seq2[string, jsontext.Value] {
	return func(yield func(string, jsontext.Value) bool) {
		if len(object) == 0 { // as for nearly every chunk
			return
		}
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

// A History is the messages in a server's task. They are parsed only as far as needed, so that an invalid one elsewhere
// cannot fail the task. It shares the memory of its reply.
type History struct {
	Messages []*a2aconv.Field
	reader   *a2aconv.Reader
}

// Has reports whether the history has a message.
func (h History) Has(messageID string) bool {
	return slices.ContainsFunc(h.Messages, func(m *a2aconv.Field) bool { return m.Detach().Get("messageId").ID() == messageID })
}

// Since returns the agent's messages after the user's last message, which it knows by its role or by messageID. reaches
// reports whether the history goes back as far as that message.
func (h History) Since(messageID string) (messages []*a2aconv.Message, reaches bool, err error) {
	first := len(h.Messages)
	for ; first > 0 && !reaches; first-- {
		m := h.Messages[first-1].Detach()
		reaches = m.Get("role").Role() == a2aconv.RoleUser || m.Get("messageId").ID() == messageID
	}
	if reaches {
		first++
	}
	for _, written := range h.Messages[first:] {
		messages = append(messages, h.reader.Message(written))
		if err := faultIn(written); err != nil {
			return nil, false, err
		}
	}
	return messages, reaches, nil
}

// UnnamedID is the ID of the nth artifact to which the server has given none.
func UnnamedID(n int) string { return fmt.Sprint("artifact-", n) }

// NamedArtifacts returns a task's artifacts that have parts, with unique IDs. name gives the ID of the nth that has none.
func NamedArtifacts(t *a2aconv.Task, name func(nth int) string) (named []provenance.Chunk) {
	uses := map[string]int{}
	for _, c := range t.Artifacts {
		uses[c.ID]++
		if c.ID == "" {
			c.ID = name(uses[""])
		} else if n := uses[c.ID]; n > 1 {
			c.ID = fmt.Sprintf("%s#%d", c.ID, n)
		}
		if len(c.Parts) > 0 {
			named = append(named, c)
		}
	}
	return named
}

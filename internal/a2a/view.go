package a2a

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/relay"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/webhook"
	"github.com/uaigateway/uai-gateway/internal/wire"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// usualHistory is how many bytes of the latest messages a task shows unless a
// length is asked for. Stock clients take as little as 4 MiB in one answer.
const usualHistory = 1 << 20

// A view shows a task's log as A2A has it.
type view struct {
	relay  *relay.Relay
	of     *task.Task
	legacy bool
	read   int // bytes of the log, so far
}

func (s *Server) view(t *task.Task, legacy bool) *view {
	return &view{relay: s.Relay, of: t, legacy: legacy}
}

func (v *view) context() string { return cmp.Or(v.of.Alias, v.of.Context) }

// An event is one of the log, read.
type event struct {
	task.Event
	provenance.Envelope
	composed bool
	said     []provenance.Part
	chunks   []provenance.Chunk
}

func (v *view) events(after, last uint64) iter.Seq2[*event, *failure] {
	return func(yield func(*event, *failure) bool) {
		for after < last {
			page, fault := v.relay.Events(v.of, after, last)
			if fault != nil {
				yield(nil, refused(fault))
				return
			}
			for _, stored := range page {
				hops := stored.Envelope.GetHops()
				e := &event{Event: stored.Event, Envelope: wire.ToEnvelope(stored.Envelope), composed: len(hops) > 0 && hops[0].GetComposed()}
				if e.said = e.Parts; e.Role == task.ByAgent {
					e.said, e.chunks = provenance.Split(e.Parts)
				}
				if after, v.read = e.Number, v.read+e.Size(); !yield(e, nil) {
					return
				}
			}
		}
	}
}

// parts returns what an event says. Its UAI-1 message is among that for a caller
// that asks for those, or if it would otherwise be lost on one that takes anything.
func (v *view) parts(e *event) []provenance.Part {
	m, err := uai.Parse(e.Message)
	if e.composed || err != nil {
		return e.said
	}
	parts, modes := e.said, capability.Modes(v.of.OutputModes)
	reported, notAnError := uai.ReadError(m)
	if notAnError == nil && len(parts) == 0 && e.Role != task.ByCaller {
		parts = []provenance.Part{provenance.TextPart(reported.Revision)}
	}
	if slices.ContainsFunc(modes, a2aconv.IsUAI) || modes.Covers(uai.MediaType) && (v.of.Native || notAnError != nil && capability.SaysMore(m)) {
		own := provenance.Part{Kind: provenance.Text, MediaType: uai.MediaType, Data: e.Message}
		if v.legacy { // whose text has no media type
			own.Kind = provenance.File
		}
		parts = append([]provenance.Part{own}, parts...)
	}
	return parts
}

// message returns nil for an event that says nothing.
func (v *view) message(e *event) *a2a.Message {
	if e.Role != task.ByCaller && !e.News {
		return nil
	}
	parts := v.parts(e)
	if len(parts) == 0 {
		return nil
	}
	m := &a2a.Message{
		ID: e.ID, TaskID: a2a.TaskID(v.of.ID), ContextID: v.context(), Role: a2a.MessageRoleAgent,
		Parts: a2aconv.ToParts(parts...), Metadata: a2aconv.Object(e.Metadata), Extensions: e.Extensions,
	}
	if e.Role == task.ByCaller {
		m.Role = a2a.MessageRoleUser
	}
	for _, id := range e.Task.References {
		m.ReferenceTasks = append(m.ReferenceTasks, a2a.TaskID(id))
	}
	return m
}

func (v *view) status(e *event) a2a.TaskStatus {
	status := a2a.TaskStatus{State: a2aconv.ToState(e.State), Timestamp: new(e.Time)}
	if e.Role != task.ByCaller {
		status.Message = v.message(e)
	}
	return status
}

// updates returns what a stream or a webhook is told of an event.
func (v *view) updates(e *event) (updates []a2a.Event) {
	var metadata map[string]any
	if e.Role == task.ByAgent {
		metadata = a2aconv.Object(e.Task.Metadata)
	}
	for i, c := range e.chunks {
		update := &a2a.TaskArtifactUpdateEvent{TaskID: a2a.TaskID(v.of.ID), ContextID: v.context(), Artifact: a2aconv.ToArtifact(c), Append: c.Append, LastChunk: c.Last}
		if updates = append(updates, update); i == 0 { // on each, it would make a thousand times the event's size
			update.Metadata = metadata
		}
	}
	if !e.News {
		return updates
	}
	status := &a2a.TaskStatusUpdateEvent{TaskID: a2a.TaskID(v.of.ID), ContextID: v.context(), Status: v.status(e), Metadata: metadata}
	if e.State.Settled() { // which ends a stream
		return append(updates, status)
	}
	return append([]a2a.Event{status}, updates...)
}

// task returns the task as it stood after an event.
func (v *view) task(last uint64, history *int, withArtifacts bool) (*a2a.Task, *failure) {
	shown := &a2a.Task{ID: a2a.TaskID(v.of.ID), ContextID: v.context(), Metadata: map[string]any{}}
	withHistory, current, after := history == nil || *history > 0, last == v.of.Events, uint64(0)
	if !withHistory && !withArtifacts && current {
		after, last = v.of.Status-1, v.of.Status
	}
	var latest []*event
	var chunks []provenance.Chunk
	var status *event
	for e, f := range v.events(after, last) {
		if f != nil {
			return nil, f
		}
		if e.News {
			status = e
		}
		if e.Role == task.ByAgent {
			maps.Copy(shown.Metadata, a2aconv.Object(e.Task.Metadata))
		}
		if withArtifacts {
			chunks = append(chunks, e.chunks...)
		}
		if withHistory {
			latest = append(latest, e)
		}
	}
	if shown.Status, shown.History = v.status(status), v.history(latest, history); current {
		shown.Status.Timestamp = &v.of.Updated // by which tasks are listed
	}
	for _, artifact := range provenance.Assemble(chunks) {
		shown.Artifacts = append(shown.Artifacts, a2aconv.ToArtifact(artifact))
	}
	return shown, nil
}

func (v *view) history(events []*event, length *int) (messages []*a2a.Message) {
	size := 0
	for _, e := range slices.Backward(events) {
		size += (&provenance.Envelope{Message: e.Message, Metadata: e.Metadata, Parts: e.said}).Size()
		if length == nil && size > usualHistory || length != nil && len(messages) == *length {
			break
		}
		if m := v.message(e); m != nil {
			messages = append(messages, m)
		}
	}
	slices.Reverse(messages)
	return messages
}

// Notifications returns what a webhook is posted for one event of a task: each
// update, or for version 0.3 the whole task. That takes the whole log, so it is left
// out for progress that later news has overtaken.
func (s *Server) Notifications(_ context.Context, _ *memory.Reservation, t *task.Task, hook *task.Webhook, number uint64) (n webhook.Notice, err error) {
	if s.Relay.IsSuspended(t.Owner.Agent) {
		return n, webhook.ErrNotYet
	}
	v := s.view(t, hook.Legacy)
	for e, f := range v.events(number-1, number) {
		if f != nil {
			return n, f
		}
		n.Owner, n.Traceparent = s.Relay.SourceOf(t.Owner.Agent), e.Traceparent
		if hook.Legacy && e.News && (e.State.Settled() || number == t.Status) {
			shown, f := v.task(number, new(0), true)
			if f != nil {
				return n, f
			}
			n.Bodies = [][]byte{a2aconv.JSON(a2av0.FromV1Task(shown))}
			return n, nil
		}
		for _, update := range v.updates(e) {
			if !hook.Legacy {
				n.Bodies = append(n.Bodies, a2aconv.JSON(a2a.StreamResponse{Event: update}))
			}
		}
	}
	return n, nil
}

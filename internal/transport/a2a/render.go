package a2a

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/encoding/readable"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/registry"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/task/tasks"
	"github.com/uaigateway/uai-gateway/internal/task/webhook"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A renderer reads a task's log and makes A2A's tasks, messages and updates of it, for one answer or one webhook. It
// charges its meter for all that it reads and returns. Its errors are a [*failure], a [*uai.Error] or
// [memory.ErrShort].
type renderer struct {
	tasks    *tasks.Service
	snapshot *registry.Snapshot // for the labels of the readable form
	task     *task.Task
	legacy   bool
	overGRPC bool
	meter    *memory.Meter

	read  int // bytes of the log, so far
	items int // how many items it keeps; see [cost]
}

func (s *Server) renderer(c *call, t *task.Task, meter *memory.Meter) *renderer {
	return &renderer{tasks: s.Core.Tasks, snapshot: s.Core.Registry.Current(), task: t, legacy: c.legacy, overGRPC: c.overGRPC, meter: meter}
}

// contextID returns the name that the caller gave the context, if it gave one.
func (r *renderer) contextID() string { return cmp.Or(r.task.Alias, r.task.Context) }

// An event is a decoded entry of a task's log.
type event struct {
	task.Event
	provenance.Envelope
	composed bool
	said     []provenance.Part
	chunks   []provenance.Chunk
}

func decode(stored store.Event) (*event, error) {
	envelope, err := wire.UnmarshalEnvelope(stored.Body)
	if err != nil {
		return nil, fail(a2a.ErrInternalError, "Tell the operator: event %d of the task is damaged in the store.", stored.Number)
	}
	hops := envelope.GetHops()
	e := &event{Event: stored.Event, Envelope: wire.ToEnvelope(envelope), composed: len(hops) > 0 && hops[0].GetComposed()}
	e.Parts = provenance.AsPlainJSON(e.Parts) // an earlier release has stored parts of any media type
	e.said = e.Parts
	if e.Role == task.ByAgent {
		e.said, e.chunks = provenance.Split(e.Parts)
	}
	return e, nil
}

// page visits the first few events of a span, and returns the number of the last that it has visited.
// It ends early once visit reports false.
func (r *renderer) page(span task.Span, visit func(store.Event) (more bool, err error)) (reached uint64, err error) {
	events, taken, err := r.tasks.Events(r.task, span.First-1, span.Last, r.meter)
	defer r.meter.Give(taken)
	for i, more := 0, true; i < len(events) && more && err == nil; i++ {
		reached = events[i].Number
		r.read += len(events[i].Body)
		more, err = visit(events[i])
	}
	return reached, err
}

// each visits the events of a span, decoded. With messagesOnly it passes over the events that cannot have a message.
func (r *renderer) each(span task.Span, messagesOnly bool, visit func(*event) error) error {
	for span.First <= span.Last {
		reached, err := r.page(span, func(stored store.Event) (bool, error) {
			if messagesOnly && !canHaveMessage(stored.Event) {
				return true, nil
			}
			e, err := decode(stored)
			if err != nil {
				return false, err
			}
			return true, visit(e)
		})
		if err != nil {
			return err
		}
		span.First = reached + 1
	}
	return nil
}

// parts returns the parts of an event's message. Its UAI-1 message comes first, in each form that the caller is to see.
func (r *renderer) parts(e *event) []provenance.Part {
	m, err := uai.Parse(e.Message)
	if err != nil || e.composed && capability.IsStandIn(m) {
		return e.said
	}
	parts := e.said
	reported, notAnError := uai.ReadError(m)
	if notAnError == nil && len(parts) == 0 && e.Role != task.ByCaller {
		parts = []provenance.Part{provenance.TextPart(reported.Revision)}
	}
	asUAI, asReadable := r.formsOf(e, m, notAnError == nil)
	if asReadable {
		s, owner, agent := r.snapshot, r.task.Owner.Agent, r.task.Agent
		form, _ := s.Readable(owner, readable.Names{owner: s.NameOf(owner), agent: s.NameOf(agent)}).JSON(e.Message) // it was just parsed
		parts = append([]provenance.Part{a2aconv.ReadablePart(form, r.overGRPC)}, parts...)
	}
	if asUAI {
		own := provenance.Part{Kind: provenance.Text, MediaType: uai.MediaType, Data: e.Message}
		if r.legacy { // whose text has no media type
			own.Kind = provenance.File
		}
		parts = append([]provenance.Part{own}, parts...)
	}
	return parts
}

// formsOf returns whether the caller is shown an event's message as it is, and in the readable form. The caller gets each form that it has
// asked for. If it has named neither, it gets the one that it wrote in, or else the one without which it would miss something.
func (r *renderer) formsOf(e *event, m *uai.Message, isError bool) (asUAI, asReadable bool) {
	modes := capability.Modes(r.task.OutputModes)
	asUAI, asReadable = slices.ContainsFunc(modes, a2aconv.IsUAI), slices.ContainsFunc(modes, provenance.IsReadable)
	says := !isError && capability.SaysMore(m)
	switch {
	case e.composed && e.Role == task.ByCaller: // as the caller wrote it
		return false, true
	case asUAI || asReadable:
		return asUAI, asReadable && !capability.IsStandIn(m)
	case r.task.Native && modes.Covers(uai.MediaType):
		return true, false
	case r.task.Readable && says || capability.SaysMore(m) && r.snapshot.ValidIDs.Fields(m) != nil:
		return false, true
	}
	return says && modes.Covers(uai.MediaType), false
}

// canHaveMessage reports false for an event that has only chunks of artifacts.
func canHaveMessage(e task.Event) bool { return e.Role == task.ByCaller || e.News }

// message returns an event's A2A message, or nil for an event that says nothing.
func (r *renderer) message(e *event) *a2aconv.Message {
	if !canHaveMessage(e.Event) {
		return nil
	}
	parts := r.parts(e)
	if len(parts) == 0 {
		return nil
	}
	return &a2aconv.Message{
		ID: e.ID, TaskID: r.task.ID, ContextID: r.contextID(), FromUser: e.Role == task.ByCaller,
		Parts: parts, Metadata: e.Metadata, Extensions: e.Extensions, References: e.Task.References,
	}
}

// statusOf returns the status that an event with this message has set.
func statusOf(e *event, message *a2aconv.Message) a2aconv.Status {
	status := a2aconv.Status{State: e.State, Time: e.Time}
	if e.Role != task.ByCaller {
		status.Message = message
	}
	return status
}

// show returns the task as it stands. It reads the events that the task's index names and the end of its log, and so
// costs about what it returns.
func (r *renderer) show(historyLength *int, withArtifacts bool) (*a2aconv.Task, error) {
	shown, err := r.showUpTo(r.task.Status, r.task.Events, r.task.Index, historyLength, withArtifacts)
	if err == nil {
		shown.Status.Time = r.task.Updated // by which tasks are listed
	}
	return shown, err
}

// showAfter returns the task, without history, as it stood after an event that set its status.
func (r *renderer) showAfter(number uint64) (*a2aconv.Task, error) {
	if number == r.task.Events {
		return r.show(new(0), true)
	}
	return r.showUpTo(number, number, nil, new(0), true)
}

// showUpTo shows the log up to the event last, with the status of the event statusAt. Without an index it reads every
// event, since any may have results.
func (r *renderer) showUpTo(statusAt, last uint64, index *task.Index, historyLength *int, withArtifacts bool) (*a2aconv.Task, error) {
	shown := &a2aconv.Task{ID: r.task.ID, ContextID: r.contextID()}
	results, history := newResults(r, withArtifacts), newHistory(r, historyLength)
	spans := []task.Span{{First: statusAt, Last: statusAt}}
	switch {
	case history.full && !withArtifacts: // a brief entry of a list, with the metadata of its status alone
	case index == nil:
		spans = append(spans, task.Span{First: 1, Last: last})
	default:
		spans = append(spans, index.Spans(withArtifacts)...)
	}
	if !history.full {
		spans = append(spans, history.spanUpTo(last))
	}
	spans = task.Merge(spans)
	tail := spans[len(spans)-1] // the history begins with this, since that is read anyway

	for _, span := range spans {
		err := r.each(span, false, func(e *event) error {
			err := results.add(e)
			inHistory := span == tail && history.wanted()
			if err != nil || !inHistory && e.Number != statusAt {
				return err
			}
			message := r.message(e)
			if e.Number == statusAt {
				shown.Status = statusOf(e, message)
				err = r.keep(r.costOfMessage(shown.Status.Message))
			}
			if err == nil && inHistory {
				err = history.add(message)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	var err error
	shown.Artifacts, shown.Metadata = results.list(index)
	shown.History, err = history.completeBefore(tail.First)
	return shown, err
}

// Notifications returns what a webhook is posted for one event of a task: each update, or for version 0.3 the whole
// task. Since that is costly, version 0.3 gets nothing for progress that a later status has replaced. It waits for the
// memory of the bodies, and leaves that in held.
func (s *Server) Notifications(ctx context.Context, held *memory.Reservation, t *task.Task, hook *task.Webhook, number uint64) (n webhook.Notice, err error) {
	if s.Core.Registry.Registrations.Get(t.Owner.Agent).Suspended {
		return n, webhook.ErrNotYet
	}
	size := 0
	err = held.Run(ctx, func(meter *memory.Meter) error {
		r := &renderer{tasks: s.Core.Tasks, snapshot: s.Core.Registry.Current(), task: t, legacy: hook.Legacy, meter: meter}
		n, size = webhook.Notice{Owner: s.Core.Registry.Registrations.AccountOf(t.Owner.Agent)}, 0
		events, trace, err := r.notified(number)
		n.Trace = trace
		for i := 0; i < len(events) && err == nil; i++ {
			var body []byte
			body, err = r.encode(events[i])
			n.Bodies, size = append(n.Bodies, body), size+len(body)
		}
		return err
	})
	held.Shrink(size)
	return n, err
}

// notified returns what a webhook is told of an event, and that event's trace context.
func (r *renderer) notified(number uint64) (events []a2aconv.Event, trace provenance.TraceContext, err error) {
	wholeTask := false
	err = r.each(task.Span{First: number, Last: number}, false, func(e *event) (err error) {
		trace = e.TraceContext()
		if r.legacy {
			wholeTask = e.News && (e.State.Settled() || number == r.task.Status)
			return nil
		}
		events, err = r.updates(e, false)
		return err
	})
	if err != nil || !wholeTask {
		return events, trace, err
	}
	shown, err := r.showAfter(number)
	return []a2aconv.Event{shown}, trace, err
}

// encode writes an event twice: first for its size, and then into memory that is taken for that.
func (r *renderer) encode(e a2aconv.Event) ([]byte, error) {
	var size byteCount
	counter := a2aconv.NewWriter(&size, r.legacy)
	counter.Event(e)
	_ = counter.Flush() // counting does not fail
	if err := r.meter.Take(int(size)); err != nil {
		return nil, err
	}
	body := bytes.NewBuffer(make([]byte, 0, size))
	w := a2aconv.NewWriter(body, r.legacy)
	w.Event(e)
	err := w.Flush()
	return body.Bytes(), err
}

// A byteCount is a writer that only counts.
type byteCount int

func (c *byteCount) Write(b []byte) (int, error) {
	*c += byteCount(len(b))
	return len(b), nil
}

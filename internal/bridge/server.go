package bridge

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/internal/spans"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	dialPatience = 10 * time.Second

	// callPatience is for the calls that wait for no work. The others have no timeout.
	callPatience = 2 * time.Minute

	maxTries = 10

	// maxExtensions keeps a call's headers within what servers take. One that breaks
	// off over them would pass for down.
	maxExtensions = 4 << 10
)

// An operation is one of A2A's, by its name in JSON-RPC and gRPC.
type operation string

const (
	opSend      operation = "SendMessage"
	opStream    operation = "SendStreamingMessage"
	opSubscribe operation = "SubscribeToTask"
	opGet       operation = "GetTask"
	opList      operation = "ListTasks"
	opCancel    operation = "CancelTask"
)

// A call is an operation with the SDK's request for it.
type call struct {
	op      operation
	request any
	header  http.Header

	// announce, unless it is nil, is called once there is a connection, and may be
	// called again. The request leaves only after it has returned nil.
	announce func() error
}

// A binding carries calls. It yields each reply as JSON, and ends at an error, which
// is an outage or a failure.
type binding interface {
	do(context.Context, call) iter.Seq2[[]byte, error]
	close()
}

// A server is an endpoint and the means to call it.
type server struct {
	endpoint
	binding binding
}

func (b *bridge) connect(at endpoint) (*server, error) {
	web := web{client: b.http, maxReply: b.maxReply()}
	switch at.binding {
	case a2a.TransportProtocolJSONRPC:
		return &server{at, jsonRPC{web, at}}, nil
	case a2a.TransportProtocolHTTPJSON:
		return &server{at, rest{web, at}}, nil
	}
	conn, err := dialGRPC(at, b.TLS, b.maxReply())
	return &server{at, conn}, err
}

// A line makes calls to the server for one caller.
type line struct {
	*bridge
	origin      *provenance.Record
	extensions  []string
	traceparent string
	task        string
	trace       uai.TraceID
}

func (l *line) header(d dialect) (http.Header, error) {
	header, err := l.credentials()
	if err != nil {
		return nil, err
	}
	caller, err := l.vouchFor(l.origin)
	if err != nil {
		return nil, err
	}
	header.Set(CallerHeader, caller)
	header.Set(a2a.SvcParamVersion, d.version)
	name := a2a.SvcParamExtensions
	if d == legacy {
		name = "X-" + name
	}
	const overhead = 48 // of a header line in HTTP/2
	if len(strings.Join(l.extensions, ""))+overhead*len(l.extensions) > maxExtensions {
		return nil, unsendable("Ask for fewer extensions: their headers are over %d bytes.", maxExtensions)
	}
	for _, uri := range l.extensions { // one a line, since not every server splits a list
		if !isWord(uri) || strings.Contains(uri, ",") {
			return nil, unsendable("Write the extension %.80q as a URI, in ASCII and without a comma.", uri)
		}
		header.Add(name, uri)
	}
	return header, nil
}

// replies makes a call. The request is given the tenant that the card names.
func (l *line) replies(ctx context.Context, op operation, request func(tenant string) any, announce func() error) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		s := l.server.Load()
		header, err := l.header(s.dialect)
		if err != nil {
			yield(nil, l.observe(ctx, err))
			return
		}
		span := l.traceCall(op, header)
		defer func() { span.End(err) }()
		var reply []byte
		for reply, err = range s.binding.do(ctx, call{op, request(s.tenant), header, announce}) {
			if !yield(reply, l.observe(ctx, withoutCredentials(err, header))) {
				return
			}
		}
	}
}

// traceCall begins the span of a call, and names that in the header.
func (l *line) traceCall(op operation, header http.Header) *spans.Span {
	_, span := spans.Start(spans.Under(context.Background(), l.traceparent), l.Tracer, "upstream", trace.SpanKindClient, *l.name.Load())
	span.Set(spans.Operation, string(op))
	span.AboutTask(l.task, l.trace.Digits())
	if traceparent := span.Or(l.traceparent); traceparent != "" {
		header.Set("Traceparent", traceparent)
	}
	return span
}

// observe logs when the server goes down and when it is back.
func (l *line) observe(ctx context.Context, err error) error {
	switch down := isDown(err); {
	case errors.Is(ctx.Err(), context.Canceled):
	case down && l.outage.set("down"):
		l.Log.Warn("the A2A server cannot be reached; its tasks wait", "error", err)
	case !down && l.outage.set(""):
		l.Log.Info("the A2A server answers again")
	}
	return err
}

// reply makes a call that does no harm if it is repeated, as it is after an error
// that may pass. A server that lists only a user's tasks refuses any credentials for that.
func (l *line) reply(ctx context.Context, op operation, request func(tenant string) any) ([]byte, error) {
	pause := backoff{most: longestRetry}
	for tries := 1; ; tries++ {
		reply, err := l.try(ctx, op, request)
		mayPass := errors.Is(err, a2a.ErrInternalError) || errors.Is(err, a2a.ErrUnauthenticated) && op != opList
		if !mayPass || tries == maxTries {
			return reply, err
		}
		if !pause.wait(ctx) {
			return nil, outage{error: context.Cause(ctx)}
		}
	}
}

func (l *line) try(ctx context.Context, op operation, request func(tenant string) any) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	for reply, err := range l.replies(ctx, op, request, nil) {
		return reply, err
	}
	return nil, malformed("there is no reply to %s", op)
}

func (l *line) events(ctx context.Context, op operation, request func(tenant string) any, announce func() error) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		for reply, err := range l.replies(ctx, op, request, announce) {
			var event a2a.Event
			if err == nil {
				event, err = decodeEvent(reply)
			}
			if !yield(event, err) || err != nil {
				return
			}
		}
	}
}

func (l *line) sendMessage(ctx context.Context, op operation, r a2a.SendMessageRequest, announce func() error) iter.Seq2[a2a.Event, error] {
	return l.events(ctx, op, func(tenant string) any {
		r.Tenant = tenant
		return &r
	}, announce)
}

func (l *line) subscribe(ctx context.Context, id a2a.TaskID) iter.Seq2[a2a.Event, error] {
	return l.events(ctx, opSubscribe, func(tenant string) any { return &a2a.SubscribeToTaskRequest{Tenant: tenant, ID: id} }, nil)
}

// getTask returns so many messages of a task's history, or with nil all.
func (l *line) getTask(ctx context.Context, id a2a.TaskID, history *int) (*a2a.Task, error) {
	reply, err := l.reply(ctx, opGet, func(tenant string) any { return &a2a.GetTaskRequest{Tenant: tenant, ID: id, HistoryLength: history} })
	if err != nil {
		return nil, err
	}
	t, err := decode[a2a.Task](reply)
	if err == nil && t.ID != id {
		return nil, malformed("asked for task %.80q, it gave %.80q", id, t.ID)
	}
	return t, err
}

func (l *line) cancelTask(ctx context.Context, id a2a.TaskID, metadata map[string]any) error {
	_, err := l.reply(ctx, opCancel, func(tenant string) any { return &a2a.CancelTaskRequest{Tenant: tenant, ID: id, Metadata: metadata} })
	return err
}

// A taskPage is what a search needs of a list of tasks, so that nothing else in
// another's task can spoil it.
type taskPage struct {
	Tasks []struct {
		ID        a2a.TaskID `json:"id"`
		ContextID string     `json:"contextId"`
		History   []struct {
			ID string `json:"messageId"`
		} `json:"history"`
	} `json:"tasks"`
	Next string `json:"nextPageToken"`
}

const (
	searchPages    = 40
	searchPageSize = 25
)

// findTask looks among the latest tasks for the one that has a message. It returns
// no ID if there is none or the server lists none, and no error but an outage.
func (l *line) findTask(ctx context.Context, contextID, messageID string) (found a2a.TaskInfo, lists bool, err error) {
	page := new(taskPage)
	for range searchPages {
		reply, err := l.reply(ctx, opList, func(tenant string) any {
			return &a2a.ListTasksRequest{Tenant: tenant, ContextID: contextID, PageSize: searchPageSize, PageToken: page.Next}
		})
		if err == nil {
			page, err = decode[taskPage](reply)
		}
		if isDown(err) {
			return found, lists, err
		} else if err != nil {
			l.Log.Debug("the A2A server does not list its tasks", "error", err)
			break
		}
		lists = true
		for _, t := range page.Tasks {
			for _, m := range t.History {
				if m.ID == messageID {
					return a2a.TaskInfo{TaskID: t.ID, ContextID: t.ContextID}, true, nil
				}
			}
		}
		if page.Next == "" {
			break
		}
	}
	return found, lists, nil
}

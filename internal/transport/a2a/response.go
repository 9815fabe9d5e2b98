package a2a

import (
	"cmp"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aerror"
	"github.com/uaigateway/uai-gateway/internal/memory"
)

// A response is one JSON value, or a stream of server-sent events. A stream begins
// with its first event, so that a failure before that has its own status. The
// handler owes a call of close.
type response struct {
	writer      http.ResponseWriter
	contentType string         // unless it streams
	id          jsontext.Value // of a JSON-RPC request, whose frame each result then has; otherwise nil
	streams     bool
	legacy      bool
	keepAlive   time.Duration

	body         io.Writer
	begun        bool
	cut          bool // a write has failed in the middle of a value
	closing      chan struct{}
	keepingAlive sync.WaitGroup

	writing sync.Mutex
}

// newResponse returns a response that writes to w. The reservation held has the memory of each result while it is sent.
func (s *Server) newResponse(w http.ResponseWriter, held *memory.Reservation) *response {
	settings := s.settings.Load()
	body := &transfer{move: w.Write, held: held, stall: settings.Stall}
	return &response{writer: w, body: body, contentType: "application/json", keepAlive: settings.KeepAlive}
}

// send writes one result, or several to a stream. It writes them as they are encoded, so it needs no memory for that.
func (r *response) send(results ...result) error {
	first := !r.begun
	r.begun = true
	if !r.streams {
		r.writer.Header().Set("Content-Type", r.contentType)
		return r.write("", results, "\n")
	}
	if first {
		r.writer.Header().Set("Content-Type", "text/event-stream")
		r.writer.Header().Set("Cache-Control", "no-cache")
		r.writer.Header().Set("X-Accel-Buffering", "no") // for proxies
		r.closing = make(chan struct{})
		defer r.keepingAlive.Go(r.sendKeepAlives)
	}
	r.writing.Lock()
	defer r.writing.Unlock()
	return cmp.Or(r.write("data: ", results, "\n\n"), http.NewResponseController(r.writer).Flush())
}

func (r *response) write(before string, results []result, after string) error {
	w := a2aconv.NewWriter(r.body, r.legacy)
	for _, result := range results {
		w.Literal(before)
		r.writeFramed(w, result)
		w.Literal(after)
	}
	err := w.Flush()
	r.cut = err != nil
	return err
}

func (r *response) writeFramed(w *a2aconv.Writer, result result) {
	if r.id == nil {
		result.writeJSON(w)
		return
	}
	w.Literal(`{"jsonrpc":"2.0","id":`)
	w.JSON(r.id)
	w.Literal(`,"result":`)
	result.writeJSON(w)
	w.Literal("}")
}

func (r *response) sendKeepAlives() {
	for ticks := time.Tick(r.keepAlive); ; {
		select {
		case <-ticks:
			_ = r.flush([]byte(": keep-alive\n\n")) // a failure ends the request's context
		case <-r.closing:
			return
		}
	}
}

func (r *response) flush(event []byte) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	_, err := r.writer.Write(event)
	return cmp.Or(err, http.NewResponseController(r.writer).Flush())
}

// fail writes a failure in place of the response, or as the last event of a stream. In version 0.3 a
// refused stream has it as its only event, since those clients read nothing else in reply to a streaming call.
func (r *response) fail(f *failure, status int, body []byte) {
	switch {
	case r.cut:
		panic(http.ErrAbortHandler) // so that a part does not pass for the whole
	case !r.begun:
		f.write(r.writer, status, body, r.streams && r.legacy)
	case r.streams:
		_ = r.flush(a2aerror.Event(body)) // the caller may have gone
	}
}

func (r *response) close() {
	if r.closing != nil {
		close(r.closing)
		r.keepingAlive.Wait()
	}
}

// A result is what an operation answers with, once or as each event of a stream.
type result interface{ writeJSON(*a2aconv.Writer) }

type (
	eventResult struct{ a2aconv.Event } // of SendMessage or of a stream
	taskResult  struct{ *a2aconv.Task }
	pageResult  struct{ *a2aconv.TaskPage }

	// A jsonResult is a small result that is encoded already.
	jsonResult []byte
)

func (r eventResult) writeJSON(w *a2aconv.Writer) { w.Event(r.Event) }
func (r taskResult) writeJSON(w *a2aconv.Writer)  { w.Bare(r.Task) }
func (r pageResult) writeJSON(w *a2aconv.Writer)  { w.TaskPage(r.TaskPage) }
func (r jsonResult) writeJSON(w *a2aconv.Writer)  { w.JSON(r) }

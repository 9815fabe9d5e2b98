package a2a

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/memory"
)

// An HTTP request has no deadline as a whole, since it may wait days for its task. Each read and
// write has one, and a caller that holds it up for longer loses its connection or stream.
//
// A failure to set a deadline is that of a closed connection, which the next read or
// write reports.

// withStallTimeout gives a handler a writer that sets a deadline for each write. It also bounds what the HTTP
// server does around the handler, which is to skip a body that was left unread and to flush the last bytes.
func withStallTimeout(serve http.HandlerFunc, timeout time.Duration) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		p := &deadlineWriter{ResponseWriter: w, control: http.NewResponseController(w), timeout: timeout}
		if r.ContentLength != 0 {
			_ = p.control.SetReadDeadline(time.Now().Add(timeout))
		}
		p.clearDeadline()
		defer p.startDeadline()
		serve(p, r)
	}
}

// A deadlineWriter has a deadline from a write until the next flush. So a handler that has written must flush before it waits.
type deadlineWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
	started time.Time // when the deadline was set, or zero if there is none
}

// startDeadline leaves a deadline alone that was only just set, since HTTP/2 passes each change to the connection's goroutine.
func (p *deadlineWriter) startDeadline() {
	if now := time.Now(); now.Sub(p.started) > p.timeout/100 {
		p.started = now
		_ = p.control.SetWriteDeadline(now.Add(p.timeout))
	}
}

func (p *deadlineWriter) clearDeadline() {
	p.started = time.Time{}
	_ = p.control.SetWriteDeadline(time.Time{})
}

func (p *deadlineWriter) Write(b []byte) (written int, err error) {
	for piece := range slices.Chunk(b, 32<<10) {
		p.startDeadline()
		n, err := p.ResponseWriter.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

func (p *deadlineWriter) FlushError() error {
	defer p.clearDeadline()
	p.startDeadline()
	return p.control.Flush()
}

func (p *deadlineWriter) Unwrap() http.ResponseWriter { return p.ResponseWriter }

var errTooSlow = errors.New("the transfer is too slow for the memory that it holds")

// A transfer reads or writes a body, and fails if the body trickles while others wait for its memory.
// A body that stops altogether is ended by its deadline.
type transfer struct {
	move    func([]byte) (int, error) // a Read or a Write
	held    *memory.Reservation
	stall   time.Duration
	blocked time.Duration // in move, since it last made enough progress
}

func (t *transfer) Read(b []byte) (int, error)  { return t.step(b) }
func (t *transfer) Write(b []byte) (int, error) { return t.step(b) }

func (t *transfer) step(b []byte) (int, error) {
	began := time.Now()
	n, err := t.move(b)
	t.blocked += time.Since(began)
	enough := t.held.Progress(n)
	if enough {
		t.blocked = 0
	}
	if err == nil && t.blocked > t.stall {
		return n, errTooSlow
	}
	return n, err
}

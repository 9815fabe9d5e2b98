package bridge

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/provenance"
)

// longestUploadStall is how long a server may take nothing of a large request before the
// bridge lets go of its input. That costs only a reading of the log, and the request goes on.
const longestUploadStall = 2 * time.Second

// A body is that of a request. The zero body is none.
type body struct {
	size int
	open func() io.ReadCloser

	// ready, unless it is nil, waits until the body can be read without a wait for memory.
	ready func() error
}

func bodyOf(encoded []byte) body {
	return body{size: len(encoded), open: func() io.ReadCloser { return io.NopCloser(bytes.NewReader(encoded)) }}
}

// An encoder writes a request that has some parts, as the same bytes each time.
type encoder func(io.Writer, []provenance.Part) error

// body returns the body of a call that sends the message. A large one is encoded as it is read.
func (m *message) body(ctx context.Context, c call, encode encoder) (body, error) {
	if !m.input.isLarge() {
		var encoded bytes.Buffer
		err := m.input.use(ctx, func(parts []provenance.Part, _ *memory.Reservation) error { return encode(&encoded, parts) })
		return bodyOf(encoded.Bytes()), err
	}
	form := messageForm{c.at, c.op}
	if m.measured != form { // or each attempt at a server that is down would read the input
		var size byteCounter
		if err := m.input.use(ctx, func(parts []provenance.Part, _ *memory.Reservation) error { return encode(&size, parts) }); err != nil {
			return body{}, err
		}
		m.measured, m.size = form, int(size)
	}
	return body{
		size: m.size,
		open: func() io.ReadCloser { return startUpload(ctx, m.input, encode) },
		ready: func() error {
			return m.input.use(ctx, func([]provenance.Part, *memory.Reservation) error { return nil })
		},
	}, nil
}

type byteCounter int

func (c *byteCounter) Write(p []byte) (int, error) {
	*c += byteCounter(len(p))
	return len(p), nil
}

// An upload is a body that a goroutine encodes as the transport reads it. When the transport
// stalls, the goroutine lets go of the input, and later encodes anew from where it had come.
type upload struct {
	ctx    context.Context
	cancel context.CancelCauseFunc // with io.EOF after the last byte
	wanted chan []byte             // a buffer of Read
	filled chan int                // how much it has got, which always follows
	done   chan struct{}

	// These belong to the goroutine.
	sent, skip int
	pending    []byte // taken from wanted, and not filled yet
	stall      time.Duration
	stalled    *time.Timer
	memory     *memory.Reservation
}

func startUpload(ctx context.Context, in *input, encode encoder) *upload {
	u := &upload{wanted: make(chan []byte), filled: make(chan int), done: make(chan struct{}), stall: min(in.bridge.Stall, longestUploadStall)}
	u.ctx, u.cancel = context.WithCancelCause(ctx)
	go func() {
		defer close(u.done)
		u.cancel(u.run(in, encode))
	}()
	return u
}

func (u *upload) run(in *input, encode encoder) error {
	for {
		select {
		case u.pending = <-u.wanted:
		case <-u.ctx.Done():
			return context.Cause(u.ctx)
		}
		err := in.use(u.ctx, func(parts []provenance.Part, held *memory.Reservation) error {
			u.skip, u.memory, u.stalled = u.sent, held, time.NewTimer(u.stall)
			return encode(u, parts)
		})
		in.drop()
		if err == nil {
			return io.EOF
		}
		if !errors.Is(err, errStalled) {
			return err
		}
	}
}

// Write is the encoder's side.
func (u *upload) Write(p []byte) (int, error) {
	skipped := min(u.skip, len(p))
	u.skip -= skipped
	for rest := p[skipped:]; len(rest) > 0; {
		if u.pending == nil {
			select {
			case u.pending = <-u.wanted:
			case <-u.stalled.C:
				return 0, errStalled
			case <-u.ctx.Done():
				return 0, context.Cause(u.ctx)
			}
		}
		n := copy(u.pending, rest)
		u.pending, u.sent, rest = nil, u.sent+n, rest[n:]
		u.filled <- n
		if u.memory.Progress(n) {
			u.stalled.Reset(u.stall)
		}
	}
	return len(p), nil
}

// Read is the transport's side.
func (u *upload) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	select {
	case u.wanted <- p:
	case <-u.done:
		return 0, context.Cause(u.ctx)
	}
	select {
	case n := <-u.filled:
		return n, nil
	case <-u.done:
		return 0, context.Cause(u.ctx)
	}
}

// Close returns once the input is no longer in use.
func (u *upload) Close() error {
	u.cancel(io.ErrClosedPipe)
	<-u.done
	return nil
}

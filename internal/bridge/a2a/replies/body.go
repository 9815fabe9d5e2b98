package replies

import (
	"bytes"
	"io"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/internal/chans"
)

// This file reads the body of a response, and tells the reader's owner when there is nothing more at hand.

const (
	pieceSize = 16 << 10 // of one read
	maxAhead  = 64 << 10 // how much of a stream is read while its last events are worked on

	// longestBurst is how long a pause is put off while a stream always has more at hand, which may be only keep-alives.
	longestBurst = 100 * time.Millisecond
)

var sparePieces = sync.Pool{New: func() any { return new([pieceSize]byte) }}

// BeforeWait has pause called once, in place of any function given before, when the next reply has not come by a time
// or must wait for memory. So replies that come together can be passed on together, and none waits for a later one.
// A time that has passed, such as the zero time, leaves only what has come already.
func (in *Receiver) BeforeWait(by time.Time, pause func()) {
	if in.onPause == nil {
		in.burstBegan = time.Now()
	}
	in.pauseAt, in.onPause = by, pause
}

func (in *Receiver) pause() {
	if call := in.onPause; call != nil {
		in.onPause = nil
		call()
	}
}

// open returns a reader of a response's body. The caller must call done, which closes the body.
func (in *Receiver) open(body io.ReadCloser) (_ io.Reader, done func()) {
	if !in.IsStream {
		return pausingBody{in, body}, func() { _ = body.Close() } // it was only read
	}
	s := &streamBody{in: in, filled: make(chan struct{}, 1), drained: make(chan struct{}, 1)}
	var reading sync.WaitGroup
	reading.Go(func() { s.fill(body) })
	return s, func() {
		_ = body.Close() // which ends a read that is under way
		close(s.drained)
		reading.Wait()
	}
}

// A pausingBody cannot tell whether a read will wait, and so takes it that each one does.
type pausingBody struct {
	in   *Receiver
	body io.Reader
}

func (b pausingBody) Read(into []byte) (int, error) {
	b.in.pause()
	return b.body.Read(into)
}

// A streamBody is read ahead by a goroutine. So it knows whether more has come, and a stream's end is
// read with its last event, after which its connection can be reused.
type streamBody struct {
	in              *Receiver
	filled, drained chan struct{} // drained is closed when no more is wanted

	mu    sync.Mutex
	ahead bytes.Buffer
	err   error // has ended the body
}

func (s *streamBody) fill(body io.Reader) {
	piece := sparePieces.Get().(*[pieceSize]byte)
	defer sparePieces.Put(piece)
	for {
		n, err := body.Read(piece[:])
		s.mu.Lock()
		s.ahead.Write(piece[:n])
		s.err = err
		s.mu.Unlock()
		chans.Signal(s.filled)
		if err != nil {
			return
		}
		for s.isFull() {
			if _, wanted := <-s.drained; !wanted {
				return
			}
		}
	}
}

func (s *streamBody) isFull() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ahead.Len() >= maxAhead
}

func (s *streamBody) Read(into []byte) (int, error) {
	if time.Since(s.in.burstBegan) >= longestBurst {
		s.in.pause()
	}
	for {
		if n, err := s.take(into); n > 0 || err != nil || len(into) == 0 {
			return n, err
		}
		wait := time.Until(s.in.pauseAt)
		switch {
		case s.in.onPause == nil:
			s.shrink()
			<-s.filled
		case wait <= 0:
			s.in.pause()
		default:
			select {
			case <-s.filled:
			case <-time.After(wait):
			}
		}
	}
}

// take reads what has come, and returns the body's error once that is nothing.
func (s *streamBody) take(into []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ahead.Len() == 0 {
		return 0, s.err
	}
	chans.Signal(s.drained)
	return s.ahead.Read(into)
}

// shrink lets go of a large buffer that is empty, since the stream may now be silent for hours.
func (s *streamBody) shrink() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ahead.Len() == 0 && s.ahead.Cap() > pieceSize {
		s.ahead = bytes.Buffer{}
	}
}

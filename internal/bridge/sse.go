package bridge

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
)

// serverEvents yields the data of each server-sent event. Its memory is held until the
// loop goes on.
func serverEvents(body io.Reader, in *inbound) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		lines := bufio.NewReader(body)
		for {
			hasData, err := readEvent(lines, in)
			ended := errors.Is(err, io.EOF)
			switch {
			case err != nil && !ended:
				yield(nil, in.broken(err))
				return
			case hasData:
				data, err := in.finish()
				if err == nil && ended && !jsontext.Value(data).IsValid(jsontext.AllowDuplicateNames(true)) {
					data, err = nil, outage{error: io.ErrUnexpectedEOF}
				}
				if !yield(data, err) || err != nil {
					return
				}
			}
			if ended {
				return
			}
			in.release()
		}
	}
}

// readEvent writes the data of the lines up to the next blank one, and reports whether
// that is more than space. It keeps nothing of other lines.
func readEvent(lines *bufio.Reader, data io.Writer) (hasData bool, err error) {
	for beginsLine, isData := true, false; ; {
		piece, err := lines.ReadSlice('\n')
		if beginsLine && err == nil && len(bytes.TrimRight(piece, "\r\n")) == 0 {
			return hasData, nil
		}
		if beginsLine {
			piece, isData = bytes.CutPrefix(piece, []byte("data:")) // JSON minds neither the space after it nor the line's end
		}
		if isData {
			hasData = hasData || len(bytes.TrimSpace(piece)) > 0
			if _, err := data.Write(piece); err != nil {
				return false, err
			}
		}
		beginsLine = err == nil
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return hasData, err
		}
	}
}

// readAhead reads the next piece of a body while the last is worked on. So a stream's end is
// read with its last event, and its connection serves the next task, where leaving it unread
// would close that. The caller owes a call of stop, which closes the body.
func readAhead(body io.ReadCloser) (ahead io.Reader, stop func()) {
	out, in := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, err := io.CopyBuffer(in, body, make([]byte, 16<<10))
		in.CloseWithError(err)
	}()
	return out, func() {
		_, _ = body.Close(), out.Close() // which ends the reading
		<-done
	}
}

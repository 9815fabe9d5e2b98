package bridge

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"iter"

	"github.com/go-json-experiment/json/jsontext"
)

// serverEvents yields the data of each server-sent event, which may be of any size
// up to most.
func serverEvents(body io.Reader, most int) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		lines := bufio.NewReader(body)
		var data, line []byte
		for {
			piece, err := lines.ReadSlice('\n')
			if line = append(line, piece...); len(data)+len(line) > most {
				yield(nil, replyTooLarge(most))
				return
			}
			if errors.Is(err, bufio.ErrBufferFull) {
				continue
			}
			if more, isData := bytes.CutPrefix(line, []byte("data:")); isData {
				data = append(data, more...) // JSON minds neither the space before it nor the line's end
			}
			blank := len(bytes.TrimRight(line, "\r\n")) == 0
			pending := (blank || err != nil) && len(bytes.TrimSpace(data)) > 0 // once an event, since it may read all the data
			switch line = line[:0]; {
			case errors.Is(err, io.EOF) && !pending:
				return
			case errors.Is(err, io.EOF) && jsontext.Value(data).IsValid():
				yield(data, nil)
				return
			case err != nil:
				yield(nil, outage{error: err})
				return
			case blank && pending && !yield(data, nil):
				return
			case blank:
				data = nil
			}
		}
	}
}

// ahead reads the next event while one is worked on. So a stream's end is read with its last
// event, and its connection serves the next task, where leaving it unread would close that.
func ahead(body io.Closer, events iter.Seq2[[]byte, error]) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		type event struct {
			data []byte
			err  error
		}
		next := make(chan event)
		go func() {
			defer close(next)
			for data, err := range events {
				next <- event{data, err}
			}
		}()
		defer func() {
			_ = body.Close() // which ends the reading
			for more := true; more; {
				_, more = <-next
			}
		}()
		for e := range next {
			if !yield(e.data, e.err) {
				return
			}
		}
	}
}

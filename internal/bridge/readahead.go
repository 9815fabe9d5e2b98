package bridge

import "io"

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

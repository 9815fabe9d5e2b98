package replies

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/cards"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
)

// FromJSON gives each reply in a response of JSON-RPC or HTTP+JSON to use, until that returns false. It returns the error
// that has ended the response, if any. A reply is valid only until use returns.
func FromJSON(response *http.Response, in *Receiver, at cards.Endpoint, use func(Reply) (more bool)) error {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	in.IsStream = mediaType == "text/event-stream"
	if !in.IsStream {
		in.expect(response.ContentLength)
	}
	body, done := in.open(response.Body)
	defer done()
	buffered := spareReaders.Get().(*bufio.Reader)
	buffered.Reset(body)
	defer spareReaders.Put(buffered)
	defer buffered.Reset(nil)
	objects, reader := &splitter{body: buffered, in: in, isSSE: in.IsStream}, newReader(at)
	for count := 1; ; count++ {
		r, err := nextResult(objects, in)
		r.reader = reader
		if err == io.EOF { //nolint:errorlint // only the body's own end
			return nil
		} else if err != nil || !use(r) {
			return err
		}
		in.release()
		in.IsStream = in.IsStream || count > 1
	}
}

var spareReaders = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, pieceSize) }}

func nextResult(objects *splitter, in *Receiver) (Reply, error) {
	switch err := objects.next(); {
	case err == io.EOF: //nolint:errorlint // only the body's own end
		return Reply{}, err
	case errors.Is(err, errOpenObject) && !in.IsStream:
		return Reply{}, upstream.Malformed("%w", err)
	case err != nil:
		return Reply{}, in.readError(err)
	}
	encoded, err := in.finish()
	if err == nil {
		err = in.admitValues(a2aconv.CountValues(encoded), 0)
	}
	if err != nil {
		return Reply{}, err
	}
	document := a2aconv.ReadDocument(encoded)
	if written := errorOf(document); written != nil {
		return Reply{}, readError(written, 0)
	}
	if objects.event == "error" {
		return Reply{}, serverError(0, "", nil, errorText(encoded))
	}
	if result := document.Get("result"); result.Given() || document.Get("jsonrpc").Given() {
		return Reply{result: result}, faultIn(document)
	}
	return Reply{result: document}, faultIn(document)
}

// A splitter cuts the body of an HTTP response into its JSON objects. It does not go by the
// content type, which servers get wrong: it takes server-sent events with any line ending and with
// or without blank lines, objects that simply follow each other, and of course a single one.
type splitter struct {
	body *bufio.Reader
	in   *Receiver // which the objects are written to

	taken   int    // bytes since the last object
	afterCR bool   // the last line has ended with a carriage return, to which a line feed belongs
	event   string // the name of the server-sent event at hand
	isSSE   bool   // the content type says that the body is server-sent events
	scan    objectScanner
}

// What servers send only to keep a stream open, or to say that it is over.
var (
	fillerEvents = []string{"ping", "heartbeat", "keepalive", "keep-alive"}
	fillerData   = append([]string{"", "[done]", "done"}, fillerEvents...)
)

// maxField is how much is kept of a line that is no part of an object.
const maxField = 256

// next writes the next object, or the start of a line that should have been one. It returns
// io.EOF if there is neither. An object that its event or the body leaves open is written as far as it goes.
func (s *splitter) next() error {
	s.scan, s.taken = objectScanner{}, 0
	for {
		done, err := s.line()
		if s.scan.isOpen() && err == io.EOF { //nolint:errorlint // only the body's own end
			return errOpenObject
		}
		if done || err != nil {
			return err
		}
	}
}

var errOpenObject = errors.New("the reply ends in the middle of its JSON")

// line reads from the start of a line, or from the end of an object, and reports whether it has written the end of one.
func (s *splitter) line() (done bool, err error) {
	ahead, err := s.peek()
	if err != nil {
		return false, err
	}
	switch first := ahead[0]; {
	case first == '\n' && s.afterCR:
		s.skip(ahead[:1])
		return false, nil
	case first == '\n' || first == '\r': // which ends an event
		s.skip(ahead[:1])
		s.event = ""
		return s.scan.isOpen(), nil
	case first == ':' || 'a' <= first && first <= 'z':
		return s.field()
	case s.scan.isOpen(): // more of an event's data, of which only the first line has "data:"
		return s.copyObject("\r\n")
	case first == '{':
		return s.copyObject("")
	case first <= ' ' || first > '~': // space, or a byte order mark
		s.skip(ahead[:1])
		return false, nil
	}
	return s.nonObject()
}

// nonObject reads a line that is not a JSON object, and writes it unless it is a keep-alive. It may be a piece of the answer, or an error.
func (s *splitter) nonObject() (done bool, err error) {
	text, err := s.readUntil("\r\n")
	if err != nil && err != io.EOF { //nolint:errorlint // only the body's own end
		return false, err
	}
	return s.writeNonObject(text)
}

func (s *splitter) writeNonObject(text string) (done bool, err error) {
	if slices.Contains(fillerData, strings.ToLower(strings.TrimSpace(text))) {
		return false, nil
	}
	_, err = io.WriteString(s.in, text)
	return true, err
}

// field reads a line of a server-sent event, which may have fields of any name.
func (s *splitter) field() (done bool, err error) {
	name, err := s.readUntil(":\r\n")
	isFiller := slices.Contains(fillerEvents, s.event)
	isKnown := slices.Contains([]string{":", "data:", "event:", "id:", "retry:"}, name)
	switch {
	case err != nil && err != io.EOF: //nolint:errorlint // only the body's own end
		return false, err
	case !isKnown && (!s.isSSE || name == "error:"):
		return s.writeNonObject(name)
	case !strings.HasSuffix(name, ":"):
		return false, err
	case name == "data:" && !isFiller:
		return s.data()
	}
	value, err := s.readUntil("\r\n")
	switch name {
	case ":":
		s.in.HasStarlettePings = s.in.HasStarlettePings || strings.HasPrefix(value, " ping - ")
	case "event:":
		s.event = strings.ToLower(strings.TrimSpace(value))
	case "data:": // no blank line need follow
		s.event = ""
	}
	return false, err
}

func (s *splitter) data() (done bool, err error) {
	ahead, err := s.peek()
	for ; err == nil && ahead[0] == ' ' && !s.scan.isOpen(); ahead, err = s.peek() {
		s.skip(ahead[:1])
	}
	if err != nil {
		return false, err
	}
	if s.scan.isOpen() || ahead[0] == '{' {
		return s.copyObject("\r\n")
	}
	if bytes.HasPrefix(ahead, []byte("data:")) { // both the server and its library have written "data:"
		s.skip(ahead[:len("data:")])
		return false, nil
	}
	return s.nonObject()
}

// copyObject writes until the object ends, or through one of the bytes that end its line.
func (s *splitter) copyObject(lineEnds string) (done bool, err error) {
	for {
		piece, err := s.peek()
		if err != nil {
			return false, err
		}
		lineEnd := indexOfAny(piece, lineEnds)
		if lineEnd >= 0 {
			piece = piece[:lineEnd+1]
		}
		piece = piece[:s.scan.take(piece)]
		if _, err := s.in.Write(piece); err != nil {
			return false, err
		}
		s.skip(piece)
		if !s.scan.isOpen() || lineEnd >= 0 {
			return !s.scan.isOpen(), nil
		}
	}
}

// readUntil reads through one of some bytes, and returns the start of what it has read.
func (s *splitter) readUntil(ends string) (string, error) {
	var text []byte
	for {
		piece, err := s.peek()
		if err != nil {
			return string(text), err
		}
		end := bytes.IndexAny(piece, ends)
		if end >= 0 {
			piece = piece[:end+1]
		}
		text = append(text, piece[:min(len(piece), maxField-len(text))]...)
		s.skip(piece)
		if end >= 0 {
			return string(text), nil
		}
	}
}

// indexOfAny is [bytes.IndexAny] for a few bytes in much content, at many times the speed.
func indexOfAny(content []byte, wanted string) int {
	first := -1
	for _, b := range []byte(wanted) {
		if i := bytes.IndexByte(content, b); i >= 0 {
			first, content = i, content[:i]
		}
	}
	return first
}

// peek returns what has come of the body and is not read yet, and waits if that is nothing.
func (s *splitter) peek() ([]byte, error) {
	if s.taken > s.in.maxReply {
		return nil, upstream.ReplyTooLarge(s.in.maxReply)
	}
	if s.body.Buffered() == 0 {
		if _, err := s.body.Peek(1); err != nil {
			return nil, err
		}
		s.in.lastRead.Store(time.Now().UnixNano())
	}
	return s.body.Peek(s.body.Buffered())
}

// skip moves past the start of what peek has returned.
func (s *splitter) skip(peeked []byte) {
	s.taken += len(peeked)
	s.afterCR = peeked[len(peeked)-1] == '\r'
	_, _ = s.body.Discard(len(peeked)) // they are in the buffer
}

// An objectScanner finds the end of a JSON object that comes in pieces, without checking it.
type objectScanner struct {
	depth             int
	inString, escaped bool
}

func (o *objectScanner) isOpen() bool { return o.depth > 0 }

// take returns how much of a piece belongs to the object.
func (o *objectScanner) take(piece []byte) int {
	if o.inString && !o.escaped && indexOfAny(piece, `"\`) < 0 { // as for nearly all of a file
		return len(piece)
	}
	for i, b := range piece {
		switch {
		case o.escaped:
			o.escaped = false
		case b == '"':
			o.inString = !o.inString
		case o.inString:
			o.escaped = b == '\\'
		case b == '{':
			o.depth++
		case b == '}':
			o.depth--
			if o.depth == 0 {
				return i + 1
			}
		}
	}
	return len(piece)
}

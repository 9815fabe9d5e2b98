package uai

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// maxNesting is where reading JSON stops. It lies below the decoder's own
// limit, whose error cannot be told from a syntax error.
const maxNesting = 4096

// A node is one JSON value, or one name in an object.
type node struct {
	kind       jsontext.Kind
	isDigit    bool // it is a string of one Radix 63404 digit, as most of a message is; unset if that is escaped
	digit      uint16
	start, end int32 // its bytes
	size       int32 // how many nodes it holds directly
	next       int32 // the node after it and all that it holds
}

// A tape is a JSON text laid out flat, in the order in which it is written.
// UAI-1 tells shapes apart by their length, which a stream of tokens gives
// only afterwards.
type tape struct {
	text  string
	nodes []node

	brokenAt int // where the fault stands, if there is one that no pointer can name

	input   bytes.Buffer
	decoder jsontext.Decoder
	open    []int32
}

func (t *tape) load(data []byte) *Error {
	t.text, t.brokenAt = string(data), 0
	switch t.layOut() {
	case tooDeep:
		return Errorf(LimitExceeded, "Nest the JSON less than %d levels deep.", maxNesting)
	case wellFormed:
		return nil
	default:
		return t.checkSyntax(data)
	}
}

// checkSyntax has the decoder judge a text that layOut could not vouch for.
func (t *tape) checkSyntax(data []byte) *Error {
	t.input = *bytes.NewBuffer(data)
	t.decoder.Reset(&t.input)
	defer func() { // a tape in the pool must not keep the message in memory
		t.input = bytes.Buffer{}
		t.decoder.Reset(&t.input)
	}()
	if _, err := t.decoder.ReadValue(); err != nil {
		return t.syntaxError(err)
	}
	if rest := strings.TrimLeft(t.text[t.decoder.InputOffset():], " \t\r\n"); rest != "" {
		t.brokenAt = len(t.text) - len(rest)
		return Errorf(Malformed, "Remove what follows the message, from %s on: one JSON value is one message.", t.broken())
	}
	return nil
}

func (t *tape) syntaxError(err error) *Error {
	syntax, located := errors.AsType[*jsontext.SyntacticError](err)
	if located {
		t.brokenAt = int(syntax.ByteOffset)
	}
	switch {
	case strings.HasPrefix(t.text, "\uFEFF"):
		return Errorf(Malformed, "Send the message without a byte-order mark.")
	case !utf8.ValidString(t.text) || strings.Contains(t.text, "\x00"):
		return Errorf(Malformed, "Write the message in UTF-8: it holds bytes that are not, and they are never repaired.")
	case errors.Is(err, io.EOF) || !located:
		return Errorf(Malformed, "Write the message as a JSON array of eight slots: it is empty.")
	}
	return Errorf(Malformed, "Mend the JSON at %s: %.200v.", t.broken(), syntax.Err)
}

func (t *tape) broken() string {
	line, column := t.position(t.brokenAt)
	return fmt.Sprintf("line %d, column %d", line, column)
}

// raw returns a node as it was written.
func (t *tape) raw(n int32) string { return t.text[t.nodes[n].start:t.nodes[n].end] }

// compact returns a node without white space or needless escapes.
func (t *tape) compact(n int32) string {
	text, _ := jsontext.AppendFormat(nil, t.raw(n)) // load has accepted it
	return string(text)
}

// content returns what a string node holds.
func (t *tape) content(n int32) string {
	quoted := t.raw(n)
	if strings.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := jsontext.AppendUnquote(nil, quoted) // load has accepted it
	return string(text)
}

func (t *tape) value(n int32) Value {
	switch t.nodes[n].kind {
	case '"':
		return Value{t.content(n), true}
	case '[', '{':
		return Value{text: t.compact(n)}
	default:
		return Value{text: t.raw(n)}
	}
}

// length returns how many elements an array has, and -1 for any other node.
func (t *tape) length(n int32) int {
	if t.nodes[n].kind != '[' {
		return -1
	}
	return int(t.nodes[n].size)
}

// slots returns the first eight elements of an array.
func (t *tape) slots(n int32) (slots [8]int32) {
	child, nodes := n+1, t.nodes
	for i := range min(len(slots), t.length(n)) {
		slots[i], child = child, nodes[child].next
	}
	return slots
}

// child returns an element of an array, which must have it.
func (t *tape) child(n int32, index int) int32 {
	for n++; index > 0; index-- {
		n = t.nodes[n].next
	}
	return n
}

// children yields what a node holds directly.
func (t *tape) children(n int32) func(func(int32) bool) {
	return func(yield func(int32) bool) {
		for child := n + 1; child < t.nodes[n].next && yield(child); {
			child = t.nodes[child].next
		}
	}
}

// pointer returns the JSON Pointer from an array to a node within it.
func (t *tape) pointer(from, to int32) string {
	var path []int
	for from != to {
		slot := 0
		for from++; t.nodes[from].next <= to; slot++ {
			from = t.nodes[from].next
		}
		path = append(path, slot)
	}
	return pointer(path)
}

// Position returns where an [Error]'s location stands in an encoded message, or
// where the message stops being JSON or a wrapper. If the location names
// something that is missing, it is where that belongs. Lines and columns count
// from 1, columns in characters.
func Position(message []byte, location string) (line, column int) {
	r := newReader(nil, unlimited)
	defer r.release()
	fault := r.load(message)
	if fault == nil && r.nodes[0].kind == '{' {
		fault = r.unwrap(new(Message))
	}
	if fault != nil {
		return r.position(r.brokenAt)
	}
	n := r.root
	for step := range strings.SplitSeq(strings.TrimPrefix(location, "/"), "/") {
		slot, err := strconv.Atoi(step)
		if err != nil || slot < 0 || r.length(n) < 0 {
			break
		}
		if slot >= r.length(n) {
			return r.position(int(r.nodes[n].end) - 1)
		}
		n = r.child(n, slot)
	}
	return r.position(int(r.nodes[n].start))
}

func (t *tape) position(offset int) (line, column int) {
	before := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(t.text[:min(offset, len(t.text))])
	return 1 + strings.Count(before, "\n"), 1 + utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
}

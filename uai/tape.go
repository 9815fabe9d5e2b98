package uai

import (
	"bytes"
	"errors"
	"io"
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

	input   bytes.Buffer
	decoder jsontext.Decoder
	open    []int32
}

func (t *tape) load(data []byte) *Error {
	t.text, t.nodes, t.open = string(data), t.nodes[:0], t.open[:0]
	t.input = *bytes.NewBuffer(data)
	t.decoder.Reset(&t.input)
	for start := int32(0); ; {
		token, err := t.decoder.ReadToken()
		if err != nil {
			return t.syntaxError(err)
		}
		end := int32(t.decoder.InputOffset())
		kind, last := token.Kind(), len(t.open)-1
		if kind == ']' || kind == '}' {
			closed := &t.nodes[t.open[last]]
			closed.end, closed.next, t.open = end, int32(len(t.nodes)), t.open[:last]
		} else {
			for data[start] <= ' ' || data[start] == ',' || data[start] == ':' {
				start++
			}
			if last >= 0 {
				t.nodes[t.open[last]].size++
			}
			if kind == '[' || kind == '{' {
				t.open = append(t.open, int32(len(t.nodes)))
			}
			t.nodes = append(t.nodes, node{kind: kind, start: start, end: end, next: int32(len(t.nodes) + 1)})
		}
		switch start = end; {
		case len(t.open) > maxNesting:
			return Errorf(LimitExceeded, "Nest the JSON less than %d levels deep.", maxNesting)
		case len(t.open) > 0:
		case strings.Trim(t.text[end:], " \t\r\n") != "":
			return Errorf(Malformed, "Remove what follows the message after line %d: one JSON value is one message.", t.line(int(end)))
		default:
			return nil
		}
	}
}

func (t *tape) syntaxError(err error) *Error {
	syntax, located := errors.AsType[*jsontext.SyntacticError](err)
	switch {
	case strings.HasPrefix(t.text, "\uFEFF"):
		return Errorf(Malformed, "Send the message without a byte-order mark.")
	case !utf8.ValidString(t.text) || strings.Contains(t.text, "\x00"):
		return Errorf(Malformed, "Write the message in UTF-8: it holds bytes that are not, and they are never repaired.")
	case errors.Is(err, io.EOF) || !located:
		return Errorf(Malformed, "Write the message as a JSON array of eight slots: it is empty.")
	}
	return Errorf(Malformed, "Mend the JSON on line %d: %.200v.", t.line(int(syntax.ByteOffset)), syntax.Err)
}

func (t *tape) line(offset int) int {
	return 1 + strings.Count(t.text[:min(offset, len(t.text))], "\n")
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
	if quoted == `"\""` { // the ID 1, which every message has
		return `"`
	}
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
	child := n + 1
	for i := range min(len(slots), t.length(n)) {
		slots[i], child = child, t.nodes[child].next
	}
	return slots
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

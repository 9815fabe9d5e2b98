package readable

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// A node is a value of the readable form, whether it was read from YAML or JSON or is to be written as either.
// The JSON of a canonical message is read into nodes too.
type node struct {
	kind nodeKind
	at   position
	text string // of a single value, without quotes or escapes
	json string // as it stands in its JSON source, if it has one

	// content has a sequence's items, or a mapping's keys and values in turn.
	content []*node
}

type nodeKind uint8

const (
	word     nodeKind = iota // a single value whose place decides what it is, as every value in YAML
	quoted                   // a JSON string
	number                   // a JSON number
	boolean                  // true or false in JSON
	null                     // in YAML its text is empty if nothing was typed
	sequence                 // an array
	mapping                  // an object
)

// A position is where a node begins: by line and column in YAML, and by offset in JSON.
type position struct{ line, column, offset int32 }

func (n *node) isSingle() bool { return n.kind < sequence }

func wordNode(text string) *node   { return &node{kind: word, text: text} }
func quotedNode(text string) *node { return &node{kind: quoted, text: text} }

func sequenceOf[T any](items []T, item func(T) *node) *node {
	n := &node{kind: sequence, content: make([]*node, len(items))}
	for i := range items {
		n.content[i] = item(items[i])
	}
	return n
}

func newMapping() *node { return &node{kind: mapping} }

// with adds a member to a mapping, unless its value is nil, and returns the mapping.
func (n *node) with(key string, value *node) *node {
	if value != nil {
		n.content = append(n.content, wordNode(key), value)
	}
	return n
}

// unlessEmpty returns nil for a sequence or a mapping that holds nothing.
func (n *node) unlessEmpty() *node {
	if len(n.content) == 0 {
		return nil
	}
	return n
}

var errTooManyValues = errors.New("there are too many values")

// readJSON returns the nodes of one JSON value, unless there would be more than most. It refuses a repeated key, and text that is not Unicode.
func readJSON(source []byte, most int) (*node, error) {
	d := jsontext.NewDecoder(bytes.NewBuffer(source))
	for values := 0; values == 0 || d.StackDepth() > 0; {
		token, err := d.ReadToken()
		if err != nil {
			return nil, err
		}
		if token.Kind() != ']' && token.Kind() != '}' {
			values++
		}
		if values > most {
			return nil, errTooManyValues
		}
	}
	if _, err := d.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("there is more after the first value")
	}
	return readNode(jsontext.NewDecoder(bytes.NewBuffer(source), jsontext.AllowDuplicateNames(true)), string(source)), nil
}

var jsonKinds = [...]nodeKind{'"': quoted, '0': number, 't': boolean, 'f': boolean, 'n': null, '[': sequence, '{': mapping}

// readNode reads the next value of a source that is known to be valid.
func readNode(d *jsontext.Decoder, source string) *node {
	start := len(source) - len(strings.TrimLeft(source[d.InputOffset():], ",: \t\r\n"))
	token, _ := d.ReadToken()
	n := &node{kind: jsonKinds[token.Kind()], at: position{offset: int32(start)}}
	if !n.isSingle() {
		for d.PeekKind() != ']' && d.PeekKind() != '}' {
			n.content = append(n.content, readNode(d, source))
		}
		_, _ = d.ReadToken()
	}
	n.json = source[start:d.InputOffset()]
	if n.kind == quoted {
		n.text = token.String()
	} else if n.isSingle() {
		n.text = n.json
	}
	return n
}

// appendJSON appends a node as compact JSON.
func appendJSON(out []byte, n *node) []byte {
	switch n.kind {
	case word, quoted:
		out, _ = jsontext.AppendQuote(out, n.text) // what is not UTF-8 is replaced
		return out
	case number, boolean, null:
		return append(out, n.text...)
	}
	brackets := "[]"
	if n.kind == mapping {
		brackets = "{}"
	}
	out = append(out, brackets[0])
	for i, child := range n.content {
		if n.kind == mapping && i%2 == 1 {
			out = append(out, ':')
		} else if i > 0 {
			out = append(out, ',')
		}
		out = appendJSON(out, child)
	}
	return append(out, brackets[1])
}

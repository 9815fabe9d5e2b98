package a2aconv

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// A Field is a value of a JSON document, or the absence of one. Reading never stops at a fault:
// a method then returns a zero value, and [Field.Err] gives the document's first fault afterwards.
// A document is for one goroutine.
type Field struct {
	parent   *Field
	name     []byte // as written, without escapes; nil for an element of a list
	wanted   string // in place of name, if it is a member that is not there
	index    int32  // its position, if it is an element of a list
	parsed   bool   // children is complete
	raw      jsontext.Value
	children []Field
	fault    *Fault // the document's first fault, in the top field only
}

// A Fault names a field that cannot be read. Its problem may quote a short piece of the document.
type Fault struct {
	Path    string // such as message.parts[0].text, or empty for the whole document
	Problem string // completes a sentence about the field: "must be a string"
}

func (f *Fault) Error() string {
	if f.Path == "" {
		return "the JSON " + f.Problem
	}
	return f.Path + " " + f.Problem
}

// lenient lets a decoder pass repeated names and invalid UTF-8, so that they are a fault only of a field that is read.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// ReadDocument parses one JSON value, after a byte order mark if there is one. The fields share
// the memory of encoded, but what their methods return does not, except for [Field.Raw].
func ReadDocument(encoded []byte) *Field {
	top := &Field{raw: bytes.TrimPrefix(encoded, []byte("\ufeff"))}
	top.parse()
	return top
}

// A parser is what the reading of one document needs. A stream has a small document for each token, so parsers are reused.
type parser struct {
	jsontext.Decoder
	input  bytes.Buffer
	source []byte
	open   []Field // the children so far of each object and list that is being read, the innermost last
}

var spareParsers = sync.Pool{New: func() any { return new(parser) }}

// release gives the parser back, unless a large document has made it grow.
func (p *parser) release() {
	const smallDocument = 16 << 10
	if len(p.source) <= smallDocument {
		p.input, p.source = bytes.Buffer{}, nil
		p.Reset(&p.input)
		spareParsers.Put(p)
	}
}

func (f *Field) parse() {
	d := spareParsers.Get().(*parser)
	defer d.release()
	d.input, d.source = *bytes.NewBuffer(f.raw), f.raw
	d.Reset(&d.input, lenient...)
	err := f.readFrom(d)
	if err == nil {
		if _, next := d.ReadToken(); !errors.Is(next, io.EOF) {
			err = errors.New("more follows the first value")
		}
	}
	if err == nil {
		return
	}
	f.raw, f.children = nil, nil
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && syntax.JSONPointer != "" {
		f.Fail("is not valid at %.200q", syntax.JSONPointer)
	} else {
		f.Fail("is not one valid value")
	}
}

// readFrom reads the decoder's next value in one pass. It does not look into data and metadata,
// which are passed on whole and may have very many values.
func (f *Field) readFrom(d *parser) error {
	kind := d.PeekKind()
	isOpaque := d.StackDepth() > 0 && (string(f.name) == "data" || string(f.name) == "metadata")
	f.parsed = !isOpaque
	if kind != '{' && kind != '[' || isOpaque {
		value, err := d.ReadValue()
		f.raw = d.source[int(d.InputOffset())-len(value) : d.InputOffset()]
		return err
	}
	_, err := d.ReadToken()
	start, first := d.InputOffset()-1, len(d.open)
	for err == nil && d.PeekKind() != '}' && d.PeekKind() != ']' {
		child := Field{index: int32(len(d.open) - first)}
		if kind == '{' {
			child.name, err = readName(d)
		}
		if err == nil {
			err = child.readFrom(d)
		}
		d.open = append(d.open, child)
	}
	if err == nil {
		_, err = d.ReadToken()
	}
	f.raw, f.children = d.source[start:d.InputOffset()], slices.Clone(d.open[first:])
	d.open = slices.Delete(d.open, first, len(d.open))
	return err
}

func readName(d *parser) ([]byte, error) {
	quoted, err := d.ReadValue()
	if err != nil {
		return nil, err
	}
	if bytes.IndexByte(quoted, '\\') < 0 {
		return d.source[int(d.InputOffset())-len(quoted)+1 : d.InputOffset()-1], nil
	}
	name, _ := jsontext.AppendUnquote(nil, quoted) // a broken character only keeps it from matching
	return name, nil
}

// all returns the members of an object or the elements of a list. Reach one of them only by [Field.child].
func (f *Field) all() []Field {
	if !f.parsed && f.Given() {
		f.parse()
	}
	return f.children
}

// child returns one of [Field.all], as a part of this field's document.
func (f *Field) child(i int) *Field {
	f.children[i].parent = f
	return &f.children[i]
}

// members is [Field.all] for what must be an object if it is given.
func (f *Field) members() []Field {
	if f.Given() && f.Kind() != '{' {
		f.Fail("must be an object")
		return nil
	}
	return f.all()
}

// Get returns the member of an object that has one of the names, which must all mean the same.
// Case, underscores and hyphens do not count, so contextId finds context_id. It is a fault if
// the field is no object, or if two such members have different values.
func (f *Field) Get(names ...string) *Field {
	return f.find(names, new(Field)) // this is inlined, so most members that are not there need no allocation
}

// find is [Field.Get]. If there is no such member, it fills in absent and returns that.
func (f *Field) find(names []string, absent *Field) *Field {
	var found *Field
	members := f.members()
	for i := range members {
		switch member := &members[i]; {
		case !member.IsNamed(names...):
		case found == nil || !found.Given():
			found = f.child(i)
		case member.Given() && !bytes.Equal(member.raw, found.raw):
			found.Fail("is given again as %.40q, with another value", member.name)
		}
	}
	if found == nil {
		absent.parent, absent.wanted = f, names[0]
		return absent
	}
	return found
}

// GetOr returns the member called name or, if that is empty, the one called fallback. Unlike in [Field.Get], the two may have different values.
func (f *Field) GetOr(name, fallback string) *Field { return f.findEither(name, fallback, new(Field)) }

func (f *Field) findEither(name, fallback string, absent *Field) *Field {
	if member := f.find([]string{name}, absent); !member.IsEmpty() {
		return member
	}
	return f.find([]string{fallback}, absent)
}

// Members yields an object's members. It is a fault if the field is given and is no object.
func (f *Field) Members() iter.Seq[*Field] {
	count := len(f.members())
	return func(yield func(*Field) bool) {
		for i := range count {
			if !yield(f.child(i)) {
				return
			}
		}
	}
}

// List returns the elements of a list but for nulls. Any other value is a list of itself.
func (f *Field) List() (elements []*Field) {
	if f.Given() && f.Kind() != '[' {
		return []*Field{f}
	}
	for i := range f.all() {
		if element := f.child(i); element.Given() {
			elements = append(elements, element)
		}
	}
	return elements
}

// FullList is [Field.List] where a null is a fault, since something may have been lost there.
func (f *Field) FullList() []*Field {
	for i := range f.all() {
		if element := f.child(i); f.Kind() == '[' && !element.Given() {
			element.Fail("must not be null")
		}
	}
	return f.List()
}

// Name returns a member's name as it is written.
func (f *Field) Name() string { return cmp.Or(string(f.name), f.wanted) }

// IsNamed reports whether [Field.Get] would find this member by the names.
func (f *Field) IsNamed(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return sameWord(f.name, name) })
}

// sameWord compares a word as it is written with one of ASCII letters, and ignores case, underscores, hyphens and spaces.
func sameWord(written []byte, word string) bool {
	const lowerCase = 'a' - 'A'
	for _, b := range written {
		if b == '_' || b == '-' || b == ' ' {
			continue
		}
		if word == "" || b|lowerCase != word[0]|lowerCase {
			return false
		}
		word = word[1:]
	}
	return word == ""
}

// Given reports whether the field is there, and not null.
func (f *Field) Given() bool { return len(f.raw) > 0 && f.raw[0] != 'n' }

// Kind returns the value's kind, or 0 if there is no value.
func (f *Field) Kind() jsontext.Kind { return f.raw.Kind() }

// Raw returns the value as it is written, in the document's memory.
func (f *Field) Raw() jsontext.Value { return f.raw }

// Fail records a fault of this field, unless the document has one already.
func (f *Field) Fail(format string, args ...any) {
	if top := f.top(); top.fault == nil {
		top.fault = &Fault{f.path(), fmt.Sprintf(format, args...)}
	}
}

// Err returns the first [*Fault] of the field's document, or nil.
func (f *Field) Err() error {
	if fault := f.top().fault; fault != nil {
		return fault
	}
	return nil
}

// Detach returns the field as a document of its own, whose faults are not recorded in the enclosing document.
func (f *Field) Detach() *Field {
	detached := *f
	detached.parent, detached.fault = nil, nil
	return &detached
}

func (f *Field) top() *Field {
	for f.parent != nil {
		f = f.parent
	}
	return f
}

func (f *Field) path() string {
	switch {
	case f.parent == nil:
		return ""
	case f.name == nil && f.wanted == "":
		return fmt.Sprintf("%s[%d]", f.parent.path(), f.index)
	}
	name := fmt.Sprintf("%.40q", f.Name())
	return strings.TrimPrefix(f.parent.path()+"."+name[1:len(name)-1], ".")
}

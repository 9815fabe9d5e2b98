package yamlfile

import (
	"fmt"
	"slices"
	"strconv"
	"unique"

	"github.com/goccy/go-yaml/ast"
)

// An outline has the line of each value in a file. It is kept for as long as the settings
// are, so it is one flat list that holds on to neither the text nor its tree.
type outline struct {
	name  string
	marks []mark // the first is the whole document
	edit  *editable
}

// An editable is what an outline needs to allow insertions.
type editable struct {
	file  *File
	nodes []ast.Node // one for each mark
}

// A mark is one value.
type mark struct {
	key         unique.Handle[string]
	line        int32
	first, last int32 // it holds marks[first:last]
}

var noKey = unique.Make("")

// topOf returns the place of a whole document. edit is nil if that allows no insertions.
func topOf(name string, root value, edit *editable) Place {
	o := &outline{name: name, marks: make([]mark, 1, root.count()), edit: edit}
	if edit != nil {
		edit.nodes = make([]ast.Node, cap(o.marks))
	}
	o.set(0, &root)
	return Place{outline: o, line: 1}
}

func (o *outline) set(at int, v *value) {
	first := len(o.marks)
	o.marks = o.marks[:first+len(v.holds)]
	o.marks[at] = mark{key: unique.Make(v.key), line: v.line, first: int32(first), last: int32(len(o.marks))}
	if o.edit != nil {
		o.edit.nodes[at] = v.node
	}
	for i := range v.holds {
		o.set(first+i, &v.holds[i])
	}
}

// A Place is a value in a file, which need not be there.
type Place struct {
	outline *outline
	path    string
	mark    int32 // or unwritten
	line    int32 // its own, or that of the nearest value that holds it
}

const unwritten = -1

// Top returns the whole document.
func (f *File) Top() Place { return topOf(f.Name, valueOf("", 1, f.root), &editable{file: f}) }

// Key returns the value under a key.
func (p Place) Key(key string) Place {
	path := key
	if p.path != "" {
		path = p.path + "." + key
	}
	return p.child(path, slices.IndexFunc(p.holds(), func(m mark) bool { return m.key.Value() == key }))
}

// Index returns an item of a list.
func (p Place) Index(i int) Place {
	path := p.path + "[" + strconv.Itoa(i) + "]"
	if holds := p.holds(); i >= len(holds) || holds[i].key != noKey {
		i = unwritten
	}
	return p.child(path, i)
}

func (p Place) child(path string, i int) Place {
	if i < 0 {
		return Place{outline: p.outline, path: path, mark: unwritten, line: p.line}
	}
	at := p.outline.marks[p.mark].first + int32(i)
	return Place{outline: p.outline, path: path, mark: at, line: p.outline.marks[at].line}
}

func (p Place) holds() []mark {
	if !p.Written() {
		return nil
	}
	m := p.outline.marks[p.mark]
	return p.outline.marks[m.first:m.last]
}

// node returns nil if the value is not there. The place must come from [File.Top].
func (p Place) node() ast.Node {
	if !p.Written() {
		return nil
	}
	return p.outline.edit.nodes[p.mark]
}

// Written reports whether the file has the value.
func (p Place) Written() bool { return p.outline != nil && p.mark != unwritten }

// File returns the name of the file that the place is in.
func (p Place) File() string { return p.outline.name }

// Errorf returns an error that starts with the file, the line and the setting.
func (p Place) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s: %w", p.File(), p.line, p.path, fmt.Errorf(format, args...))
}

// checkBlanks refuses a value that was left blank, as by a template's unset
// variable. Taken as left out, it could drop a guard without a word.
func (p Place) checkBlanks(v *value, except []string) error {
	if v.node == nil { // the plain reader takes no blank value
		return nil
	}
	if (v.kind == nothing || v.kind == scalar && v.text == "") && !slices.Contains(except, p.path) {
		return p.Errorf("this is blank: give it a value, write [] for an empty list, or remove it")
	}
	for i := range v.holds {
		held := p.Index(i)
		if v.kind == mapping {
			held = p.Key(v.holds[i].key)
		}
		if err := held.checkBlanks(&v.holds[i], except); err != nil {
			return err
		}
	}
	return nil
}

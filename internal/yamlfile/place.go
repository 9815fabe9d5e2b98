package yamlfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
)

// A Place is a value in a file, which need not be there.
type Place struct {
	file *File
	path string
	outline
}

// An outline is a value, and all that it holds.
type outline struct {
	key     string // with a dot before it; empty for an item of a list
	line    int    // its own, or that of the nearest value that holds it
	written bool
	node    ast.Node // nil if it is not there, or only its lines are kept
	holds   []outline
}

func outlineOf(key string, line int, node ast.Node, keep bool) outline {
	o := outline{key: key, line: line, written: node != nil, node: node}
	switch node := o.value().(type) {
	case *ast.MappingNode:
		o.holds = make([]outline, 0, len(node.Values))
		for _, entry := range node.Values {
			name := entry.Key.GetToken()
			o.holds = append(o.holds, outlineOf("."+name.Value, name.Position.Line, entry.Value, keep))
		}
	case *ast.SequenceNode:
		o.holds = make([]outline, 0, len(node.Values))
		for _, item := range node.Values {
			o.holds = append(o.holds, outlineOf("", item.GetToken().Position.Line, item, keep))
		}
	}
	if !keep {
		o.node = nil
	}
	return o
}

// Top returns the whole document.
func (f *File) Top() Place { return Place{file: f, outline: outlineOf("", 1, f.root, true)} }

// Lines is [File.Top] for a place that is kept only for its errors. It holds on to neither
// the text nor its tree, which takes many times the memory, and so allows no insertion.
func (f *File) Lines() Place {
	return Place{file: &File{Name: f.Name}, outline: outlineOf("", 1, f.root, false)}
}

// Key returns the value under a key.
func (p Place) Key(key string) Place {
	key = "." + key
	child := Place{file: p.file, path: strings.TrimPrefix(p.path+key, "."), outline: outline{line: p.line}}
	for _, held := range p.holds {
		if held.key == key {
			child.outline = held
		}
	}
	return child
}

// Index returns an item of a list.
func (p Place) Index(i int) Place {
	child := Place{file: p.file, path: fmt.Sprintf("%s[%d]", p.path, i), outline: outline{line: p.line}}
	if i < len(p.holds) && p.holds[i].key == "" {
		child.outline = p.holds[i]
	}
	return child
}

func (o outline) value() ast.Node {
	if anchor, ok := o.node.(*ast.AnchorNode); ok {
		return anchor.Value
	}
	return o.node
}

// Written reports whether the file has the value.
func (p Place) Written() bool { return p.written }

// File returns the name of the file that the place is in.
func (p Place) File() string { return p.file.Name }

// Errorf returns an error that starts with the file, the line and the setting.
func (p Place) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s: %w", p.file.Name, p.line, p.path, fmt.Errorf(format, args...))
}

// checkBlanks refuses a value that was left blank, as by a template's unset
// variable. Taken as left out, it could drop a guard without a word.
func (p Place) checkBlanks(except []string) (err error) {
	switch node := p.value().(type) {
	case *ast.MappingNode:
		for _, entry := range node.Values {
			err = cmp.Or(err, p.Key(entry.Key.GetToken().Value).checkBlanks(except))
		}
	case *ast.SequenceNode:
		for i := range node.Values {
			err = cmp.Or(err, p.Index(i).checkBlanks(except))
		}
	case ast.ScalarNode:
		if value := node.GetValue(); (value == nil || value == "") && !slices.Contains(except, p.path) {
			err = p.Errorf("this is blank: give it a value, write [] for an empty list, or remove it")
		}
	}
	return err
}

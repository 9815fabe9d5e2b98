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
	node ast.Node // nil if it is not there
	line int      // its own, or that of the nearest value that holds it
}

// Top returns the whole document.
func (f *File) Top() Place { return Place{file: f, node: f.root, line: 1} }

// Key returns the value under a key.
func (p Place) Key(key string) Place {
	child := Place{file: p.file, path: strings.TrimPrefix(p.path+"."+key, "."), line: p.line}
	if mapping, ok := p.value().(*ast.MappingNode); ok {
		for _, entry := range mapping.Values {
			if name := entry.Key.GetToken(); name.Value == key {
				child.node, child.line = entry.Value, name.Position.Line
			}
		}
	}
	return child
}

// Index returns an item of a list.
func (p Place) Index(i int) Place {
	child := Place{file: p.file, path: fmt.Sprintf("%s[%d]", p.path, i), line: p.line}
	if list, ok := p.value().(*ast.SequenceNode); ok && i < len(list.Values) {
		child.node, child.line = list.Values[i], list.Values[i].GetToken().Position.Line
	}
	return child
}

func (p Place) value() ast.Node {
	if anchor, ok := p.node.(*ast.AnchorNode); ok {
		return anchor.Value
	}
	return p.node
}

// Written reports whether the file has the value.
func (p Place) Written() bool { return p.node != nil }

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

// Package yamlfile reads the YAML files that people write: strictly, and with
// errors that name the line.
package yamlfile

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A File is one YAML document.
type File struct {
	Name string
	text string // UTF-8, with LF line ends
	crlf bool
	root ast.Node // nil if the file is empty
}

// Read parses the named file.
func Read(name string) (*File, error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	return Parse(name, data)
}

// Parse parses data as the content of the named file.
func Parse(name string, data []byte) (*File, error) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	// The parser counts some CRLF line ends twice.
	f := &File{Name: name, text: strings.ReplaceAll(text, "\r\n", "\n"), crlf: strings.Contains(text, "\r\n")}
	tokens := lexer.Tokenize(f.text)
	for _, t := range tokens {
		// Every scalar stays as it was typed: YAML would read the name 007 as 7.
		if slices.Contains(converted, t.Type) {
			t.Type = token.StringType
		}
	}
	parsed, err := parser.Parse(tokens, 0)
	if err != nil {
		return nil, f.locate(err)
	}
	for _, doc := range parsed.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if f.root != nil {
			return nil, fmt.Errorf("%s:%d: this starts a second YAML document: keep one", name, doc.Body.GetToken().Position.Line)
		}
		f.root = doc.Body
	}
	return f, nil
}

var converted = []token.Type{
	token.IntegerType, token.OctetIntegerType, token.HexIntegerType, token.BinaryIntegerType,
	token.FloatType, token.InfinityType, token.NanType, token.BoolType,
}

// Decode fills the struct that v points to, and refuses a key that it lacks.
// A field that is not a string, a list or a struct needs an UnmarshalYAML
// method that calls [Scalar].
func (f *File) Decode(v any) error {
	if f.root == nil {
		return fmt.Errorf("%s is empty", f.Name)
	}
	return f.locate(yaml.NodeToValue(f.root, v, yaml.Strict()))
}

// Scalar sets *v from a node's text.
func Scalar[T any](node ast.Node, v *T, parse func(string) (T, error)) (err error) {
	if text, ok := node.(*ast.StringNode); !ok {
		err = errors.New("write a single value here")
	} else if *v, err = parse(text.Value); err == nil {
		return nil
	}
	return &yaml.SyntaxError{Message: err.Error(), Token: node.GetToken()}
}

func (f *File) locate(err error) error {
	if located, ok := errors.AsType[yaml.Error](err); ok && located.GetToken() != nil {
		return fmt.Errorf("%s:%d: %s", f.Name, located.GetToken().Position.Line, located.GetMessage())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}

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

// File returns the name of the file that the place is in.
func (p Place) File() string { return p.file.Name }

// Errorf returns an error that starts with the file, the line and the setting.
func (p Place) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s: %w", p.file.Name, p.line, p.path, fmt.Errorf(format, args...))
}

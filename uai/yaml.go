package uai

import (
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/token"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// scalarText is a YAML scalar as it was typed. YAML's own conversions would
// read 0100 as 64 and 1.5 as 1.
type scalarText struct {
	text string
	line int
}

// UnmarshalYAML implements yaml.NodeUnmarshaler.
func (s *scalarText) UnmarshalYAML(node ast.Node) error {
	if _, ok := node.(ast.ScalarNode); !ok {
		return &yaml.SyntaxError{Message: "write a single value here", Token: node.GetToken()}
	}
	s.text, s.line = node.GetToken().Value, node.GetToken().Position.Line
	if block, ok := node.(*ast.LiteralNode); ok {
		s.text = strings.TrimSpace(block.Value.Value)
	}
	return nil
}

func decodeOntology(data []byte, f *ontologyFile) error {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return err
	}
	// The parser counts some CRLF line ends twice. No-break spaces come with text
	// copied from a web page.
	text = strings.NewReplacer("\r\n", "\n", "\u00a0", " ").Replace(text)
	garbled := !utf8.ValidString(text)
	for _, t := range lexer.Tokenize(text) {
		// UTF-16 without a byte-order mark has NULs, and the lexer makes U+FFFD of a legacy code page.
		if strings.ContainsRune(t.Origin, 0) || garbled && t.Type != token.CommentType && strings.ContainsRune(t.Origin, utf8.RuneError) {
			return &yaml.SyntaxError{Message: "this is not UTF-8: save the file as that", Token: t}
		}
		if t.Type == token.InvalidType && strings.Contains(t.Origin, "\t") {
			return &yaml.SyntaxError{Message: "replace the tab with spaces", Token: t}
		}
		if t.Type == token.TagType { // the decoder panics on one where a list belongs
			return &yaml.SyntaxError{Message: "remove the tag, or put a value that starts with ! in quotes", Token: t}
		}
	}
	dec := yaml.NewDecoder(strings.NewReader(text), yaml.Strict())
	if err := dec.Decode(f); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !errors.Is(dec.Decode(new(ontologyFile)), io.EOF) {
		return errors.New("there is a second YAML document: give each ontology its own file")
	}
	return nil
}

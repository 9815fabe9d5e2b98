package readable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file reads nodes from YAML, and writes them as YAML.

// readYAML returns the nodes of a file's one document.
func readYAML(file string, source []byte) (*node, error) {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(source)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, fmt.Errorf("%s is empty", file)
		case errors.Is(err, io.EOF):
			return fromYAML(file, root)
		case err != nil:
			return nil, fmt.Errorf("%s: %s", file, strings.TrimPrefix(err.Error(), "yaml: "))
		case isNull(document.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("%s:%d: this starts a second YAML document: give each message its own file", file, document.Line)
		default:
			root = document.Content[0]
		}
	}
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }

// fromYAML refuses the features of YAML that would make a message larger than its source, or drop a part of what was typed.
func fromYAML(file string, from *yaml.Node) (*node, error) {
	n := &node{text: from.Value, at: position{line: int32(from.Line), column: int32(from.Column)}}
	switch {
	case from.Kind == yaml.AliasNode || from.Anchor != "" || from.Style&yaml.TaggedStyle != 0:
		return nil, fmt.Errorf("%s:%d:%d: put a value that starts with &, * or ! in quotes: anchors, aliases and tags are not read", file, from.Line, from.Column)
	case from.Kind == yaml.SequenceNode:
		n.kind = sequence
	case from.Kind == yaml.MappingNode:
		n.kind = mapping
	case isNull(from):
		n.kind = null
	}
	for _, child := range from.Content {
		converted, err := fromYAML(file, child)
		if err != nil {
			return nil, err
		}
		n.content = append(n.content, converted)
	}
	return n, nil
}

// withLikelyCause adds a hint about no-break spaces or tabs, which an editor does not show. They are not replaced,
// since in a message's text they may be meant.
func withLikelyCause(err error, source []byte) error {
	switch {
	case bytes.Contains(source, []byte("\u00a0")):
		return fmt.Errorf("%w; the file has no-break spaces, which YAML does not take for spaces", err)
	case bytes.Contains(source, []byte("\n\t")):
		return fmt.Errorf("%w; the file is indented with tabs, where YAML needs spaces", err)
	}
	return err
}

// YAML returns an encoded message in the form that [Vocabulary.Compose] reads,
// which gives the same JSON again but for white space and escapes. It holds only
// printable characters and line feeds. A non-nil error is a [*uai.Error].
func (v *Vocabulary) YAML(message []byte) (string, error) {
	root, err := (&speller{Vocabulary: v}).message(message)
	if err != nil {
		return "", err
	}
	var w yamlWriter
	for member := range slices.Chunk(root.content, 2) {
		switch key, value := member[0].text, member[1]; key {
		case "claims", "constraints":
			w.text.WriteString(key + ":\n")
			for _, item := range value.content {
				w.text.WriteString("  - ")
				w.members(item, "\n    ")
				w.text.WriteString("\n")
			}
		case "provenance":
			w.text.WriteString(key + ":\n  ")
			w.members(value, "\n  ")
			w.text.WriteString("\n")
		case "gloss":
			w.text.WriteString("# Unverified, and no part of the meaning.\n")
			fallthrough
		default:
			w.members(&node{content: member}, "")
			w.text.WriteString("\n")
		}
	}
	return w.text.String(), nil
}

type yamlWriter struct{ text strings.Builder }

func (w *yamlWriter) members(n *node, separator string) {
	for i := 0; i < len(n.content); i += 2 {
		if i > 0 {
			w.text.WriteString(separator)
		}
		w.value(n.content[i])
		w.text.WriteString(": ")
		w.value(n.content[i+1])
	}
}

// value writes on one line, since indenting would cost the depth for each line.
func (w *yamlWriter) value(n *node) {
	switch n.kind {
	case word:
		w.text.WriteString(quote(n.text))
	case quoted:
		w.text.WriteString(strconv.Quote(n.text))
	case mapping:
		w.text.WriteString("{")
		w.members(n, ", ")
		w.text.WriteString("}")
	case sequence:
		w.text.WriteString("[")
		for i, item := range n.content {
			if i > 0 {
				w.text.WriteString(", ")
			}
			w.value(item)
		}
		w.text.WriteString("]")
	default:
		w.text.WriteString(n.text)
	}
}

var plain = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*( [A-Za-z0-9_.-]+)*$`)

// quote writes text as a YAML scalar. Go's escapes are all YAML's too.
func quote(text string) string {
	switch {
	case plain.MatchString(text) && !strings.EqualFold(text, "null"):
		return text
	case escape(text) == text:
		return "'" + strings.ReplaceAll(text, "'", "''") + "'"
	}
	return strconv.Quote(text)
}

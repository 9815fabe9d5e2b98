package yamlfile

import (
	"strconv"
	"strings"

	"github.com/goccy/go-yaml/ast"
)

// Significant returns a file's text without what an editor or a template may change at will: its
// encoding, line ends, blank lines and lines of comment. It serves only to compare texts.
func Significant(data []byte) string {
	text, _ := decodeText(data) // Parse reports a bad encoding
	var kept []string
	for line := range strings.Lines(strings.TrimSuffix(text, "\uFFFD")) { // which is half a character of UTF-16
		line = strings.TrimRight(line, " \t\r\n")
		if line != "" && !strings.HasPrefix(strings.TrimSpace(line), "#") {
			kept = append(kept, line)
		}
	}
	return strings.Join(kept, "\n")
}

// A Difference is a value that one version of a file has, and the next lacks or has otherwise.
type Difference struct {
	Key  string // as [Keys] has it, such as agents.requires. An item has that of its list.
	Path string // with each item's first value, such as agents[bob].requires[vip]
	Lost bool
	Now  string // the new value, if that is a single one
}

// Differences returns what the next version of a file has lost, gained and changed, each at the
// outermost value that it concerns. It follows no alias, and takes a blank value as left out.
func (f *File) Differences(next *File) []Difference {
	return differences(Difference{}, f.root, next.root)
}

func differences(at Difference, was, is ast.Node) (found []Difference) {
	was, is = content(was), content(is)
	switch {
	case was == nil && is == nil:
		return nil
	case is == nil && at.Path != "":
		at.Lost = true
		return []Difference{at}
	case was == nil || is != nil && (was.Type() != is.Type() || scalar(was) != scalar(is)):
		at.Now = scalar(is)
		return []Difference{at}
	}
	before, after := children(at, was), children(at, is)
	byPath := make(map[string]ast.Node, len(after))
	for _, c := range after {
		byPath[c.at.Path] = c.node
	}
	matched := make(map[string]bool, len(before))
	for _, c := range before {
		found = append(found, differences(c.at, c.node, byPath[c.at.Path])...)
		matched[c.at.Path] = true
	}
	for _, c := range after {
		if !matched[c.at.Path] {
			found = append(found, differences(c.at, nil, c.node)...)
		}
	}
	return found
}

// content returns a node without its anchor, or nil if it is blank.
func content(node ast.Node) ast.Node {
	node = outline{node: node}.value()
	if _, blank := node.(*ast.NullNode); blank {
		return nil
	}
	return node
}

// scalar returns "" for a mapping or a list.
func scalar(node ast.Node) string {
	switch node := node.(type) {
	case nil, *ast.MappingNode, *ast.SequenceNode:
		return ""
	case *ast.StringNode:
		return node.Value
	}
	return node.String()
}

type child struct {
	at   Difference
	node ast.Node
}

// children returns the values in a mapping or a list, each with a path of its own.
func children(at Difference, node ast.Node) (all []child) {
	switch node := node.(type) {
	case *ast.MappingNode:
		for _, entry := range node.Values {
			key := "." + entry.Key.GetToken().Value
			all = append(all, child{Difference{Key: strings.TrimPrefix(at.Key+key, "."), Path: strings.TrimPrefix(at.Path+key, ".")}, entry.Value})
		}
	case *ast.SequenceNode:
		counts := map[string]int{}
		for _, item := range node.Values {
			first := content(item)
			if mapping, ok := first.(*ast.MappingNode); ok && len(mapping.Values) > 0 {
				first = content(mapping.Values[0].Value)
			}
			name := scalar(first)
			counts[name]++
			if counts[name] > 1 {
				name += " #" + strconv.Itoa(counts[name])
			}
			all = append(all, child{Difference{Key: at.Key, Path: at.Path + "[" + name + "]"}, item})
		}
	}
	return all
}

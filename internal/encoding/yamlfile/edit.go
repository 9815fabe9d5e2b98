package yamlfile

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// An Insertion is text to add to a file. Adding text, rather than writing the
// file anew, keeps its owner's comments and layout. Parse the result before
// saving it: YAML has more forms than an insertion allows for.
type Insertion struct {
	offset   int
	text     string
	replaces int // how many bytes at offset the text replaces
}

// Append returns the insertion that adds an item, given as one line of YAML, to
// the list under a key of this mapping.
func (p Place) Append(key, item string) (Insertion, error) {
	f, list := p.file, p.Key(key)
	switch {
	case isPlainList(list.node) && isFlow(list.node):
		return f.appendToFlow(list.node, item), nil
	case isPlainList(list.node):
		return f.appendToBlock(list.node, item), nil
	case list.Written() || p.node == nil || p.node.Kind != yaml.MappingNode: // refused below
	case isFlow(p.node):
		return f.appendToFlow(p.node, key+": ["+item+"]"), nil
	default:
		lastKey := p.node.Content[len(p.node.Content)-2]
		return Insertion{offset: f.offset(lastKey), text: key + ": [" + item + "]\n" + strings.Repeat(" ", lastKey.Column-1)}, nil
	}
	return Insertion{}, list.Errorf("add %s by hand, or write this as a plain list without anchors", item)
}

// Replace is [Place.Append], but removes the items that the list had, with the
// comments among them. An empty item leaves the list empty.
func (p Place) Replace(key, item string) (Insertion, error) {
	list := p.Key(key).node
	if !isPlainList(list) {
		return p.Append(key, item)
	}
	f := p.file
	start := f.offset(list)
	if isFlow(list) {
		return Insertion{start + 1, item, f.closingBracket(list) - start - 1}, nil
	}
	text := "- " + item
	if item == "" {
		text = "  []" // a dash may stand right under its key, and a bracket may not
	}
	return Insertion{start, text, f.appendToBlock(list, item).offset - start}, nil
}

// oneLineScalar matches a quoted value that ends in its line.
var oneLineScalar = regexp.MustCompile(`^("(\\.|[^"\\\n])*"|'(''|[^'\n])*')`)

// Set returns the insertion that replaces this value, which is no list or mapping, with one line of YAML.
func (p Place) Set(value string) (Insertion, error) {
	if n := p.node; n != nil && n.Kind == yaml.ScalarNode && n.Anchor == "" {
		start := p.file.offset(n)
		written := cmp.Or(oneLineScalar.FindString(p.file.text[start:]), n.Value)
		if strings.HasPrefix(p.file.text[start:], written) {
			return Insertion{start, value, len(written)}, nil
		}
	}
	return Insertion{}, p.Errorf("change this to %s by hand, or write it on one line without anchors", value)
}

// isPlainList reports whether a node is a list that no alias can share.
func isPlainList(n *yaml.Node) bool { return n != nil && n.Kind == yaml.SequenceNode && n.Anchor == "" }

// isFlow reports whether a mapping or a list is written in brackets.
func isFlow(n *yaml.Node) bool { return n.Style&yaml.FlowStyle != 0 }

func (f *File) appendToFlow(n *yaml.Node, item string) Insertion {
	start, end := f.offset(n), f.closingBracket(n)
	if len(n.Content) == 0 {
		return Insertion{offset: end, text: item}
	}
	if end < len(f.text) && isWhole(f.text[start:end]+","+f.text[end:end+1]) {
		return Insertion{offset: end, text: ", " + item}
	}
	return Insertion{offset: end, text: " " + item} // it has a comma at its end already
}

// closingBracket returns the offset of the bracket that ends a mapping or a list. The library tells
// only where values start, so this tries each bracket after the start of the last value.
func (f *File) closingBracket(n *yaml.Node) int {
	last := n
	for len(last.Content) > 0 {
		last = last.Content[len(last.Content)-1]
	}
	start := f.offset(n)
	for end := f.offset(last); end < len(f.text); end++ {
		if (f.text[end] == ']' || f.text[end] == '}') && isWhole(f.text[start:end+1]) {
			return end
		}
	}
	return len(f.text)
}

// isWhole reports whether a part of a file is YAML by itself, but for the anchors that its aliases need.
func isWhole(part string) bool { return syntaxError(mask(strings.ReplaceAll(part, "*", "x"))) == nil }

// appendToBlock inserts after the last line of the last item. That item goes on for as long as its
// lines are indented, and at any indent while one of its quotes or brackets is open.
func (f *File) appendToBlock(list *yaml.Node, item string) Insertion {
	indent := list.Column - 1
	start, lastItem := f.offset(list)-indent, f.offset(list.Content[len(list.Content)-1])
	at, end := lastItem, lastItem
	for line := range strings.Lines(f.text[lastItem:]) {
		indented := strings.HasPrefix(line, strings.Repeat(" ", indent+1)) && strings.TrimSpace(line) != ""
		if at == lastItem || indented || !isWhole(f.text[start:at]) {
			end = at + len(strings.TrimSuffix(line, "\n"))
		} else if hasContent(line) {
			break
		}
		at += len(line)
	}
	return Insertion{offset: end, text: "\n" + strings.Repeat(" ", indent) + "- " + item}
}

// offset returns where a node starts, in bytes. The library counts lines and characters of the masked text.
func (f *File) offset(n *yaml.Node) (offset int) {
	number := 0
	for line := range strings.Lines(f.text) {
		number++
		if number == n.Line {
			masked := []rune(mask(line))
			column := n.Column - 1
			column -= len(addedSpace) * strings.Count(string(masked[:min(column, len(masked))]), addedSpace)
			characters := []rune(line)
			return offset + len(string(characters[:min(column, len(characters))]))
		}
		offset += len(line)
	}
	return offset
}

// With returns the file's content with the insertions, as UTF-8.
func (f *File) With(insertions ...Insertion) []byte {
	text := f.text
	for _, in := range slices.Backward(slices.SortedStableFunc(slices.Values(insertions),
		func(a, b Insertion) int { return cmp.Compare(a.offset, b.offset) })) {
		text = text[:in.offset] + in.text + text[in.offset+in.replaces:]
	}
	if f.crlf {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	return []byte(text)
}

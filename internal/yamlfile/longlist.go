package yamlfile

import (
	"slices"
	"strings"
)

// A longList is a block list at the top of a file that the plain reader cannot take whole. That
// reader takes the items that it can, and the library parses the file with blank lines in their
// place. So one unusual or faulty entry among thousands costs no more than it does alone.
type longList struct {
	key    string
	reader *plainReader
	items  []listItem
}

type listItem struct {
	value
	start, end int // of its lines in the text
	dashLine   int
	taken      bool // by the plain reader
}

// findLongList reads the items under a key. It finds none unless that begins a line.
func findLongList(text, key string) *longList {
	r := newPlainReader(text)
	l := &longList{key: key, reader: r}
	r.skipBlank()
	for r.column() > 0 || r.column() == 0 && !strings.HasPrefix(text[r.at:], key+":") {
		r.skipLine()
	}
	r.at = min(r.at+len(key+":"), len(text))
	if !r.skipBlank() {
		return l
	}
	r.distrustAnchors(text[:r.at])
	for indent := r.column(); r.column() == indent && r.atDash(); {
		l.items = append(l.items, r.listItem())
	}
	r.distrustAnchors(text[r.at:])
	return l
}

// distrustAnchors is for text that the reader passes over, which may give an anchor another value.
// No alias of such an anchor can then be decoded, so its item is left to the library.
func (r *plainReader) distrustAnchors(passed string) {
	for _, after := range strings.Split(passed, "&")[1:] {
		r.anchors["*"+(&plainReader{text: after}).word()] = value{}
	}
}

// skipLine goes to the next line with content.
func (r *plainReader) skipLine() {
	for r.at < len(r.text) && r.text[r.at] != '\n' {
		r.at++
	}
	r.skipBlank()
}

// listItem reads an item, or else passes the lines that are indented under it.
func (r *plainReader) listItem() listItem {
	dash, indent, line, anchors := r.at, r.column(), r.line, len(r.anchors)
	item := listItem{start: r.lineStart, dashLine: int(line)}
	item.value, item.taken = r.item()
	if !item.taken {
		r.at, r.line, r.lineStart = dash, line, item.start
		for r.skipLine(); r.column() > indent; {
			r.skipLine()
		}
		r.distrustAnchors(r.text[dash:r.at])
	}
	item.end = r.lineStart
	// Aliases in the rest of the file may need its anchors.
	item.taken = item.taken && len(r.anchors) == anchors
	return item
}

// leaveNeighbours leaves to the library the items beside any text that is its own. It then finds
// the same faults there, and shows if that text goes on past what looked like its end.
func (l *longList) leaveNeighbours() {
	wasTaken := false
	for i := range l.items {
		taken := l.items[i].taken
		l.items[i].taken = taken && wasTaken && i+1 < len(l.items) && l.items[i+1].taken
		wasTaken = taken
	}
}

// parseRest returns the file without the items that are taken, and its values with them.
func (l *longList) parseRest(name string) (*File, value, error) {
	l.leaveNeighbours()
	var rest strings.Builder
	text, from := l.reader.text, 0
	for _, item := range l.items {
		if item.taken {
			rest.WriteString(text[from:item.start])
			rest.WriteString(strings.Repeat("\n", strings.Count(text[item.start:item.end], "\n")))
			from = item.end
		}
	}
	f := &File{Name: name, text: rest.String() + text[from:]}
	if err := f.parse(); err != nil {
		return nil, value{}, err
	}
	root := valueOf("", 1, f.root)
	if from > 0 && !l.putBack(root.under(l.key)) {
		l.items = nil // they were no items of that list
		return l.parseRest(name)
	}
	return f, root, nil
}

// putBack adds the items that are taken to the list that the library has parsed. It reports
// false unless that has exactly the others.
func (l *longList) putBack(parsed *value) bool {
	if parsed == nil || parsed.kind != list {
		return false
	}
	all, left := make([]value, len(l.items)), parsed.holds
	for i, item := range l.items {
		if item.taken {
			all[i] = item.value
			continue
		}
		if len(left) == 0 || int(left[0].line) < item.dashLine {
			return false
		}
		all[i], left = left[0], left[1:]
	}
	parsed.holds = all
	return len(left) == 0
}

// anyTaken reports whether the library has been spared an item.
func (l *longList) anyTaken() bool {
	return slices.ContainsFunc(l.items, func(item listItem) bool { return item.taken })
}

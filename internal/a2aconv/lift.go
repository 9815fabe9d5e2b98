package a2aconv

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"regexp"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/go-json-experiment/json/jsontext"
)

// The SDK's types parse and copy a part's content once for each level of JSON around it. So large
// texts and files are lifted out first, with a placeholder in their place, and put back afterwards.

const (
	leastLifted = 4 << 10

	// placeholderSize is in random bytes, so no sender can guess one. As base64 it passes for a text and for a file.
	placeholderSize = 18
)

// contentPath matches where a request, an answer or an event of either version has the text or the bytes of
// a part, with * for an element of a list. It names every step, so that nothing within data or metadata can match.
var contentPath = regexp.MustCompile(
	`^("(params|result|message|task|status|statusUpdate|artifactUpdate|artifact)"|"(artifacts|history)"\*)*"parts"\*("text"|"raw"|"file""bytes")$`)

// No such path is deeper, or has a longer name.
const (
	maxPathDepth = 12
	maxPathName  = 20
)

// Lifted are the contents that were taken out of one message, by their placeholders.
type Lifted map[string]a2a.PartContent

func (l Lifted) add(content a2a.PartContent) (placeholder []byte) {
	placeholder = make([]byte, placeholderSize)
	rand.Read(placeholder)
	l[base64.StdEncoding.EncodeToString(placeholder)] = content
	return placeholder
}

// Lift returns JSON without the large texts and files of its parts, and those. If there are any, neither
// shares the memory of encoded. What is not valid is left for the next reader to find.
func Lift(encoded []byte) (rest []byte, lifted Lifted) {
	if len(encoded) < leastLifted {
		return encoded, nil
	}
	d, copied := jsontext.NewDecoder(bytes.NewBuffer(encoded)), 0
	lifted = Lifted{}
	var names [maxPathDepth + 1][]byte // the last at each depth
	for {
		value, err := nextString(d)
		if err != nil {
			break
		}
		depth := d.StackDepth()
		if depth > maxPathDepth {
			continue
		}
		if kind, items := d.StackIndex(depth); kind == '{' && items%2 == 1 {
			names[depth] = value[:min(len(value), maxPathName)]
			continue
		}
		if len(value) < leastLifted {
			continue
		}
		content := contentAt(pathOf(d, names[:]), value)
		if content == nil {
			continue
		}
		end := int(d.InputOffset())
		rest = append(rest, encoded[copied:end-len(value)+1]...) // with the opening quote
		rest, copied = base64.StdEncoding.AppendEncode(rest, lifted.add(content)), end-1
	}
	if len(lifted) == 0 {
		return encoded, nil
	}
	return append(rest, encoded[copied:]...), lifted
}

// nextString returns the next string or name as it is written, without a copy.
func nextString(d *jsontext.Decoder) (jsontext.Value, error) {
	for d.PeekKind() != '"' {
		if _, err := d.ReadToken(); err != nil {
			return nil, err
		}
	}
	return d.ReadValue()
}

// pathOf returns where the decoder stands, in the form of contentPath.
func pathOf(d *jsontext.Decoder, names [][]byte) (path []byte) {
	for depth := 1; depth <= d.StackDepth(); depth++ {
		if kind, _ := d.StackIndex(depth); kind == '{' {
			path = append(path, names[depth]...)
		} else {
			path = append(path, '*')
		}
	}
	return path
}

// contentAt decodes a string if it is the content of a part, and returns nil otherwise.
func contentAt(path []byte, value jsontext.Value) a2a.PartContent {
	if !contentPath.Match(path) {
		return nil
	}
	text := []byte(value[1 : len(value)-1])
	if bytes.IndexByte(text, '\\') >= 0 {
		text, _ = jsontext.AppendUnquote(make([]byte, 0, len(text)), value) // the decoder has checked it
	}
	if bytes.HasSuffix(path, []byte(`"text"`)) {
		return a2a.Text(text)
	}
	file, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil {
		return nil
	}
	return a2a.Raw(file)
}

// LiftProto is [Lift] for parts that came over gRPC, which it changes.
func LiftProto(parts []*a2apb.Part) Lifted {
	lifted := Lifted{}
	for _, p := range parts {
		switch content := p.GetContent().(type) {
		case *a2apb.Part_Text:
			if len(content.Text) >= leastLifted {
				content.Text = base64.StdEncoding.EncodeToString(lifted.add(a2a.Text(content.Text)))
			}
		case *a2apb.Part_Raw:
			if len(content.Raw) >= leastLifted {
				content.Raw = lifted.add(a2a.Raw(content.Raw))
			}
		}
	}
	return lifted
}

// Restore puts the contents back into parts that were read from what was left.
func (l Lifted) Restore(parts a2a.ContentParts) {
	for _, p := range parts {
		if p == nil || len(l) == 0 {
			continue
		}
		placeholder := p.Text()
		if raw := p.Raw(); len(raw) == placeholderSize {
			placeholder = base64.StdEncoding.EncodeToString(raw)
		}
		if content, found := l[placeholder]; found {
			p.Content = content
		}
	}
}

// text returns a copy of a part's text, or what it is the placeholder of.
func (l Lifted) text(read []byte) []byte {
	if content, found := l[string(read)].(a2a.Text); found {
		return []byte(content)
	}
	return bytes.Clone(read)
}

// file returns a part's bytes, or what they are the placeholder of.
func (l Lifted) file(read []byte) []byte {
	if len(read) != placeholderSize {
		return read
	}
	if content, found := l[base64.StdEncoding.EncodeToString(read)].(a2a.Raw); found {
		return content
	}
	return read
}

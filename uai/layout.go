package uai

import (
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// A layout is what [tape.layOut] can tell of a text's syntax.
type layout uint8

const (
	unchecked  layout = iota // the nodes count only if the decoder accepts the text
	wellFormed               // the decoder would accept the text, so it need not be asked
	tooDeep
)

// layOut finds where the values start and end. On the way it checks the syntax of what a message is usually made of: arrays,
// numbers, literals, and strings without \u. It leaves anything else to the decoder, which also words every syntax error.
func (t *tape) layOut() layout {
	text, nodes, open := t.text, t.nodes[:0], t.open[:0]
	at, sound, afterValue := 0, true, false
	for at < len(text) && (len(open) > 0 || len(nodes) == 0) {
		start, kind := at, jsontext.Kind(text[at])
		at++
		var digit uint16
		var isDigit, valid bool
		switch kind {
		case ' ', '\t', '\r', '\n':
			continue
		case ',', ':':
			sound, afterValue = sound && afterValue && kind == ',', false
			continue
		case ']', '}':
			if len(open) == 0 {
				sound = false
				continue
			}
			closed := &nodes[open[len(open)-1]]
			closed.end, closed.next, open = int32(at), int32(len(nodes)), open[:len(open)-1]
			sound, afterValue = sound && kind == ']' && (afterValue || closed.size == 0), true
			continue
		case '"':
			var size int
			digit, size = loneDigit(text[at:])
			isDigit, valid = size > 0, true
			if !isDigit {
				size, valid = restOfString(text[at:])
			}
			at += size
		case '[', '{':
			valid = kind == '['
		default:
			for at < len(text) && text[at] > ' ' && text[at] != ',' && text[at] != ']' && text[at] != '}' {
				at++
			}
			if token := text[start:at]; kind <= '9' {
				kind, valid = '0', isJSONNumber(token)
			} else {
				valid = token == "true" || token == "false" || token == "null"
			}
		}
		sound, afterValue = sound && valid && !afterValue, kind != '['
		if len(open) > 0 {
			nodes[open[len(open)-1]].size++
		}
		if kind == '[' || kind == '{' {
			open = append(open, int32(len(nodes)))
			if len(open) > maxNesting {
				t.brokenAt = start
				return tooDeep
			}
		}
		nodes = append(nodes, node{}) // and filled in place, since copying one in stalls the processor
		n := &nodes[len(nodes)-1]
		n.kind, n.isDigit, n.digit, n.start, n.end, n.next = kind, isDigit, digit, int32(start), int32(at), int32(len(nodes))
		if afterValue && at < len(text) && text[at] == ',' && len(open) > 0 { // saves a round
			at, afterValue = at+1, false
		}
	}
	t.nodes, t.open = nodes, open
	if sound && len(nodes) > 0 && len(open) == 0 && at == len(text) {
		return wellFormed
	}
	return unchecked
}

// loneDigit reads what follows a string's opening quote, if that is one unescaped Radix 63404 digit and the closing quote.
// It returns the size of the two, or else 0.
func loneDigit(rest string) (digit uint16, size int) {
	if len(rest) < 4 {
		return 0, 0
	}
	var r rune
	switch a, b, c := rune(rest[0]), rune(rest[1]), rune(rest[2]); {
	case b == '"' && a < utf8.RuneSelf && a != '"' && a != '\\':
		r, size = a, 2
	case c == '"' && 0xC2 <= a && a < 0xE0 && b&0xC0 == 0x80:
		r, size = a&0x1F<<6|b&0x3F, 3
	case rest[3] == '"' && a&0xF0 == 0xE0 && b&0xC0 == 0x80 && c&0xC0 == 0x80 && (a > 0xE0 || b >= 0xA0):
		r, size = a&0x0F<<12|b&0x3F<<6|c&0x3F, 4 // a surrogate is no digit
	}
	digit, ok := digitValue(r)
	if !ok {
		return 0, 0
	}
	return digit, size
}

// restOfString returns the size of what follows a string's opening quote, up to and including the closing one. It also
// reports whether the string is sure to be valid.
func restOfString(rest string) (size int, valid bool) {
	var seen byte // has the high bit set unless all is ASCII
	for valid = true; size < len(rest) && rest[size] != '"'; size++ {
		c := rest[size]
		seen |= c
		if c == '\\' {
			size++
			valid = valid && size < len(rest) && strings.IndexByte(`"\/bfnrt`, rest[size]) >= 0
		} else if c < ' ' {
			valid = false
		}
	}
	return size + 1, valid && size < len(rest) && (seen < utf8.RuneSelf || utf8.ValidString(rest[:size]))
}

// isJSONNumber reports whether a token is a number by the grammar of RFC 8259.
func isJSONNumber(token string) bool {
	token = strings.TrimPrefix(token, "-")
	rest, ok := cutDigits(token)
	if !ok || token[0] == '0' && len(token)-len(rest) > 1 {
		return false
	}
	if rest != "" && rest[0] == '.' {
		rest, ok = cutDigits(rest[1:])
	}
	if ok && rest != "" && (rest[0] == 'e' || rest[0] == 'E') {
		_, rest = cutSign(rest[1:])
		rest, ok = cutDigits(rest)
	}
	return ok && rest == ""
}

// cutDigits returns a text without its leading decimal digits, and whether it had any.
func cutDigits(text string) (rest string, found bool) {
	i := 0
	for i < len(text) && isDecimalDigit(text[i]) {
		i++
	}
	return text[i:], i > 0
}

func isDecimalDigit(c byte) bool { return '0' <= c && c <= '9' }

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
	result, afterValue := wellFormed, false
	at, size := 0, int32(0) // size counts what the innermost open node holds so far
	for at < len(text) && (len(open) > 0 || len(nodes) == 0) {
		kind := jsontext.Kind(text[at])
		if class := byteClasses[kind]; class == closing && len(open) > 0 {
			closed := &nodes[open[len(open)-1]]
			if kind != ']' || !afterValue && size > 0 {
				result = unchecked
			}
			at, afterValue, open = at+1, true, open[:len(open)-1]
			closed.end, closed.next, closed.size, size = int32(at), int32(len(nodes)), size, closed.size
			continue
		} else if class == comma && afterValue {
			at, afterValue = at+1, false
			continue
		} else if class != inValue {
			if class != space {
				result = unchecked
			}
			at++
			continue
		}
		if afterValue {
			result = unchecked
		}
		nodes = append(nodes, node{}) // and filled in place, since copying one in stalls the processor
		n := &nodes[len(nodes)-1]
		n.kind, n.start, n.next = kind, int32(at), int32(len(nodes))
		size++
		if kind == '[' || kind == '{' {
			if len(open) == maxNesting {
				t.brokenAt = at
				return tooDeep
			}
			if kind == '{' {
				result = unchecked
			}
			open = append(open, int32(len(nodes)-1))
			at, afterValue, n.size, size = at+1, false, size, 0 // until it is closed, it keeps the count of the node that holds it
			continue
		}
		length, valid := n.readScalar(text[at:])
		if !valid {
			result = unchecked
		}
		at, afterValue = at+length, true
		n.end = int32(at)
		if at < len(text) && text[at] == ',' && len(open) > 0 { // saves a round
			at, afterValue = at+1, false
		}
	}
	t.nodes, t.open = nodes, open
	if len(nodes) == 0 || len(open) > 0 || at != len(text) {
		return unchecked
	}
	return result
}

// The classes of bytes outside strings.
const (
	inValue = iota
	space
	comma
	colon
	closing
)

var byteClasses = [256]uint8{' ': space, '\t': space, '\r': space, '\n': space, ',': comma, ':': colon, ']': closing, '}': closing}

// readScalar reads the string, number or literal that a text begins with. It returns the size of that, and whether it is sure to be valid.
func (n *node) readScalar(text string) (size int, valid bool) {
	if n.kind == '"' {
		n.digit, size = loneDigit(text[1:])
		if size > 0 {
			n.isDigit = true
			return 1 + size, true
		}
		size, valid = restOfString(text[1:])
		return 1 + size, valid
	}
	for size < len(text) && isDecimalDigit(text[size]) {
		size++
	}
	digits := size
	size = max(size, 1)
	for size < len(text) && text[size] > ' ' && text[size] != ',' && text[size] != ']' && text[size] != '}' {
		size++
	}
	token := text[:size]
	if n.kind > '9' {
		return size, token == "true" || token == "false" || token == "null"
	}
	n.kind = '0'
	return size, size == digits && token[0] != '0' || isJSONNumber(token)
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

package a2a

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

// pythonJSON writes a value as Python's json.dumps does with sorted keys and no spaces, which is what
// a2a-python verifies a card's signature over. Unlike RFC 8785, it escapes all that is not ASCII, sorts
// by code point, and tells 1.0 from 1. It is given the way in which its reader holds numbers.
func pythonJSON(value any, number func(json.Number) string) []byte {
	return appendPython(nil, value, number)
}

func appendPython(out []byte, value any, number func(json.Number) string) []byte {
	switch value := value.(type) {
	case map[string]any:
		out = append(out, '{')
		for i, name := range slices.Sorted(maps.Keys(value)) {
			if i > 0 {
				out = append(out, ',')
			}
			out = append(appendPythonString(out, name), ':')
			out = appendPython(out, value[name], number)
		}
		return append(out, '}')
	case []any:
		out = append(out, '[')
		for i, item := range value {
			if i > 0 {
				out = append(out, ',')
			}
			out = appendPython(out, item, number)
		}
		return append(out, ']')
	case string:
		return appendPythonString(out, value)
	case json.Number:
		return append(out, number(value)...)
	case bool:
		return strconv.AppendBool(out, value)
	}
	return append(out, "null"...)
}

func appendPythonString(out []byte, text string) []byte {
	const escaped, letters = "\"\\\b\f\n\r\t", `"\bfnrt`
	out = append(out, '"')
	for _, unit := range utf16.Encode([]rune(text)) {
		switch i := strings.IndexRune(escaped, rune(unit)); {
		case i >= 0:
			out = append(out, '\\', letters[i])
		case unit < ' ' || unit > '~':
			out = fmt.Appendf(out, `\u%04x`, unit)
		default:
			out = append(out, byte(unit))
		}
	}
	return append(out, '"')
}

// pythonNumber writes a number that json.loads has read, which keeps an integer whole.
func pythonNumber(n json.Number) string {
	switch {
	case n == "-0":
		return "0"
	case strings.ContainsAny(string(n), ".eE"):
		return pythonFloat(n)
	}
	return string(n)
}

// pythonFloat writes the double that is nearest to a number, as Python's repr does.
func pythonFloat(n json.Number) string {
	if n == "-0" { // which json.loads has read as an integer
		return "0.0"
	}
	f, _ := n.Float64() // one that is out of range has no form that verifies
	if size := math.Abs(f); size >= 1e16 || size > 0 && size < 1e-4 {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

package uai

import (
	"encoding/base64"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// A Scalar is a value with its type. For a type from an ontology, build the
// scalar of its base and set Type.
type Scalar struct {
	Type ID
	Value
}

// A Value is a raw JSON value. A number is kept as it was written, so none is
// rounded. Each accessor reports false if the value is not of its form.
type Value struct {
	text   string // a string's content, or else the JSON itself
	quoted bool
}

// Int returns an integer scalar.
func Int(n int64) Scalar { return Scalar{TypeInteger, Value{text: strconv.FormatInt(n, 10)}} }

// BigInt returns an integer scalar of any size.
func BigInt(n *big.Int) Scalar { return Scalar{TypeInteger, Value{text: n.String()}} }

// Decimal returns a decimal scalar. NaN and the infinities do not encode.
func Decimal(f float64) Scalar {
	return Scalar{TypeDecimal, Value{text: strconv.FormatFloat(f, 'g', -1, 64)}}
}

// Bool returns a boolean scalar.
func Bool(b bool) Scalar { return Scalar{TypeBoolean, Value{text: strconv.FormatBool(b)}} }

// Text returns a text scalar. Text that is not UTF-8 does not encode.
func Text(s string) Scalar { return Scalar{TypeText, Value{s, true}} }

// Bytes returns a bytes scalar.
func Bytes(b []byte) Scalar {
	return Scalar{TypeBytes, Value{base64.StdEncoding.EncodeToString(b), true}}
}

// Timestamp returns a timestamp scalar.
func Timestamp(t time.Time) Scalar {
	return Scalar{TypeTimestamp, Value{t.Format(time.RFC3339Nano), true}}
}

// JSON returns the value as JSON text.
func (v Value) JSON() string {
	if !v.quoted {
		return v.text
	}
	quoted, _ := jsontext.AppendQuote(nil, v.text) // Encode reports text that is not UTF-8
	return string(quoted)
}

// Int returns an integer that fits 64 bits.
func (v Value) Int() (int64, bool) {
	n, err := strconv.ParseInt(v.text, 10, 64)
	return n, err == nil && !v.quoted
}

// BigInt returns an integer of any size.
func (v Value) BigInt() (*big.Int, bool) {
	if !v.isInteger() {
		return nil, false
	}
	return new(big.Int).SetString(v.text, 10)
}

// Float returns the float64 nearest to a number.
func (v Value) Float() (float64, bool) {
	if !v.isNumber() {
		return 0, false
	}
	f, err := parseFloat(v.text)
	return f, err == nil
}

// Bool returns a boolean.
func (v Value) Bool() (value, ok bool) {
	return v.text == "true", !v.quoted && (v.text == "true" || v.text == "false")
}

// Text returns a string.
func (v Value) Text() (string, bool) { return v.text, v.quoted }

// Bytes returns what a string holds in padded base64.
func (v Value) Bytes() ([]byte, bool) {
	// The decoder skips line breaks, which RFC 4648 does not allow.
	if !v.quoted || strings.ContainsAny(v.text, "\r\n") {
		return nil, false
	}
	b, err := base64.StdEncoding.Strict().DecodeString(v.text)
	return b, err == nil
}

// Time returns an RFC 3339 timestamp. A leap second reads as the second after.
func (v Value) Time() (time.Time, bool) {
	if !v.quoted {
		return time.Time{}, false
	}
	return parseTimestamp(v.text)
}

func (v Value) isNumber() bool {
	return !v.quoted && v.text != "" && (v.text[0] == '-' || isDecimalDigit(v.text[0]))
}

func (v Value) isInteger() bool {
	for _, c := range []byte(v.text) {
		if c == '.' || c == 'e' || c == 'E' {
			return false
		}
	}
	return v.isNumber()
}

// fits reports whether the value is of a built-in type, and how to write one.
func (v Value) fits(base ID) (ok bool, form string) {
	switch base {
	case TypeInteger:
		return v.isInteger(), "an integer as a JSON number with no fraction or exponent"
	case TypeDecimal:
		return v.isNumber(), "a decimal as a JSON number"
	case TypeBoolean:
		_, ok = v.Bool()
		return ok, "a boolean as true or false"
	case TypeText:
		return v.quoted, "text as a JSON string"
	case TypeBytes:
		_, ok = v.Bytes()
		return ok, "bytes as a string of padded base64"
	case TypeTimestamp:
		_, ok = v.Time()
		return ok, `a timestamp in RFC 3339, such as "2026-01-31T09:30:00Z"`
	default:
		return false, "a list as an array of objects"
	}
}

// parseTimestamp follows RFC 3339 where time.Parse departs from it: that takes
// a one-digit hour, a comma and an offset of 24 hours or 60 minutes, and
// refuses lower-case letters and leap seconds.
func parseTimestamp(s string) (time.Time, bool) {
	const seconds = len("2006-01-02T15:04:")
	s = strings.ToUpper(s)
	if len(s) < seconds+3 || s[seconds-4] != ':' || s[seconds+2] == ',' {
		return time.Time{}, false
	}
	if offset := s[len(s)-5:]; s[len(s)-1] != 'Z' && (offset[:2] > "23" || offset[3:] > "59") {
		return time.Time{}, false
	}
	if s[seconds:seconds+2] == "60" {
		t, err := time.Parse(time.RFC3339, s[:seconds]+"59"+s[seconds+2:])
		return t.Add(time.Second), err == nil && t.UTC().Hour() == 23 && t.UTC().Minute() == 59
	}
	t, err := time.Parse(time.RFC3339, s)
	return t, err == nil
}

// pastNanoseconds returns the digits of a valid timestamp's fraction that a
// time.Time drops, in a form that orders as text.
func pastNanoseconds(timestamp string) string {
	_, rest, _ := strings.Cut(timestamp, ".")
	fraction := rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789"))]
	return strings.TrimRight(fraction[min(len(fraction), 9):], "0")
}

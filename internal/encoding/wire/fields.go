package wire

import (
	"errors"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// The generated code allocates for every field of a hop record, at each end of every
// delivery, which was a fifth of a small message's cost. So what every delivery has is
// written and read field by field, and all else is left to that code.

var errCut = errors.New("it is not protobuf")

// A field is one field of an encoded protobuf message.
type field struct {
	tag     uint64 // its number and type
	number  uint64 // the value, if it is a varint
	content []byte // the value, if it is bytes, a string or a message
	whole   []byte
}

// These are protobuf's wire types. The tag of the field with the number n is n<<3 | its wire type.
const (
	varint   = uint64(protowire.VarintType)
	delimits = uint64(protowire.BytesType)
)

// fieldsOf yields a message's fields, and sets err if they end in anything else.
func fieldsOf(encoded []byte, err *error) iter.Seq[field] {
	return func(yield func(field) bool) {
		for rest := encoded; len(rest) > 0; {
			var f field
			if ok := f.read(rest); !ok {
				*err = errCut
				return
			}
			rest = rest[len(f.whole):]
			if !yield(f) {
				return
			}
		}
	}
}

// read fills in the field that encoded begins with, and reports false if there is none.
func (f *field) read(encoded []byte) bool {
	if len(encoded) >= 2 && encoded[0]|encoded[1] < 0x80 && encoded[0]>>3 != 0 { // the usual case: a tag and a size of one byte each
		f.tag = uint64(encoded[0])
		if end := 2 + int(encoded[1]); f.tag&7 == delimits && end <= len(encoded) {
			f.content, f.whole = encoded[2:end], encoded[:end]
			return true
		}
	}
	var head, size int
	f.tag, head = protowire.ConsumeVarint(encoded)
	switch {
	case head < 0 || f.tag>>3 == 0 || f.tag>>3 > uint64(protowire.MaxValidNumber):
		return false
	case f.tag&7 == varint:
		f.number, size = protowire.ConsumeVarint(encoded[head:])
	case f.tag&7 == delimits:
		f.content, size = protowire.ConsumeBytes(encoded[head:])
	default:
		size = protowire.ConsumeFieldValue(protowire.Number(f.tag>>3), protowire.Type(f.tag&7), encoded[head:])
	}
	f.whole = encoded[:head+max(size, 0)]
	return size >= 0
}

// appendNumber and appendContent leave out what is zero or empty, as proto3 does.
func appendNumber(b []byte, number, value uint64) []byte {
	if value == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendVarint(b, number<<3|varint), value)
}

func appendContent[T string | []byte](b []byte, number uint64, content T) []byte {
	if len(content) == 0 {
		return b
	}
	return append(appendHead(b, number, len(content)), content...)
}

// contentSize returns what appendContent adds for content of a size, in a field whose number is below 16.
func contentSize(size int) int { return 1 + protowire.SizeBytes(size) }

func appendHead(b []byte, number uint64, size int) []byte {
	return protowire.AppendVarint(protowire.AppendVarint(b, number<<3|delimits), uint64(size))
}

package jetstream

import (
	"encoding/binary"
	"errors"
	"time"
)

var errDamaged = errors.New("a stored record is damaged")

// A record is the value of one subject. Its code method names its fields in order, for
// both writing and reading.
type record interface{ code(*coder) }

// recordOf is a record that is a pointer to a T.
type recordOf[T any] interface {
	*T
	record
}

// A coder writes or reads fields. A number is a varint, a time is nanoseconds since 1970
// or 0 for none, and bytes and lists follow their length.
type coder struct {
	b       []byte
	reading bool
	err     error
}

// encode starts with a byte of its own, since an empty message is a deletion.
func encode(r record) []byte {
	c := coder{b: []byte{1}}
	r.code(&c)
	return c.b
}

// decode returns nil for a deletion. The record shares the bytes.
func decode[T any, P recordOf[T]](b []byte) (P, error) {
	if len(b) == 0 {
		return nil, nil
	}
	r, c := P(new(T)), coder{b: b[1:], reading: true}
	if r.code(&c); c.err != nil || len(c.b) > 0 {
		return nil, errDamaged
	}
	return r, nil
}

func number[T ~int | ~int64 | ~uint64 | ~uint8](c *coder, n *T) {
	if !c.reading {
		c.b = binary.AppendUvarint(c.b, uint64(*n))
	} else if read, size := binary.Uvarint(c.b); size > 0 {
		*n, c.b = T(read), c.b[size:]
	} else {
		c.err = errDamaged
	}
}

// length codes that of something whose parts take at least a byte each.
func (c *coder) length(n int) int {
	if number(c, &n); c.reading && (n < 0 || n > len(c.b) || c.err != nil) {
		c.err = errDamaged
		return 0
	}
	return n
}

func (c *coder) bytes(b *[]byte) {
	if n := c.length(len(*b)); !c.reading {
		c.b = append(c.b, *b...)
	} else if n > 0 {
		*b, c.b = c.b[:n:n], c.b[n:]
	}
}

func (c *coder) text(s *string) {
	b := []byte(*s)
	if c.bytes(&b); c.reading {
		*s = string(b)
	}
}

func (c *coder) flag(f *bool) {
	var n uint8
	if *f {
		n = 1
	}
	if number(c, &n); c.reading {
		*f = n == 1
	}
}

func (c *coder) time(t *time.Time) {
	n := nanos(*t)
	if number(c, &n); c.reading {
		*t = moment(n)
	}
}

func list[S ~[]T, T any](c *coder, items *S, code func(*T, *coder)) {
	if n := c.length(len(*items)); c.reading {
		*items = make(S, n)
	}
	for i := range *items {
		code(&(*items)[i], c)
	}
}

func nanos(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return int64(t.Sub(time.Unix(0, 0))) // which stops at 2262, where UnixNano would wrap
}

func moment(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}

package main

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/uaigateway/uai-gateway/uai"
)

const ontology = `name: bench
version: 1
concepts: [{id: 1300, label: flight}]
relations: [{id: 510, label: wants-seats}]
contexts: [{id: 7100, label: trip}]
`

const (
	flight     uai.ID = 1300
	wantsSeats uai.ID = 510
	trip       uai.ID = 7100

	smallSize = 185

	// A message's number is added to this, so that all have one width.
	numberBase  = 1_000_000_000
	numberWidth = 10
)

// A series is valid UAI-1 messages that differ only in their number. Each may come with a part.
type series struct {
	head, tail []byte
	partSize   int
	random     []byte // from which the parts are cut
}

// partCycle is how many bytes of parts a series has before one overlaps another. A store would have
// to compress across that many to gain anything.
const partCycle = 32 << 20

// newSeries fills its messages with claims, to within one of the size. They are the
// costliest bytes to validate, and their numbers are random.
func (b *bench) newSeries(from, to uai.ID, l load) series {
	claim := func(n int64) uai.Claim { return uai.Fact(flight, wantsSeats, uai.Int(n), trip) }
	m := uai.NewMessage(from, to, uai.ActRequest, claim(numberBase))
	m.Provenance.Time = m.Provenance.Time.Truncate(time.Second)
	one, err := m.Encode()
	b.check(err)
	m.Claims = append(m.Claims, claim(numberBase))
	two, err := m.Encode()
	b.check(err)
	each := len(two) - len(one)
	m.Claims[1] = claim(2)
	for range (l.size - len(two) + each/2) / each {
		m.Claims = append(m.Claims, claim(numberBase+rand.Int64N(8*numberBase))) //nolint:gosec // not a secret
	}
	encoded, err := m.Encode()
	b.check(err)
	head, tail, found := bytes.Cut(encoded, []byte(strconv.Itoa(numberBase)))
	if !found {
		b.check(errors.New("an encoded message does not show its number"))
	}
	s := series{head: head, tail: tail, partSize: l.partSize}
	if l.partSize > 0 {
		s.random = randomFile(int(from), partCycle+l.partSize)
	}
	return s
}

// size is that of a message with its part.
func (s series) size() int { return len(s.head) + numberWidth + len(s.tail) + s.partSize }

// message returns the nth message, followed by its part.
func (s series) message(n int) []byte {
	m := append(make([]byte, 0, s.size()), s.head...)
	m = append(strconv.AppendInt(m, int64(numberBase+n), 10), s.tail...)
	return append(m, s.part(n)...)
}

// part shifts by a byte in each cycle, so that the same part does not come again soon.
func (s series) part(n int) []byte {
	if s.partSize == 0 {
		return nil
	}
	perCycle := partCycle / s.partSize
	return s.random[n%perCycle*s.partSize+n/perCycle%s.partSize:][:s.partSize]
}

// number reports false unless every other byte is as it was sent.
func (s series) number(m, part []byte) (int, bool) {
	if len(m) != s.size()-s.partSize || !bytes.HasPrefix(m, s.head) || !bytes.HasSuffix(m, s.tail) {
		return 0, false
	}
	n, err := strconv.Atoi(string(m[len(s.head):][:numberWidth]))
	n -= numberBase
	return n, err == nil && n >= 0 && bytes.Equal(part, s.part(n))
}

package uai

import (
	"crypto/rand"
	"fmt"
	"math/big"
	"strconv"
)

// The most digits that an ID and a trace ID have in a message.
const (
	idDigits    = 4
	traceDigits = 9
)

// MaxID is the largest ID that a message can hold.
const MaxID ID = Radix*Radix*Radix*Radix - 1

// An ID is a number that a registry gives a meaning to. It prints in decimal;
// [ID.Digits] gives its form in a message.
type ID uint64

// ParseID reads an ID of at most four Radix 63404 digits.
func ParseID(text string) (ID, error) {
	var room [idDigits]uint16
	digits, err := readDigits(room[:], text)
	return ID(joinWord(digits)), err
}

// Digits returns the ID in Radix 63404.
func (id ID) Digits() string {
	var digits [idDigits + 1]uint16
	splitWord(digits[:], uint64(id))
	return formatDigits(digits[:])
}

// Reserved reports whether the ID is one of the gateway's own, 20000 to 20999,
// which every agent is taken to understand.
func (id ID) Reserved() bool { return firstReserved <= id && id <= lastReserved }

// DecimalID reads an ID as people write it in settings and on command lines.
// A leading zero does not make it octal.
func DecimalID(text string) (ID, error) {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil || ID(n) > MaxID {
		return 0, fmt.Errorf("%.40q is not an ID: write a whole number from 0 to %d, in digits alone", text, MaxID)
	}
	return ID(n), nil
}

// A TraceID ties together the messages of one exchange. Senders mint it, and
// it needs no registry entry. Values compare with ==.
type TraceID struct{ digits [traceDigits]uint16 }

// NewTraceID returns a random trace ID of 128 bits.
func NewTraceID() TraceID {
	var random [16]byte
	rand.Read(random[:])
	var t TraceID
	splitNumber(t.digits[:], new(big.Int).SetBytes(random[:]))
	return t
}

// ParseTraceID reads a trace ID of at most nine Radix 63404 digits.
func ParseTraceID(text string) (TraceID, error) {
	var room [traceDigits]uint16
	digits, err := readDigits(room[:], text)
	var t TraceID
	copy(t.digits[traceDigits-len(digits):], digits)
	return t, err
}

// Digits returns the trace ID in Radix 63404.
func (t TraceID) Digits() string { return formatDigits(t.digits[:]) }

// String returns the trace ID in decimal.
func (t TraceID) String() string { return joinDigits(t.digits[:]).String() }

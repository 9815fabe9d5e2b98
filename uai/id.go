package uai

import (
	"crypto/rand"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"unicode/utf8"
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

// Radix is the number of digits: the characters of the Basic Multilingual
// Plane that are not white space, controls or surrogates.
const Radix = 63404

// digitRuns holds the digits in order. It is spelled out because the alphabet
// must not move with the Unicode version of the toolchain.
var digitRuns = [...]struct{ first, last rune }{
	{0x0021, 0x007E},
	{0x00A1, 0x167F},
	{0x1681, 0x1FFF},
	{0x200B, 0x2027},
	{0x202A, 0x202E},
	{0x2030, 0x205E},
	{0x2060, 0x2FFF},
	{0x3001, 0xD7FF},
	{0xE000, 0xFFFF},
}

var (
	errNoDigits = errors.New("the empty string is no number")
	errNotUTF8  = errors.New("the text is not UTF-8")
	errTooWide  = errors.New("too many digits")
)

// digitPages has, for each 256 code points that are all digits, the value of the first. It has 0 for the others.
var digitPages = func() (pages [256]uint16) {
	for page := range rune(len(pages)) {
		first, isFirst := searchDigit(page << 8)
		last, isLast := searchDigit(page<<8 | 0xFF)
		if isFirst && isLast && last-first == 0xFF {
			pages[page] = first
		}
	}
	return pages
}()

func digitValue(r rune) (uint16, bool) {
	if page := uint(r) >> 8; page < 256 && digitPages[page] != 0 {
		return digitPages[page] + uint16(r&0xFF), true
	}
	return searchDigit(r)
}

func searchDigit(r rune) (uint16, bool) {
	var before rune
	for i := range digitRuns {
		run := &digitRuns[i]
		if r <= run.last {
			return uint16(before + r - run.first), r >= run.first
		}
		before += run.last - run.first + 1
	}
	return 0, false
}

func digitRune(value uint16) rune {
	rest := rune(value)
	for _, run := range digitRuns {
		if rest <= run.last-run.first {
			return run.first + rest
		}
		rest -= run.last - run.first + 1
	}
	panic("uai: digit out of range")
}

// readDigits decodes text into dst, most significant digit first, and returns
// the part of dst that it filled.
func readDigits(dst []uint16, text string) ([]uint16, error) {
	if text == "" {
		return nil, errNoDigits
	}
	n := 0
	for ; text != ""; n++ {
		r, size := utf8.DecodeRuneInString(text)
		// U+FFFD is a digit, so only its width tells it from a broken byte.
		if r == utf8.RuneError && size == 1 {
			return nil, errNotUTF8
		}
		value, ok := digitValue(r)
		if !ok {
			return nil, fmt.Errorf("%U is not a Radix 63404 digit", r)
		}
		if n == len(dst) {
			return nil, errTooWide
		}
		dst[n], text = value, text[size:]
	}
	return dst[:n], nil
}

// formatDigits writes digits without their leading zeros.
func formatDigits(digits []uint16) string {
	for len(digits) > 1 && digits[0] == 0 {
		digits = digits[1:]
	}
	text := make([]byte, 0, 32)
	for _, d := range digits {
		text = utf8.AppendRune(text, digitRune(d))
	}
	return string(text)
}

// EncodeNumber writes an integer of any size in Radix 63404. It fails if n is
// negative.
func EncodeNumber(n *big.Int) (string, error) {
	if n.Sign() < 0 {
		return "", errors.New("a negative number has no Radix 63404 form")
	}
	digits := make([]uint16, n.BitLen()/15+1)
	splitNumber(digits, n)
	return formatDigits(digits), nil
}

// DecodeNumber reads an integer of any size from Radix 63404. Nothing is
// trimmed, folded or normalized.
func DecodeNumber(text string) (*big.Int, error) {
	digits, err := readDigits(make([]uint16, len(text)), text)
	if err != nil {
		return nil, err
	}
	return joinDigits(digits), nil
}

// splitNumber fills digits with n, which must fit. It and joinDigits work by
// halves, since digit by digit is quadratic.
func splitNumber(digits []uint16, n *big.Int) {
	if len(digits) <= idDigits {
		splitWord(digits, n.Uint64())
		return
	}
	half := len(digits) / 2
	high, low := new(big.Int).QuoRem(n, radixPower(len(digits)-half), new(big.Int))
	splitNumber(digits[:half], high)
	splitNumber(digits[half:], low)
}

func joinDigits(digits []uint16) *big.Int {
	if len(digits) <= idDigits {
		return new(big.Int).SetUint64(joinWord(digits))
	}
	half := len(digits) / 2
	n := joinDigits(digits[:half])
	n.Mul(n, radixPower(len(digits)-half))
	return n.Add(n, joinDigits(digits[half:]))
}

func splitWord(digits []uint16, n uint64) {
	for i := range slices.Backward(digits) {
		digits[i], n = uint16(n%Radix), n/Radix
	}
}

func joinWord(digits []uint16) uint64 {
	var n uint64
	for _, d := range digits {
		n = n*Radix + uint64(d)
	}
	return n
}

func radixPower(exponent int) *big.Int {
	return new(big.Int).Exp(big.NewInt(Radix), big.NewInt(int64(exponent)), nil)
}

package uai

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// A decimal is a JSON number, exactly: sign × 0.digits × 10^(exponent + shift).
// Nothing here expands an exponent or multiplies out digits, so all work is
// linear in the text.
type decimal struct {
	sign     int64  // -1, 0 or 1
	digits   string // without zeros at either end
	exponent exponent
	shift    int64
}

// An exponent is an integer of any length.
type exponent struct {
	sign   int64
	digits string
}

func cutSign(number string) (sign int64, rest string) {
	if rest, negative := strings.CutPrefix(number, "-"); negative {
		return -1, rest
	}
	return 1, strings.TrimPrefix(number, "+")
}

func parseDecimal(number string) (d decimal) {
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		d.exponent.sign, d.exponent.digits = cutSign(number[i+1:])
		number = number[:i]
	}
	d.sign, number = cutSign(number)
	whole, fraction, _ := strings.Cut(number, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	d.shift = int64(len(digits) - len(fraction))
	d.digits = strings.TrimRight(digits, "0")
	if d.digits == "" {
		return decimal{}
	}
	return d
}

// minus returns e - other. If that is huge, it returns a number of the same sign that is larger than any decimal's
// shift.
func (e exponent) minus(other exponent) (difference int64) {
	digit := func(e exponent, place int) int64 {
		if place > len(e.digits) {
			return 0
		}
		return e.sign * int64(e.digits[len(e.digits)-place]-'0')
	}
	const far = 1 << 40 // from here on each further digit only widens it
	for place := max(len(e.digits), len(other.digits)); place > 0 && -far < difference && difference < far; place-- {
		difference = 10*difference + digit(e, place) - digit(other, place)
	}
	return difference
}

// compareNumbers orders two JSON numbers by their exact values.
func compareNumbers(a, b string) int {
	x, y := parseDecimal(a), parseDecimal(b)
	size := cmp.Or(cmp.Compare(x.exponent.minus(y.exponent), y.shift-x.shift), strings.Compare(x.digits, y.digits))
	return cmp.Or(cmp.Compare(x.sign, y.sign), int(x.sign)*size)
}

// parseFloat reads a JSON number. strconv.ParseFloat drops the last digits of a
// huge exponent, which matters when the number is long enough to make up for it.
func parseFloat(number string) (float64, error) {
	if len(number) <= 100 {
		return strconv.ParseFloat(number, 64)
	}
	d := parseDecimal(number)
	f, err := strconv.ParseFloat(fmt.Sprintf("0.%s0e%d", d.digits, d.exponent.minus(exponent{})+d.shift), 64)
	return float64(d.sign) * f, err
}

// parseConfidence reads a JSON number and reports whether it lies from 0 to 1,
// exactly: a number just outside may round to either end.
func parseConfidence(number string) (float64, bool) {
	if len(number) == 1 {
		return float64(number[0] - '0'), number[0] <= '1'
	}
	f, _ := parseFloat(number) // an overflow is infinite, so out of range
	if f != 0 && f != 1 {
		return f, 0 <= f && f <= 1
	}
	return max(f, 0), compareNumbers(number, "0") >= 0 && compareNumbers(number, "1") <= 0
}

package uai

import (
	"fmt"
	"strconv"
	"strings"
)

// A decimal is a JSON number, exactly: sign 0.digits times ten to the exponent.
type decimal struct {
	sign     string // "-" or empty
	digits   string // without zeros at either end, so empty for zero
	exponent int64
}

func parseDecimal(number string) (d decimal) {
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		d.exponent, _ = strconv.ParseInt(number[i+1:], 10, 48) // a wider one is as good as the widest
		number = number[:i]
	}
	if number[0] == '-' {
		d.sign, number = "-", number[1:]
	}
	whole, fraction, _ := strings.Cut(number, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	d.exponent += int64(len(digits) - len(fraction))
	d.digits = strings.TrimRight(digits, "0")
	return d
}

// parseFloat reads a JSON number. strconv.ParseFloat drops the last digits of a
// huge exponent, which matters when the number is long enough to make up for it.
func parseFloat(number string) (float64, error) {
	if len(number) > 100 {
		d := parseDecimal(number)
		number = fmt.Sprintf("%s0.%s0e%d", d.sign, d.digits, d.exponent)
	}
	return strconv.ParseFloat(number, 64)
}

// parseConfidence reads a JSON number and reports whether it lies from 0 to 1,
// exactly: a number just outside may round to either end.
func parseConfidence(number string) (float64, bool) {
	f, _ := parseFloat(number) // an overflow is infinite, so out of range
	if f != 0 && f != 1 {
		return f, 0 < f && f < 1
	}
	d := parseDecimal(number)
	return max(f, 0), d.digits == "" || d.sign == "" && (d.exponent < 1 || d.digits == "1")
}

package auth

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// Lengths in hexadecimal digits.
const (
	shortestRandomSerial = 16 // a CA that draws its serials at random uses 64 bits or more
	longestSerial        = 40 // by RFC 5280
	caIDLength           = 16
	fingerprintLength    = 2 * sha256.Size
)

// A Serial names a certificate by its serial number. That is unique only among the
// certificates of one CA, so a Serial may also name the CA.
type Serial struct {
	Number string // upper-case hexadecimal in whole bytes, as openssl prints it
	CA     string // from [CAID], or empty for any CA
}

// String returns NUMBER or NUMBER@CA, which [ParseSerial] reads.
func (s Serial) String() string {
	if s.CA == "" {
		return s.Number
	}
	return s.Number + "@" + s.CA
}

// NeedsCA reports whether the number is not of the usual random kind, so that another CA
// may well have given it out too.
func (s Serial) NeedsCA() bool {
	return len(s.Number) < shortestRandomSerial || len(s.Number) > longestSerial
}

// SerialOf returns the serial of a chain's first certificate. It names the CA only if
// the number needs that. The chain must be a verified one.
func SerialOf(chain []*x509.Certificate) Serial {
	serial := Serial{Number: SerialNumber(chain[0])}
	if serial.NeedsCA() {
		serial.CA = CAID(IssuerIn(chain))
	}
	return serial
}

// SerialNumber returns a certificate's number, in the form of [Serial.Number].
func SerialNumber(cert *x509.Certificate) string {
	return wholeBytes(hex.EncodeToString(cert.SerialNumber.Bytes()))
}

// IssuerIn returns the CA that signed the first certificate of a verified chain. A chain of
// one is a certificate that is trusted as its own CA.
func IssuerIn(chain []*x509.Certificate) *x509.Certificate { return chain[min(1, len(chain)-1)] }

// KeyHash returns the SHA-256 hash of a certificate's public key, in hexadecimal.
func KeyHash(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:])
}

// CAID returns what names a CA in a [Serial]: the start of its [KeyHash].
func CAID(ca *x509.Certificate) string { return KeyHash(ca)[:caIDLength] }

var (
	// serialLabel matches what tools print before a serial.
	serialLabel = regexp.MustCompile(`(?i)^serial( ?number)?\s*[=:]?\s*`)

	// decimalAndHex matches how "openssl x509 -text" prints a small serial, as in "4096 (0x1000)".
	decimalAndHex = regexp.MustCompile(`^\d+ \((0x[[:xdigit:]]+)\)$`)

	caID = regexp.MustCompile(fmt.Sprintf(`^[[:xdigit:]]{%d}$`, caIDLength))
)

// ParseSerial reads a serial as it is copied from the audit log, from openssl or from a
// browser. The number is always hexadecimal. It may have "serial=" or "0x" before it,
// leading zeros, and colons, hyphens or spaces between its bytes. The error is a clause
// that says why the text is no serial.
func ParseSerial(text string) (Serial, error) {
	text = strings.TrimFunc(text, func(r rune) bool { // Windows copies an invisible mark along
		return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || r == '"'
	})
	number, ca, hasCA := strings.Cut(serialLabel.ReplaceAllString(text, ""), "@")
	number = strings.TrimPrefix(strings.ToLower(decimalAndHex.ReplaceAllString(number, "$1")), "0x")
	groups := strings.FieldsFunc(number, func(r rune) bool { return r == ':' || r == '-' || unicode.IsSpace(r) })
	digits := strings.Join(groups, "")
	if digits == "" {
		return Serial{}, errors.New("it has no digits")
	}
	for _, r := range digits {
		if !unicode.Is(unicode.ASCII_Hex_Digit, r) {
			return Serial{}, fmt.Errorf("%q is not a hexadecimal digit", r)
		}
	}
	for _, group := range groups[1:] {
		if len(group)%2 != 0 {
			return Serial{}, fmt.Errorf("a digit is missing or too many in %.50q, since each byte has two", group)
		}
	}
	serial := Serial{Number: wholeBytes(digits), CA: strings.ToLower(ca)}
	switch {
	case hasCA && !caID.MatchString(ca):
		return Serial{}, fmt.Errorf("a CA after the @ has %d hexadecimal digits, as in the audit log", caIDLength)
	case hasCA || len(serial.Number) <= longestSerial:
		return serial, nil
	case len(digits) == fingerprintLength:
		return Serial{}, errors.New("it has the length of a SHA-256 fingerprint")
	case strings.Trim(digits, "0123456789") == "":
		return Serial{}, errors.New("it seems to be decimal, and a serial is read as hexadecimal")
	}
	return Serial{}, fmt.Errorf("it has %d digits, and a serial at most %d", len(digits), longestSerial)
}

// wholeBytes returns hexadecimal digits in the form of [Serial.Number].
func wholeBytes(digits string) string {
	digits = strings.ToUpper(strings.TrimLeft(digits, "0"))
	switch {
	case digits == "":
		return "00"
	case len(digits)%2 != 0:
		return "0" + digits
	}
	return digits
}

package auth_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/uaigateway/uai-gateway/auth"
)

func TestASerialIsReadAsPeopleCopyIt(t *testing.T) {
	for want, forms := range map[string][]string{
		"0A1B2C3D4E5F6071": {
			"0A1B2C3D4E5F6071", "a1b2c3d4e5f6071", "0xA1B2C3D4E5F6071", "0X000a1b2c3d4e5f6071", "serial=0A1B2C3D4E5F6071\r\n",
			"00:0a:1b:2c:3d:4e:5f:60:71", "A:1B:2C:3D:4E:5F:60:71", "0A-1B-2C-3D-4E-5F-60-71", "\u200e0a 1b 2c 3d 4e 5f 60 71",
			"Serial Number:\n    0a:1b:2c:3d:\n    4e:5f:60:71", `"0A1B2C3D4E5F6071"`,
		},
		"1000":                  {"1000", "Serial Number: 4096 (0x1000)"},
		"00":                    {"0", "0x00"},
		"1000@0123456789abcdef": {"10:00@0123456789ABCDEF"},
		strings.Repeat("F", 40): {"00" + strings.Repeat(":ff", 20)},
		strings.Repeat("F", 64) + "@0123456789abcdef": {strings.Repeat("f", 64) + "@0123456789abcdef"},
	} {
		for _, form := range forms {
			serial, err := auth.ParseSerial(form)
			if assert.NoError(t, err, "%q", form) {
				assert.Equal(t, want, serial.String(), "%q", form)
			}
		}
	}
}

func TestWhatIsNoSerialIsRefusedWithItsCause(t *testing.T) {
	for text, cause := range map[string]string{
		"":                       "no digits",
		"serial=":                "no digits",
		"alice":                  `'l' is not a hexadecimal digit`,
		"SHA1 Fingerprint=AB:CD": "not a hexadecimal digit",
		"0a:1b:2:3d":             `missing or too many in "2"`,
		"1000@hub":               "after the @",
		strings.Repeat("ab", 32): "SHA-256 fingerprint",
		strings.Repeat("12", 24): "decimal",
		strings.Repeat("ab", 21): "42 digits",
	} {
		_, err := auth.ParseSerial(text)
		assert.ErrorContains(t, err, cause, "%q", text)
	}
}

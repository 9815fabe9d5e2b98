package bridge

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASecretsFileIsReadOrItsFaultNamed(t *testing.T) {
	file := filepath.Join(t.TempDir(), "secret")
	check := func(read func(string) (string, error), faults map[string]string) {
		for content, fault := range faults {
			require.NoError(t, os.WriteFile(file, []byte(content), 0o600))
			if secret, err := read(file); fault == "" {
				assert.NoError(t, err)
				assert.Equal(t, "s3c=", secret)
			} else if assert.ErrorContains(t, err, fault) {
				assert.NotContains(t, err.Error(), "s3c")
			}
		}
	}
	apiKey := func(file string) (string, error) { return readHeaderValue("X-API-Key", file) }
	for _, read := range []func(string) (string, error){readToken, readClientSecret, apiKey} {
		check(read, map[string]string{
			"\ufeffs3c=\r\n": "", "\xff\xfes\x003\x00c\x00=\x00": "", "\n s3c=\t\n\n": "",
			"": "one line", "s3c\ns3c": "one line", `"s3c"`: "quotes", "s3c\u200b": "only ASCII", strings.Repeat("s3c", 30000): "over",
		})
	}
	check(readToken, map[string]string{"Bearer s3c": "one line", "TOKEN=s3c": "a name", "s3c;": "only ASCII letters"})
	check(apiKey, map[string]string{"x-api-key: s3c": "without the header's name", "X_API_KEY=s3c": "without the header's name"})
}

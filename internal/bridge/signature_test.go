package bridge

import (
	"crypto"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// signedCard returns a card as that version of a2a-python has signed and served it, and options with its key.
func signedCard(t *testing.T, version string) (string, Options) {
	jwks, err := os.ReadFile("testdata/keys.json")
	require.NoError(t, err)
	keys, err := ParseKeys(append([]byte("\ufeff"), jwks...))
	require.NoError(t, err)
	card, err := os.ReadFile("testdata/python-" + version + ".json")
	require.NoError(t, err)
	return string(card), Options{Card: "https://a.example/card", Keys: keys}
}

func TestACardThatPythonHasSignedIsVerified(t *testing.T) {
	for _, version := range []string{"0.3.26", "1.1.0"} {
		card, o := signedCard(t, version)
		assert.Equal(t, "JSONRPC 0.3 https://a.example/rpc", chosen(t, o, "\ufeff"+card), version)
		for signed, changed := range map[string]string{
			"/rpc": "/else", "morgen": "heute", `"streaming": false`: `"streaming": true`, `"off": false`: `"off": true`, `"ey`: `"Ey`,
		} {
			require.Contains(t, card, signed)
			assert.Equal(t, "keys", chosen(t, o, strings.Replace(card, signed, changed, 1)), "%s with %s", version, changed)
		}
	}
}

func TestANumberIsReadAsItWasSigned(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	const signed = `{"limit":100}`
	encode := base64.RawURLEncoding.EncodeToString
	protected := encode([]byte(`{"alg":"EdDSA"}`))
	signature := encode(ed25519.Sign(private, []byte(protected+"."+encode([]byte(signed)))))
	for _, served := range []string{"1e2", "100.000000000000000001"} {
		card := fmt.Appendf(nil, `{"limit": %s, "signatures": [{"protected": %q, "signature": %q}]}`, served, protected, signature)
		assert.Equal(t, []byte(signed), signedPart([]crypto.PublicKey{public}, card), served)
	}
}

func TestWhatIsNotSignedChangesNothing(t *testing.T) {
	card, o := signedCard(t, "1.1.0")
	want, err := o.trustCard([]byte(card))
	require.NoError(t, err)
	require.Len(t, want.offers, 2)
	for served, changed := range map[string]string{
		`"url": "https://a.example/rpc"}`:      `"url": "https://a.example/else"}`,
		`"protocolVersion": "0.3", "security"`: `"protocolVersion": "1.0", "security"`,
		`"name": "Wetter"`:                     `"name": "Wetter", "supported_interfaces": [{"url": "/else", "protocolVersion": "1.0"}], "default_input_modes": ["a/b"]`,
		`"id": "forecast"`:                     `"id": "forecast", "Examples": ["unsigned"]`,
		`"streaming": false`:                   `"streaming": true, "Streaming": true, "streaming": false`,
	} {
		require.Contains(t, card, served)
		got, err := o.trustCard([]byte(strings.Replace(card, served, changed, 1)))
		require.NoError(t, err, changed)
		assert.Equal(t, want, got, changed)
	}
}

package bridge

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
)

func TestACertificateSignsWithAnyKindOfKey(t *testing.T) {
	t.Parallel()
	key := func(key crypto.Signer, err error) crypto.Signer {
		require.NoError(t, err)
		return key
	}
	for algorithm, key := range map[string]crypto.Signer{
		"EdDSA": ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), "RS256": key(rsa.GenerateKey(rand.Reader, 2048)),
		"ES256": key(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), "ES384": key(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)),
		"ES512": key(ecdsa.GenerateKey(elliptic.P521(), rand.Reader)),
	} {
		signed, err := CertificateSigner(func() tls.Certificate {
			return tls.Certificate{PrivateKey: key, Leaf: &x509.Certificate{DNSNames: []string{"bob.example"}}}
		})(CallerClaims{})
		require.NoError(t, err)
		_, err = jwt.Parse(signed, func(*jwt.Token) (any, error) { return key.Public(), nil },
			jwt.WithValidMethods([]string{algorithm}), jwt.WithIssuer("bob.example"))
		require.NoError(t, err, algorithm)
	}
}

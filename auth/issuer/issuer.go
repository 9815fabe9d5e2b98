// Package issuer is the gateway's own OAuth 2.0 authorization server. It has
// one grant, client credentials (RFC 6749, 4.4). It knows a client by its
// certificate and binds the token to it (RFC 8705), and its tokens are JWTs
// (RFC 9068).
package issuer

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"

	"github.com/uaigateway/uai-gateway/auth"
)

// Options describe an issuer.
type Options struct {
	URL      string // where clients reach it, without a trailing slash
	Audience string
	Key      crypto.Signer
	Lifetime time.Duration
}

// An Issuer signs access tokens. It is safe for concurrent use.
type Issuer struct {
	Options
	method jwt.SigningMethod
	jwk    jwkset.JWKMarshal
}

// New returns an issuer, or an error if its key is of no use for tokens.
func New(o Options) (*Issuer, error) {
	method, err := auth.SigningMethod(o.Key.Public())
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalPKIXPublicKey(o.Key.Public())
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(der)
	jwk, err := jwkset.NewJWKFromKey(o.Key.Public(), jwkset.JWKOptions{Metadata: jwkset.JWKMetadataOptions{
		ALG: jwkset.ALG(method.Alg()), KID: base64.RawURLEncoding.EncodeToString(sum[:16]), USE: jwkset.UseSig,
	}})
	if err != nil {
		return nil, err
	}
	return &Issuer{o, method, jwk.Marshal()}, nil
}

// Trust returns what it takes to verify the issuer's tokens.
func (i *Issuer) Trust() auth.Issuer {
	return auth.Issuer{URL: i.URL, Audience: i.Audience, Key: i.Key.Public()}
}

func (i *Issuer) issue(peer auth.Peer, scopes auth.Scopes) (string, error) {
	now := time.Now()
	token := jwt.NewWithClaims(i.method, auth.Claims{
		RegisteredClaims: jwt.RegisteredClaims{
			Issuer:   i.URL,
			Subject:  peer.ClientID,
			Audience: jwt.ClaimStrings{i.Audience},
			IssuedAt: jwt.NewNumericDate(now),
			// The claim has whole seconds. Rounding up keeps expires_in true.
			ExpiresAt: jwt.NewNumericDate(now.Add(i.Lifetime + time.Second - 1)),
			ID:        rand.Text(),
		},
		ClientID:     peer.ClientID,
		Scope:        scopes.String(),
		Confirmation: auth.Confirmation{Thumbprint: peer.Thumbprint},
	})
	token.Header["typ"], token.Header["kid"] = auth.TokenType, i.jwk.KID
	return token.SignedString(i.Key)
}

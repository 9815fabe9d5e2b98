package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"errors"
	"strings"

	"github.com/golang-jwt/jwt/v5"
)

// TokenType is the typ header of a JWT access token (RFC 9068).
const TokenType = "at+jwt"

// MaxTokenSize is the longest token that is read, in bytes.
const MaxTokenSize = 64 << 10

// Claims are the content of an access token (RFC 9068).
type Claims struct {
	jwt.RegisteredClaims
	ClientID     string       `json:"client_id"`
	Scope        string       `json:"scope,omitempty"`
	Confirmation Confirmation `json:"cnf"`
}

// Confirmation binds a token to a certificate (RFC 8705).
type Confirmation struct {
	Thumbprint string `json:"x5t#S256"`
}

// An Issuer is a source of tokens that the gateway trusts.
type Issuer struct {
	URL      string // the iss claim
	Audience string
	Key      crypto.PublicKey
}

// SigningMethod returns the one JWT algorithm that a key is used with.
func SigningMethod(key crypto.PublicKey) (jwt.SigningMethod, error) {
	switch key := key.(type) {
	case *ecdsa.PublicKey:
		switch key.Curve {
		case elliptic.P256():
			return jwt.SigningMethodES256, nil
		case elliptic.P384():
			return jwt.SigningMethodES384, nil
		}
	case *rsa.PublicKey:
		if key.N.BitLen() >= 2048 {
			return jwt.SigningMethodRS256, nil
		}
	case ed25519.PublicKey:
		return jwt.SigningMethodEdDSA, nil
	}
	return nil, errors.New("tokens need a P-256, P-384 or Ed25519 key, or an RSA key of 2,048 bits or more")
}

var errTokenType = errors.New("not an access token")

// verify checks a token's type, signature, issuer, audience and times.
func (i Issuer) verify(token string) (*Claims, error) {
	method, err := SigningMethod(i.Key)
	if err != nil {
		return nil, err
	}
	var claims Claims
	_, err = jwt.ParseWithClaims(token, &claims,
		func(t *jwt.Token) (any, error) {
			typ, _ := t.Header["typ"].(string)
			if strings.TrimPrefix(strings.ToLower(typ), "application/") != TokenType {
				return nil, errTokenType
			}
			return i.Key, nil
		},
		jwt.WithValidMethods([]string{method.Alg()}), jwt.WithStrictDecoding(),
		jwt.WithIssuer(i.URL), jwt.WithAudience(i.Audience), jwt.WithExpirationRequired())
	return &claims, err
}

// whyNot says what is wrong with a token, without quoting any of it.
func whyNot(err error) string {
	switch {
	case errors.Is(err, jwt.ErrTokenMalformed):
		return "it is not a JWT"
	case errors.Is(err, errTokenType):
		return "its type is not " + TokenType
	case errors.Is(err, jwt.ErrTokenInvalidIssuer):
		return "it is from another issuer"
	case errors.Is(err, jwt.ErrTokenInvalidAudience):
		return "it is for another audience"
	case errors.Is(err, jwt.ErrTokenInvalidClaims):
		return "it lacks a required claim or is not valid yet"
	default:
		return "its signature is not the issuer's"
	}
}

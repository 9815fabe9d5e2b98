package client

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/oauth2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readSecret returns the text of a small file, without the space around it.
func readSecret(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), 2*maxTokenSize))
	return strings.TrimSpace(string(data)), err
}

func readTokenFile(file string) (*oauth2.Token, error) {
	token, err := readSecret(file)
	if err != nil {
		return nil, unsettled{err}
	}
	if !wellFormed(token) {
		return nil, unsettled{fmt.Errorf("%s must hold one access token of up to 64 KiB, and nothing else", file)}
	}
	return &oauth2.Token{AccessToken: token, Expiry: claimsOf(token).expiry()}, nil
}

// claims are what a token says of when and where it is of use. Only the gateway
// verifies them.
type claims struct {
	jwt.RegisteredClaims
	Scope        json.RawMessage `json:"scope"`
	Scp          json.RawMessage `json:"scp"`
	Roles        json.RawMessage `json:"roles"`
	Confirmation struct {
		Thumbprint string `json:"x5t#S256"` //nolint:tagliatelle // RFC 8705
	} `json:"cnf"`
}

// claimsOf finds none in a token that is no JWT.
func claimsOf(token string) (c claims) {
	_, _, _ = jwt.NewParser().ParseUnverified(token, &c)
	return c
}

func (c claims) expiry() time.Time {
	if c.ExpiresAt == nil {
		return time.Time{}
	}
	return c.ExpiresAt.Time
}

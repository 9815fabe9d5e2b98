package client

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"golang.org/x/oauth2"
)

// assumedLifetime is that of a token whose issuer gives none. If it ends earlier, it is refused and replaced.
const assumedLifetime = time.Hour

// ServiceTokens are those for another service than a gateway. They come from an outside issuer by
// client credentials, in the way that a [Client] gets its own. They are safe for concurrent use.
type ServiceTokens struct{ tokens tokens }

// A TokenSettingsError is a failure to get a token that waiting cannot mend, such as a wrong secret.
type TokenSettingsError struct{ Err error }

func (e *TokenSettingsError) Error() string { return e.Err.Error() }

func (e *TokenSettingsError) Unwrap() error { return e.Err }

// NewServiceTokens takes settings that have an Issuer or a URL. The issuer is shown the
// certificate, if there is one. Nothing is read or fetched until a token is asked for.
func NewServiceTokens(clientID string, from TokenSettings, certificates []tls.Certificate) *ServiceTokens {
	asker := &Client{profile: Profile{ClientID: clientID, Token: from}} // which never connects to a gateway
	fetch := func(ctx context.Context) (*oauth2.Token, error) {
		token, err := asker.requestToken(ctx, &tls.Config{MinVersion: tls.VersionTLS12, Certificates: certificates})
		switch {
		case err != nil && !asker.worthRetrying(err):
			return nil, &TokenSettingsError{err}
		case err == nil && token.Expiry.IsZero():
			token.Expiry = time.Now().Add(assumedLifetime)
		}
		return token, err
	}
	return &ServiceTokens{tokens: tokens{turn: make(chan struct{}, 1), fetch: fetch}}
}

// Token returns an access token, which it keeps for the first half of its life. refused is one
// that the service has not accepted, or empty. Calls that name the same one share one new token.
// An error is a [*TokenSettingsError], or else may pass by waiting.
func (c *ServiceTokens) Token(ctx context.Context, refused string) (string, error) {
	token, err := c.tokens.get(ctx, nil)
	if err == nil && token.AccessToken == refused {
		token, err = c.tokens.get(ctx, token)
	}
	if lasting, ok := errors.AsType[*TokenSettingsError](err); ok {
		return "", lasting
	} else if err != nil {
		return "", err
	}
	return token.AccessToken, nil
}

package client

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/singleflight"

	"github.com/uaigateway/uai-gateway/uai"
)

// tokenPath is where a gateway's token endpoint lies under its URL.
const tokenPath = "/oauth/token" //nolint:gosec // not a credential

// tokens keeps an access token for the first half of its life. The other half
// is for riding out an issuer that cannot be reached.
type tokens struct {
	fetch func(context.Context) (*oauth2.Token, error)

	turn    chan struct{} // a lock that can be given up on
	current *oauth2.Token
	renewAt time.Time
}

func newTokens(profile Profile, options Options) *tokens {
	t := &tokens{turn: make(chan struct{}, 1)}
	if options.Tokens != nil {
		t.fetch = interruptible(options.Tokens)
		return t
	}
	https := &http.Client{
		// Tokens are minutes apart, so a kept connection would only sit idle.
		Transport:     &http.Transport{TLSClientConfig: profile.TLS.Clone(), Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       dialPatience,
	}
	endpoint := clientcredentials.Config{
		ClientID: profile.ClientID, TokenURL: profile.URL + tokenPath, Scopes: options.Scopes, AuthStyle: oauth2.AuthStyleInParams,
	}
	t.fetch = func(ctx context.Context) (*oauth2.Token, error) {
		token, err := endpoint.Token(context.WithValue(ctx, oauth2.HTTPClient, https))
		return token, explainTokenError(profile, err)
	}
	return t
}

// interruptible lets a caller give up on a source, which takes no context. The
// next caller waits for the same fetch.
func interruptible(source oauth2.TokenSource) func(context.Context) (*oauth2.Token, error) {
	var fetches singleflight.Group
	return func(ctx context.Context) (*oauth2.Token, error) {
		select {
		case fetched := <-fetches.DoChan("", func() (any, error) { return source.Token() }):
			return fetched.Val.(*oauth2.Token), fetched.Err
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// explainTokenError tells an issuer's refusal from a failure to reach it.
func explainTokenError(profile Profile, err error) error {
	refuse := func(format string, args ...any) error {
		refusal := uai.Errorf(uai.NotAuthorized, format, args...)
		refusal.To = profile.ID
		return refusal
	}
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok && answer.ErrorCode != "" && answer.Response.StatusCode < 500 {
		return refuse("%s", answer.ErrorDescription)
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return refuse("Use a valid certificate from a CA that the gateway trusts: it answered this one with %q.", alert.Err)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return final{fmt.Errorf("the profile's %s does not vouch for this gateway: %w", CAFile, err)}
	}
	return err
}

// get returns a token other than the refused one, if the issuer gives one.
func (t *tokens) get(ctx context.Context, refused *oauth2.Token) (*oauth2.Token, error) {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	usable := t.current != nil && t.current != refused && time.Now().Before(t.current.Expiry)
	if usable && time.Now().Before(t.renewAt) {
		return t.current, nil
	}
	token, err := t.fetch(ctx)
	if err == nil {
		t.current, t.renewAt = token, time.Now().Add(time.Until(token.Expiry)/2)
	} else if !usable {
		return nil, fmt.Errorf("getting an access token: %w", err)
	}
	return t.current, nil
}

// Token returns a current access token, for calls made by other means. It works
// only together with the profile's certificate.
func (c *Client) Token(ctx context.Context) (token *oauth2.Token, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		token, err = c.tokens.get(ctx, nil)
		return err
	})
	return token, err
}

package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/client"
)

// An Issuer gives the bridge its tokens for a server. Make one with [Settings.Load].
type Issuer struct {
	credentials *client.ServiceTokens
	secretFile  string // may be empty
}

// headerName is the form of a name that both HTTP and gRPC can carry.
var headerName = regexp.MustCompile(`^[A-Za-z0-9_.-]+$`)

// reservedHeaders are those that the bridge sets itself, or that belong to HTTP or gRPC.
var reservedHeaders = regexp.MustCompile(`(?i)^(uai-caller|(x-)?a2a-(version|extensions)|traceparent|tracestate|baggage|` +
	`accept|accept-encoding|content-.*|host|connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|http2-settings|grpc-.*)$`)

func isReserved(header string) bool { return reservedHeaders.MatchString(header) }

// isWord reports whether text can be an item in a header of any binding.
func isWord(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' })
}

// readCredentials returns a header with the bridge's own. refused is that of a call which the
// server has not accepted, or nil. Any error is an outage, so that accepted work waits for a file
// that is being replaced, or until a setting is mended. It wraps a [*SettingError] if one is at fault.
func (o *Options) readCredentials(ctx context.Context, refused http.Header) (http.Header, error) {
	header := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(o.HeaderFiles)) {
		value, err := readHeaderValue(name, o.HeaderFiles[name])
		if err != nil {
			return nil, outage{o.settingError("header_files", "%w", err), true}
		}
		header.Set(name, value)
	}
	token, err := o.token(ctx, bearerIn(refused))
	if err != nil {
		return nil, outage{err, true}
	}
	if token != "" {
		header.Set("Authorization", "Bearer "+token)
	}
	return header, nil
}

func bearerIn(header http.Header) string {
	return strings.TrimPrefix(header.Get("Authorization"), "Bearer ")
}

// token returns the bridge's bearer token, or nothing if it has none.
func (o *Options) token(ctx context.Context, refused string) (string, error) {
	switch {
	case o.Issuer != nil:
		return o.issuedToken(ctx, refused)
	case o.TokenFile == "":
		return "", nil
	}
	token, err := readToken(o.TokenFile)
	if err != nil {
		return "", o.settingError("token_file", "%w", err)
	}
	return token, nil
}

func (o *Options) issuedToken(ctx context.Context, refused string) (token string, err error) {
	secret := ""
	if o.Issuer.secretFile != "" {
		secret, err = readClientSecret(o.Issuer.secretFile)
	}
	if err != nil {
		return "", o.settingError("token.client_secret_file", "%w", err)
	}
	token, err = o.Issuer.credentials.Token(ctx, refused)
	if err == nil {
		return token, nil
	}
	_, isLasting := errors.AsType[*client.TokenSettingsError](err)
	hidden := discreet{err, []string{secret}}
	if isLasting || errors.Is(err, http.ErrSchemeMismatch) {
		return "", o.settingError("token", "%w", hidden)
	}
	return "", fmt.Errorf("the issuer of its tokens cannot be reached: %w", hidden)
}

// credentialsRefused returns the error for a server that answers with 401 or 403. It names the
// key that the credentials come from.
func (o *Options) credentialsRefused(status int) error {
	key := ""
	switch {
	case o.Issuer != nil:
		key = "token"
	case o.TokenFile != "":
		key = "token_file"
	case len(o.HeaderFiles) > 0:
		key = "header_files"
	}
	advice := "give credentials that the server accepts"
	if key == "" {
		advice = fmt.Sprintf("give the server's credentials here, or in %s or %s", o.nameOf("header_files"), o.nameOf("token"))
	}
	return o.settingError(cmp.Or(key, "token_file"), "%s: it answers HTTP %d", advice, status)
}

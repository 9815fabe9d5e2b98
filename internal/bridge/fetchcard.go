package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

const (
	maxCardSize = 1 << 20
	wellKnown   = "/.well-known/"
)

// cardNames are those under /.well-known/, with the one from before version 0.3 last.
var cardNames = []string{"agent-card.json", "agent.json"}

// cardURLs returns where a card is looked for: at the URL that the operator has given, and then,
// in case that is the server's own or has the other version's name, at the well-known ones.
func cardURLs(given *url.URL) []string {
	all := []string{given.String()}
	base, _, isWellKnown := strings.Cut(given.EscapedPath(), wellKnown)
	if !isWellKnown && strings.HasSuffix(base, ".json") {
		return all
	}
	for _, name := range cardNames {
		other := given.ResolveReference(&url.URL{Path: "/"}).JoinPath(base, wellKnown, name)
		other.RawQuery = given.RawQuery
		if !slices.Contains(all, other.String()) {
			all = append(all, other.String())
		}
	}
	return all
}

// A notHere is the error for a URL that has something other than a card, or nothing.
type notHere struct{ error }

func (n notHere) Unwrap() error { return n.error }

// fetchCard reads the card. Its error is an outage or a [*SettingError], and never both.
// It is for one goroutine at a time.
func (b *bridge) fetchCard(ctx context.Context) (*card, error) {
	c, err := b.findCard(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if err := b.settleVersion(ctx, c); err != nil {
		return nil, b.lasting(err, "url")
	}
	return c, nil
}

func (b *bridge) findCard(ctx context.Context) (*card, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	given, err := parseURL(b.Card)
	if err != nil {
		return nil, b.settingError("card", "%w", err)
	}
	var telling, first error // the first that says more than that there is no card, and the first of all
	for _, at := range cardURLs(given) {
		c, err := b.fetchCardAt(ctx, at)
		if err == nil {
			return c, nil
		}
		if _, isAbsent := errors.AsType[notHere](err); !isAbsent {
			telling = cmp.Or(telling, err)
		}
		first = cmp.Or(first, err)
		if isDown(err) {
			break
		}
	}
	return nil, b.lasting(cmp.Or(telling, first), "card")
}

func (b *bridge) fetchCardAt(ctx context.Context, at string) (*card, error) {
	header := http.Header{}
	header.Set(a2a.SvcParamVersion, string(a2a.Version))
	header.Set("Accept", "application/json")
	response, err := b.sendRequest(ctx, httpRequest{client: b.http, method: http.MethodGet, url: at, header: header, key: "card"})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close() //nolint:errcheck // it was only read
	if response.StatusCode != http.StatusOK {
		return nil, b.cardRefused(response.StatusCode)
	}
	encoded, err := readAll(response.Body, maxCardSize)
	if isDown(err) {
		return nil, err
	} else if err != nil {
		return nil, b.settingError("card", "give the URL of a card, or have the card shortened: the answer is over %d bytes", maxCardSize)
	}
	c, err := b.trustCard(encoded)
	if err != nil {
		return nil, err
	}
	c.servedBy = strings.ToLower(cmp.Or(response.Header.Get("X-Powered-By"), response.Header.Get("Server")))
	c.found, _ = url.Parse(at) // which has been called
	if strings.Contains(response.Request.URL.Path, wellKnown) {
		c.found = response.Request.URL // the server has moved, and not only its card
	}
	return c, nil
}

// trustCard reads all of a card, or if there are keys only as much as one of them has signed.
func (o *Options) trustCard(encoded []byte) (*card, error) {
	c, err := readCard(encoded)
	if len(o.Keys) > 0 && !errors.Is(err, errNoCard) {
		signed := signedPart(o.Keys, encoded)
		if signed == nil {
			return nil, o.settingError("keys", "give the key that the server signs its card with: the card has no valid signature by one of these")
		}
		c, err = readCard(signed)
	}
	switch {
	case errors.Is(err, errNoCard):
		return nil, notHere{o.settingError("card", "give the URL of the server's card: the answer is %w", err)}
	case err != nil:
		return nil, o.settingError("card", "have the server's card mended: %w", err)
	}
	return c, nil
}

// cardRefused returns the error for a status other than 200.
func (o *Options) cardRefused(status int) error {
	switch {
	case status == http.StatusRequestTimeout || status >= 500 && status != http.StatusNotImplemented:
		return outage{error: fmt.Errorf("the answer is HTTP %d", status)}
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return o.credentialsRefused(status)
	}
	return notHere{o.settingError("card", "give the card's own URL: the answer is HTTP %d", status)}
}

// Answers reports whether the server of a card is there, whatever it says.
func Answers(ctx context.Context, o Options) bool {
	o.TokenFile, o.Issuer, o.HeaderFiles = "", nil, nil // a refusal is an answer too, and their faults are not the server's
	b := &bridge{Options: o, http: newHTTPClient(o.TLS)}
	defer b.http.CloseIdleConnections()
	_, err := b.findCard(ctx)
	return !isDown(err)
}

package bridge

import (
	"cmp"
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/MicahParks/jwkset"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
)

const (
	maxCardSize   = 1 << 20
	maxSignatures = 8
)

// A card is a server's, with the fields in which version 0.3 gives its interfaces.
type card struct {
	a2a.AgentCard
	URL                  string                `json:"url"`
	PreferredTransport   a2a.TransportProtocol `json:"preferredTransport"`
	AdditionalInterfaces []struct {
		URL       string                `json:"url"`
		Transport a2a.TransportProtocol `json:"transport"`
	} `json:"additionalInterfaces"`
}

func (c *card) interfaces() (all []a2a.AgentInterface) {
	for _, i := range c.SupportedInterfaces {
		if i != nil {
			all = append(all, *i)
		}
	}
	if c.URL != "" {
		all = append(all, a2a.AgentInterface{URL: c.URL, ProtocolBinding: cmp.Or(c.PreferredTransport, a2a.TransportProtocolJSONRPC)})
	}
	for _, i := range c.AdditionalInterfaces {
		all = append(all, a2a.AgentInterface{URL: i.URL, ProtocolBinding: i.Transport})
	}
	return all
}

// fetchCard reads the card. Its error is an outage or a [*SettingError], and never both.
func (b *bridge) fetchCard(ctx context.Context) (*card, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	header, err := b.credentials()
	if err != nil {
		return nil, b.lasting(err, "card")
	}
	header.Set(a2a.SvcParamVersion, string(a2a.Version))
	header.Set("Accept", "application/json")
	response, err := roundTrip(ctx, b.http, http.MethodGet, b.Card, header, body{}, nil)
	if err != nil {
		return nil, b.lasting(err, "card")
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
	c := new(card)
	if err := unmarshal(encoded, c); err != nil {
		return nil, b.settingError("card", "give the URL of the server's card: the answer is not an agent card: %w", err)
	}
	if len(b.Keys) > 0 && !SignedBy(ctx, b.Keys, encoded, c.Signatures) {
		return nil, b.settingError("keys", "give the key that the server signs its card with: the card has no valid signature by one of these")
	}
	return c, nil
}

// cardRefused returns the error for a status other than 200.
func (o *Options) cardRefused(status int) error {
	switch {
	case status == http.StatusRequestTimeout || status >= 500 && status != http.StatusNotImplemented:
		return outage{error: fmt.Errorf("the answer is HTTP %d", status)}
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return o.settingError("token_file", "give credentials that the server accepts: the answer for its card is HTTP %d", status)
	}
	return o.settingError("card", "give the card's own URL: the answer is HTTP %d", status)
}

// Answers reports whether the server of a card is there, whatever it says.
func Answers(ctx context.Context, o Options) bool {
	b := &bridge{Options: o, http: newHTTPClient(o.TLS)}
	defer b.http.CloseIdleConnections()
	_, err := b.fetchCard(ctx)
	return !isDown(err)
}

// SignedBy reports whether one of the keys has made one of the signatures of a card.
func SignedBy(ctx context.Context, keys []crypto.PublicKey, encoded []byte, signatures []a2a.AgentCardSignature) bool {
	for _, key := range keys {
		verifier := a2acrypto.NewVerifier(a2acrypto.VerifierConfig{
			KeyResolver: a2acrypto.KeyResolverFunc(func(context.Context, string) (crypto.PublicKey, error) { return key, nil }),
		})
		for _, signature := range signatures[:min(len(signatures), maxSignatures)] {
			if verifier.Verify(ctx, encoded, &signature) == nil {
				return true
			}
		}
	}
	return false
}

// ParseKeys returns the public keys in a JSON Web Key Set, which must have one.
func ParseKeys(jwks []byte) (keys []crypto.PublicKey, err error) {
	var set jwkset.JWKSMarshal
	if err := json.Unmarshal(jwks, &set); err != nil || len(set.Keys) == 0 {
		return nil, errors.New(`write it as a JSON Web Key Set, {"keys": [...]}, with at least one key`)
	}
	for i, written := range set.Keys {
		key, err := jwkset.NewJWKFromMarshal(written, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{})
		if err != nil {
			return nil, fmt.Errorf("mend key %d: %w", i+1, err)
		}
		keys = append(keys, key.Key())
	}
	return keys, nil
}

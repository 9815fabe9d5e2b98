package gateway

import (
	"crypto/ed25519"
	"errors"
	"slices"

	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file is about the keys of hop records and of message signatures.

// KeyedRegistry is [Settings.Registry] with the agents' public keys, so that it
// verifies signatures as the gateway does.
func (s *Settings) KeyedRegistry() (*uai.Registry, error) {
	keys := map[uai.ID][]ed25519.PublicKey{}
	var faults []error
	for i := range s.Agents {
		if a := &s.Agents[i]; len(a.Keys) > 0 {
			loaded, err := a.loadKeys()
			keys[uai.ID(a.ID)], faults = loaded, append(faults, err)
		}
	}
	return s.registry.WithKeys(func(sender uai.ID) []ed25519.PublicKey { return keys[sender] }), errors.Join(faults...)
}

func (a *Agent) loadKeys() (keys []ed25519.PublicKey, err error) {
	if a.opened != nil {
		return a.opened.keys, nil
	}
	var faults []error
	for i, file := range a.Keys {
		loaded, err := certs.LoadPublicKeys(file)
		if err != nil {
			faults = append(faults, a.at.Key("keys").Index(i).Errorf("%w", err))
		}
		keys = append(keys, loaded...)
	}
	return keys, errors.Join(faults...)
}

// HopKeys returns the key that signs hop records and cards, and the public keys
// that are published.
func (s *Settings) HopKeys() (ed25519.PrivateKey, provenance.Keys, error) {
	at := s.at.Key("provenance")
	key, err := certs.LoadSigningKey(s.Provenance.Key)
	if err != nil {
		return nil, nil, at.Key("key").Errorf("%w", err)
	}
	for _, file := range []string{s.TLS.Key, s.Auth.Builtin.Key} {
		if other, _ := certs.LoadKey(file); key.Equal(other) { // a bad one is reported where it is used
			return nil, nil, at.Key("key").Errorf("give hop records a key of their own: this one is also in %s", file)
		}
	}
	published := provenance.Keys{provenance.NewSigner(key).Key()}
	for i, file := range s.Provenance.Retired {
		retired, err := certs.LoadPublicKeys(file)
		if err != nil {
			return nil, nil, at.Key("retired").Index(i).Errorf("%w", err)
		}
		for _, key := range retired {
			if !slices.Contains(published, provenance.PublicKey(key)) {
				published = append(published, provenance.PublicKey(key))
			}
		}
	}
	return key, published, nil
}

package signer

import "github.com/uaigateway/uai-gateway/provenance"

// A Sealer signs records a second time, so that one [provenance.Seal] can take the place of all their proofs.
//
// The records come from the store, so it signs only what the same key has signed before. Write access to the store then
// gains no signature, and what a retired key has signed stops verifying once that key is withdrawn.
type Sealer struct {
	key      *provenance.Signer
	verifier *provenance.Verifier
}

// NewSealer returns a sealer for a hop key. It remembers the signatures that it has checked, in up to 2 MiB.
func NewSealer(key *provenance.Signer) *Sealer {
	return &Sealer{key, provenance.NewVerifier(provenance.Keys{key.Key()})}
}

// Key returns the public key.
func (s *Sealer) Key() provenance.PublicKey { return s.key.Key() }

// Seal replaces the proofs of at most [provenance.MaxSealed] hops. If any of them does not verify
// with the sealer's key, it changes nothing and returns false.
func (s *Sealer) Seal(hops []provenance.Hop) (_ provenance.Seal, ok bool) {
	for i := range hops {
		if !s.verifier.Signed(&hops[i]) {
			return provenance.Seal{}, false
		}
	}
	return s.key.Seal(hops), true
}

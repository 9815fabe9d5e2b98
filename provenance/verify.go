package provenance

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Why an envelope does not verify.
var (
	ErrNoHops     = errors.New("the envelope has no hop record")
	ErrUnknownKey = errors.New("the key is not one of the gateway's")
	ErrChanged    = errors.New("it is not as it was signed")
)

// rememberedRoots bounds the signatures that a verifier knows to be good. The
// deliveries of one batch come close together, so few are needed.
const rememberedRoots = 4096

// A Verifier checks hop records, and the signature of each batch only once. It
// is safe for concurrent use.
type Verifier struct {
	keys Keys

	mu       sync.Mutex
	verified map[signedRoot]struct{}
}

type signedRoot struct {
	root      Hash
	key       PublicKey
	signature [ed25519.SignatureSize]byte
}

// NewVerifier trusts the hop keys of the receiver's own gateway.
func NewVerifier(keys Keys) *Verifier {
	return &Verifier{keys: slices.Clone(keys), verified: map[signedRoot]struct{}{}}
}

// Verify checks an envelope's hops, offline, and returns the record of the last.
// That one needs a trusted key, and each vouches for the key of the one before.
// The caller should check that the record names the receiver that it expects.
func (v *Verifier) Verify(e *Envelope) (*Record, error) {
	if len(e.Hops) == 0 {
		return nil, ErrNoHops
	}
	last := &e.Hops[len(e.Hops)-1]
	if !slices.Contains(v.keys, last.Proof.Key) {
		return nil, fmt.Errorf("hop %d is signed with key %s: %w", len(e.Hops), last.Proof.Key.ID(), ErrUnknownKey)
	}
	// From the last, so that no work is spent on a hop that nobody vouches for.
	digest := e.Digest()
	for i := range slices.Backward(e.Hops) {
		h := &e.Hops[i]
		var previous Hash
		if i > 0 {
			previous = e.Hops[i-1].Link()
		}
		switch {
		case !v.intact(h):
			return nil, fmt.Errorf("the record or the proof of hop %d: %w", i+1, ErrChanged)
		case h.Digest != digest:
			return nil, fmt.Errorf("the envelope's ID, message, task, metadata or parts: %w", ErrChanged)
		case h.Previous != previous:
			return nil, fmt.Errorf("the path before hop %d: %w", i+1, ErrChanged)
		}
	}
	return &last.Record, nil
}

// Signed reports whether one hop, apart from its envelope, is signed with a trusted key.
func (v *Verifier) Signed(h *Hop) bool { return slices.Contains(v.keys, h.Proof.Key) && v.intact(h) }

func (v *Verifier) intact(h *Hop) bool {
	root, ok := h.root()
	if !ok {
		return false
	}
	s := signedRoot{root, h.Proof.Key, h.Proof.Signature}
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, known := v.verified[s]; known {
		return true
	}
	if !ed25519.Verify(s.key[:], signedBytes(&root), s.signature[:]) {
		return false
	}
	if len(v.verified) == rememberedRoots {
		clear(v.verified)
	}
	v.verified[s] = struct{}{}
	return true
}

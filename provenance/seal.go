package provenance

import (
	"crypto/ed25519"
	cryptorand "crypto/rand"
	"crypto/sha256"
	"slices"
)

// MaxSealed is how many hops one [Seal] covers at most.
const MaxSealed = treeLeaves

// fillerPrefix keeps a hash of a seed from passing for a leaf or a node.
const fillerPrefix = 2

// A Seal stands for the proofs of hops that are kept together. Their salts, their positions and the empty leaves of
// their tree all follow from its seed, as docs/provenance.md lays out. Stores keep seals, so that derivation never changes.
type Seal struct {
	Seed      [32]byte // as secret as the records: it gives all their salts
	Key       PublicKey
	Signature [ed25519.SignatureSize]byte
}

// Seal is [Signer.Sign] for at most [MaxSealed] hops, whose proofs can be had again from the result and their records.
func (s *Signer) Seal(hops []Hop) Seal {
	seal := Seal{Key: s.public}
	_, _ = cryptorand.Read(seal.Seed[:]) // it never fails
	root := seal.buildTree(hops)
	copy(seal.Signature[:], ed25519.Sign(s.key, signedBytes(&root)))
	for i := range hops {
		hops[i].Proof.Signature = seal.Signature
	}
	return seal
}

// Prove fills in the proofs of at most [MaxSealed] hops. The proofs verify only if the records
// are all those that were sealed, in the same order.
func (s *Seal) Prove(hops []Hop) { s.buildTree(hops) }

// buildTree fills in the proofs, and returns the root that they lead to.
func (s *Seal) buildTree(hops []Hop) (root Hash) {
	var tree [2 * treeLeaves]Hash // node 1 is the root, and the children of n are 2n and 2n+1
	filler := slices.Concat([]byte{fillerPrefix}, s.Seed[:], []byte{0})
	for i := range treeLeaves {
		filler[len(filler)-1] = byte(i)
		leaf, index := sha256.Sum256(filler), i^int(s.Seed[0])%treeLeaves
		if i < len(hops) {
			hops[i].Proof = Proof{Salt: [16]byte(leaf[:]), Index: uint32(index), Key: s.Key, Signature: s.Signature}
			leaf = hops[i].leaf()
		}
		tree[treeLeaves+index] = leaf
	}
	for n := treeLeaves - 1; n > 0; n-- {
		tree[n] = node(&tree[2*n], &tree[2*n+1])
	}
	paths := make([]Hash, 0, treeHeight*len(hops))
	for i := range hops {
		p := &hops[i].Proof
		for n := treeLeaves + p.Index; n > 1; n /= 2 {
			paths = append(paths, tree[n^1])
		}
		p.Path = slices.Clip(paths[i*treeHeight:])
	}
	return tree[1]
}

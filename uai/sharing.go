package uai

import "slices"

// This file is about the IDs that gateways have in common.

// A Block is the IDs from one number to another, both included.
type Block struct{ From, To ID }

// Has reports whether the block holds id.
func (b Block) Has(id ID) bool { return b.From <= id && id <= b.To }

// Overlaps reports whether the blocks have an ID in common.
func (b Block) Overlaps(other Block) bool { return b.From <= other.To && other.From <= b.To }

// WithAgentBlocks returns a registry in which all IDs of these blocks, which must not
// overlap, are agents. Those that were not yet get the label.
func (r *Registry) WithAgentBlocks(label string, blocks ...Block) *Registry {
	wider := r.clone()
	add := func(from, to ID) {
		wider.kinds[KindAgent] = append(wider.kinds[KindAgent], definition{from: from, to: to, label: label})
	}
	for _, b := range blocks {
		for _, d := range r.kinds[KindAgent] {
			if b.From <= b.To && b.Overlaps(Block{d.from, d.to}) {
				if b.From < d.from {
					add(b.From, d.from-1)
				}
				b.From = d.to + 1
			}
		}
		if b.From <= b.To {
			add(b.From, b.To)
		}
	}
	wider.index()
	return wider
}

// Ontologies returns those that the registry was made of.
func (r *Registry) Ontologies() []*Ontology { return slices.Clone(r.ontologies) }

// Sharing returns the part of the registry that means the same to another gateway: the
// built-in IDs, all agents, and the ontologies with these names. It has no keys.
func (r *Registry) Sharing(names ...string) *Registry {
	shared, _ := NewRegistry(slices.DeleteFunc(r.Ontologies(), func(o *Ontology) bool { // they were joined before
		return !slices.Contains(names, o.Name)
	})...)
	shared.kinds[KindAgent], shared.constrained = slices.Clone(r.kinds[KindAgent]), slices.Clone(r.constrained)
	shared.index()
	return shared
}

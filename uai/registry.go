package uai

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"maps"
	"slices"
)

// A Kind is a part of the registry. Each slot calls for one, and one number
// can mean different things in different kinds.
type Kind uint8

// The kinds.
const (
	KindAgent Kind = iota
	KindConcept
	KindRelation
	KindType
	KindContext
	KindModality
	KindPolicy
	KindSource
	KindEvidence
	KindAct
	KindOperator
	KindSignatureMethod

	KindAny // what subjects, objects and operands call for
)

func (k Kind) String() string {
	return [...]string{
		"agent", "concept", "relation", "type", "context", "modality", "policy",
		"source", "evidence", "act", "operator", "signature method", "ID",
	}[k]
}

// A definition admits the IDs from one number to another, both included.
type definition struct {
	from, to    ID
	label       string
	description string
	base        ID     // of a type
	origin      origin // in an ontology
}

// A Registry resolves IDs: the built-in ones and those of its ontologies. It
// never changes, so it is safe for concurrent use.
type Registry struct {
	kinds       [KindAny + 1][]definition // each sorted and disjoint
	constrained []definition              // the acts that require constraints
	ontologies  []*Ontology
	names       []Label                      // the names of agents that an ontology lists too
	keys        func(ID) []ed25519.PublicKey // nil if they are not known

	// The registries that are derived from this one share these.
	typed        map[ID]*TypedRelation
	typedByLabel map[string]*TypedRelation
}

// NewRegistry joins the ontologies with the built-in IDs. It fails if two of them have one name or
// define one ID of one kind, and if a typed relation names a type or a choice that none has.
func NewRegistry(ontologies ...*Ontology) (*Registry, error) {
	files := map[string]string{}
	for _, o := range ontologies {
		if other, taken := files[o.Name]; taken {
			return nil, fmt.Errorf("%s and %s are both the ontology %q: keep one", other, o.file, o.Name)
		}
		files[o.Name] = o.file
	}
	r := join(ontologies)
	for kind := range KindAny {
		if err := checkDisjoint(kind, r.kinds[kind]); err != nil {
			return nil, withFreeID(err, union(slices.Concat(r.kinds[:KindAny]...)))
		}
	}
	r.index()
	if err := r.addTypedRelations(); err != nil {
		return nil, err
	}
	return r, nil
}

// join returns a registry of the built-in IDs and those of the ontologies, which has yet to be indexed.
func join(ontologies []*Ontology) *Registry {
	r := builtin.clone()
	for _, o := range ontologies {
		r.ontologies = append(r.ontologies, o)
		r.constrained = append(r.constrained, o.constrained...)
		for kind, definitions := range o.kinds {
			r.kinds[kind] = append(r.kinds[kind], definitions...)
		}
	}
	return r
}

// WithAgents returns a registry that also has these agents and groups, whether
// or not an ontology lists them.
func (r *Registry) WithAgents(names map[ID]string) *Registry {
	wider := r.clone()
	wider.kinds[KindAgent] = slices.Grow(wider.kinds[KindAgent], len(names))
	for _, id := range slices.Sorted(maps.Keys(names)) {
		if !r.Has(KindAgent, id) {
			wider.kinds[KindAgent] = append(wider.kinds[KindAgent], definition{from: id, to: id, label: names[id]})
		} else if !id.Reserved() {
			wider.names = append(wider.names, Label{names[id], KindAgent, id, id})
		}
	}
	wider.index()
	return wider
}

// WithKeys returns a registry that verifies signatures against the keys of each
// message's sender. Without keys, only a signature's form is checked.
func (r *Registry) WithKeys(keys func(sender ID) []ed25519.PublicKey) *Registry {
	keyed := *r
	keyed.keys = keys
	return &keyed
}

// Keys returns a sender's keys, and whether the registry knows of keys at all.
func (r *Registry) Keys(sender ID) (keys []ed25519.PublicKey, known bool) {
	if r.keys == nil {
		return nil, false
	}
	return r.keys(sender), true
}

// Has reports whether the registry has the ID in that kind.
func (r *Registry) Has(kind Kind, id ID) bool { return find(r.kinds[kind], id) != nil }

// Base returns the built-in type that a type is based on, which for a built-in
// one is itself. It is 0 for a type that the registry lacks.
func (r *Registry) Base(typ ID) ID {
	if d := find(r.kinds[KindType], typ); d != nil {
		return d.base
	}
	return 0
}

// OntologyVersions returns the version of each ontology.
func (r *Registry) OntologyVersions() (versions []ID) {
	for _, o := range r.ontologies {
		versions = append(versions, o.Version)
	}
	return versions
}

func (r *Registry) clone() *Registry {
	c := &Registry{constrained: slices.Clone(r.constrained), ontologies: r.Ontologies(), names: slices.Clone(r.names), keys: r.keys}
	c.typed, c.typedByLabel = r.typed, r.typedByLabel
	for kind := range KindAny {
		c.kinds[kind] = slices.Clone(r.kinds[kind])
	}
	return c
}

// index readies the registry for find.
func (r *Registry) index() {
	for kind := range KindAny {
		slices.SortFunc(r.kinds[kind], byFirstID)
	}
	r.kinds[KindAny] = union(slices.Concat(r.kinds[:KindAny]...))
	r.constrained = union(r.constrained)
}

func byFirstID(a, b definition) int { return cmp.Compare(a.from, b.from) }

func union(definitions []definition) []definition {
	slices.SortFunc(definitions, byFirstID)
	var merged []definition
	for _, d := range definitions {
		if last := len(merged) - 1; last >= 0 && d.from <= merged[last].to+1 {
			merged[last].to = max(merged[last].to, d.to)
		} else {
			merged = append(merged, definition{from: d.from, to: d.to})
		}
	}
	return merged
}

func find(definitions []definition, id ID) *definition {
	for low, high := 0, len(definitions); low < high; {
		middle := (low + high) / 2
		switch d := &definitions[middle]; {
		case id < d.from:
			high = middle
		case id > d.to:
			low = middle + 1
		default:
			return d
		}
	}
	return nil
}

// checkDisjoint sorts the definitions and reports an ID that two of them have.
func checkDisjoint(kind Kind, definitions []definition) error {
	slices.SortStableFunc(definitions, byFirstID)
	for i := 1; i < len(definitions); i++ {
		a, b := definitions[i-1], definitions[i]
		if b.from > a.to {
			continue
		}
		if a.origin.line == 0 || b.origin.line == 0 {
			return needsID{fmt.Errorf("%s: %s %d is built in: choose another number", cmp.Or(a.origin, b.origin), kind, b.from), b.from}
		}
		return needsID{fmt.Errorf("%s: %s %d is also defined at %s: keep one", b.origin, kind, b.from, a.origin), b.from}
	}
	return nil
}

// A Label is a name for people, of one ID or of a range. It never stands in for
// an ID in a message, and need not be unique.
type Label struct {
	Text     string
	Kind     Kind
	From, To ID
}

// Labels returns every label in the registry, by kind and ID. An agent's name
// follows them if an ontology lists the agent too.
func (r *Registry) Labels() (labels []Label) {
	for kind := range KindAny {
		for _, d := range r.kinds[kind] {
			if d.label != "" {
				labels = append(labels, Label{d.label, kind, d.from, d.to})
			}
		}
	}
	return slices.Concat(labels, r.names)
}

// Label returns the label of an ID or of its range, which may be empty.
func (r *Registry) Label(kind Kind, id ID) string {
	if d := find(r.kinds[kind], id); d != nil {
		return d.label
	}
	return ""
}

// Description returns what an ontology says of an ID or of its range, which may be nothing.
func (r *Registry) Description(kind Kind, id ID) string {
	if d := find(r.kinds[kind], id); d != nil {
		return d.description
	}
	return ""
}

// Describe names an ID for people, as in "act 3 (request)".
func (r *Registry) Describe(kind Kind, id ID) string {
	if label := r.Label(kind, id); label != "" {
		return fmt.Sprintf("%s %d (%s)", kind, id, label)
	}
	return fmt.Sprintf("%s %d", kind, id)
}

// A Block is the IDs from one number to another, both included.
type Block struct{ From, To ID }

// Has reports whether the block holds id.
func (b Block) Has(id ID) bool { return b.From <= id && id <= b.To }

// Overlaps reports whether the blocks have an ID in common.
func (b Block) Overlaps(other Block) bool { return b.From <= other.To && other.From <= b.To }

// WithAgentBlocks returns a registry in which all IDs of these blocks, which must not overlap, are agents. IDs that were
// not agents before get the label.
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

// Ontologies returns the ontologies that the registry was made of.
func (r *Registry) Ontologies() []*Ontology { return slices.Clone(r.ontologies) }

// Sharing returns the part of the registry that means the same to another gateway: the
// built-in IDs, all agents, and the ontologies with these names. It has no keys.
func (r *Registry) Sharing(names ...string) *Registry {
	shared := join(slices.DeleteFunc(r.Ontologies(), func(o *Ontology) bool { return !slices.Contains(names, o.Name) }))
	shared.kinds[KindAgent], shared.constrained = slices.Clone(r.kinds[KindAgent]), slices.Clone(r.constrained)
	shared.index()
	shared.typed, shared.typedByLabel = map[ID]*TypedRelation{}, map[string]*TypedRelation{}
	for id, t := range r.typed {
		if shared.Has(KindRelation, id) {
			shared.typed[id], shared.typedByLabel[t.Label] = t, t
		}
	}
	return shared
}

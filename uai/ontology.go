package uai

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/uaigateway/uai-gateway/internal/encoding/yamlfile"
)

// An Ontology holds the IDs that a deployment adds to the built-in ones.
type Ontology struct {
	Name    string
	Version ID

	file        string
	kinds       [KindAny][]definition
	constrained []definition
	typed       []typedEntry
}

// An origin is a line of an ontology file.
type origin struct {
	file string
	line int
}

func (o origin) String() string { return fmt.Sprintf("%s:%d", o.file, o.line) }

// scalarText is a value of an ontology file as it was typed, with its line for errors.
type scalarText struct {
	text string
	line int
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (s *scalarText) UnmarshalYAML(node *yaml.Node) error {
	s.line = node.Line
	return yamlfile.Scalar(node, &s.text, func(text string) (string, error) {
		if node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 { // a block of text ends with a line break
			text = strings.TrimSpace(text)
		}
		return text, nil
	})
}

type ontologyFile struct {
	Name       *scalarText `yaml:"name"`
	Version    *scalarText `yaml:"version"`
	Agents     []entry     `yaml:"agents"`
	Concepts   []entry     `yaml:"concepts"`
	Relations  []entry     `yaml:"relations"`
	Types      []entry     `yaml:"types"`
	Contexts   []entry     `yaml:"contexts"`
	Modalities []entry     `yaml:"modalities"`
	Policies   []entry     `yaml:"policies"`
	Sources    []entry     `yaml:"sources"`
	Evidence   []entry     `yaml:"evidence"`
	Acts       []entry     `yaml:"acts"`
}

type entry struct {
	ID          *scalarText `yaml:"id"`
	From        *scalarText `yaml:"from"`
	To          *scalarText `yaml:"to"`
	Label       *scalarText `yaml:"label"`
	Base        *scalarText `yaml:"base"`
	Constraints *scalarText `yaml:"constraints"`
	Description *scalarText `yaml:"description"`

	// These type a relation.
	Object *scalarText  `yaml:"object"`
	Items  *scalarText  `yaml:"items"`
	Min    *scalarText  `yaml:"min"`
	Max    *scalarText  `yaml:"max"`
	OneOf  []scalarText `yaml:"one_of"`
}

// ParseOntology reads the YAML in data. Errors start with file and, where there
// is one, the line.
func ParseOntology(file string, data []byte) (*Ontology, error) {
	parsed, err := yamlfile.Parse(file, data)
	if err != nil {
		return nil, err
	}
	var f ontologyFile
	if err := parsed.DecodeWithBlanks(&f); err != nil {
		return nil, err
	}
	if f.Name == nil || f.Name.text == "" || f.Version == nil {
		return nil, fmt.Errorf("%s: an ontology needs a name and a version", file)
	}
	version, err := DecimalID(f.Version.text)
	if err != nil {
		return nil, fmt.Errorf("%s: write the version as a whole number", origin{file, f.Version.line})
	}
	o := &Ontology{Name: f.Name.text, Version: version, file: file}
	kinds := [...][]entry{
		KindAgent: f.Agents, KindConcept: f.Concepts, KindRelation: f.Relations, KindType: f.Types,
		KindContext: f.Contexts, KindModality: f.Modalities, KindPolicy: f.Policies,
		KindSource: f.Sources, KindEvidence: f.Evidence, KindAct: f.Acts,
	}
	for kind, entries := range kinds {
		if err := o.define(Kind(kind), entries); err != nil {
			return nil, withFreeID(err, takenBy(slices.Concat(kinds[:]...)))
		}
	}
	return o, nil
}

// takenBy returns the IDs that entries have, as far as those can be read, together with the built-in ones.
func takenBy(entries []entry) []definition {
	taken := slices.Clone(builtin.kinds[KindAny])
	for _, e := range entries {
		if d, err := e.span(); err == nil {
			taken = append(taken, d)
		}
	}
	return union(taken)
}

func (o *Ontology) define(kind Kind, entries []entry) error {
	var definitions []definition
	for i, e := range entries {
		keys := []*scalarText{e.ID, e.From, e.To, e.Label, e.Base, e.Constraints, e.Object, e.Description}
		first := slices.IndexFunc(keys, func(s *scalarText) bool { return s != nil })
		if first < 0 {
			return fmt.Errorf("%s: %s entry %d is empty", o.file, kind, i+1)
		}
		at := origin{o.file, keys[first].line}
		d, err := e.definition(kind)
		if err != nil {
			return fmt.Errorf("%s: %w", at, err)
		}
		d.origin = at
		definitions = append(definitions, d)
		if e.Object != nil {
			o.typed = append(o.typed, typedEntry{e, d})
		}
		if e.Constraints != nil {
			o.constrained = append(o.constrained, d)
		}
		// A built-in act is listed only to require constraints, which defines nothing.
		if e.Constraints == nil || d.from < ActAssert || d.to > ActNegotiate {
			o.kinds[kind] = append(o.kinds[kind], d)
		}
	}
	if err := checkDisjoint(kind, definitions); err != nil {
		return err
	}
	return checkDisjoint(kind, slices.Concat(builtin.kinds[kind], o.kinds[kind]))
}

// span returns a definition that has only the entry's IDs.
func (e entry) span() (d definition, err error) {
	from, to := e.From, e.To
	switch {
	case e.ID == nil && from == nil && to == nil:
		return d, needsID{errors.New("give either id, or from and to"), 0}
	case e.ID != nil && from == nil && to == nil:
		from, to = e.ID, e.ID
	case e.ID != nil || from == nil || to == nil:
		return d, errors.New("give either id, or from and to")
	}
	if d.from, err = DecimalID(from.text); err != nil {
		return d, err
	}
	if d.to, err = DecimalID(to.text); err != nil {
		return d, err
	}
	if d.from > d.to {
		return d, fmt.Errorf("the range from %d to %d is empty: swap its ends", d.from, d.to)
	}
	return d, nil
}

func (e entry) definition(kind Kind) (d definition, err error) {
	if d, err = e.span(); err != nil {
		return d, err
	}
	if e.Label != nil {
		d.label = e.Label.text
	}
	if e.Description != nil {
		d.description = e.Description.text
	}
	switch {
	case d.from <= lastReserved && d.to >= firstReserved:
		return d, needsID{fmt.Errorf("IDs %d to %d are the gateway's own: choose others", firstReserved, lastReserved), d.from}
	case e.Constraints != nil && (kind != KindAct || e.Constraints.text != "required"):
		return d, errors.New("only an act has constraints, and their one value is \"required\"")
	case e.Base != nil && kind != KindType:
		return d, errors.New("only a type has a base")
	case kind == KindType:
		d.base, err = baseType(e.Base)
	}
	return d, cmp.Or(err, e.checkTypeKeys(kind))
}

func baseType(name *scalarText) (ID, error) {
	for _, d := range builtin.kinds[KindType] {
		if name != nil && (name.text == d.label || name.text == fmt.Sprint(d.base)) {
			return d.base, nil
		}
	}
	return 0, errors.New("a type needs a base: integer, timestamp, decimal, boolean, text, bytes or list")
}

// needsID is an error that another ID would mend. near is the one that was written, or 0.
type needsID struct {
	error
	near ID
}

// withFreeID adds to a [needsID] an ID that none of the sorted definitions has. It returns any other error as it is.
func withFreeID(err error, taken []definition) error {
	if fault, ok := errors.AsType[needsID](err); ok {
		return fmt.Errorf("%w; %d is free", err, firstFree(taken, max(fault.near, firstAdvised)))
	}
	return err
}

// firstAdvised is the lowest ID that errors suggest. The standard's own IDs are below it.
const firstAdvised ID = 500

// firstFree returns the lowest ID from id on that is not reserved, and that none of the sorted definitions has.
func firstFree(taken []definition, id ID) ID {
	for {
		switch d := find(taken, id); {
		case id.Reserved():
			id = lastReserved + 1
		case d != nil:
			id = d.to + 1
		default:
			return id
		}
	}
}

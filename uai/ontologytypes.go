package uai

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// This file turns the keys that type a relation into a [TypedRelation]. That waits until the ontologies
// are joined, since the types and concepts that the keys name may be in another file.

// anyID is the word under object or items for an object that is an ID.
const anyID = "id"

// A typedEntry is an ontology's entry for a typed relation.
type typedEntry struct {
	entry
	definition
}

// checkTypeKeys refuses the keys of a typed relation where they would mean nothing.
func (e entry) checkTypeKeys(kind Kind) error {
	hasDetails := e.Min != nil || e.Max != nil || e.OneOf != nil || e.Items != nil
	switch {
	case e.Object == nil && !hasDetails:
		return nil
	case kind != KindRelation:
		return errors.New("only a relation has object, items, min, max and one_of")
	case e.Object == nil:
		return errors.New("say what the relation's objects are, as with object: integer")
	case e.ID == nil:
		return errors.New("a typed relation has one id, and no range")
	case e.Label == nil || strings.Trim(e.Label.text, "0123456789") == "":
		return errors.New("give a typed relation a label that is no number, since that names its field")
	case e.Label.text == builtin.Label(KindConcept, ConceptNow):
		return errors.New(`choose another label: in a constraint, "now" is the clock`)
	}
	return nil
}

// addTypedRelations resolves the typed relations of the registry's ontologies.
func (r *Registry) addTypedRelations() error {
	r.typed, r.typedByLabel = map[ID]*TypedRelation{}, map[string]*TypedRelation{}
	labels := indexLabels(r)
	for _, o := range r.ontologies {
		for _, e := range o.typed {
			if other := r.typedByLabel[e.label]; other != nil {
				return fmt.Errorf("%s: the typed relation at %s has the label %q too: rename one, since a label names one field",
					e.origin, find(r.kinds[KindRelation], other.ID).origin, e.label)
			}
			objects, err := labels.objectType(e.entry)
			if err != nil {
				return fmt.Errorf("%s: %w", e.origin, err)
			}
			t := &TypedRelation{ID: e.from, Label: e.label, Description: e.description, ObjectType: *objects}
			r.typed[t.ID], r.typedByLabel[t.Label] = t, t
		}
	}
	return r.checkChoicesAreNoFields()
}

// checkChoicesAreNoFields refuses a choice whose ID is also a typed relation's. A constraint could not
// compare a field with it, since there that ID stands for the other field's value.
func (r *Registry) checkChoicesAreNoFields() error {
	for _, t := range r.TypedRelations() {
		for _, c := range cmp.Or(t.Items, &t.ObjectType).OneOf {
			if id, isID := c.Object.(ID); isID && r.typed[id] != nil {
				return fmt.Errorf("%s: %s and the typed relation %q both have the ID %d, which a constraint could not tell apart: renumber one; %d is free",
					find(r.kinds[KindRelation], t.ID).origin, c.Value.JSON(), r.typed[id].Label, id, firstFree(r.kinds[KindAny], id))
			}
		}
	}
	return nil
}

// A labelIndex finds the IDs that an ontology file names by label or by number.
type labelIndex struct {
	*Registry
	byText map[string][]Label
}

func indexLabels(r *Registry) labelIndex {
	index := labelIndex{r, map[string][]Label{}}
	for _, l := range r.Labels() {
		if l.From == l.To {
			index.byText[l.Text] = append(index.byText[l.Text], l)
		}
	}
	return index
}

// lookUp returns the IDs of a kind that have a label, or else the one that has that number.
func (x labelIndex) lookUp(kind Kind, text string) (ids []ID) {
	for _, l := range x.byText[text] {
		if l.Kind == kind || kind == KindAny {
			ids = append(ids, l.From)
		}
	}
	if id, err := DecimalID(text); ids == nil && err == nil && x.Has(kind, id) {
		return []ID{id}
	}
	return ids
}

func (x labelIndex) objectType(e entry) (*ObjectType, error) {
	t, err := x.typeNamed(e.Object.text)
	if err != nil {
		return nil, err
	}
	if err := t.setBounds(e.Min, e.Max); err != nil {
		return nil, err
	}
	chosen := t
	switch {
	case e.Items != nil && t.Base != TypeList:
		return nil, errors.New("only a list has items")
	case e.Items != nil:
		t.Items, err = x.typeNamed(e.Items.text)
		chosen = t.Items
	}
	switch {
	case err != nil || e.OneOf == nil:
		return t, err
	case t.Base != TypeList && (e.Min != nil || e.Max != nil):
		return nil, errors.New("keep either one_of, or min and max")
	}
	return t, x.setChoices(chosen, e.OneOf)
}

func (x labelIndex) typeNamed(name string) (*ObjectType, error) {
	if name == anyID {
		return new(ObjectType), nil
	}
	switch ids := x.lookUp(KindType, name); len(ids) {
	case 0:
		return nil, fmt.Errorf("there is no type %.80q: write integer, decimal, text, boolean, timestamp, bytes, list, %s, or a label from types", name, anyID)
	case 1:
		return &ObjectType{Type: ids[0], Base: x.Base(ids[0]), typeLabel: cmp.Or(x.Label(KindType, ids[0]), "type "+name)}, nil
	default:
		return nil, fmt.Errorf("several types have the label %.80q: write one of the numbers %v", name, ids)
	}
}

func (t *ObjectType) setBounds(least, most *scalarText) (err error) {
	if t.Min, err = t.bound("min", least); err != nil {
		return err
	}
	if t.Max, err = t.bound("max", most); err != nil {
		return err
	}
	if least != nil && most != nil && t.compareMeasures(t.Min, t.Max) > 0 {
		return fmt.Errorf("nothing lies from %s to %s: swap min and max", least.text, most.text)
	}
	return nil
}

func (t *ObjectType) bound(key string, written *scalarText) (Value, error) {
	base, unit := t.Base, baseWords[t.Base].unit
	switch {
	case written == nil:
		return Value{}, nil
	case base == 0 || base == TypeBoolean:
		return Value{}, fmt.Errorf("remove %s: %s has no bounds", key, map[ID]string{0: "an ID", TypeBoolean: "a boolean"}[base])
	case unit != "":
		base = TypeInteger
	}
	v, ok := valueAsTyped(base, written.text)
	switch {
	case unit != "" && (!ok || v.text[0] == '-'):
		return v, fmt.Errorf("write %s as a whole number of %s, not %.40q", key, unit, written.text)
	case !ok:
		return v, fmt.Errorf("write %s as %s, not %.40q", key, formAsTyped(base), written.text)
	}
	return v, nil
}

// valueAsTyped returns the value of a base type that an ontology file spells so.
func valueAsTyped(base ID, text string) (v Value, ok bool) {
	v = Value{text, !isNumeric(base)}
	ok, _ = v.fits(base)
	return v, ok && (v.quoted || jsontext.Value(text).IsValid() && strings.TrimSpace(text) == text)
}

func formAsTyped(base ID) string {
	if isNumeric(base) {
		return baseWords[base].value + " with no separator, plus sign or leading zero"
	}
	return baseWords[base].value
}

func (x labelIndex) setChoices(t *ObjectType, written []scalarText) error {
	switch {
	case t.Base == TypeList:
		return errors.New("say what the choices are, as with items: text")
	case t.Base != 0 && t.Base != TypeText && !isNumeric(t.Base):
		return errors.New("remove one_of: it is for IDs, text and numbers")
	case len(written) == 0:
		return errors.New("give one_of at least one choice")
	}
	t.byValue = map[Value]Object{}
	for _, w := range written {
		c, err := x.choice(t, w)
		if err != nil {
			return err
		}
		if t.byValue[c.Value] != nil {
			return fmt.Errorf("one_of has %s twice", c.Value.JSON())
		}
		t.OneOf, t.byValue[c.Value] = append(t.OneOf, c), c.Object
	}
	t.sorted = slices.SortedFunc(slices.Values(t.OneOf), t.compare)
	return nil
}

func (x labelIndex) choice(t *ObjectType, written scalarText) (Choice, error) {
	if written.line == 0 {
		return Choice{}, errors.New(`one_of has a blank choice: remove it, or put "null" in quotes`)
	}
	if t.Base != 0 {
		v, ok := valueAsTyped(t.Base, written.text)
		if !ok {
			return Choice{}, fmt.Errorf("write each choice as %s, not %.40q", formAsTyped(t.Base), written.text)
		}
		return Choice{Scalar{t.Type, v}, v}, nil
	}
	ids := x.lookUp(KindConcept, written.text)
	if ids == nil {
		ids = x.lookUp(KindAny, written.text)
	}
	switch len(ids) {
	case 0:
		return Choice{}, fmt.Errorf("nothing has the label %.80q: add it under concepts, where the ID %d is free, or write text in place of %s",
			written.text, firstFree(x.kinds[KindAny], firstAdvised), anyID)
	case 1:
		name := written.text
		if d := find(x.kinds[KindConcept], ids[0]); d != nil && d.from == d.to && d.label != "" {
			name = d.label
		}
		return Choice{ids[0], Text(name).Value}, nil
	default:
		return Choice{}, fmt.Errorf("several IDs have the label %.80q: write one of the numbers %v", written.text, ids)
	}
}

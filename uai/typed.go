package uai

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// A TypedRelation is a relation whose ontology says what its objects must be. No two in a registry have the same label.
type TypedRelation struct {
	ID          ID
	Label       string
	Description string
	ObjectType
}

// An ObjectType says which objects a typed relation allows. Those of a registry must not be changed.
type ObjectType struct {
	// Type is the type of the scalar or list, and Base the built-in type behind it. Base is 0 if the object is an ID.
	Type, Base ID

	// Min and Max bound a number or a timestamp, and the length of a text, of bytes or of a list. Each is included, and is
	// the zero Value if there is none. A text's length is counted in code points.
	Min, Max Value

	OneOf []Choice    // the only objects that are allowed, or nil
	Items *ObjectType // for a list; nil if it may hold any objects

	typeLabel string
	sorted    []Choice // OneOf, in the order of compare
	byValue   map[Value]Object
}

// A Choice is one of the few objects that a type allows.
type Choice struct {
	Object Object

	// Value is how people write it: a scalar's own value, and for an ID its label or else its number, as a string.
	Value Value
}

// Allows reports whether an object is of the type.
func (t *ObjectType) Allows(o Object) bool {
	switch o := o.(type) {
	case ID:
		return t.Base == 0 && t.isChoice(o)
	case Scalar:
		fits, _ := o.fits(t.Base)
		return fits && o.Type == t.Type && t.isInBounds(t.measure(o.Value)) && t.isChoice(o)
	case List:
		return t.Base == TypeList && o.Type == t.Type && t.isInBounds(Int(int64(len(o.Items))).Value) && t.firstBadItem(o) < 0
	}
	return false
}

// firstBadItem returns the index of the first item that the list may not hold, or -1.
func (t *ObjectType) firstBadItem(list List) int {
	if t.Items == nil {
		return -1
	}
	return slices.IndexFunc(list.Items, func(item Object) bool { return !t.Items.Allows(item) })
}

// measure returns what Min and Max bound of a value that fits the type's base.
func (t *ObjectType) measure(v Value) Value {
	switch t.Base {
	case TypeText:
		return Int(int64(utf8.RuneCountInString(v.text))).Value
	case TypeBytes:
		decoded, _ := v.Bytes()
		return Int(int64(len(decoded))).Value
	}
	return v
}

func (t *ObjectType) isInBounds(measure Value) bool {
	return (t.Min == Value{} || t.compareMeasures(t.Min, measure) <= 0) && (t.Max == Value{} || t.compareMeasures(measure, t.Max) <= 0)
}

func (t *ObjectType) compareMeasures(a, b Value) int {
	if t.Base == TypeTimestamp {
		return term{Value: a}.instant().compare(term{Value: b}.instant())
	}
	return compareNumbers(a.text, b.text)
}

func (t *ObjectType) isChoice(o Object) bool {
	_, found := slices.BinarySearchFunc(t.sorted, Choice{Object: o}, t.compare)
	return found || t.OneOf == nil
}

// ChoiceNamed returns the ID among the choices that people write so.
func (t *ObjectType) ChoiceNamed(name string) (ID, bool) {
	id, found := t.byValue[Text(name).Value].(ID)
	return id, found
}

// NameOf undoes [ObjectType.ChoiceNamed]. It returns "" for an ID that is none of the choices.
func (t *ObjectType) NameOf(id ID) string {
	if t.Base != 0 {
		return ""
	}
	if i, found := slices.BinarySearchFunc(t.sorted, Choice{Object: id}, t.compare); found {
		return t.sorted[i].Value.text
	}
	return ""
}

// compare orders two choices, whose objects are of the type's base.
func (t *ObjectType) compare(a, b Choice) int {
	switch {
	case t.Base == 0:
		return cmp.Compare(a.Object.(ID), b.Object.(ID))
	case isNumeric(t.Base):
		return compareNumbers(a.Object.(Scalar).text, b.Object.(Scalar).text)
	}
	return strings.Compare(a.Object.(Scalar).text, b.Object.(Scalar).text)
}

// baseWords has, for each base, what a value is called, and the unit of its length if Min and Max bound that.
var baseWords = map[ID]struct{ value, unit string }{
	0:             {"an ID", ""},
	TypeInteger:   {"an integer", ""},
	TypeDecimal:   {"a decimal number", ""},
	TypeBoolean:   {"true or false", ""},
	TypeTimestamp: {"a timestamp in RFC 3339", ""},
	TypeText:      {"a text", "characters"},
	TypeBytes:     {"padded base64", "bytes"},
	TypeList:      {"a list", "items"},
}

// String says what the type allows, as in "an integer from 1 to 9".
func (t *ObjectType) String() string {
	words := baseWords[t.Base].value + t.boundsInWords()
	if t.OneOf != nil {
		words = t.choicesInWords()
	}
	if t.Type != t.Base {
		words += fmt.Sprintf(" (%s)", t.typeLabel)
	}
	if t.Items != nil {
		words += ", each " + t.Items.String()
	}
	return words
}

func (t *ObjectType) boundsInWords() string {
	least, most, unit := t.Min.text, t.Max.text, baseWords[t.Base].unit
	switch {
	case least == "" && most == "":
		return ""
	case least != "" && most != "" && unit == "":
		return fmt.Sprintf(" from %s to %s", least, most)
	case least != "" && most != "":
		return fmt.Sprintf(" of %s to %s %s", least, most, unit)
	case least != "":
		return " of at least " + counted(least, unit)
	}
	return " of at most " + counted(most, unit)
}

// counted returns a number with a plural unit, which may be empty.
func counted(number, unit string) string {
	if number == "1" {
		unit = strings.TrimSuffix(unit, "s")
	}
	return strings.TrimSpace(number + " " + unit)
}

func (t *ObjectType) choicesInWords() string {
	const most = 20
	var words []string
	for _, c := range t.OneOf[:min(len(t.OneOf), most)] {
		words = append(words, c.Value.JSON())
	}
	if len(t.OneOf) > most {
		words = append(words, fmt.Sprintf("and %d more", len(t.OneOf)-most))
	}
	return "one of " + strings.Join(words, ", ")
}

// Revision returns the sentence that refuses a value, given as the sender wrote it. item counts from 1, and is 0 for the value as a whole.
func (t *TypedRelation) Revision(item int, written string) string {
	if item > 0 && t.Items != nil {
		return fmt.Sprintf("Give item %d of %q %s, not %s.", item, t.Label, t.Items, shorten(written))
	}
	return fmt.Sprintf("Give %q %s, not %s.", t.Label, &t.ObjectType, shorten(written))
}

// maxQuoted is how many bytes of a value a sentence repeats.
const maxQuoted = 80

func shorten(text string) string {
	if len(text) <= maxQuoted {
		return text
	}
	return strings.ToValidUTF8(text[:maxQuoted], "") + "…"
}

// Typed returns the typed relation with an ID, or nil. The result must not be changed.
func (r *Registry) Typed(relation ID) *TypedRelation { return r.typed[relation] }

// TypedByLabel is [Registry.Typed] for a label.
func (r *Registry) TypedByLabel(label string) *TypedRelation { return r.typedByLabel[label] }

// TypedRelations returns all typed relations, by ID.
func (r *Registry) TypedRelations() (all []*TypedRelation) {
	for _, d := range r.kinds[KindRelation] {
		if t := r.typed[d.from]; t != nil {
			all = append(all, t)
		}
	}
	return all
}

package dev

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	// maxExampleFields is how many fields a skill may have for its example to show the optional ones too.
	maxExampleFields = 8

	// maxExampleLength bounds a text or a list in an example. A type that demands more gets a shorter one, which is refused with a sentence.
	maxExampleLength = 256
)

// exampleForm returns a readable form whose fields a skill takes.
func exampleForm(fields capability.FieldSet, registry *uai.Registry) string {
	var members []string
	for _, t := range fields.Allowed {
		if len(fields.Allowed) <= maxExampleFields || slices.Contains(fields.Required, t.ID) {
			members = append(members, uai.Text(t.Label).JSON()+":"+exampleValue(&t.ObjectType, registry))
		}
	}
	return `{"fields":{` + strings.Join(members, ",") + `}}`
}

// exampleValue returns the JSON of a value that a type allows. t is nil for the items of a list that may hold anything.
func exampleValue(t *uai.ObjectType, registry *uai.Registry) string {
	const word = "example"
	switch {
	case t == nil:
		return uai.Text(word).JSON()
	case t.Base == uai.TypeList:
		return "[" + strings.Join(slices.Repeat([]string{exampleValue(t.Items, registry)}, lengthWithin(t, 1)), ",") + "]"
	case len(t.OneOf) > 0:
		return t.OneOf[0].Value.JSON()
	}
	switch t.Base {
	case uai.TypeInteger, uai.TypeDecimal:
		return valueWithin(t, uai.Int(1).Value)
	case uai.TypeTimestamp:
		return valueWithin(t, uai.Timestamp(time.Now().UTC().AddDate(0, 0, 1).Truncate(24*time.Hour)).Value)
	case uai.TypeBoolean:
		return uai.Bool(true).JSON()
	case uai.TypeText:
		return uai.Text(strings.Repeat(word, maxExampleLength)[:lengthWithin(t, len(word))]).JSON()
	case uai.TypeBytes:
		return uai.Bytes(make([]byte, lengthWithin(t, 3))).JSON()
	}
	return uai.Text(exampleID(registry)).JSON()
}

// valueWithin returns the JSON of a usual number or time, or of a bound if the type does not allow that.
func valueWithin(t *uai.ObjectType, usual uai.Value) string {
	for _, v := range []uai.Value{usual, t.Min, t.Max} {
		if v != (uai.Value{}) && t.Allows(uai.Scalar{Type: t.Type, Value: v}) {
			return v.JSON()
		}
	}
	return usual.JSON()
}

// lengthWithin returns the length nearest to a usual one that a type allows.
func lengthWithin(t *uai.ObjectType, usual int) int {
	length := int64(usual)
	if least, bounded := t.Min.Int(); bounded {
		length = max(length, least)
	}
	if most, bounded := t.Max.Int(); bounded {
		length = min(length, most)
	}
	return int(min(length, maxExampleLength))
}

// exampleID returns the label of one of the ontologies' concepts that nothing else has, or else the number of a built-in concept.
func exampleID(registry *uai.Registry) string {
	labels, uses := registry.Labels(), map[string]int{}
	for _, l := range labels {
		uses[strings.ToLower(l.Text)]++
	}
	for _, l := range labels {
		_, notNumber := uai.DecimalID(l.Text)
		if l.Kind == uai.KindConcept && l.From == l.To && !l.From.Reserved() && uses[strings.ToLower(l.Text)] == 1 && notNumber != nil {
			return l.Text
		}
	}
	return strconv.FormatUint(uint64(uai.ConceptEverything), 10)
}

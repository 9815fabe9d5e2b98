package readable

import (
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/uai"
)

// A Schema describes the fields that a message may have, as JSON Schema 2020-12.
type Schema struct {
	Fields   []*uai.TypedRelation
	Required []uai.ID

	// Strict keeps to what the strict modes of language models' APIs take. Every field is then required, so an
	// optional one is left out by null, and bounds are only in the descriptions.
	Strict bool

	// WholeForm describes a whole readable form, and not only the object under its key "fields".
	WholeForm bool
}

// JSON returns the schema.
func (s Schema) JSON() []byte {
	if !s.WholeForm {
		return appendJSON(nil, s.object())
	}
	form := newMapping().with("type", wordNode("object")).with("properties", newMapping().with("fields", s.object()))
	if len(s.Required) > 0 || s.Strict {
		form.with("required", words("fields"))
	}
	if s.Strict {
		form.with("additionalProperties", falseNode)
	}
	return appendJSON(nil, form)
}

var falseNode = &node{kind: boolean, text: "false"}

func words(texts ...string) *node { return sequenceOf(texts, wordNode) }

func (s Schema) object() *node {
	properties, required := newMapping(), words()
	for _, t := range s.Fields {
		isRequired := slices.Contains(s.Required, t.ID)
		properties.with(t.Label, s.field(t, isRequired))
		if isRequired || s.Strict {
			required.content = append(required.content, wordNode(t.Label))
		}
	}
	return newMapping().with("type", wordNode("object")).with("properties", properties).with("required", required).
		with("additionalProperties", falseNode)
}

func (s Schema) field(t *uai.TypedRelation, isRequired bool) *node {
	schema := s.value(&t.ObjectType, !isRequired && !s.Strict)
	if !isRequired && s.Strict {
		schema = anyOf(schema, ofType("null"))
	}
	description := t.Description
	if s.needsWords(&t.ObjectType) {
		description = strings.TrimSpace(description + " (" + t.String() + ")")
	}
	if description == "" {
		return schema
	}
	return schema.with("description", wordNode(description))
}

// needsWords reports whether a type says something that the schema's keywords do not.
func (s Schema) needsWords(t *uai.ObjectType) bool {
	isBounded := t.Min != uai.Value{} || t.Max != uai.Value{}
	return isBounded && (s.Strict || schemaOfBase[t.Base].least == "") || t.Type != t.Base || t.Base == uai.TypeBytes ||
		t.Base == 0 && t.OneOf == nil || t.Items != nil && s.needsWords(t.Items)
}

func ofType(name string) *node { return newMapping().with("type", wordNode(name)) }

func anyOf(schemas ...*node) *node {
	return newMapping().with("anyOf", &node{kind: sequence, content: schemas})
}

// schemaOfBase has, for each base type and for 0 as an ID, the type in JSON Schema, the keywords for its bounds, and a pattern.
// A format only annotates unless a validator is told otherwise, so a timestamp has a pattern too.
var schemaOfBase = map[uai.ID]struct{ name, least, most, format, pattern string }{
	0:               {name: "string"},
	uai.TypeInteger: {name: "integer", least: "minimum", most: "maximum"},
	uai.TypeDecimal: {name: "number", least: "minimum", most: "maximum"},
	uai.TypeBoolean: {name: "boolean"},
	uai.TypeText:    {name: "string", least: "minLength", most: "maxLength"},
	uai.TypeList:    {name: "array", least: "minItems", most: "maxItems"},
	uai.TypeBytes: {
		name:    "string",
		pattern: `^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?$`,
	},
	uai.TypeTimestamp: {
		name: "string", format: "date-time",
		pattern: `^[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt][0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]+)?([Zz]|[+-][0-9]{2}:[0-9]{2})$`,
	},
}

// value returns the schema of a type's values. t is nil for the items of a list that may hold anything.
func (s Schema) value(t *uai.ObjectType, orNull bool) *node {
	if t == nil {
		return anyOf(ofType("string"), ofType("number"), ofType("boolean"))
	}
	base := schemaOfBase[t.Base]
	schema, choices := ofType(base.name), sequenceOf(t.OneOf, func(c uai.Choice) *node { return valueNode(c.Value) }).unlessEmpty()
	if orNull {
		schema = newMapping().with("type", words(base.name, "null"))
	}
	if orNull && choices != nil {
		choices.content = append(choices.content, &node{kind: null, text: "null"})
	}
	schema.with("enum", choices)
	if base.format != "" {
		schema.with("format", wordNode(base.format))
	}
	if base.pattern != "" && !s.Strict {
		schema.with("pattern", wordNode(base.pattern))
	}
	if base.least != "" && !s.Strict {
		schema.with(base.least, valueNode(t.Min)).with(base.most, valueNode(t.Max))
	}
	if t.Base == uai.TypeList {
		schema.with("items", s.value(t.Items, false))
	}
	return schema
}

// valueNode returns the node of a text or a number, or nil for the zero value.
func valueNode(v uai.Value) *node {
	if text, isText := v.Text(); isText {
		return quotedNode(text)
	}
	if v == (uai.Value{}) {
		return nil
	}
	return &node{kind: number, text: v.JSON()}
}

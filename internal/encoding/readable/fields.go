package readable

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/uai"
)

// This file composes what has a plain value in the readable form: the fields, and what a constraint compares them with.
// A field in JSON takes just what its schema does, so there the kind of a value counts, and "2" is no number.

var qualifierDefaults = map[string]*node{"context": idNode(uai.ContextProtocol), "confidence": wordNode("1")}

// fields writes a claim for each field that is not null. Either node may be nil.
func (c *composer) fields(fields, qualifiers *node) {
	qualified := c.byField(qualifiers)
	given := c.byField(fields)
	for _, f := range qualified.list {
		if given.values[f.relation] == nil {
			c.fail(f.key, fmt.Errorf("remove the qualifiers of %q, or give that field", f.relation.Label))
		}
	}
	for _, f := range given.list {
		t, value := f.relation, f.value
		q := c.members(cmp.Or(qualified.values[t], &node{kind: mapping, at: value.at}), qualifierKeys, qualifierDefaults)
		c.array(value, func() {
			c.write(value, quoteID(uai.ConceptThisMessage))
			c.write(value, quoteID(t.ID))
			c.fieldValue(t, &t.ObjectType, 0, value)
			c.id(q["context"], uai.KindContext)
			c.write(value, quoteID(uai.ID(uai.True)))
			c.scalar(q["confidence"], uai.TypeDecimal)
		})
	}
}

// fieldMembers are the members of a mapping whose keys are the labels of fields, without those that are null.
type fieldMembers struct {
	list   []fieldMember
	values map[*uai.TypedRelation]*node
}

type fieldMember struct {
	relation   *uai.TypedRelation
	key, value *node
}

func (c *composer) byField(n *node) fieldMembers {
	members := fieldMembers{values: map[*uai.TypedRelation]*node{}}
	if n == nil {
		return members
	}
	if n.kind != mapping {
		c.fail(n, errors.New(`give each field under its label here, as in {"seats": 2}`))
	}
	for i := 0; i < len(n.content) && c.err == nil; i += 2 {
		key, value := n.content[i], n.content[i+1]
		switch t := c.fieldNamed(key); {
		case t == nil:
			c.fail(key, c.noField(key.text))
		case members.values[t] != nil:
			c.fail(key, fmt.Errorf("the key %q stands twice: keep one", t.Label))
		case value.kind != null || value.text == "":
			members.list, members.values[t] = append(members.list, fieldMember{t, key, value}), value
		}
	}
	return members
}

// fieldValue writes the object for a field's value, or for an item of it, which is counted from 1. It refuses
// only what cannot be written as an object of the type, and leaves bounds to the message's validation.
func (c *composer) fieldValue(field *uai.TypedRelation, t *uai.ObjectType, item int, n *node) {
	refuse := func() {
		compact, _ := jsontext.AppendFormat(nil, n.json) // which is nothing for YAML
		written := cmp.Or(string(compact), map[nodeKind]string{sequence: "a list", mapping: "a mapping"}[n.kind], strconv.Quote(n.text))
		c.fail(n, uai.Errorf(uai.BadValue, "%s", field.Revision(item, written)))
	}
	switch {
	case t == nil && n.kind == mapping:
		c.operand(n)
	case t == nil && (n.kind == null || n.kind == sequence):
		c.fail(n, uai.Errorf(uai.BadValue, "Give each item of %q as a text, a number, true or false.", field.Label))
	case t == nil:
		typ := plainType(n)
		c.fieldValue(field, &uai.ObjectType{Type: typ, Base: typ}, item, n)
	case t.Base == uai.TypeList && n.kind == sequence:
		c.array(n, func() {
			c.write(n, quoteID(t.Type))
			i := 0
			c.each(n, func(n *node) {
				i++
				c.fieldValue(field, t.Items, cmp.Or(item, i), n)
			})
		})
	case n.kind != word && n.kind != kindInJSON(t.Base) || t.Base == uai.TypeList:
		refuse()
	case t.Base == 0 && t.OneOf == nil:
		c.id(n, uai.KindAny)
	case t.Base == 0:
		id, isChoice := c.choice(t, n)
		if !isChoice {
			refuse()
		}
		c.write(n, quoteID(id))
	default:
		json, err := c.plainJSON(t.Base, n)
		if err != nil {
			refuse()
		}
		c.writePlain(n, "["+quoteID(t.Type)+","+json+"]")
	}
}

// writePlain writes the object for a plain value. An integer with an exponent is written out in full, so this
// bounds what all of them add: the memory for a request is reserved by the size of its form.
func (c *composer) writePlain(n *node, json string) {
	const usual, allowance = 48, 2 << 10 // what any value may add, and what all may add beyond the form's own size
	c.grown += max(len(json)-len(n.json)-usual, 0)
	if c.maxSize > 0 && c.grown > allowance+len(c.json) {
		c.fail(n, uai.Errorf(uai.LimitExceeded, "Write this integer without an exponent: the form has too many large ones."))
	}
	c.write(n, json)
}

// choice returns the ID among a type's choices that a node names. YAML may also have its number, or another Unicode form of its label.
func (c *composer) choice(t *uai.ObjectType, n *node) (uai.ID, bool) {
	if id, found := t.ChoiceNamed(n.text); found || n.kind != word {
		return id, found
	}
	id, err := c.resolve(uai.KindConcept, n.text)
	return id, err == nil
}

// plainJSON is [scalarJSON] for a field's value.
func (c *composer) plainJSON(base uai.ID, n *node) (string, error) {
	if n.kind == quoted { // so "now" is no timestamp
		return uai.Text(n.text).JSON(), nil
	}
	json, err := scalarJSON(base, n.text, c.now)
	if err == nil && base == uai.TypeInteger {
		json = asInteger(json)
	}
	return json, err
}

// kindInJSON returns the kind of the JSON value of a base type, or for 0 of an ID.
func kindInJSON(base uai.ID) nodeKind {
	switch base {
	case uai.TypeInteger, uai.TypeDecimal:
		return number
	case uai.TypeBoolean:
		return boolean
	case uai.TypeList:
		return sequence
	}
	return quoted
}

// plainType returns the type of a single value whose place calls for none. It is 0 for null, a sequence and a mapping.
func plainType(n *node) uai.ID {
	_, notNumber := scalarJSON(uai.TypeDecimal, n.text, time.Time{})
	switch {
	case n.kind == null || !n.isSingle():
		return 0
	case n.kind == quoted:
		return uai.TypeText
	case n.text == "true" || n.text == "false":
		return uai.TypeBoolean
	case notNumber != nil:
		return uai.TypeText
	case strings.ContainsAny(n.text, ".eE"):
		return uai.TypeDecimal
	}
	return uai.TypeInteger
}

// asInteger writes a JSON number without a fraction or an exponent if it is whole, and otherwise returns it as it is. JSON Schema
// counts 2.0 as an integer, and a program that holds numbers as doubles writes that for 2.
func asInteger(number string) string {
	const longest = 1000 // of the text and of the exponent, which bounds the work
	_, written, hasExponent := strings.Cut(strings.ToLower(number), "e")
	exponent, err := strconv.Atoi(cmp.Or(written, "0"))
	if !hasExponent && !strings.Contains(number, ".") || len(number) > longest || err != nil || exponent > longest || exponent < -longest {
		return number
	}
	if exact, ok := new(big.Rat).SetString(number); ok && exact.IsInt() {
		return exact.Num().String()
	}
	return number
}

func isComparison(operator uai.ID) bool { return uai.OpEquals <= operator && operator <= uai.OpWithin }

// comparedField returns the first field that a comparison names by its label, or nil.
func (c *composer) comparedField(operator uai.ID, operands []*node) *uai.TypedRelation {
	if i := slices.IndexFunc(operands, func(n *node) bool { return c.fieldNamed(n) != nil }); i >= 0 && isComparison(operator) {
		return c.fieldNamed(operands[i])
	}
	return nil
}

// constraintOperand writes an operand of a constraint. There a field's label means the field, whatever else has that label. Beside
// a field that is compared, a bare value is one of that field: as an ID, 500 would leave the constraint undecided.
func (c *composer) constraintOperand(compared *uai.TypedRelation, n *node) {
	if t := c.fieldNamed(n); t != nil {
		c.write(n, quoteID(t.ID))
		return
	}
	if compared != nil && n.isSingle() && n.kind != null {
		if json, isValue := comparedValue(compared, n.text, c.now); isValue {
			c.writePlain(n, json)
			return
		}
	}
	c.operand(n)
	if _, id, isLabel := c.lookUp(uai.KindAny, n.text); isLabel && n.isSingle() && c.registry.Typed(id) != nil {
		c.fail(n, flaw{uai.BadValue, fmt.Errorf("have %.80q renumbered: in a constraint, its ID stands for the field %q", n.text, c.registry.Typed(id).Label)})
	}
}

// comparedValue returns the JSON of the operand that a bare text means beside a field, unless the text is to be read as any other ID.
func comparedValue(field *uai.TypedRelation, text string, now time.Time) (operand string, isValue bool) {
	if field.Base == 0 {
		id, isChoice := field.ChoiceNamed(text)
		return quoteID(id), isChoice
	}
	typ := field.Type
	json, err := scalarJSON(field.Base, text, now)
	switch field.Base {
	case uai.TypeTimestamp:
		_, isTime := uai.Text(text).Time()
		isValue = err == nil && text != "now" && (isTime || strings.HasPrefix(text, "now"))
	case uai.TypeInteger:
		json, isValue = asInteger(json), err == nil
		if strings.ContainsAny(json, ".eE") {
			typ = uai.TypeDecimal
		}
	default:
		isValue = err == nil
	}
	return "[" + quoteID(typ) + "," + json + "]", isValue
}

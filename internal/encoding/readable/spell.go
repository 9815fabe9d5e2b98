package readable

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/uai"
)

// A speller turns a message into the readable form. It works on the message's JSON and not on
// the parsed message, since a signature covers how numbers and IDs are spelled.
type speller struct {
	*Vocabulary

	// brief gathers the fields under their own key, and leaves out what has its default value.
	brief bool
}

// JSON returns an encoded message in the readable form that [Vocabulary.Translate] reads. That gives the same
// message again, with its fields as its first claims. A non-nil error is a [*uai.Error].
func (v *Vocabulary) JSON(message []byte) ([]byte, error) {
	defer v.pacer.wait(v.caller, len(message))()
	root, err := (&speller{v, true}).message(message)
	if err != nil {
		return nil, err
	}
	return appendJSON(nil, root), nil
}

// slotsOf returns the slots of a message that [uai.Parse] accepts, and its gloss or nil.
func slotsOf(message []byte) (slots []*node, gloss *node) {
	compact, _ := jsontext.AppendFormat(nil, message)
	root, _ := readJSON(compact, len(compact))
	if root.kind == sequence {
		return root.content, nil
	}
	for member := range slices.Chunk(root.content, 2) {
		if member[0].text == "gloss" {
			gloss = member[1]
		} else {
			slots = member[1].content
		}
	}
	return slots, gloss
}

func (s *speller) message(message []byte) (*node, error) {
	m, err := uai.Parse(message)
	if err != nil {
		return nil, err
	}
	slots, gloss := slotsOf(message)
	out, claims := newMapping(), slots[4].content
	if slots[0].json != quoteID(uai.Version) {
		out.with("version", asJSON(slots[0]))
	}
	out.with("sender", s.id(uai.KindAgent, slots[1])).with("receiver", s.id(uai.KindAgent, slots[2])).with("act", s.id(uai.KindAct, slots[3]))
	if s.brief {
		claims = s.addFields(out, m, claims)
	}
	out.with("claims", sequenceOf(claims, s.claim).unlessEmpty())
	out.with("constraints", sequenceOf(slots[5].content, s.constraint).unlessEmpty())
	out.with("provenance", s.provenance(slots[6].content, slots[1]))
	if signature := slots[7]; len(signature.content) == 2 {
		out.with("signature", newMapping().with("method", s.id(uai.KindSignatureMethod, signature.content[0])).with("value", scalar(uai.TypeText, signature.content[1])))
	} else if signature.json != "[]" {
		out.with("signature", asJSON(signature))
	}
	if gloss != nil {
		out.with("gloss", scalar(uai.TypeText, gloss))
	}
	return out, nil
}

// unlessDefault returns spelled, or nil if the form is brief and the slot has its default JSON.
func (s *speller) unlessDefault(slot *node, byDefault string, spelled *node) *node {
	if s.brief && slot.json == byDefault {
		return nil
	}
	return spelled
}

// addFields adds a message's fields to its readable form, and returns its other claims.
func (s *speller) addFields(out *node, m *uai.Message, claims []*node) (others []*node) {
	values, fields, qualifiers := s.registry.Fields(m), newMapping(), newMapping()
	for i, claim := range claims {
		if values[m.Claims[i].Relation] == nil {
			others = append(others, claim)
			continue
		}
		t, slots := s.registry.Typed(m.Claims[i].Relation), claim.content
		fields.with(t.Label, s.fieldValue(&t.ObjectType, slots[2]))
		qualifiers.with(t.Label, newMapping().
			with("context", s.unlessDefault(slots[3], quoteID(uai.ContextProtocol), s.id(uai.KindContext, slots[3]))).
			with("confidence", s.unlessDefault(slots[5], "1", slots[5])).unlessEmpty())
	}
	out.with("fields", fields.unlessEmpty()).with("qualifiers", qualifiers.unlessEmpty())
	return others
}

// fieldValue spells an object that its type allows as a plain JSON value. t is nil for an item of a list that may hold anything.
func (s *speller) fieldValue(t *uai.ObjectType, o *node) *node {
	switch {
	case t == nil && o.isSingle():
		return s.explicitID(o)
	case t == nil && len(o.content) == 2 && o.content[0].json == quoteID(plainType(o.content[1])):
		return o.content[1]
	case t == nil:
		return s.operand(o)
	case t.Base == 0:
		id, _ := uai.ParseID(o.text)
		return wordNode(cmp.Or(t.NameOf(id), s.name(uai.KindAny, id)))
	case t.Base == uai.TypeList:
		return sequenceOf(o.content[1].content, func(item *node) *node { return s.fieldValue(t.Items, item) })
	}
	return o.content[1]
}

func (s *speller) claim(c *node) *node {
	slots := c.content
	truth := asJSON(slots[4])
	for id, text := range truthWords {
		if slots[4].json == quoteID(uai.ID(id)) {
			truth = wordNode(text)
		}
	}
	return newMapping().with("subject", s.id(uai.KindAny, slots[0])).with("relation", s.id(uai.KindRelation, slots[1])).
		with("object", s.operand(slots[2])).with("context", s.id(uai.KindContext, slots[3])).
		with("truth", s.unlessDefault(slots[4], quoteID(uai.ID(uai.True)), truth)).with("confidence", s.unlessDefault(slots[5], "1", slots[5]))
}

func (s *speller) constraint(c *node) *node {
	operator, operands := s.word(uai.KindOperator, c.content[0]), c.content[1:]
	if operator == "" || isNumber(operator) { // as a key, a number is a type
		return asJSON(c)
	}
	for len(operands) > 0 && operands[len(operands)-1].json == "0" {
		operands = operands[:len(operands)-1]
	}
	var compared *uai.TypedRelation
	if id, _ := uai.ParseID(c.content[0].text); isComparison(id) {
		for _, o := range operands {
			compared = cmp.Or(compared, s.typedAt(o))
		}
	}
	return newMapping().with(operator, sequenceOf(operands, func(o *node) *node { return s.constraintOperand(compared, o) }))
}

// typedAt returns the typed relation whose ID an operand is, or nil.
func (s *speller) typedAt(o *node) *uai.TypedRelation {
	id, err := uai.ParseID(o.text)
	if o.kind != quoted || err != nil || id.Digits() != o.text {
		return nil
	}
	return s.registry.Typed(id)
}

// constraintOperand undoes [composer.constraintOperand]. A bare word there may be read as a field, or as a value of the field that is compared.
func (s *speller) constraintOperand(compared *uai.TypedRelation, o *node) *node {
	if t := s.typedAt(o); t != nil {
		return wordNode(t.Label)
	}
	spelled := s.operand(o)
	if spelled.kind != word {
		return spelled
	}
	if s.fieldNamed(spelled) != nil {
		return s.explicitID(o)
	}
	if compared == nil {
		return spelled
	}
	id, _ := uai.ParseID(o.text)
	if name := compared.NameOf(id); name != "" && s.fieldNamed(wordNode(name)) == nil {
		return wordNode(name)
	}
	if _, isValue := comparedValue(compared, spelled.text, time.Time{}); isValue {
		return s.explicitID(o)
	}
	return spelled
}

// explicitID spells an ID so that it cannot be taken for a value.
func (s *speller) explicitID(o *node) *node {
	if text := s.word(uai.KindAny, o); text != "" && s.idKeyIsFree() {
		return newMapping().with(idKey, wordNode(text))
	}
	return asJSON(o)
}

func (s *speller) operand(o *node) *node {
	switch len(o.content) {
	case 2:
		return s.typed(o)
	case 4:
		return s.constraint(o)
	case 6:
		return s.claim(o)
	}
	if o.json == "0" {
		return &node{kind: null, text: "null"}
	}
	if id, err := uai.DecimalID(s.word(uai.KindAny, o)); err == nil && s.meantAsNumber(id) {
		return asJSON(o)
	}
	return s.id(uai.KindAny, o)
}

func (s *speller) typed(o *node) *node {
	key, raw := s.word(uai.KindType, o.content[0]), o.content[1]
	if key == "" {
		return asJSON(o)
	}
	typ, _ := s.resolve(uai.KindType, key)
	if _, _, isOperator := s.lookUp(uai.KindOperator, key); isOperator || key == jsonKey || slices.Contains(claimKeys, key) {
		key = fmt.Sprint(typ)
	}
	if raw.kind == sequence {
		return newMapping().with(key, sequenceOf(raw.content, s.operand))
	}
	return newMapping().with(key, scalar(s.registry.Base(typ), raw))
}

func scalar(base uai.ID, raw *node) *node {
	if again, err := scalarJSON(base, raw.text, time.Time{}); err != nil || again != raw.json {
		return asJSON(raw)
	}
	return raw
}

func (s *speller) provenance(slots []*node, sender *node) *node {
	when := asJSON(slots[1])
	if slots[1].content[0].json == quoteID(uai.TypeTimestamp) {
		when = scalar(uai.TypeTimestamp, slots[1].content[1])
	}
	id, _ := uai.ParseTraceID(slots[4].text)
	trace := wordNode(id.String())
	if id.Digits() != slots[4].text {
		trace = asJSON(slots[4])
	}
	evidence := sequenceOf(slots[3].content, func(id *node) *node { return s.id(uai.KindEvidence, id) })
	return newMapping().with("source", s.unlessDefault(slots[0], sender.json, s.id(uai.KindSource, slots[0]))).with("time", when).
		with("modality", s.unlessDefault(slots[2], quoteID(uai.ModalityGenerated), s.id(uai.KindModality, slots[2]))).
		with("evidence", s.unlessDefault(slots[3], "[]", evidence)).with("trace", trace).
		with("policy", s.unlessDefault(slots[5], quoteID(uai.PolicyDefault), s.id(uai.KindPolicy, slots[5])))
}

// word is [Vocabulary.name] for an ID in a message. It returns "" for one that is written with leading zeros.
func (s *speller) word(slot uai.Kind, n *node) string {
	id, _ := uai.ParseID(n.text)
	if id.Digits() != n.text {
		return ""
	}
	return s.name(slot, id)
}

func (s *speller) id(slot uai.Kind, n *node) *node {
	if text := s.word(slot, n); text != "" {
		return wordNode(text)
	}
	return asJSON(n)
}

func asJSON(n *node) *node { return newMapping().with(jsonKey, wordNode(n.json)) }

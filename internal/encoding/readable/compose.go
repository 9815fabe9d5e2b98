package readable

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/uai"
)

// The keys of the readable form, in the order of their slots.
var (
	messageKeys    = []string{"version", "sender", "receiver", "act", "fields", "qualifiers", "claims", "constraints", "provenance", "signature", "gloss"}
	claimKeys      = []string{"subject", "relation", "object", "context", "truth", "confidence"}
	qualifierKeys  = []string{"context", "confidence"}
	provenanceKeys = []string{"source", "time", "modality", "evidence", "trace", "policy"}
	signatureKeys  = []string{"method", "value"}
)

const (
	jsonKey = "json" // under it any slot can be given as JSON, for what the readable form cannot spell
	idKey   = "id"   // under it stands an ID where a bare word would be a value
)

// A composer turns the nodes of the readable form into a message's compact JSON, and keeps its first error.
type composer struct {
	*Vocabulary
	Draft
	now     time.Time
	maxSize int // of the message, or 0
	grown   int // how many bytes longer the plain values are in the message than in the source

	err    error
	failed position // where err is
}

func (c *composer) fail(n *node, err error) {
	if err != nil && c.err == nil {
		c.failed, c.err = n.at, err
	}
}

// write adds a value, or the start of one, and marks the node that it is written from.
func (c *composer) write(n *node, json string) {
	if last := len(c.Message) - 1; last >= 0 && c.Message[last] != '[' && c.Message[last] != ':' {
		c.Message = append(c.Message, ',')
	}
	c.marks, c.Message = append(c.marks, mark{len(c.Message), n.at}), append(c.Message, json...)
	if c.maxSize > 0 && len(c.Message) > c.maxSize {
		c.fail(n, uai.Limits{Size: c.maxSize}.CheckSize(len(c.Message)))
	}
}

func (c *composer) array(n *node, content func()) {
	c.write(n, "[")
	if c.err == nil {
		content()
	}
	c.Message = append(c.Message, ']')
}

// isJSON reports whether a node has the form {json: JSON}, which may stand in any slot.
func isJSON(n *node) bool {
	return n.kind == mapping && len(n.content) == 2 && n.content[0].text == jsonKey
}

func (c *composer) writeJSON(n *node) {
	json, err := jsontext.AppendFormat(nil, c.text(n.content[1]))
	c.fail(n.content[1], err)
	c.write(n, string(json))
}

func (c *composer) text(n *node) string {
	if !n.isSingle() {
		c.fail(n, errors.New("write a single value here, in quotes if it starts with a bracket or has a colon"))
	} else if n.kind == null && n.text == "" {
		c.fail(n, errors.New(`this is blank: give it a value, "" for empty text, or remove it`))
	}
	return n.text
}

// members returns the values under a mapping's keys. A key that is left out, or null in JSON, gets its default, with
// the mapping's position for errors. It is an error if defaults lacks that key.
func (c *composer) members(n *node, keys []string, defaults map[string]*node) map[string]*node {
	found := map[string]*node{}
	if n.kind != mapping {
		c.fail(n, fmt.Errorf("write a mapping here, with the keys %s", strings.Join(keys, ", ")))
	}
	for i := 0; i+1 < len(n.content) && c.err == nil; i += 2 {
		switch key := n.content[i]; {
		case !slices.Contains(keys, key.text):
			c.fail(key, c.noKey(key, keys))
		case found[key.text] != nil:
			c.fail(key, fmt.Errorf("the key %q stands twice: keep one", key.text))
		}
		if value := n.content[i+1]; value.json != "null" {
			found[n.content[i].text] = value
		}
	}
	for _, key := range keys {
		fallback, optional := defaults[key]
		if found[key] == nil && !optional {
			c.fail(n, fmt.Errorf("add the key %q", key))
		} else if found[key] == nil && fallback != nil {
			placed := *fallback
			placed.at, found[key] = n.at, &placed
		}
	}
	return found
}

func (c *composer) noKey(key *node, keys []string) error {
	if c.fieldNamed(key) != nil && slices.Contains(keys, "fields") {
		return fmt.Errorf(`put %q under "fields"`, key.text)
	}
	return fmt.Errorf("there is no key %.40q here, only %s", key.text, strings.Join(keys, ", "))
}

func (c *composer) message(n *node, d defaults) {
	f := c.members(n, messageKeys, d.message)
	if f["gloss"] != nil {
		c.write(n, `{"canonical":`)
	}
	c.array(n, func() {
		c.id(f["version"], uai.KindAny)
		c.id(f["sender"], uai.KindAgent)
		c.id(f["receiver"], uai.KindAgent)
		c.id(f["act"], uai.KindAct)
		c.array(cmp.Or(f["fields"], f["claims"]), func() {
			c.fields(f["fields"], f["qualifiers"])
			c.items(f["claims"], c.claim)
		})
		c.each(f["constraints"], c.constraint)
		c.provenance(f["provenance"], f["sender"], d.provenance)
		c.signature(n, f["signature"])
	})
	if gloss := f["gloss"]; gloss != nil {
		c.write(gloss, `"gloss":`)
		c.scalar(gloss, uai.TypeText)
		c.Message = append(c.Message, '}')
	}
}

// each writes a sequence as an array.
func (c *composer) each(n *node, item func(*node)) { c.array(n, func() { c.items(n, item) }) }

func (c *composer) items(n *node, item func(*node)) {
	if n.kind != sequence {
		c.fail(n, errors.New("write a list here, as [a, b]"))
	}
	for i := 0; i < len(n.content) && c.err == nil; i++ {
		item(n.content[i])
	}
}

func (c *composer) id(n *node, slot uai.Kind) (id uai.ID) {
	switch {
	case c.err != nil:
	case isJSON(n):
		c.writeJSON(n)
	default:
		var err error
		id, err = c.resolve(slot, c.text(n))
		c.fail(n, err)
		c.write(n, quoteID(id))
	}
	return id
}

func (c *composer) scalar(n *node, base uai.ID) {
	if isJSON(n) {
		c.writeJSON(n)
		return
	}
	json, err := scalarJSON(base, c.text(n), c.now)
	if err != nil {
		c.fail(n, flaw{uai.BadValue, err})
	}
	c.write(n, json)
}

var claimDefaults = map[string]*node{"truth": wordNode("true"), "confidence": wordNode("1")}

func (c *composer) claim(n *node) {
	if isJSON(n) {
		c.writeJSON(n)
		return
	}
	f := c.members(n, claimKeys, claimDefaults)
	c.array(n, func() {
		c.id(f["subject"], uai.KindAny)
		c.id(f["relation"], uai.KindRelation)
		c.operand(f["object"])
		c.id(f["context"], uai.KindContext)
		c.truth(f["truth"])
		c.scalar(f["confidence"], uai.TypeDecimal)
	})
}

func (c *composer) truth(n *node) {
	if isJSON(n) {
		c.writeJSON(n)
		return
	}
	truth := slices.Index(truthWords[:], strings.ToLower(c.text(n)))
	if truth < 0 {
		c.fail(n, fmt.Errorf("write the truth as one of %s", strings.Join(truthWords[:], ", ")))
	}
	c.write(n, quoteID(uai.ID(max(truth, 0))))
}

func (c *composer) constraint(n *node) {
	if isJSON(n) {
		c.writeJSON(n)
		return
	}
	if n.kind != mapping || len(n.content) != 2 {
		c.fail(n, errors.New("write a constraint as one operator and its operands, such as before: [now, {timestamp: now+10m}]"))
	}
	c.array(n, func() {
		operator, operands := c.id(n.content[0], uai.KindOperator), n.content[1:]
		if operands[0].kind == sequence {
			operands = operands[0].content
		}
		if len(operands) > 3 {
			c.fail(operands[3], errors.New("an operator has at most three operands: put the rest into a further constraint"))
		}
		compared := c.comparedField(operator, operands)
		for i := range 3 {
			if i >= len(operands) || operands[i].kind == null && operands[i].text != "" {
				c.write(n, "0")
			} else {
				c.constraintOperand(compared, operands[i])
			}
		}
	})
}

// operand writes a constraint's operand or a claim's object. It lets a constraint pass as an object, which validation refuses later.
func (c *composer) operand(n *node) {
	if c.err != nil {
		return
	}
	if isJSON(n) {
		c.writeJSON(n)
		return
	}
	if n.isSingle() {
		id := c.id(n, uai.KindAny)
		if isNumber(n.text) && c.meantAsNumber(id) {
			c.fail(n, flaw{uai.BadValue, fmt.Errorf("a bare number is an ID, and %d is no concept's", id)})
		}
		if c.err != nil {
			c.err = fmt.Errorf("%w; for a value, write {%s: %.40q}", c.err, c.asKey(likelyType(n.text)), n.text)
		}
		return
	}
	if n.kind != mapping || len(n.content) == 0 {
		c.fail(n, errors.New("write a label, a number, a claim, or a type with its value, such as {integer: 2} or {list: [a, b]}"))
		return
	}
	key := n.content[0]
	_, _, isOperator := c.lookUp(uai.KindOperator, key.text)
	types, _, _ := c.lookUp(uai.KindType, key.text)
	switch {
	case slices.Contains(claimKeys, key.text):
		c.claim(n)
	case isOperator:
		c.constraint(n)
	case key.text == idKey && len(n.content) == 2 && c.idKeyIsFree():
		c.id(n.content[1], uai.KindAny)
	case len(types) == 0 && !isNumber(key.text):
		c.fail(key, flaw{uai.UnknownID, fmt.Errorf("no type or operator has the label %.80q: the nearest are %s",
			key.text, candidates(c.nearestOfKinds(key.text, uai.KindType, uai.KindOperator)))})
	case len(n.content) > 2:
		c.fail(n.content[2], errors.New("a type has one value: put text with a comma in quotes, and write numbers without one"))
	default:
		c.array(n, func() { c.typed(c.id(key, uai.KindType), n.content[1]) })
	}
}

// asKey returns a key as the source's format has it, for the hint in an error.
func (c *composer) asKey(key string) string {
	if c.json != nil {
		return `"` + key + `"`
	}
	return key
}

func (c *composer) typed(typ uai.ID, n *node) {
	if n.kind == sequence {
		c.each(n, c.operand)
	} else {
		c.scalar(n, c.registry.Base(typ))
	}
}

func (c *composer) provenance(n, sender *node, defaults map[string]*node) {
	f := c.members(n, provenanceKeys, defaults)
	c.array(n, func() {
		if source := f["source"]; source != nil {
			c.id(source, uai.KindSource)
		} else {
			c.id(sender, uai.KindAgent)
		}
		if when := f["time"]; isJSON(when) {
			c.writeJSON(when)
		} else {
			c.array(when, func() {
				c.write(when, quoteID(uai.TypeTimestamp))
				c.scalar(when, uai.TypeTimestamp)
			})
		}
		c.id(f["modality"], uai.KindModality)
		c.each(f["evidence"], func(n *node) { c.id(n, uai.KindEvidence) })
		c.trace(f["trace"])
		c.id(f["policy"], uai.KindPolicy)
	})
}

func (c *composer) trace(n *node) {
	const longest = 44 // the decimal digits of the largest trace ID
	if isJSON(n) {
		c.writeJSON(n)
		return
	}
	text := c.text(n)
	if !isNumber(text) || len(text) > longest {
		c.fail(n, fmt.Errorf("write the trace ID as a whole number of at most %d digits", longest))
		return
	}
	number, _ := new(big.Int).SetString(text, 10)
	digits, err := uai.EncodeNumber(number)
	c.fail(n, err)
	c.write(n, uai.Text(digits).JSON())
}

func (c *composer) signature(message, n *node) {
	switch {
	case n == nil:
		c.write(message, "[]")
	case isJSON(n):
		c.writeJSON(n)
	default:
		f := c.members(n, signatureKeys, nil)
		c.array(n, func() {
			c.id(f["method"], uai.KindSignatureMethod)
			c.scalar(f["value"], uai.TypeText)
		})
	}
}

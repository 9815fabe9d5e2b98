package readable

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/uai"
)

var truthWords = [...]string{"false", "true", "unknown", "conflicting", "hypothetical"}

func confidenceWords(confidence float64) string {
	for _, step := range []struct {
		least float64
		words string
	}{{1, "certain"}, {0.9, "very confident"}, {0.7, "confident"}, {0.4, "unsure"}} {
		if confidence >= step.least {
			return step.words
		}
	}
	return "very unsure"
}

// An explainer writes one message as text. What nests is written in line, since
// indenting it would cost its depth for each of its lines.
type explainer struct {
	*Vocabulary
	strings.Builder
}

func (e *explainer) printf(format string, args ...any) { fmt.Fprintf(e, format, args...) }

// Explain returns an encoded message as lines of text, with its constraints
// evaluated at a time. Whatever the message or a label holds that is not
// printable is escaped. A non-nil error is a [*uai.Error].
func (v *Vocabulary) Explain(message []byte, now time.Time) (string, error) {
	m, err := uai.Parse(message)
	if err != nil {
		return "", err
	}
	e := explainer{Vocabulary: v}
	e.printf("%s from %s to %s\n", e.id(uai.KindAct, m.Act), e.id(uai.KindAgent, m.Sender), e.id(uai.KindAgent, m.Receiver))
	e.section("Claims", len(m.Claims), func(i int) { e.claim(&m.Claims[i], "\n     ") })
	signed, signature := e.signature(message, m)
	deep := false // if the message nests too deep, deadlines are left out: each costs the depth for every time that is named
	for at := range m.Nodes() {
		deep = deep || at.Depth > uai.DefaultLimits().Depth
	}
	facts := uai.Facts{Now: now, Signed: signed, Registry: v.registry, Fields: v.registry.Fields(m)}
	e.section("Constraints", len(m.Constraints), func(i int) {
		e.constraint(&m.Constraints[i])
		e.printf("\n     %s", verdict(facts, m.Act, m.Constraints[i], deep))
	})
	e.provenance(&m.Provenance)
	e.printf("Signature: %s\n", signature)
	if m.Gloss != nil {
		gloss, _ := jsontext.AppendFormat(nil, m.Gloss, jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true)) // Parse has accepted it
		e.printf("Gloss (unverified, and no part of the meaning): %s\n", escape(string(gloss)))
	}
	return e.String(), nil
}

func (e *explainer) section(title string, count int, item func(int)) {
	if count == 0 {
		e.printf("%s: none\n", title)
		return
	}
	e.printf("%s\n", title)
	for i := range count {
		e.printf("%3d. ", i+1)
		item(i)
		e.printf("\n")
	}
}

func (e *explainer) id(slot uai.Kind, id uai.ID) string {
	if labels := e.labelsOf(slot, id); len(labels) > 0 {
		return fmt.Sprintf("%s (%d)", escape(strings.Join(labels, " / ")), id)
	}
	return fmt.Sprintf("#%d", id)
}

func (e *explainer) claim(c *uai.Claim, separator string) {
	e.printf("%s → %s → ", e.id(uai.KindAny, c.Subject), e.id(uai.KindRelation, c.Relation))
	e.operand(c.Object)
	e.printf("%sin %s: %s, %s (%v)", separator, e.id(uai.KindContext, c.Context), truthWords[c.Truth], confidenceWords(c.Confidence), c.Confidence)
}

func (e *explainer) operand(o uai.Operand) {
	switch o := o.(type) {
	case uai.ID:
		e.printf("%s", e.id(uai.KindAny, o))
	case uai.Scalar:
		e.printf("%s %s", e.typeName(o.Type), escape(o.JSON()))
	case uai.List:
		e.printf("%s [", e.typeName(o.Type))
		for i, item := range o.Items {
			if i > 0 {
				e.printf(", ")
			}
			e.operand(item)
		}
		e.printf("]")
	case *uai.Claim:
		e.printf("{")
		e.claim(o, ", ")
		e.printf("}")
	case *uai.Constraint:
		e.printf("(")
		e.constraint(o)
		e.printf(")")
	default:
		e.printf("nothing")
	}
}

// typeName leaves out the number of a built-in type, which tells a reader nothing.
func (e *explainer) typeName(typ uai.ID) string {
	if e.registry.Base(typ) == typ && typ != 0 {
		return e.registry.Label(uai.KindType, typ)
	}
	return e.id(uai.KindType, typ)
}

// phrases has the words before each operand, by operator and number of operands.
var phrases = map[uai.ID]map[int][]string{
	uai.OpAll:      {2: {"", " and "}, 3: {"", " and ", " and "}},
	uai.OpAny:      {2: {"", " or "}, 3: {"", " or ", " or "}},
	uai.OpNot:      {1: {"not "}},
	uai.OpImplies:  {2: {"if ", " then "}},
	uai.OpEquals:   {2: {"", " = "}},
	uai.OpBefore:   {2: {"", " is before "}},
	uai.OpAfter:    {2: {"", " is after "}},
	uai.OpWithin:   {3: {"", " is from ", " to "}},
	uai.OpRequires: {1: {"requires "}},
	uai.OpForbids:  {1: {"forbids "}},
}

func (e *explainer) constraint(c *uai.Constraint) {
	operands := c.Operands[:]
	for len(operands) > 1 && operands[len(operands)-1] == nil {
		operands = operands[:len(operands)-1]
	}
	words, end := phrases[c.Operator][len(operands)], ""
	if words == nil {
		name := cmp.Or(e.registry.Label(uai.KindOperator, c.Operator), e.id(uai.KindOperator, c.Operator))
		words, end = []string{name + "(", ", ", ", "}, ")"
	}
	for i, o := range operands {
		e.printf("%s", words[i])
		e.operand(o)
	}
	e.printf("%s", end)
}

func verdict(facts uai.Facts, act uai.ID, c uai.Constraint, deep bool) string {
	if act == uai.ActError {
		return "not enforced in an error"
	}
	words := facts.Evaluate(c).String()
	if deep {
		return words + " at present"
	}
	if deadline, _ := facts.Enforce(&uai.Message{Constraints: []uai.Constraint{c}}); !deadline.IsZero() {
		words += " until " + deadline.UTC().Format(time.RFC3339Nano)
	}
	return words
}

func (e *explainer) provenance(p *uai.Provenance) {
	evidence := make([]string, len(p.Evidence))
	for i, id := range p.Evidence {
		evidence[i] = e.id(uai.KindEvidence, id)
	}
	e.printf("Provenance, as the sender gives it\n")
	for _, row := range [][2]string{
		{"source", e.id(uai.KindSource, p.Source)}, {"time", p.Time.Format(time.RFC3339Nano)}, {"modality", e.id(uai.KindModality, p.Modality)},
		{"evidence", cmp.Or(strings.Join(evidence, ", "), "none")}, {"trace", p.Trace.String()}, {"policy", e.id(uai.KindPolicy, p.Policy)},
	} {
		e.printf("  %-9s %s\n", row[0], row[1])
	}
}

func (e *explainer) signature(message []byte, m *uai.Message) (uai.Verdict, string) {
	method := e.id(uai.KindSignatureMethod, m.Signature.Method)
	switch keys, known := e.registry.Keys(m.Sender); {
	case m.Signature == uai.Signature{}:
		return uai.Fails, "none"
	case m.Signature.Method != uai.SignatureEd25519:
		return uai.Fails, method + ", which cannot be verified: " + escape(m.Signature.Value.JSON())
	case !known:
		return uai.Undecided, method + ", not checked for want of the sender's keys"
	case uai.Verify(message, keys...) != nil:
		return uai.Fails, method + ", which does NOT verify"
	}
	return uai.Holds, method + ", verified"
}

// escape writes what is not printable as Go and YAML do, so that no text can
// start a line of its own, hide, or drive a terminal.
func escape(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

package uai

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
)

// Encode writes the message as compact JSON, wrapped if it has a gloss. It
// fails on what JSON or an ID cannot hold, and does not validate the rest.
func (m *Message) Encode() ([]byte, error) {
	var buf bytes.Buffer
	w := writer{enc: jsontext.NewEncoder(&buf)}
	if m.Gloss == nil {
		w.message(m)
	} else {
		w.token(jsontext.BeginObject)
		w.token(jsontext.String(canonicalKey))
		w.message(m)
		w.token(jsontext.String(glossKey))
		w.raw(m.Gloss)
		w.token(jsontext.EndObject)
	}
	if w.err != nil {
		return nil, fmt.Errorf("encoding a UAI-1 message: %w", w.err)
	}
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), nil
}

// A writer keeps its first error and writes nothing after it.
type writer struct {
	enc *jsontext.Encoder
	err error
}

func (w *writer) fail(err error) {
	if w.err == nil {
		w.err = fmt.Errorf("near %s: %w", w.enc.StackPointer(), err)
	}
}

func (w *writer) token(t jsontext.Token) {
	if w.err == nil {
		w.err = w.enc.WriteToken(t)
	}
}

func (w *writer) raw(json []byte) {
	if w.err == nil {
		w.err = w.enc.WriteValue(json)
	}
}

// array skips its content after an error, so a claim that holds itself ends at
// the encoder's depth limit.
func (w *writer) array(content func()) {
	if w.token(jsontext.BeginArray); w.err == nil {
		content()
		w.token(jsontext.EndArray)
	}
}

func (w *writer) ids(ids ...ID) {
	for _, id := range ids {
		if id > MaxID {
			w.fail(fmt.Errorf("%d needs more than %d digits", id, idDigits))
		}
		w.token(jsontext.String(id.Digits()))
	}
}

func (w *writer) value(v Value) {
	if v.quoted {
		w.token(jsontext.String(v.text))
	} else {
		w.raw([]byte(v.text))
	}
}

func (w *writer) message(m *Message) {
	w.array(func() {
		w.ids(Version, m.Sender, m.Receiver, m.Act)
		w.array(func() {
			for i := range m.Claims {
				w.operand(&m.Claims[i])
			}
		})
		w.array(func() {
			for i := range m.Constraints {
				w.operand(&m.Constraints[i])
			}
		})
		w.provenance(&m.Provenance)
		w.array(func() {
			if m.Signature != (Signature{}) {
				w.ids(m.Signature.Method)
				w.value(m.Signature.Value)
			}
		})
	})
}

func (w *writer) provenance(p *Provenance) {
	w.array(func() {
		w.ids(p.Source)
		w.operand(Timestamp(p.Time))
		w.ids(p.Modality)
		w.array(func() { w.ids(p.Evidence...) })
		w.token(jsontext.String(p.Trace.Digits()))
		w.ids(p.Policy)
	})
}

func (w *writer) operand(o Operand) {
	switch o := o.(type) {
	case ID:
		w.ids(o)
	case Scalar:
		w.array(func() {
			w.ids(o.Type)
			w.value(o.Value)
		})
	case List:
		w.array(func() {
			w.ids(o.Type)
			w.array(func() {
				for _, item := range o.Items {
					w.operand(item)
				}
			})
		})
	case *Claim:
		w.array(func() {
			w.ids(o.Subject, o.Relation)
			w.operand(o.Object)
			w.ids(o.Context, ID(o.Truth))
			w.value(Decimal(o.Confidence).Value)
		})
	case *Constraint:
		w.array(func() {
			w.ids(o.Operator)
			for _, operand := range o.Operands {
				if operand == nil {
					w.token(jsontext.Int(0))
				} else {
					w.operand(operand)
				}
			}
		})
	default:
		w.fail(errors.New("an object is missing"))
	}
}

// quote returns an operand as it stands in a message.
func quote(o Operand) string {
	var buf bytes.Buffer
	w := writer{enc: jsontext.NewEncoder(&buf)}
	w.operand(o)
	return string(bytes.TrimSpace(buf.Bytes()))
}

package uai

import (
	"errors"
	"time"
)

// This file reads the slots of a message and what has a fixed place in them.
// Claims, constraints and what nests in them are in objects.go.

func (r *reader) message(m *Message) {
	slots, length := r.slots(r.root), r.length(r.root)
	if length >= 0 {
		r.version(slots[0], length)
	}
	if length != len(slots) {
		r.fail(stageStructure, Malformed, r.root, "Write the message as an array of eight slots: "+
			"version, sender, receiver, act, claims, constraints, provenance, signature.")
	}
	if r.stopped() {
		return
	}
	m.Sender = r.id(slots[1], KindAgent)
	m.Receiver = r.id(slots[2], KindAgent)
	m.Act = r.id(slots[3], KindAct)
	r.enforcing = r.registry != nil && m.Act != ActError
	m.Claims = readArray(r, slots[4], "claims", func(n int32) Claim { return r.claim(n, 1) })
	m.Constraints = readArray(r, slots[5], "constraints", func(n int32) Constraint { return r.constraint(n, 1) })
	r.requireConstraints(m, slots[5])
	r.provenance(slots[6], &m.Provenance)
	m.Signature = r.signature(slots[7])
	if r.registry != nil {
		r.checkIcons()
		r.checkFields(m, slots[5])
		r.enforce(m, slots[5])
	}
}

// enforce checks the signature and the constraints, since a constraint may require a verified signature.
func (r *reader) enforce(m *Message, constraints int32) {
	if r.stage <= stageConstraints {
		return
	}
	keys, known := r.registry.Keys(m.Sender)
	facts := Facts{Registry: r.registry, Signed: r.verify(m, keys, known)}
	if len(m.Constraints) == 0 {
		return
	}
	facts.Now = time.Now()
	if i, _ := facts.firstFalse(m); i >= 0 {
		why := facts.whyFalse(&m.Constraints[i])
		if r.stage == stageSignature && m.Constraints[i].is(OpRequires, ConceptVerifiedSignature) {
			why = r.fault.Revision
		}
		r.fail(stageConstraints, ConstraintFailed, r.child(constraints, i), "%s", why)
	}
}

func readArray[T any](r *reader, n int32, what string, element func(int32) T) []T {
	length := r.length(n)
	if length < 0 {
		r.fail(stageStructure, Malformed, n, "Write the %s as an array, [] if there are none.", what)
	}
	if length <= 0 {
		return nil
	}
	// An element takes far more memory than its shortest JSON, so room for a long array of tiny
	// ones is allocated only as they prove well formed.
	elements := make([]T, 0, min(length, 8+len(r.raw(n))/16))
	for child := range r.children(n) {
		if r.stopped() {
			break
		}
		elements = append(elements, element(child))
	}
	return elements
}

func (r *reader) version(n int32, length int) {
	const revision = `Write version 1 in the first slot, as the ID "\"".`
	if length == 0 {
		r.fail(stageVersion, UnsupportedVersion, r.root, revision)
		r.fault.Location = AtVersion
		return
	}
	if id, ok := r.peekID(n); !ok || id != Version {
		r.fail(stageVersion, UnsupportedVersion, n, revision)
	}
}

// requireConstraints refuses a message without constraints if an ontology requires them for its act. Errors and
// the handshake, which go to or from the gateway, are exempt: they must be valid under any ontology.
func (r *reader) requireConstraints(m *Message, n int32) {
	if r.registry == nil || len(m.Constraints) > 0 || m.Sender == Gateway || m.Receiver == Gateway {
		return
	}
	if find(r.registry.constrained, m.Act) != nil {
		r.fail(stageConstraints, MissingConstraint, n,
			"Add a constraint: the ontology requires one for %s.", r.registry.Describe(KindAct, m.Act))
	}
}

func (r *reader) provenance(n int32, p *Provenance) {
	const revision = "Give the provenance its six slots: source, timestamp, modality, evidence, trace ID, policy."
	switch length := r.length(n); {
	case r.nodes[n].kind == 'n' || 0 <= length && length < 6:
		r.fail(stageProvenance, MissingProvenance, n, revision)
		return
	case length != 6:
		r.fail(stageStructure, Malformed, n, revision)
		return
	}
	slot := 0
	for n := range r.children(n) {
		slot++
		switch {
		case r.nodes[n].kind == 'n':
			r.fail(stageProvenance, MissingProvenance, n, revision)
		case slot == 1:
			p.Source = r.source(n)
		case slot == 2:
			p.Time = r.timestamp(n)
		case slot == 3:
			p.Modality = r.id(n, KindModality)
		case slot == 4:
			p.Evidence = readArray(r, n, "evidence", func(n int32) ID { return r.id(n, KindEvidence) })
		case slot == 5:
			p.Trace, _ = readNumber(r, n, traceDigits, ParseTraceID)
		default:
			p.Policy = r.id(n, KindPolicy)
		}
	}
}

func (r *reader) source(n int32) ID {
	id, ok := r.digits(n)
	if ok && !r.admits(KindAgent, id) && !r.admits(KindSource, id) {
		r.unknown(n, KindSource, id)
	}
	return id
}

func (r *reader) timestamp(n int32) time.Time {
	const revision = `Write the timestamp as a scalar of type 303, such as ["Ų", "2026-01-31T09:30:00Z"].`
	if r.length(n) != 2 {
		r.fail(stageStructure, Malformed, n, revision)
		return time.Time{}
	}
	raw := r.nodes[n+1].next
	if _, base := r.scalarType(n + 1); base != 0 && base != TypeTimestamp {
		r.fail(stageRegistry, BadValue, n, revision)
	}
	t, ok := r.value(raw).Time()
	if !ok {
		r.checkValue(raw, r.value(raw), TypeTimestamp)
	}
	return t
}

func (r *reader) signature(n int32) Signature {
	switch length := r.length(n); {
	case length == 2:
		return Signature{r.id(n+1, KindSignatureMethod), r.value(r.nodes[n+1].next)}
	case length != 0 && r.nodes[n].kind != 'n':
		r.fail(stageStructure, Malformed, n, "Write the signature as [method, value], or as [] if there is none.")
	}
	return Signature{}
}

// id reads an ID that must be of the given kind.
func (r *reader) id(n int32, kind Kind) ID {
	id, ok := ID(r.nodes[n].digit), r.nodes[n].isDigit
	if !ok {
		id, ok = r.digits(n)
	}
	if ok && !r.admits(kind, id) {
		r.unknown(n, kind, id)
	}
	return id
}

func (r *reader) unknown(n int32, kind Kind, id ID) {
	decimal, notDecimal := DecimalID(r.content(n))
	switch {
	case notDecimal == nil && r.admits(kind, decimal):
		r.fail(stageRegistry, UnknownID, n, "Write %s %d in Radix 63404, as %q: these digits are %d.", kind, decimal, decimal.Digits(), id)
	case kind == KindOperator || kind == KindSignatureMethod:
		r.fail(stageRegistry, UnknownID, n, "Use a built-in %s: there is no %[1]s %d.", kind, id)
	default:
		r.fail(stageRegistry, UnknownID, n, "Use an ID from the registry, or add this one to an ontology: there is no %s %d.", kind, id)
	}
}

// digits reads an ID of whatever kind.
func (r *reader) digits(n int32) (ID, bool) {
	if id, ok := r.peekID(n); ok {
		return id, true
	}
	return readNumber(r, n, idDigits, ParseID) // to say why not
}

// peekID reads a node as an ID, and records no fault.
func (t *tape) peekID(n int32) (ID, bool) {
	if node := &t.nodes[n]; node.isDigit {
		return ID(node.digit), true
	}
	raw := t.raw(n)
	if raw[0] != '"' {
		return 0, false
	}
	if raw == `"\""` {
		return 1, true
	}
	id, err := ParseID(t.content(n))
	return id, err == nil
}

// readNumber reads a string of at most width Radix 63404 digits.
func readNumber[T any](r *reader, n int32, width int, parse func(string) (T, error)) (number T, ok bool) {
	if r.nodes[n].kind != '"' {
		r.fail(stageIDs, BadID, n, `Write the ID as a string of Radix 63404 digits, as "gateway id encode" gives them.`)
		return number, false
	}
	number, err := parse(r.content(n))
	switch {
	case err == nil:
	case errors.Is(err, errTooWide):
		r.fail(stageIDs, BadID, n, "Write an ID here, not free text: it has at most %d Radix 63404 digits.", width)
	default:
		r.fail(stageIDs, BadID, n, "Write the ID in Radix 63404 digits: %v.", err)
	}
	return number, err == nil
}

package uai

import "cmp"

// This file reads claims, constraints and what nests in them. Each function is
// given the depth of the thing that it reads.

func (r *reader) claim(n int32, depth int) (c Claim) {
	const revision = "Write a claim as six slots: subject, relation, object, context, truth, confidence."
	length := r.length(n)
	if length != 5 && length != 6 {
		r.fail(stageStructure, Malformed, n, revision)
		return c
	}
	r.claims++
	if r.claims > r.limits.Claims {
		r.fail(stageStructure, LimitExceeded, n, "Keep the message within %d claims, nested ones included.", r.limits.Claims)
	}
	r.checkDepth(n, depth)
	if r.stopped() {
		return c
	}
	slots := r.slots(n)
	c.Subject = r.id(slots[0], KindAny)
	c.Relation = r.id(slots[1], KindRelation)
	c.Object = r.object(slots[2], depth+1)
	c.Context = r.id(slots[3], KindContext)
	c.Truth = r.truth(slots[4])
	if length == 6 {
		c.Confidence = r.confidence(slots[5])
	} else if recorded := r.fail(stageConfidence, MissingConfidence, n, confidenceRevision); recorded {
		r.fault.Location = "/5"
	}
	if RelFunction <= c.Relation && c.Relation <= RelPromoted && r.registry != nil {
		r.icons = append(r.icons, iconClaim{c, n})
	}
	if r.registry != nil && len(r.registry.typed) > 0 {
		r.checkType(&c, n, depth)
	}
	return c
}

// checkDepth records a fault if a claim, constraint or list is nested too deep.
func (r *reader) checkDepth(n int32, depth int) {
	if depth > r.limits.Depth {
		r.fail(stageStructure, LimitExceeded, n, "Nest claims, constraints and lists at most %d deep.", r.limits.Depth)
	}
}

func (r *reader) truth(n int32) Truth {
	const revision = "Write the truth value as 0 false, 1 true, 2 unknown, 3 conflicting or 4 hypothetical."
	var value ID
	switch r.nodes[n].kind {
	case '"':
		value, _ = r.digits(n)
	case '0':
		value = ID(r.raw(n)[0] - '0')
		if len(r.raw(n)) > 1 {
			value = MaxID
		}
	default:
		r.fail(stageStructure, Malformed, n, revision)
	}
	if value > ID(Hypothetical) {
		r.fail(stageRegistry, BadValue, n, revision)
	}
	return Truth(value)
}

const confidenceRevision = "Give the claim its confidence, a number from 0 to 1."

func (r *reader) confidence(n int32) float64 {
	switch r.nodes[n].kind {
	case '0':
		confidence, ok := parseConfidence(r.raw(n))
		if ok {
			return confidence
		}
		r.fail(stageConfidence, BadValue, n, confidenceRevision)
	case 'n':
		r.fail(stageConfidence, MissingConfidence, n, confidenceRevision)
	default:
		r.fail(stageStructure, Malformed, n, confidenceRevision)
	}
	return 0
}

func (r *reader) constraint(n int32, depth int) (c Constraint) {
	if r.length(n) != 4 {
		r.fail(stageStructure, Malformed, n, "Write a constraint as four slots: the operator and three operands, 0 where unused.")
	}
	r.checkDepth(n, depth)
	if r.stopped() {
		return c
	}
	slots := r.slots(n)
	c.Operator = r.id(slots[0], KindOperator)
	for i, n := range slots[1:4] {
		switch {
		case r.raw(n) == "0":
		case r.length(n) == 4:
			c.Operands[i] = new(r.constraint(n, depth+1))
		default:
			c.Operands[i] = r.object(n, depth+1)
		}
	}
	r.checkOperands(&c, slots[1:4])
	return c
}

func (r *reader) object(n int32, depth int) Object {
	switch length := r.length(n); {
	case r.nodes[n].kind == '"':
		return r.id(n, KindAny)
	case length == 2:
		return r.scalar(n, depth)
	case length == 6:
		return new(r.claim(n, depth))
	}
	r.fail(stageStructure, Malformed, n, "Write an ID, a typed scalar [type, value] or a claim of six slots here.")
	return nil
}

func (r *reader) scalar(n int32, depth int) Object {
	typ, base := r.scalarType(n + 1)
	raw := r.nodes[n+1].next
	// Without a registry, only a list has an array for its value.
	if r.nodes[raw].kind == '[' && (base == TypeList || base == 0 && r.registry == nil) {
		r.checkDepth(n, depth)
		if r.stopped() {
			return nil
		}
		return List{typ, readArray(r, raw, "list", func(n int32) Object { return r.object(n, depth+1) })}
	}
	value := r.value(raw)
	if base != 0 {
		r.checkValue(raw, value, base)
	}
	return Scalar{typ, value}
}

// scalarType reads a type, and returns its base too, or 0 if that is unknown.
func (r *reader) scalarType(n int32) (typ, base ID) {
	typ = r.id(n, KindType)
	return typ, cmp.Or(r.registry, builtin).Base(typ)
}

func (r *reader) checkValue(n int32, value Value, base ID) {
	if ok, form := value.fits(base); !ok {
		r.fail(stageRegistry, BadValue, n, "Write %s.", form)
	}
}

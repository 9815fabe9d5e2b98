package uai

// This file refuses operands that do not fit their operator. An ID or a claim fits anywhere, since only
// the receiver knows what it stands for. The exception is a typed relation in a comparison, which stands for its field.

// operatorForms says how each operator is written.
var operatorForms = map[ID]struct {
	operands int // 0 for any number
	revision string
}{
	OpAll:     {0, `Give "all" constraints, IDs or claims.`},
	OpAny:     {0, `Give "any" constraints, IDs or claims.`},
	OpNot:     {1, `Give "not" one constraint, ID or claim, and nothing more.`},
	OpImplies: {2, `Give "implies" two constraints, IDs or claims.`},
	OpEquals:  {2, `Give "equals" two scalars of one base type, or IDs.`},
	OpBefore:  {2, `Give "before" two timestamps or IDs: for a deadline, the concept now and then the time.`},
	OpAfter:   {2, `Give "after" two timestamps or IDs.`},
	OpWithin:  {3, `Give "within" a value, its least and its greatest: all numbers or all timestamps, or IDs.`},
}

// checkOperands records a fault for an operand that does not fit the constraint's operator. nodes are the operands' places on the tape.
func (r *reader) checkOperands(c *Constraint, nodes []int32) {
	form, ruled := operatorForms[c.Operator]
	if !ruled || !r.enforcing {
		return
	}
	var earlier ID // the base of an earlier operand
	for i, operand := range c.Operands {
		fits := form.operands == 0 || (operand != nil) == (i < form.operands)
		if _, nested := operand.(*Constraint); nested {
			fits = fits && c.Operator <= OpImplies
		} else if base := r.baseOf(operand); base != 0 {
			fits, earlier = fits && takes(c.Operator, earlier, base), base
		}
		if !fits {
			r.fail(stageRegistry, BadValue, nodes[i], "%s", form.revision)
		}
	}
	if len(r.registry.typed) > 0 && c.Operator >= OpEquals {
		r.checkComparedFields(c, nodes)
	}
}

// checkComparedFields records a fault if a comparison could never be decided for a field that it names.
func (r *reader) checkComparedFields(c *Constraint, nodes []int32) {
	for i, operand := range c.Operands {
		field := r.fieldNamed(operand)
		if field == nil {
			continue
		}
		if c.Operator != OpEquals && !takes(c.Operator, 0, field.Base) {
			r.fail(stageRegistry, BadValue, nodes[i], "Use another operator than %q: %q is %s.",
				r.registry.Label(KindOperator, c.Operator), field.Label, &field.ObjectType)
		}
		for j, other := range c.Operands {
			base, isKnown := r.baseOf(other), r.baseOf(other) != 0
			if otherField := r.fieldNamed(other); otherField != nil {
				base, isKnown = otherField.Base, true
			}
			if isKnown && !areComparable(field.Base, base) {
				r.fail(stageRegistry, BadValue, nodes[j], "Compare %q with a value of its own kind: it is %s.", field.Label, &field.ObjectType)
			}
		}
	}
}

func (r *reader) fieldNamed(o Operand) *TypedRelation {
	if id, isID := o.(ID); isID {
		return r.registry.typed[id]
	}
	return nil
}

func areComparable(field, other ID) bool {
	return field == other || isNumeric(field) && isNumeric(other) || field == TypeTimestamp && other == clockBase
}

func (r *reader) baseOf(o Operand) ID {
	switch o := o.(type) {
	case Scalar:
		return r.registry.Base(o.Type)
	case List:
		return TypeList
	case ID:
		if o == ConceptNow {
			return clockBase
		}
	}
	return 0
}

// clockBase stands for concept 20301, which is a timestamp in a comparison and
// an ID like any other elsewhere.
const clockBase = ConceptNow

// takes reports whether an operator accepts an operand of the given base type. earlier is the base type of the operand
// before it, or 0 if there is none.
func takes(operator, earlier, base ID) bool {
	isTime := func(base ID) bool { return base == TypeTimestamp || base == clockBase }
	times := isTime(base) && (earlier == 0 || isTime(earlier))
	switch operator {
	case OpEquals:
		return earlier == 0 || earlier == base || times
	case OpBefore, OpAfter:
		return times
	case OpWithin:
		return times || isNumeric(base) && (earlier == 0 || isNumeric(earlier))
	}
	return base == clockBase
}

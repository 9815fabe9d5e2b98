package uai

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// Facts are what is known when constraints are evaluated. Whatever they leave
// open is undecided, so the zero value knows only what the constraints say.
type Facts struct {
	Now     time.Time // concept 20301
	Signed  Verdict   // the message has a verified signature
	Relayed Verdict   // the message goes on to another gateway

	// Registry gives the bases of an ontology's types, and its typed relations. Without it,
	// only scalars of the built-in types are compared.
	Registry *Registry

	// Fields says what the IDs of typed relations stand for. [Facts.Enforce] takes the
	// message's own if this is nil, as [Registry.Fields] returns them.
	Fields map[ID]Object

	// Values says what other IDs stand for in equals, before, after and within.
	Values map[ID]Scalar

	// Decide is asked, left to right, about what is still undecided: an ID or a
	// claim under all, any, not or implies, and a constraint with any other
	// operator. It may be nil.
	Decide func(Operand) Verdict

	ahead bool // also work out when verdicts will change, for Enforce's deadline
}

// Evaluate returns the verdict on all of the constraints together.
func (f Facts) Evaluate(constraints ...Constraint) Verdict {
	verdict := Holds
	for i := 0; i < len(constraints) && verdict != Fails; i++ {
		verdict = both(verdict, f.constraint(&constraints[i]).now)
	}
	return verdict
}

// Enforce refuses a message for its first false constraint. Otherwise it returns
// the message's deadline: the first moment after f.Now at which the clock makes
// a constraint false, or the zero time. The constraints of an error describe
// what failed, and are not enforced.
func (f Facts) Enforce(m *Message) (deadline time.Time, refusal *Error) {
	f.ahead = true
	failed, deadline := f.firstFalse(m)
	if failed < 0 {
		return deadline, nil
	}
	c := &m.Constraints[failed]
	return time.Time{}, Errorf(ConstraintFailed, "%s", f.whyFalse(c)).At(fmt.Sprintf("%s/%d", AtConstraints, failed), c).About(m)
}

// firstFalse returns the index of the first false constraint, or -1 and the deadline.
func (f *Facts) firstFalse(m *Message) (index int, deadline time.Time) {
	if f.Fields == nil && len(m.Constraints) > 0 {
		f.Fields = f.registry().Fields(m)
	}
	for i := 0; i < len(m.Constraints) && m.Act != ActError; i++ {
		c := f.constraint(&m.Constraints[i])
		if c.now == Fails {
			return i, time.Time{}
		}
		if at := c.failsAt(); !at.IsZero() && (deadline.IsZero() || at.Before(deadline)) {
			deadline = at
		}
	}
	return -1, deadline
}

func (f *Facts) whyFalse(c *Constraint) string {
	switch {
	case c.is(OpRequires, ConceptVerifiedSignature):
		return "Sign the message with a key that is registered for its sender: it requires a verified signature."
	case c.is(OpForbids, ConceptRelay):
		return "Choose a receiver at this gateway: the message forbids relay to another."
	case c.Operator == OpBefore && c.Operands[0] == ConceptNow:
		return "Give the message a later deadline: it is now " + f.Now.UTC().Format(time.RFC3339Nano) + "."
	}
	return cmp.Or(f.whyFieldsFail(c), "Change or remove this constraint: it is false.")
}

func (f *Facts) registry() *Registry { return cmp.Or(f.Registry, builtin) }

// is reports whether the constraint has this operator and this operand alone.
func (c *Constraint) is(operator, operand ID) bool {
	return c.Operator == operator && c.Operands[0] == operand && c.Operands[1] == nil && c.Operands[2] == nil
}

func (f *Facts) constraint(c *Constraint) (result timeline) {
	first, second, third := c.Operands[0], c.Operands[1], c.Operands[2]
	switch c.Operator {
	case OpAll:
		return f.fold(Holds, both, c)
	case OpAny:
		return f.fold(Fails, either, c)
	case OpNot:
		return f.condition(first).join(implies, timeline{now: Fails})
	case OpImplies:
		return f.condition(first).join(implies, f.condition(second))
	case OpEquals:
		result = f.equal(first, second)
	case OpBefore:
		result = f.order(first, second, func(order int) bool { return order < 0 })
	case OpAfter:
		result = f.order(first, second, func(order int) bool { return order > 0 })
	case OpWithin:
		atMost := func(order int) bool { return order <= 0 }
		result = f.order(second, first, atMost).join(both, f.order(first, third, atMost))
	}
	switch {
	case c.is(OpRequires, ConceptVerifiedSignature):
		result.now = f.Signed
	case c.is(OpForbids, ConceptRelay):
		result.now = -f.Relayed
	}
	if result.now == Undecided {
		result.now = f.decide(c)
	}
	return result
}

func (f *Facts) fold(start Verdict, op func(a, b Verdict) Verdict, c *Constraint) timeline {
	result := timeline{now: start}
	for _, operand := range c.Operands {
		if operand != nil {
			result = result.join(op, f.condition(operand))
		}
	}
	return result
}

// condition evaluates an operand of all, any, not or implies.
func (f *Facts) condition(o Operand) timeline {
	switch o := o.(type) {
	case *Constraint:
		return f.constraint(o)
	case ID:
		if field, _ := f.Fields[o].(Scalar); f.registry().Base(field.Type) == TypeBoolean {
			return timeline{now: VerdictOf(field.Value == Bool(true).Value)}
		}
		return timeline{now: f.decide(o)}
	case *Claim:
		return timeline{now: f.decide(o)}
	}
	return timeline{}
}

func (f *Facts) decide(o Operand) Verdict {
	if f.Decide == nil {
		return Undecided
	}
	return min(max(f.Decide(o), Fails), Holds)
}

// Deadline returns the constraint before(now, t). A gateway delivers no message
// past its deadline, and tells the sender.
func Deadline(t time.Time) Constraint {
	return Constraint{OpBefore, [3]Operand{ConceptNow, Timestamp(t)}}
}

// A term is an operand of equals, before, after or within, as far as it is known.
type term struct {
	base  ID // 0 if nothing is known
	clock bool
	Value
	items []Object
}

// A fixedID is an ID within a field's value. It stands for nothing but itself.
type fixedID ID

func (fixedID) object()  {}
func (fixedID) operand() {}

// withFixedIDs returns a field's value with each ID as a [fixedID].
func withFixedIDs(o Object) Object {
	switch o := o.(type) {
	case ID:
		return fixedID(o)
	case List:
		items := make([]Object, len(o.Items))
		for i, item := range o.Items {
			items[i] = withFixedIDs(item)
		}
		return List{o.Type, items}
	}
	return o
}

// resolve returns the value of the field that an operand names, or else the operand.
func (f *Facts) resolve(o Operand) Operand {
	if id, isID := o.(ID); isID && f.Fields[id] != nil {
		return withFixedIDs(f.Fields[id])
	}
	return o
}

// sameID compares a field's ID with another operand. It leaves undecided a claim, and a typed relation that has no field.
func (f *Facts) sameID(id fixedID, other Operand) Verdict {
	switch other := other.(type) {
	case fixedID:
		return VerdictOf(other == id)
	case ID:
		if f.registry().Typed(other) == nil {
			return VerdictOf(other == ID(id))
		}
	case Scalar, List:
		return Fails
	}
	return Undecided
}

func (f *Facts) term(o Operand) term {
	switch o := o.(type) {
	case ID:
		if o == ConceptNow && !f.Now.IsZero() {
			return term{base: TypeTimestamp, clock: true}
		}
		if known, ok := f.Values[o]; ok {
			return f.term(known)
		}
	case Scalar:
		base := f.registry().Base(o.Type)
		if ok, _ := o.fits(base); ok {
			return term{base: base, Value: o.Value}
		}
	case List:
		return term{base: TypeList, items: o.Items}
	}
	return term{}
}

func isNumeric(base ID) bool { return base == TypeInteger || base == TypeDecimal }

func (f *Facts) equal(a, b Operand) timeline {
	a, b = f.resolve(a), f.resolve(b)
	if id, isID := a.(fixedID); isID {
		return timeline{now: f.sameID(id, b)}
	}
	if id, isID := b.(fixedID); isID {
		return timeline{now: f.sameID(id, a)}
	}
	x, y, same := f.term(a), f.term(b), func(order int) bool { return order == 0 }
	switch {
	case x.base == 0 || y.base == 0:
		return timeline{}
	case isNumeric(x.base) && isNumeric(y.base):
		return f.compare(x, y, same)
	case x.base != y.base || len(x.items) != len(y.items):
		return timeline{now: Fails}
	case x.base == TypeList:
		return f.equalItems(x.items, y.items)
	case x.base == TypeTimestamp:
		return f.compare(x, y, same)
	}
	return timeline{now: VerdictOf(x.Value == y.Value)} // the other types have one spelling for each value
}

// equalItems compares two lists item by item. It splits them in halves, since joining one timeline after another
// would be quadratic.
func (f *Facts) equalItems(a, b []Object) timeline {
	switch half := len(a) / 2; len(a) {
	case 0:
		return timeline{now: Holds}
	case 1:
		return f.equal(a[0], b[0])
	default:
		return f.equalItems(a[:half], b[:half]).join(both, f.equalItems(a[half:], b[half:]))
	}
}

func (f *Facts) order(a, b Operand, wanted func(order int) bool) timeline {
	return f.compare(f.term(f.resolve(a)), f.term(f.resolve(b)), wanted)
}

func (f *Facts) compare(x, y term, wanted func(order int) bool) timeline {
	switch {
	case isNumeric(x.base) && isNumeric(y.base):
		return timeline{now: VerdictOf(wanted(compareNumbers(x.text, y.text)))}
	case x.base != TypeTimestamp || y.base != TypeTimestamp:
		return timeline{}
	case x.clock && y.clock:
		return timeline{now: VerdictOf(wanted(0))}
	case x.clock:
		return f.compareClock(y.instant(), wanted)
	case y.clock:
		return f.compareClock(x.instant(), func(order int) bool { return wanted(-order) })
	}
	return timeline{now: VerdictOf(wanted(x.instant().compare(y.instant())))}
}

func (f *Facts) compareClock(fixed instant, wanted func(order int) bool) timeline {
	at := func(t time.Time) Verdict { return VerdictOf(wanted(instant{time: t}.compare(fixed))) }
	c := timeline{now: at(f.Now)}
	for _, t := range [...]time.Time{fixed.time, fixed.time.Add(time.Nanosecond)} {
		if f.ahead && t.After(f.Now) {
			c.turn(t, at(t))
		}
	}
	return c
}

// An instant is a timestamp with all of its digits.
type instant struct {
	time  time.Time
	finer string
}

func (t term) instant() instant {
	parsed, _ := t.Time() // a term fits its base
	return instant{parsed, pastNanoseconds(t.text)}
}

func (i instant) compare(other instant) int {
	return cmp.Or(i.time.Compare(other.time), strings.Compare(i.finer, other.finer))
}

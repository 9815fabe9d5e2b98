package uai

import (
	"fmt"
	"slices"
	"strings"
)

// A field is a true top-level claim about "this message" with a typed relation. This file finds a message's
// fields, and has the checks which make sure that every reader finds the same values.

// Field returns a claim that gives a message a field.
func Field(relation ID, value Object) Claim {
	return Fact(ConceptThisMessage, relation, value, ContextProtocol)
}

// IsAboutMessage reports whether the claim is true and about concept 20305. If it is also one of a message's
// own claims, and not nested, and its relation is typed, it is a field.
func (c *Claim) IsAboutMessage() bool { return c.Subject == ConceptThisMessage && c.Truth == True }

// Fields returns the values of a message's fields, by their relations. It leaves out any that this registry would
// refuse, as it may if the message was validated under another.
func (r *Registry) Fields(m *Message) (fields map[ID]Object) {
	for i := 0; i < len(m.Claims) && len(r.typed) > 0; i++ {
		c := &m.Claims[i]
		if t := r.typed[c.Relation]; t == nil || !c.IsAboutMessage() || !t.Allows(c.Object) {
			continue
		}
		if fields == nil {
			fields = map[ID]Object{}
		}
		fields[c.Relation] = c.Object
	}
	if fields == nil {
		return nil
	}
	claimed := make(map[ID]bool, len(fields))
	for _, node := range m.Nodes() {
		if c, isClaim := node.(*Claim); isClaim && fields[c.Relation] != nil {
			if claimed[c.Relation] {
				delete(fields, c.Relation)
			}
			claimed[c.Relation] = true
		}
	}
	return fields
}

// A typedClaim is a claim with a typed relation, at any depth.
type typedClaim struct {
	relation *TypedRelation
	node     int32
	isField  bool
}

// checkType records a fault if the claim at node n has a typed relation that does not allow its object.
func (r *reader) checkType(c *Claim, n int32, depth int) {
	t := r.registry.typed[c.Relation]
	if t == nil || r.stopped() {
		return
	}
	r.typed = append(r.typed, typedClaim{t, n, depth == 1 && c.IsAboutMessage()})
	object, item := c.Object, 0
	n = r.slots(n)[2]
	if r.stage < stageRegistry || r.stage == stageRegistry && r.node < n || t.Allows(object) {
		return
	}
	if list, isList := object.(List); isList && list.Type == t.Type && t.firstBadItem(list) >= 0 {
		item = t.firstBadItem(list) + 1
		object, n = list.Items[item-1], r.child(r.nodes[n+1].next, item-1)
	}
	if scalar, isScalar := object.(Scalar); isScalar && r.registry.Base(scalar.Type) == 0 {
		return // the unknown type is the fault
	}
	r.fail(stageRegistry, BadValue, n, "%s", t.Revision(item, r.registry.describeAgainst(&t.ObjectType, item, object)))
}

// describeAgainst is [Registry.describe] for an object that a type, or the type of its items, does not allow. It
// names the object's own type if that is what is wrong.
func (r *Registry) describeAgainst(t *ObjectType, item int, o Object) string {
	if item > 0 {
		t = t.Items
	}
	if scalar, isScalar := o.(Scalar); isScalar && (scalar.Type != t.Type || t.Base == 0) {
		return fmt.Sprintf("%s of %s", shorten(scalar.JSON()), r.Describe(KindType, scalar.Type))
	}
	return r.describe(o)
}

// describe returns an operand in a few words. It gives an ID no label but a concept's or a typed
// relation's, since a sender need not know the names of agents.
func (r *Registry) describe(o Operand) string {
	switch o := o.(type) {
	case ID:
		if label := r.Label(KindConcept, o); label != "" {
			return fmt.Sprintf("%q", label)
		}
		return fmt.Sprintf("the ID %d", o)
	case Scalar:
		return shorten(o.JSON())
	case List:
		return fmt.Sprintf("a list of %d", len(o.Items))
	}
	return "a claim"
}

// checkFields records a fault if a field's relation is in a second claim. It also bounds the work of the constraints at
// node n, which compare a field's value each time that they name it.
func (r *reader) checkFields(m *Message, n int32) {
	if len(r.typed) == 0 || r.stage < stageRegistry {
		return
	}
	fields := map[ID]int32{}
	for _, c := range r.typed {
		if c.isField && fields[c.relation.ID] == 0 {
			fields[c.relation.ID] = c.node
		}
	}
	for _, c := range r.typed {
		if field := fields[c.relation.ID]; field != 0 && field != c.node {
			r.fail(stageRegistry, BadValue, c.node, "Remove this claim: the message has the field %q, so no other claim may have that relation.", c.relation.Label)
		}
	}
	named := 0
	for i := range m.Constraints {
		eachID(&m.Constraints[i], func(id ID) {
			if field := fields[id]; field != 0 {
				named += len(r.raw(r.slots(field)[2]))
			}
		})
	}
	if named > r.limits.Size {
		r.fail(stageRegistry, LimitExceeded, n, "Name large fields in fewer constraints: their values, counted each time, may have %d bytes.", r.limits.Size)
	}
}

// eachID visits the IDs that evaluating an operand may look up.
func eachID(o Operand, visit func(ID)) {
	switch o := o.(type) {
	case ID:
		visit(o)
	case List:
		for _, item := range o.Items {
			eachID(item, visit)
		}
	case *Constraint:
		for _, operand := range o.Operands {
			eachID(operand, visit)
		}
	}
}

// whyFieldsFail returns the revision for a false constraint that names fields, and otherwise "".
func (f *Facts) whyFieldsFail(c *Constraint) string {
	const most = 5
	var named []ID
	eachID(c, func(id ID) {
		if f.Fields[id] != nil && f.registry().Typed(id) != nil && len(named) < most && !slices.Contains(named, id) {
			named = append(named, id)
		}
	})
	if named == nil {
		return ""
	}
	r := f.registry()
	form, isComparison := comparisonForms[c.Operator]
	if isComparison && c.Operands[0] == named[0] && len(named) == 1 {
		wanted := strings.NewReplacer("$1", r.describe(c.Operands[1]), "$2", r.describe(c.Operands[2])).Replace(form)
		return fmt.Sprintf("Give %q %s, as this constraint demands, not %s.", r.Typed(named[0]).Label, wanted, r.describe(f.Fields[named[0]]))
	}
	values := make([]string, len(named))
	for i, id := range named {
		values[i] = fmt.Sprintf("%q is %s", r.Typed(id).Label, r.describe(f.Fields[id]))
	}
	return fmt.Sprintf("Change the fields or this constraint: %q is false when %s.", r.Label(KindOperator, c.Operator), strings.Join(values, " and "))
}

// comparisonForms says what each comparison demands of its first operand, with $1 and $2 for the others.
var comparisonForms = map[ID]string{ //nolint:gosec // these are no credentials
	OpEquals: "the value $1", OpBefore: "a time before $1", OpAfter: "a time after $1", OpWithin: "a value from $1 to $2",
}

package capability

import (
	"iter"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/uai"
)

// A Skill is something that an agent does, and the scopes that asking for it
// takes.
type Skill struct {
	ID        string
	Relations []uai.ID
	Requires  []string
}

// Skills are all that one agent offers.
type Skills struct {
	List    []Skill
	Default string // the ID of one in List, or empty
}

// A Use is the place in a message that calls on a skill.
type Use struct {
	Skill    *Skill
	Location string
	Value    uai.Operand
}

// Uses yields each skill that m calls on, once: by one of the skill's relations
// or by asking for it, at any depth and whatever the claim's truth.
//
// The gateway cannot read parts, so a message that has them and asks for no
// skill uses the default skill, or every skill if there is none.
func (s Skills) Uses(m *uai.Message, hasParts bool) iter.Seq[Use] {
	return func(yield func(Use) bool) {
		unspecified := hasParts && !s.askedFor(m)
		for i := range s.List {
			skill := &s.List[i]
			use, used := skill.namedIn(m)
			if !used && unspecified && (s.Default == "" || s.Default == skill.ID) {
				use, used = Use{skill, uai.AtReceiver, m.Receiver}, true
			}
			if used && !yield(use) {
				return
			}
		}
	}
}

func (s *Skill) namedIn(m *uai.Message) (Use, bool) {
	for at, node := range m.Nodes() {
		claim, ok := node.(*uai.Claim)
		if !ok {
			continue
		}
		if slices.Contains(s.Relations, claim.Relation) {
			return Use{s, at.Pointer(1), claim.Relation}, true
		}
		if claim.Relation == uai.RelAsksForSkill && s.couldBeMeant(claim) {
			return Use{s, at.Pointer(2), claim.Object}, true
		}
	}
	return Use{}, false
}

// couldBeMeant allows for a receiver that reads an ask generously. One that is
// not plain text could be read as any skill.
func (s *Skill) couldBeMeant(ask *uai.Claim) bool {
	name, isText := askedName(ask)
	return !isText || strings.EqualFold(strings.TrimSpace(name), s.ID)
}

// askedFor reports whether m itself asks for one of the skills. An ask that is
// nested, or is not true, does not say what its parts are for.
func (s Skills) askedFor(m *uai.Message) bool {
	return slices.ContainsFunc(m.Claims, func(c uai.Claim) bool {
		name, isText := askedName(&c)
		return c.Relation == uai.RelAsksForSkill && c.Truth == uai.True && isText &&
			slices.ContainsFunc(s.List, func(skill Skill) bool { return skill.ID == name })
	})
}

func askedName(c *uai.Claim) (string, bool) {
	scalar, _ := c.Object.(uai.Scalar)
	name, _ := scalar.Text()
	return name, scalar.Type == uai.TypeText
}

package capability

import (
	"crypto/sha256"
	"iter"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Skill is something that an agent does, and the scopes that asking for it
// takes.
type Skill struct {
	ID          string   `json:"id"`
	Name        string   `json:"name,omitempty"`
	Description string   `json:"description,omitempty"`
	Tags        []string `json:"tags,omitempty"`
	Examples    []string `json:"examples,omitempty"`
	InputModes  Modes    `json:"input_modes,omitempty"`  // none for the card's
	OutputModes Modes    `json:"output_modes,omitempty"` // none for the card's
	Relations   []uai.ID `json:"relations,omitempty"`
	Requires    []string `json:"requires,omitempty"`

	// These are typed relations. A task of the skill must begin with the Required fields, which are among the Relations, and end with those of Gives.
	Required []uai.ID `json:"required,omitempty"`
	Gives    []uai.ID `json:"gives,omitempty"`
}

// SkillParameter is the parameter of the readable form's media type that names a skill.
const SkillParameter = "skill"

// Skills are all that one agent offers.
type Skills struct {
	List    []Skill
	Default string // the ID of one in List, or empty
}

// Every stands for all of an agent's skills. It can be no skill's ID.
const Every = ""

// A Use is the place in a message that calls on a skill.
type Use struct {
	Skill    *Skill
	Location string
	Value    uai.Operand
}

// For returns what the parts beside m, or the task that it opens, are for: the
// skill that m itself asks for, or else the default one, or else [Every]. An ask
// that is nested, or is not true, does not count.
func (s Skills) For(m *uai.Message) string {
	for i := range m.Claims {
		c := &m.Claims[i]
		name, isText := askedName(c)
		if c.Relation == uai.RelAsksForSkill && c.Truth == uai.True && isText && slices.ContainsFunc(s.List, func(skill Skill) bool { return skill.ID == name }) {
			return name
		}
	}
	return s.Default
}

// Uses yields each skill with scopes that m calls on, once: by one of the skill's
// relations or by asking for it, at any depth and whatever the claim's truth.
//
// The gateway cannot read parts, so a message with parts or in a task also uses the skill that purpose names, as
// [Skills.For] returns it. purpose is nil for any other message.
func (s Skills) Uses(m *uai.Message, purpose *string) iter.Seq[Use] {
	return func(yield func(Use) bool) {
		for i := range s.List {
			skill := &s.List[i]
			if len(skill.Requires) == 0 {
				continue
			}
			use, used := skill.namedIn(m)
			if !used && purpose != nil && (*purpose == Every || *purpose == skill.ID) {
				use, used = Use{skill, uai.AtReceiver, m.Receiver}, true
			}
			if used && !yield(use) {
				return
			}
		}
	}
}

// Likeliest returns the skill that a task which asks for none is for: the only
// one, or the first whose relation a claim of m has. It may be [Every].
func (s Skills) Likeliest(m *uai.Message) string {
	claimed := map[uai.ID]bool{}
	for _, c := range m.Claims {
		claimed[c.Relation] = true
	}
	for _, skill := range s.List {
		if len(s.List) == 1 || slices.ContainsFunc(skill.Relations, func(id uai.ID) bool { return claimed[id] }) {
			return skill.ID
		}
	}
	return Every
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

// couldBeMeant reports whether a lenient receiver could read a claim as asking for this skill: case and surrounding
// space do not count, and an ask that is not plain text could mean any skill.
func (s *Skill) couldBeMeant(ask *uai.Claim) bool {
	name, isText := askedName(ask)
	return !isText || strings.EqualFold(strings.TrimSpace(name), s.ID)
}

func askedName(c *uai.Claim) (string, bool) {
	scalar, _ := c.Object.(uai.Scalar)
	name, _ := scalar.Text()
	return name, scalar.Type == uai.TypeText
}

// Describe returns the claims of a message that only stands for its parts: that
// it asks for a skill, unless that is empty, and carries each part. A part is
// named by the SHA-256 of its data, or of its URL.
func Describe(skill string, parts []provenance.Part) (claims []uai.Claim) {
	if skill != "" {
		claims = append(claims, uai.Fact(uai.ConceptThisMessage, uai.RelAsksForSkill, uai.Text(skill), uai.ContextProtocol))
	}
	for _, p := range parts {
		if p.URL != "" {
			p.Data = []byte(p.URL)
		}
		digest := sha256.Sum256(p.Data)
		claims = append(claims, uai.Fact(uai.ConceptThisMessage, uai.RelCarriesPart, uai.Bytes(digest[:]), uai.ContextProtocol))
	}
	return claims
}

// StandFor makes m, which has no claims or constraints yet, a message that only stands
// for its parts, and returns it. It gets the claims of [Describe] and one constraint,
// since an ontology may require one for any act.
//
// That constraint is "all" of no conditions. It is true at any time, so no outage can
// expire the message, and it has no scalar and no nesting that a receiver would have
// had to declare.
func StandFor(m *uai.Message, skill string, parts []provenance.Part) *uai.Message {
	m.Claims = Describe(skill, parts)
	m.Constraints = []uai.Constraint{{Operator: uai.OpAll}}
	return m
}

// SaysMore reports whether a message has claims beyond those of [Describe].
func SaysMore(m *uai.Message) bool {
	return slices.ContainsFunc(m.Claims, func(c uai.Claim) bool {
		return c.Relation != uai.RelAsksForSkill && c.Relation != uai.RelCarriesPart
	})
}

// IsStandIn reports whether a message says nothing of its own, as one of [StandFor] does, though its sender may have given that a deadline.
func IsStandIn(m *uai.Message) bool {
	namesPart := slices.ContainsFunc(m.Claims, func(c uai.Claim) bool { return c.Relation == uai.RelCarriesPart })
	isAlwaysTrue := len(m.Constraints) == 1 && m.Constraints[0].Operator == uai.OpAll && m.Constraints[0].Operands == [3]uai.Operand{}
	return !SaysMore(m) && (namesPart || isAlwaysTrue || m.Act == uai.ActDeny)
}

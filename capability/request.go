package capability

import (
	"crypto/sha256"
	"slices"

	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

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

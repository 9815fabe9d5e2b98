package capability

import (
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/uai"
)

// A Listing is an agent as discovery shows it.
type Listing struct {
	Name     string   `json:"name"`
	ID       uai.ID   `json:"id"`
	Online   bool     `json:"online"`             // it takes deliveries now; mail and tasks wait if not
	Requires []string `json:"requires,omitempty"` // scopes, on top of uai:send:NAME
	CardURL  string   `json:"card_url"`           // of its A2A agent card
	Card

	// Unusable is set while new tasks are refused because the agent's A2A server cannot be
	// used. It is the setting that the operator has to change, such as upstream.url.
	Unusable string `json:"unusable,omitempty"`
}

// A Query selects the agents that meet all that is set in it.
type Query struct {
	Name      string
	Skill     string  // its ID
	Tag       string  // of the skill, or of any; whatever its case
	MediaType string  // which the skill, or the agent, takes or gives
	Act       *uai.ID // which the agent takes
	Relation  *uai.ID // which a skill has, or the agent has declared by its ID
	Online    *bool
}

// Matches reports whether an agent with this declaration meets the query.
func (q *Query) Matches(l *Listing, declared *Declaration) bool {
	if q.Name != "" && q.Name != l.Name || q.Online != nil && *q.Online != l.Online || q.Act != nil && !declared.Acts.Has(*q.Act) {
		return false
	}
	someSkill := func(meets func(*Skill) bool) bool {
		return slices.ContainsFunc(l.Skills, func(s Skill) bool { return (q.Skill == "" || q.Skill == s.ID) && meets(&s) })
	}
	hasTag := func(s *Skill) bool {
		return q.Tag == "" || slices.ContainsFunc(s.Tags, func(tag string) bool { return strings.EqualFold(tag, q.Tag) })
	}
	if (q.Skill != "" || q.Tag != "") && !someSkill(hasTag) {
		return false
	}
	if r := q.Relation; r != nil && !slices.Contains(declared.Relations.ids, *r) && !someSkill(func(s *Skill) bool { return slices.Contains(s.Relations, *r) }) {
		return false
	}
	if q.MediaType == "" {
		return true
	}
	input, output := l.Modes(q.Skill)
	return input.Covers(q.MediaType) || output.Covers(q.MediaType)
}

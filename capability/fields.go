package capability

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/uai"
)

// This file holds messages against the fields that a skill takes and gives.

// A FieldSet says which fields a message may have, and which it must.
type FieldSet struct {
	Allowed  []*uai.TypedRelation // nil for any
	Required []uai.ID
}

// Takes returns the fields of the messages that ask for the skill. A skill that has no typed relation takes any.
func (s *Skill) Takes(registry *uai.Registry) FieldSet {
	return FieldSet{typedAmong(s.Relations, registry), s.Required}
}

// Result returns the fields of the message that completes a task of the skill. A skill that names none may give any.
func (s *Skill) Result(registry *uai.Registry) FieldSet {
	return FieldSet{typedAmong(s.Gives, registry), s.Gives}
}

func typedAmong(relations []uai.ID, registry *uai.Registry) (typed []*uai.TypedRelation) {
	listed := map[uai.ID]bool{}
	for _, id := range relations {
		if t := registry.Typed(id); t != nil && !listed[id] {
			typed, listed[id] = append(typed, t), true
		}
	}
	return typed
}

// Check refuses a valid message that has a field which is not allowed, or lacks one that is required. The
// refusal says whose fields these are by owner, as in "the skill book_flight takes".
func (f FieldSet) Check(m *uai.Message, registry *uai.Registry, owner string) *uai.Error {
	if f.Allowed == nil && len(f.Required) == 0 {
		return nil
	}
	has := map[uai.ID]bool{}
	for i := range m.Claims {
		c := &m.Claims[i]
		if !c.IsAboutMessage() {
			continue
		}
		if t := registry.Typed(c.Relation); t != nil && f.Allowed != nil && !slices.Contains(f.Allowed, t) {
			return uai.Errorf(uai.BadValue, "Leave out the field %q: %s only %s.", t.Label, owner, f.labels()).
				At(fmt.Sprintf("%s/%d", uai.AtClaims, i), c).About(m)
		}
		has[c.Relation] = true // also without a type, which the ontology may have lost since the skill was described
	}
	missing := slices.DeleteFunc(slices.Clone(f.Required), func(id uai.ID) bool { return has[id] })
	if len(missing) == 0 {
		return nil
	}
	fault := uai.Errorf(uai.BadValue, "Add %s, which %s.", describeFields(missing, registry), owner).About(m)
	fault.Location = uai.AtClaims
	return fault
}

// mostNamed is how many fields a sentence names.
const mostNamed = 20

func (f FieldSet) labels() string {
	return listOf(f.Allowed, ", ", func(t *uai.TypedRelation) string { return strconv.Quote(t.Label) })
}

func describeFields(ids []uai.ID, registry *uai.Registry) string {
	return listOf(ids, " and ", func(id uai.ID) string {
		if t := registry.Typed(id); t != nil {
			return fmt.Sprintf("the field %q (%s)", t.Label, &t.ObjectType)
		}
		return `a true claim about "this message" with ` + registry.Describe(uai.KindRelation, id)
	})
}

func listOf[T any](items []T, separator string, describe func(T) string) string {
	var words []string
	for _, item := range items[:min(len(items), mostNamed)] {
		words = append(words, describe(item))
	}
	if len(items) > mostNamed {
		words = append(words, fmt.Sprintf("%d more", len(items)-mostNamed))
	}
	return strings.Join(words, separator)
}

// maxFields bounds each of a skill's lists of fields, since every message is held against them.
const maxFields = 1024

// CheckFields returns what is wrong with the fields that a skill requires and gives, if anything.
func (s *Skill) CheckFields(registry *uai.Registry) error {
	for _, id := range slices.Concat(s.Required, s.Gives) {
		if !registry.Has(uai.KindRelation, id) {
			return fmt.Errorf("no ontology has relation %d", id)
		}
		if registry.Typed(id) == nil {
			return fmt.Errorf("give %s an object in its ontology: only a typed relation can be required or given", registry.Describe(uai.KindRelation, id))
		}
	}
	for _, id := range s.Required {
		if !slices.Contains(s.Relations, id) {
			return fmt.Errorf("list %s under relations too, since it is required", registry.Describe(uai.KindRelation, id))
		}
	}
	return nil
}

// SkillsExtension is the URI of the extension by which a card gives its skills fields. It is for an A2A server, whose
// card has no other place for them. The parameters have an object under each skill's ID, with the lists "relations",
// "required" and "gives", whose items are the labels or the decimal IDs of typed relations.
const SkillsExtension = "urn:x-uai-1:skills"

// WithFields returns the card with what its [SkillsExtension] says moved into its skills. It fails if a skill's fields do not fit the registry.
func (c Card) WithFields(registry *uai.Registry) (Card, error) {
	isOurs := func(e Extension) bool { return e.URI == SkillsExtension }
	c.Skills = slices.Clone(c.Skills)
	for _, e := range c.Extensions {
		if !isOurs(e) {
			continue
		}
		if err := c.addFields(e.Params, registry); err != nil {
			return c, fmt.Errorf("in the extension %s, %w", SkillsExtension, err)
		}
	}
	c.Extensions = slices.DeleteFunc(slices.Clone(c.Extensions), isOurs)
	for i := range c.Skills {
		if err := c.Skills[i].CheckFields(registry); err != nil {
			return c, fmt.Errorf("in the skill %.80q, %w", c.Skills[i].ID, err)
		}
	}
	return c, c.Check()
}

func (c *Card) addFields(params []byte, registry *uai.Registry) error {
	var bySkill map[string]struct {
		Relations []jsontext.Value `json:"relations"`
		Required  []jsontext.Value `json:"required"`
		Gives     []jsontext.Value `json:"gives"`
	}
	if json.Unmarshal(params, &bySkill, json.RejectUnknownMembers(true)) != nil {
		return fmt.Errorf(`write the params as {"SKILL": {"relations": […], "required": […], "gives": […]}}, not %.200s`, cmp.Or(string(params), "nothing"))
	}
	for _, id := range slices.Sorted(maps.Keys(bySkill)) {
		s, written := c.Skill(id), bySkill[id]
		if s == nil {
			return fmt.Errorf("name a skill of the card, which has none with the ID %.80q", id)
		}
		var faults [3]error
		s.Relations, faults[0] = typedNamed(written.Relations, registry)
		s.Required, faults[1] = typedNamed(written.Required, registry)
		s.Gives, faults[2] = typedNamed(written.Gives, registry)
		if err := cmp.Or(faults[:]...); err != nil {
			return fmt.Errorf("for the skill %.80q, %w", id, err)
		}
	}
	return nil
}

// typedNamed returns the IDs of the typed relations that JSON values name, by label or by number.
func typedNamed(names []jsontext.Value, registry *uai.Registry) (ids []uai.ID, _ error) {
	for _, name := range names {
		text := strings.TrimSuffix(string(name), ".0") // as a number is written that has passed through protobuf
		_ = json.Unmarshal(name, &text)                // a number keeps its text
		t := registry.TypedByLabel(text)
		if id, err := uai.DecimalID(text); err == nil {
			t = registry.Typed(id)
		}
		if t == nil {
			return nil, fmt.Errorf("the gateway has no typed relation %.80s: %s", name, typedRelationsIn(registry))
		}
		ids = append(ids, t.ID)
	}
	return ids, nil
}

func typedRelationsIn(registry *uai.Registry) string {
	if all := (FieldSet{Allowed: registry.TypedRelations()}); all.Allowed != nil {
		return "its ontologies have " + all.labels()
	}
	return "give it an ontology that has one"
}

// Package readable has UAI-1 messages as people and language models read and write them: with labels in place of IDs.
//
// The readable form is one shape in two formats: YAML for files (yaml.go), and JSON for calls. Both are read into nodes (node.go),
// from which compose.go and fields.go write a message. spell.go goes the other way. explain.go describes a message in
// words, and schema.go and ontology.go tell callers what they may write.
package readable

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/uaigateway/uai-gateway/uai"
)

// A Vocabulary looks up a registry's labels by ID, and IDs by label. It is safe for concurrent use.
type Vocabulary struct {
	registry *uai.Registry
	labels   []uai.Label
	byText   map[string][]uai.Label
	own      map[kindedID]string // the labels that stand for one ID
	agents   Agents              // nil if the labels of agents are indexed like the others

	// These have the labels in alphabetical order, for [Vocabulary.nearest].
	sorted       [uai.KindAny][]foldedLabel
	sortedFields []foldedLabel

	pacer  *pacer
	caller uai.ID // whose turns the translations take
}

// Agents has the names of the agents and groups that one reader or writer may know.
type Agents interface {
	Name(uai.ID) string // empty for any other
	ID(name string) (uai.ID, bool)
}

// Names are a few [Agents].
type Names map[uai.ID]string

// Name implements [Agents].
func (n Names) Name(id uai.ID) string { return n[id] }

// ID implements [Agents].
func (n Names) ID(name string) (uai.ID, bool) {
	for id, known := range n {
		if known == name {
			return id, true
		}
	}
	return 0, false
}

type kindedID struct {
	kind uai.Kind
	id   uai.ID
}

// NewVocabulary indexes a registry's labels.
func NewVocabulary(registry *uai.Registry) *Vocabulary { return index(registry, registry.Labels()) }

// NewVocabularyWithoutAgents is [NewVocabulary] for a gateway, where no caller may learn all names. It
// has only the built-in agents, until [Vocabulary.With] adds others.
func NewVocabularyWithoutAgents(registry *uai.Registry) *Vocabulary {
	labels := slices.DeleteFunc(registry.Labels(), func(l uai.Label) bool { return l.Kind == uai.KindAgent && !l.From.Reserved() })
	return index(registry, slices.Clone(labels)).With(Names(nil))
}

// With returns a vocabulary that knows these agents, in place of any that it was given before.
func (v *Vocabulary) With(agents Agents) *Vocabulary {
	wider := *v
	wider.agents = agents
	return &wider
}

// For returns a vocabulary that translates for one caller, whose large messages then wait for each other and not for all.
func (v *Vocabulary) For(caller uai.ID) *Vocabulary {
	own := *v
	own.caller = caller
	return &own
}

func index(registry *uai.Registry, labels []uai.Label) *Vocabulary {
	v := &Vocabulary{registry: registry, labels: labels, byText: map[string][]uai.Label{}, own: map[kindedID]string{}, pacer: newPacer()}
	for _, l := range v.labels {
		text := norm.NFC.String(l.Text)
		v.byText[text] = append(v.byText[text], l)
		if at := (kindedID{l.Kind, l.From}); l.From == l.To {
			v.own[at] = cmp.Or(v.own[at], l.Text)
		}
	}
	v.sortLabels()
	return v
}

// fits reports whether a slot that calls for one kind takes another.
func fits(slot, kind uai.Kind) bool {
	return slot == kind || slot == uai.KindAny || slot == uai.KindSource && kind == uai.KindAgent
}

// labelsOf returns what an ID may be called in a slot. Where any kind will do, a
// concept or an agent is what is meant, if there is one.
func (v *Vocabulary) labelsOf(slot uai.Kind, id uai.ID) (labels []string) {
	for kind := range uai.KindAny {
		if kind > uai.KindConcept && slot == uai.KindAny && (v.registry.Has(uai.KindAgent, id) || v.registry.Has(uai.KindConcept, id)) {
			break
		}
		if label := v.label(kind, id); fits(slot, kind) && label != "" && !slices.Contains(labels, label) {
			labels = append(labels, label)
		}
	}
	return labels
}

func (v *Vocabulary) label(kind uai.Kind, id uai.ID) string {
	if kind == uai.KindAgent && v.agents != nil && !id.Reserved() {
		return v.agents.Name(id)
	}
	return cmp.Or(v.own[kindedID{kind, id}], v.registry.Label(kind, id))
}

// name returns the label that gives an ID back, or else its number.
func (v *Vocabulary) name(slot uai.Kind, id uai.ID) string {
	const longest = 200 // YAML limits the length of a key
	if labels := v.labelsOf(slot, id); len(labels) == 1 && !isNumber(labels[0]) && len(labels[0]) <= longest {
		if _, again, ok := v.lookUp(slot, labels[0]); ok && again == id {
			return labels[0]
		}
	}
	return fmt.Sprint(id)
}

// fieldNamed returns the typed relation whose label a node is, or nil. In YAML, which editors save, any Unicode form of the label will do.
func (v *Vocabulary) fieldNamed(n *node) *uai.TypedRelation {
	if n.kind != word && n.kind != quoted {
		return nil
	}
	if t := v.registry.TypedByLabel(n.text); t != nil || n.kind == quoted {
		return t
	}
	for _, l := range v.byText[norm.NFC.String(n.text)] {
		if t := v.registry.Typed(l.From); t != nil && l.Kind == uai.KindRelation {
			return t
		}
	}
	return nil
}

func (v *Vocabulary) noField(label string) error {
	nearest := v.nearest(label, v.sortedFields)
	if len(nearest) == 0 {
		return flaw{uai.UnknownID, fmt.Errorf("there is no field %.80q, since no ontology here has a typed relation", label)}
	}
	labels := make([]string, len(nearest))
	for i, l := range nearest {
		labels[i] = strconv.Quote(l.Text)
	}
	return flaw{uai.UnknownID, fmt.Errorf("there is no field %.80q: the nearest are %s", label, strings.Join(labels, ", "))}
}

// idKeyIsFree reports whether {id: WORD} is an ID, as it is unless an ontology has a type with that label.
func (v *Vocabulary) idKeyIsFree() bool {
	types, _, _ := v.lookUp(uai.KindType, idKey)
	return len(types) == 0
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// meantAsNumber reports whether a number where an object belongs is far more
// likely a value than an ID, since all that it names is a part of the grammar.
func (v *Vocabulary) meantAsNumber(id uai.ID) bool {
	for kind := range uai.KindAct {
		if v.registry.Has(kind, id) {
			return false
		}
	}
	return id <= uai.ActNegotiate
}

// lookUp returns the labels with this text that a slot takes, and their ID. It sets ok only if they all stand for that one ID.
func (v *Vocabulary) lookUp(slot uai.Kind, text string) (found []uai.Label, id uai.ID, ok bool) {
	found = slices.DeleteFunc(slices.Clone(v.byText[norm.NFC.String(text)]), func(l uai.Label) bool { return !fits(slot, l.Kind) })
	if v.agents != nil && fits(slot, uai.KindAgent) {
		if agent, known := v.agents.ID(text); known {
			found = append(found, uai.Label{Text: text, Kind: uai.KindAgent, From: agent, To: agent})
		}
	}
	if len(found) == 0 {
		return nil, 0, false
	}
	if t := v.registry.TypedByLabel(text); t != nil && slot == uai.KindRelation { // it may be called "class" or "state", as built-in ones are
		return found, t.ID, true
	}
	id = found[0].From
	return found, id, !slices.ContainsFunc(found, func(l uai.Label) bool { return l.From != id || l.To != id })
}

// resolve reads a decimal number or a label.
func (v *Vocabulary) resolve(slot uai.Kind, text string) (uai.ID, error) {
	id, err := v.find(slot, text)
	if err != nil {
		return 0, flaw{uai.UnknownID, err}
	}
	return id, nil
}

func (v *Vocabulary) find(slot uai.Kind, text string) (uai.ID, error) {
	if isNumber(text) {
		return uai.DecimalID(text)
	}
	found, id, ok := v.lookUp(slot, text)
	switch {
	case ok:
		return id, nil
	case len(found) > 0:
		return 0, fmt.Errorf("%q is ambiguous: write the number of %s", text, candidates(found))
	}
	if nearest := v.nearestOfKinds(text, slot); len(nearest) > 0 {
		return 0, fmt.Errorf("no %s has the label %.80q%s: the nearest are %s", slot, text, v.elsewhere(text), candidates(nearest))
	}
	return 0, fmt.Errorf("no %s has the label %.80q%s: write a number, or give the ontology", slot, text, v.elsewhere(text))
}

func (v *Vocabulary) elsewhere(text string) string {
	if others := v.byText[norm.NFC.String(text)]; len(others) > 0 {
		return ", which is that of " + candidates(others)
	}
	return ""
}

func candidates(labels []uai.Label) string {
	const most = 20
	var names []string
	for _, l := range labels[:min(len(labels), most)] {
		ids := fmt.Sprint(l.From)
		if l.To != l.From {
			ids = fmt.Sprintf("from %d to %d", l.From, l.To)
		}
		names = append(names, fmt.Sprintf("%q (%s %s)", l.Text, l.Kind, ids))
	}
	if len(labels) > most {
		names = append(names, fmt.Sprintf("%d more", len(labels)-most))
	}
	return strings.Join(names, ", ")
}

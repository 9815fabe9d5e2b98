package readable

import (
	"cmp"
	"slices"

	"github.com/uaigateway/uai-gateway/uai"
)

// kindKeys has the key under which an ontology file, and so the listing of a vocabulary, has each kind.
var kindKeys = [uai.KindAny]string{
	uai.KindAgent: "agents", uai.KindConcept: "concepts", uai.KindRelation: "relations", uai.KindType: "types",
	uai.KindContext: "contexts", uai.KindModality: "modalities", uai.KindPolicy: "policies", uai.KindSource: "sources",
	uai.KindEvidence: "evidence", uai.KindAct: "acts", uai.KindOperator: "operators", uai.KindSignatureMethod: "signature_methods",
}

// Ontology returns the vocabulary's labels and types as JSON, with the keys of an ontology file. IDs are
// decimal strings, since many readers of JSON would round the large ones. It lists none of the [Agents].
func (v *Vocabulary) Ontology() []byte {
	out := newMapping().with("ontologies", sequenceOf(v.registry.Ontologies(), func(o *uai.Ontology) *node {
		return newMapping().with("name", wordNode(o.Name)).with("version", idNode(o.Version))
	}))
	for kind, key := range kindKeys {
		labels := slices.DeleteFunc(slices.Clone(v.labels), func(l uai.Label) bool { return l.Kind != uai.Kind(kind) })
		out.with(key, sequenceOf(labels, v.entry))
	}
	return appendJSON(nil, out)
}

func (v *Vocabulary) entry(l uai.Label) *node {
	entry := newMapping().with("id", idNode(l.From))
	if l.To != l.From {
		entry = newMapping().with("from", idNode(l.From)).with("to", idNode(l.To))
	}
	entry.with("label", wordNode(l.Text))
	if description := v.registry.Description(l.Kind, l.From); description != "" {
		entry.with("description", wordNode(description))
	}
	if l.Kind == uai.KindType {
		entry.with("base", wordNode(v.registry.Label(uai.KindType, v.registry.Base(l.From))))
	}
	if t := v.registry.Typed(l.From); t != nil && l.Kind == uai.KindRelation {
		choices := sequenceOf(cmp.Or(t.Items, &t.ObjectType).OneOf, func(c uai.Choice) *node { return valueNode(c.Value) })
		entry.with("object", v.typeName(&t.ObjectType)).with("items", v.typeName(t.Items)).
			with("min", valueNode(t.Min)).with("max", valueNode(t.Max)).with("one_of", choices.unlessEmpty())
	}
	return entry
}

func (v *Vocabulary) typeName(t *uai.ObjectType) *node {
	switch {
	case t == nil:
		return nil
	case t.Base == 0:
		return wordNode(idKey)
	}
	return wordNode(v.name(uai.KindType, t.Type))
}

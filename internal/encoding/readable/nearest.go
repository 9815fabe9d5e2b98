package readable

import (
	"cmp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/uaigateway/uai-gateway/uai"
)

// This file finds the labels that a wrong word may have been meant as, at a cost that does not grow with the ontologies.

// A foldedLabel is a label as it is compared with a wrong word.
type foldedLabel struct {
	text  string
	index int // in the vocabulary's labels
}

func fold(text string) string {
	const compared = 80
	return strings.ToLower(text[:min(len(text), compared)])
}

func byFoldedText(a, b foldedLabel) int { return strings.Compare(a.text, b.text) }

func (v *Vocabulary) sortLabels() {
	all := make([]foldedLabel, len(v.labels))
	for i, l := range v.labels {
		all[i] = foldedLabel{fold(l.Text), i}
	}
	slices.SortFunc(all, byFoldedText)
	for _, folded := range all {
		l := v.labels[folded.index]
		v.sorted[l.Kind] = append(v.sorted[l.Kind], folded)
		if l.Kind == uai.KindRelation && v.registry.Typed(l.From) != nil {
			v.sortedFields = append(v.sortedFields, folded)
		}
	}
}

func (v *Vocabulary) nearestOfKinds(text string, slots ...uai.Kind) []uai.Label {
	var lists [][]foldedLabel
	for kind := range uai.KindAny {
		if slices.ContainsFunc(slots, func(slot uai.Kind) bool { return fits(slot, kind) }) {
			lists = append(lists, v.sorted[kind])
		}
	}
	return v.nearest(text, lists...)
}

// nearest returns the few labels in some sorted lists that are spelled most like text. Of a long list it looks only at the text's neighbours.
func (v *Vocabulary) nearest(text string, lists ...[]foldedLabel) (labels []uai.Label) {
	const most, neighbours = 5, 256
	type match struct{ distance, index int }
	var matches []match
	text = fold(text)
	for _, list := range lists {
		at, _ := slices.BinarySearchFunc(list, foldedLabel{text: text}, byFoldedText)
		first := max(0, min(at-neighbours/2, len(list)-neighbours))
		for _, l := range list[first:min(first+neighbours, len(list))] {
			matches = append(matches, match{levenshtein.ComputeDistance(text, l.text), l.index})
		}
	}
	slices.SortFunc(matches, func(a, b match) int { return cmp.Or(a.distance-b.distance, a.index-b.index) })
	for _, m := range matches[:min(len(matches), most)] {
		labels = append(labels, v.labels[m.index])
	}
	return labels
}

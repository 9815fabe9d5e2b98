package readable

import (
	"strconv"

	"github.com/uaigateway/uai-gateway/uai"
)

// defaults has what stands for each key that a message or its provenance leaves out. A key
// that it lacks must be given, and one whose value is nil may be left out without a stand-in.
type defaults struct {
	message, provenance map[string]*node
}

func idNode(id uai.ID) *node { return wordNode(strconv.FormatUint(uint64(id), 10)) }

// fileDefaults returns the defaults of a file for "gateway compose", which must name its parties and its act.
func fileDefaults() defaults {
	none := &node{kind: sequence}
	return defaults{
		message: map[string]*node{
			"version": idNode(uai.Version), "fields": nil, "qualifiers": nil, "claims": none, "constraints": none,
			"provenance": newMapping(), "signature": nil, "gloss": nil,
		},
		provenance: map[string]*node{
			"source": nil, "time": wordNode("now"), "modality": idNode(uai.ModalityGenerated), "evidence": none,
			"trace": wordNode(uai.NewTraceID().String()), "policy": idNode(uai.PolicyDefault),
		},
	}
}

// defaultsFrom returns the slots of a message that [uai.Parse] accepts as defaults, all but its signature, its gloss and an unknown receiver.
func defaultsFrom(base []byte) defaults {
	slots, _ := slotsOf(base)
	d, provenance := fileDefaults(), slots[6].content
	for key, slot := range map[string]*node{"sender": slots[1], "receiver": slots[2], "act": slots[3]} {
		d.message[key] = asJSON(slot)
	}
	if slots[2].json == quoteID(uai.UnknownParty) {
		delete(d.message, "receiver")
	}
	d.message["claims"], d.message["constraints"] = sequenceOf(slots[4].content, asJSON), sequenceOf(slots[5].content, asJSON)
	for i, key := range provenanceKeys {
		d.provenance[key] = asJSON(provenance[i])
	}
	d.provenance["evidence"] = sequenceOf(provenance[3].content, asJSON)
	if provenance[0].json == slots[1].json {
		d.provenance["source"] = nil // it follows the sender
	}
	return d
}

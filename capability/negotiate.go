package capability

import (
	"fmt"
	"slices"

	"github.com/uaigateway/uai-gateway/uai"
)

// Of returns the declaration of a gateway with this registry and these limits.
func Of(registry *uai.Registry, limits uai.Limits) Declaration {
	return Declaration{
		ProtocolVersions: Only(uai.Version),
		OntologyVersions: Only(registry.OntologyVersions()...),
		MostClaims:       limits.Claims,
		GreatestDepth:    limits.Depth,
	}
}

// Intersect returns what both declarations support.
func (d Declaration) Intersect(other Declaration) Declaration {
	theirs := other.fields()
	for i, f := range d.fields() {
		if f.set != nil {
			*f.set = f.set.intersect(*theirs[i].set)
		} else if limit(*theirs[i].count) < limit(*f.count) {
			*f.count = *theirs[i].count
		}
	}
	return d
}

// Negotiate returns the terms that the sender of a capability message shares
// with another party, leaving out IDs that the registry lacks. It fails if they
// share no protocol version, or both name ontology versions and share none.
func Negotiate(offer *uai.Message, other Declaration, registry *uai.Registry) (Declaration, *uai.Error) {
	if offer.Act != uai.ActCapability {
		return Declaration{}, uai.Errorf(uai.UnsupportedCapability,
			"Use act %d (capability): the gateway takes no other message itself.", uai.ActCapability).
			At(uai.AtAct, offer.Act).About(offer)
	}
	offered, fault := Read(offer)
	if fault != nil {
		return Declaration{}, fault
	}
	terms := offered.Intersect(other)
	if terms.ProtocolVersions.empty() {
		return Declaration{}, disagree(offer, uai.RelProtocolVersions, "protocol", other.ProtocolVersions)
	}
	if terms.OntologyVersions.empty() && !offered.OntologyVersions.empty() && !other.OntologyVersions.empty() {
		return Declaration{}, disagree(offer, uai.RelOntologyVersions, "ontology", other.OntologyVersions)
	}
	return terms.Within(registry), nil
}

// Within returns the declaration without the IDs that the registry lacks.
func (d Declaration) Within(registry *uai.Registry) Declaration {
	for kind, set := range map[uai.Kind]*Set{
		uai.KindAct: &d.Acts, uai.KindRelation: &d.Relations, uai.KindType: &d.Types,
		uai.KindModality: &d.Modalities, uai.KindSignatureMethod: &d.SignatureMethods,
	} {
		*set = set.filter(func(id uai.ID) bool { return registry.Has(kind, id) })
	}
	return d
}

func disagree(offer *uai.Message, relation uai.ID, what string, supported Set) *uai.Error {
	i := slices.IndexFunc(offer.Claims, func(c uai.Claim) bool { return c.Relation == relation })
	return uai.Errorf(uai.UnsupportedCapability, "Declare one of the %s versions that the other side has: %v.", what, supported.ids).
		At(fmt.Sprintf("%s/%d/2", uai.AtClaims, i), offer.Claims[i].Object).About(offer)
}

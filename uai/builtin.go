package uai

// Version is the one protocol version.
const Version ID = 1

// MediaType names a UAI-1 message in HTTP and in parts.
const MediaType = "application/x-uai-1+json"

// ReadableMediaType names the readable form of a message: JSON with labels in place of IDs, which a gateway translates.
const ReadableMediaType = "application/x-uai-1-readable+json"

const (
	firstReserved ID = 20000
	lastReserved  ID = 20999
)

// The built-in acts.
const (
	ActAssert ID = iota + 1
	ActQuery
	ActRequest
	ActCommit
	ActDeny
	ActReport
	ActPropose
	ActRevise
	ActAcknowledge
	ActError
	ActCapability
	ActNegotiate
)

// The constraint operators.
const (
	OpAll ID = iota + 1
	OpAny
	OpNot
	OpImplies
	OpEquals
	OpBefore
	OpAfter
	OpWithin
	OpRequires
	OpForbids
)

// The built-in types.
const (
	TypeInteger   ID = 301
	TypeTimestamp ID = 303
	TypeDecimal   ID = 20101
	TypeBoolean   ID = 20102
	TypeText      ID = 20103
	TypeBytes     ID = 20104
	TypeList      ID = 20105
)

// The built-in agents.
const (
	Gateway ID = iota + 20000
	Broadcast
	UnknownParty
)

// The relations of a capability message.
const (
	RelProtocolVersions ID = iota + 20201
	RelOntologyVersions
	RelActs
	RelRelations
	RelTypes
	RelModalities
	RelMostClaims
	RelGreatestDepth
	RelSignatureMethods
)

// The relations of an error message.
const (
	RelLocation ID = iota + 20211
	RelFailingValue
	RelClass
	RelRecoverable
	RelRevision
)

// The relations that describe an icon.
const (
	RelFunction ID = iota + 20221
	RelState
	RelVariant
	RelDecorative
	RelPromoted
)

// The relations that describe work.
const (
	RelCarriesPart ID = iota + 20231
	RelAsksForSkill
)

// The built-in concepts. Each error [Class] is a concept too.
const (
	ConceptNow ID = iota + 20301
	ConceptEverything
	ConceptRelay
	ConceptVerifiedSignature
	ConceptThisMessage
)

// The built-in context, modality and policy.
const (
	ContextProtocol   ID = 20501
	ModalityGenerated ID = 20601
	PolicyDefault     ID = 20701
)

// The signature methods.
const (
	SignatureOpaque  ID = 1
	SignatureEd25519 ID = 20801
)

// builtinLabels lists the built-in registry as runs of consecutive IDs.
var builtinLabels = []struct {
	kind   Kind
	first  ID
	labels []string
}{
	{KindAct, ActAssert, []string{
		"assert", "query", "request", "commit", "deny", "report",
		"propose", "revise", "acknowledge", "error", "capability", "negotiate",
	}},
	{KindOperator, OpAll, []string{
		"all", "any", "not", "implies", "equals", "before", "after", "within", "requires", "forbids",
	}},
	{KindType, TypeInteger, []string{"integer"}},
	{KindType, TypeTimestamp, []string{"timestamp"}},
	{KindType, TypeDecimal, []string{"decimal", "boolean", "text", "bytes", "list"}},
	{KindAgent, Gateway, []string{"gateway", "broadcast", "unknown party"}},
	{KindRelation, RelProtocolVersions, []string{
		"protocol versions", "ontology versions", "acts", "relations", "types",
		"modalities", "most claims", "greatest depth", "signature methods",
	}},
	{KindRelation, RelLocation, []string{"location", "failing value", "class", "recoverable", "revision"}},
	{KindRelation, RelFunction, []string{"function", "state", "variant", "decorative", "promoted"}},
	{KindRelation, RelCarriesPart, []string{"carries part", "asks for skill"}},
	{KindConcept, ConceptNow, []string{"now", "everything", "relay", "verified signature", "this message"}},
	{KindConcept, ID(Malformed), classNames},
	{KindContext, ContextProtocol, []string{"protocol"}},
	{KindModality, ModalityGenerated, []string{"generated"}},
	{KindPolicy, PolicyDefault, []string{"default"}},
	{KindSignatureMethod, SignatureOpaque, []string{"opaque"}},
	{KindSignatureMethod, SignatureEd25519, []string{"Ed25519"}},
}

// builtin is the registry without any ontology.
var builtin = func() *Registry {
	var r Registry
	for _, run := range builtinLabels {
		for i, label := range run.labels {
			id := run.first + ID(i)
			d := definition{from: id, to: id, label: label}
			if run.kind == KindType {
				d.base = id
			}
			r.kinds[run.kind] = append(r.kinds[run.kind], d)
		}
	}
	r.index()
	return &r
}()

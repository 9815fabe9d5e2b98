package capability_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/uai"
)

var narrow = capability.Declaration{
	ProtocolVersions: capability.Only(1), OntologyVersions: capability.Only(4, 2, 4), Acts: capability.Only(uai.ActQuery),
	Relations: capability.Only(510, uai.MaxID), Types: capability.Only(), Modalities: capability.Only(6),
	MostClaims: 2, GreatestDepth: 2, SignatureMethods: capability.Only(),
}

func TestADeclarationReadsBackFromItsMessage(t *testing.T) {
	registry, err := uai.NewRegistry()
	require.NoError(t, err)
	for _, declared := range []capability.Declaration{{}, narrow} {
		encoded, err := declared.Message(uai.UnknownParty, uai.Gateway, uai.ActCapability).Encode()
		require.NoError(t, err)
		m, fault := registry.Validate(encoded, uai.DefaultLimits())
		require.Nil(t, fault)
		read, fault := capability.Read(m)
		require.Nil(t, fault)
		assert.Equal(t, declared, read)
	}
}

func TestABadDeclarationIsRefusedAtItsPlace(t *testing.T) {
	for location, spoil := range map[string]func(*uai.Message){
		"/4":     func(m *uai.Message) { m.Claims = m.Claims[1:] },
		"/4/0/0": func(m *uai.Message) { m.Claims[0].Subject++ },
		"/4/9/1": func(m *uai.Message) { m.Claims = append(m.Claims, m.Claims[2]) },
		"/4/1/4": func(m *uai.Message) { m.Claims[1].Truth = uai.Hypothetical },
		"/4/2/2": func(m *uai.Message) { m.Claims[2].Object = uai.ListOf(uai.ActQuery) },
		"/4/3/2": func(m *uai.Message) { m.Claims[3].Object = uai.ListOf(uai.Int(-1)) },
		"/4/4/2": func(m *uai.Message) { m.Claims[4].Object = uai.ConceptNow },
		"/4/5/2": func(m *uai.Message) { m.Claims[5].Object = uai.ListOf(uai.Text("6")) },
		"/4/6/2": func(m *uai.Message) { m.Claims[6].Object = uai.Int(0) },
		"/4/7/2": func(m *uai.Message) { m.Claims[7].Object = uai.ConceptEverything },
	} {
		m := narrow.Message(9001, uai.Gateway, uai.ActCapability)
		spoil(m)
		_, fault := capability.Read(m)
		require.NotNil(t, fault, location)
		assert.Equal(t, location, fault.Location)
	}
}

func TestIntersect(t *testing.T) {
	assert.Equal(t, narrow, narrow.Intersect(capability.Declaration{}))
	assert.Equal(t, narrow, capability.Declaration{}.Intersect(narrow))
	shared := narrow.Intersect(capability.Declaration{OntologyVersions: capability.Only(4, 5), MostClaims: 1, GreatestDepth: 9})
	assert.Equal(t, capability.Only(4), shared.OntologyVersions)
	assert.Equal(t, []int{1, 2}, []int{shared.MostClaims, shared.GreatestDepth})
}

func TestFit(t *testing.T) {
	claim := func(relation uai.ID, object uai.Object) *uai.Claim { return new(uai.Fact(1, relation, object, 1)) }
	for name, c := range map[string]struct {
		change   func(*uai.Message)
		class    uai.Class
		location string
	}{
		"as declared":       {func(*uai.Message) {}, 0, ""},
		"the gateway's IDs": {func(m *uai.Message) { m.Claims[0] = *claim(uai.RelState, uai.Text("x")) }, 0, ""},
		"an error":          {func(m *uai.Message) { m.Act, m.Provenance.Modality = uai.ActError, 7 }, 0, ""},
		"capabilities":      {func(m *uai.Message) { *m = *narrow.Message(1, 2, uai.ActCapability) }, 0, ""},
		"act":               {func(m *uai.Message) { m.Act = uai.ActAssert }, uai.UnsupportedCapability, "/3"},
		"relation":          {func(m *uai.Message) { m.Claims[0].Object = claim(511, uai.ID(1)) }, uai.UnsupportedCapability, "/4/0/2/1"},
		"type":              {func(m *uai.Message) { m.Claims[0].Object = uai.ListOf(uai.Int(1)) }, uai.UnsupportedCapability, "/4/0/2/1/0/0"},
		"list type":         {func(m *uai.Message) { m.Claims[0].Object = uai.List{Type: 351} }, uai.UnsupportedCapability, "/4/0/2/0"},
		"type in a constraint": {func(m *uai.Message) {
			m.Constraints = []uai.Constraint{{Operator: uai.OpEquals, Operands: [3]uai.Operand{nil, uai.Int(1)}}}
		}, uai.UnsupportedCapability, "/5/0/2/0"},
		"modality":  {func(m *uai.Message) { m.Provenance.Modality = 7 }, uai.UnsupportedCapability, "/6/2"},
		"signature": {func(m *uai.Message) { m.Signature = uai.Signature{Method: 1, Value: uai.Int(1).Value} }, uai.UnsupportedCapability, "/7/0"},
		"claims":    {func(m *uai.Message) { m.Claims = append(m.Claims, *claim(510, claim(510, uai.ID(1)))) }, uai.LimitExceeded, "/4/1/2"},
		"depth":     {func(m *uai.Message) { m.Claims[0].Object = uai.ListOf(uai.ListOf()) }, uai.LimitExceeded, "/4/0/2/1/0"},
	} {
		m := uai.NewMessage(1, 2, uai.ActQuery, *claim(510, uai.ID(1)))
		c.change(m)
		assert.Nil(t, capability.Declaration{}.Fit(m), name)
		if fault := narrow.Fit(m); c.class == 0 {
			assert.Nil(t, fault, name)
		} else if assert.NotNil(t, fault, name) {
			assert.Equal(t, []any{c.class, c.location, m.Provenance.Trace}, []any{fault.Class, fault.Location, fault.Trace}, name)
		}
	}
}

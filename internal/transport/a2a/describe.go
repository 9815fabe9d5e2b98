package a2a

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"maps"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// The names of the security schemes in a card.
const (
	certificateScheme a2a.SecuritySchemeName = "mtls"
	tokenScheme       a2a.SecuritySchemeName = "oauth"
)

// describe returns an agent's card, or for nil the gateway's, in the SDK's form. It gives every required field a value:
// an empty one is left out by some verifiers and not by others, which breaks the signature.
func (s *Server) describe(at *Settings, agent *directory.Agent, source *capability.Card, vocabulary *uai.Registry) *a2a.AgentCard {
	name, base, tenant, scopes := s.Core.Registry.Current().Name, at.PublicURL, "", []string{auth.ScopeDiscover}
	if agent != nil {
		name, base, tenant = agent.Name, AgentURL(at.PublicURL, agent.Name), agent.Name
		scopes = append([]string{auth.SendScope(name)}, agent.Requires...)
	}
	modes := func(modes capability.Modes) []string {
		if len(modes) == 0 {
			modes = capability.Modes{"text/plain", "application/json", "*/*"}
		}
		if agent != nil && !agent.TasksOnly && !slices.ContainsFunc(modes, a2aconv.IsUAI) {
			modes = append(slices.Clip(modes), uai.MediaType)
		}
		if agent != nil && len(vocabulary.TypedRelations()) > 0 && !slices.ContainsFunc(modes, provenance.IsReadable) {
			modes = append(slices.Clip(modes), uai.ReadableMediaType)
		}
		return modes
	}
	explained := map[string]string{}
	requirements := func(scopes []string, purpose string) a2a.SecurityRequirementsOptions {
		for _, scope := range scopes {
			explained[scope] = cmp.Or(explained[scope], purpose)
		}
		return a2a.SecurityRequirementsOptions{{certificateScheme: {}, tokenScheme: scopes}}
	}
	card := &a2a.AgentCard{
		Name: name, Description: cmp.Or(source.Description, "The agent "+name), Version: cmp.Or(source.Version, "0"),
		DocumentationURL: source.DocumentationURL, IconURL: source.IconURL,
		SupportedInterfaces: []*a2a.AgentInterface{
			{URL: base + a2aconv.JSONRPCPath, ProtocolBinding: a2a.TransportProtocolJSONRPC, ProtocolVersion: a2a.Version},
			{URL: base + a2aconv.RESTPath, ProtocolBinding: a2a.TransportProtocolHTTPJSON, ProtocolVersion: a2a.Version},
			{URL: at.PublicGRPC, ProtocolBinding: a2a.TransportProtocolGRPC, ProtocolVersion: a2a.Version, Tenant: tenant},
			{URL: base + a2aconv.JSONRPCPath, ProtocolBinding: a2a.TransportProtocolJSONRPC, ProtocolVersion: a2av0.Version},
		},
		Capabilities:      a2a.AgentCapabilities{Streaming: true, PushNotifications: agent != nil && s.CheckWebhook != nil, ExtendedAgentCard: true},
		DefaultInputModes: modes(source.InputModes), DefaultOutputModes: modes(source.OutputModes),
		SecurityRequirements: requirements(scopes, "Call "+name),
	}
	if source.Organization != "" && source.OrganizationURL != "" {
		card.Provider = &a2a.AgentProvider{Org: source.Organization, URL: source.OrganizationURL}
	}
	for _, e := range source.Extensions {
		card.Capabilities.Extensions = append(card.Capabilities.Extensions, a2a.AgentExtension{
			URI: e.URI, Description: e.Description, Required: e.Required, Params: a2aconv.Object(e.Params),
		})
	}
	skills := skillsShown(source)
	card.Skills = make([]a2a.AgentSkill, len(skills))
	for i, skill := range skills {
		shown := &card.Skills[i]
		shown.ID, shown.Name, shown.Description = skill.ID, cmp.Or(skill.Name, skill.ID), cmp.Or(skill.Description, skill.Name, skill.ID)
		shown.Tags, shown.Examples = withoutEmpty(skill.Tags), withoutEmpty(skill.Examples)
		shown.InputModes, shown.OutputModes = skill.InputModes, skill.OutputModes
		if len(shown.Tags) == 0 {
			shown.Tags = []string{skill.ID}
		}
		if len(skill.Requires) > 0 {
			shown.SecurityRequirements = requirements(slices.Concat(scopes, skill.Requires), "Use the skill "+skill.ID)
		}
	}
	addSchemas(card, skills, vocabulary, base)
	card.SecuritySchemes = a2a.NamedSecuritySchemes{
		certificateScheme: a2a.MutualTLSSecurityScheme{Description: "A certificate that is registered with the gateway"},
		tokenScheme: a2a.OAuth2SecurityScheme{
			Description: "An access token that is bound to the certificate",
			Flows:       a2a.ClientCredentialsOAuthFlow{TokenURL: at.TokenURL, Scopes: explained},
		},
	}
	if at.TokenURL == "" { // each caller has its own issuer
		card.SecuritySchemes[tokenScheme] = a2a.HTTPAuthSecurityScheme{Description: "An access token from the caller's issuer", Scheme: "Bearer", BearerFormat: "JWT"}
	}
	return card
}

// skillsShown returns a card's skills. A2A requires one, and an agent without skills is given a task for any skill.
func skillsShown(card *capability.Card) []capability.Skill {
	if len(card.Skills) == 0 {
		return []capability.Skill{{ID: "default", Description: "Whatever the agent does"}}
	}
	return card.Skills
}

func withoutEmpty(list []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return item == "" })
}

// sign writes a card in both versions. A signature is over a canonical form that the verifier makes of the card, and the
// official SDKs all make different ones, so a card has a signature for each. Each signature covers all that its verifier reads.
func (s *Settings) sign(ctx context.Context, card *a2a.AgentCard) (*signedCard, error) {
	legacy, err := a2av0.NewStaticAgentCardProducer(card).(a2asrv.AgentCardJSONProducer).CardJSON(ctx)
	if err != nil {
		return nil, err
	}
	both, current := a2aconv.Object(legacy), a2aconv.Object(a2aconv.JSON(card))
	merge(both, current)
	currentForms := [][]byte{
		a2aconv.CanonicalJSON(a2aconv.Pruned(current)),                   // JavaScript. It is first, since that SDK logs each signature that fails.
		a2aconv.CanonicalJSON(current),                                   // the specification, and Go
		a2aconv.PythonJSON(a2aconv.Pruned(current), a2aconv.PythonFloat), // Python 1.x, which holds each number as a double
	}
	legacyForms := append(slices.Clip(currentForms),
		a2aconv.CanonicalJSON(both), // Go, which verifies all that it was sent
		a2aconv.PythonJSON(a2aconv.Pruned(asPython03Reads(legacy)), a2aconv.PythonNumber),
	)
	current["signatures"], both["signatures"] = s.signatures(currentForms), s.signatures(legacyForms)
	return &signedCard{
		current: newCardDocument(a2aconv.JSON(current)), legacy: newCardDocument(a2aconv.JSON(both)),
	}, nil
}

// signatures returns a detached JWS for each payload that differs from those before it.
func (s *Settings) signatures(payloads [][]byte) (signatures []a2a.AgentCardSignature) {
	encode := base64.RawURLEncoding.EncodeToString
	protected := encode(a2aconv.JSON(map[string]string{
		"alg": "EdDSA", "typ": "JOSE", "kid": provenance.PublicKey(s.Key.Public().(ed25519.PublicKey)).ID(), "jku": s.KeysURL,
	}))
	for i, payload := range payloads {
		if !slices.ContainsFunc(payloads[:i], func(earlier []byte) bool { return bytes.Equal(earlier, payload) }) {
			signature := ed25519.Sign(s.Key, []byte(protected+"."+encode(payload)))
			signatures = append(signatures, a2a.AgentCardSignature{Protected: protected, Signature: encode(signature)})
		}
	}
	return signatures
}

// asPython03Reads returns a card without the members that a2a-python 0.3 does not know, or
// leaves out of its canonical form because they have their default values.
func asPython03Reads(encoded []byte) map[string]any {
	card := a2aconv.Object(encoded)
	drop := func(object any, names ...string) {
		members, _ := object.(map[string]any)
		maps.DeleteFunc(members, func(name string, _ any) bool { return slices.Contains(names, name) })
	}
	drop(card, "supportedInterfaces", "securityRequirements", "preferredTransport")
	drop(card["capabilities"], "extendedAgentCard")
	skills, _ := card["skills"].([]any)
	for _, skill := range skills {
		drop(skill, "securityRequirements")
	}
	schemes, _ := card["securitySchemes"].(map[string]any)
	for _, scheme := range schemes {
		drop(scheme, "type", "mutualTLS", "http")
	}
	return card
}

// merge adds what into lacks of from. The two versions differ within a security
// scheme, and each reader passes over the other's keys.
func merge(into, from map[string]any) {
	for key := range maps.Keys(from) {
		inner, isObject := from[key].(map[string]any)
		if existing, exists := into[key].(map[string]any); isObject && exists {
			merge(existing, inner)
		} else if _, exists := into[key]; !exists {
			into[key] = from[key]
		}
	}
}

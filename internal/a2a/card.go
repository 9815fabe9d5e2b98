package a2a

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/directory"
	"github.com/uaigateway/uai-gateway/internal/door"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// The names of the security schemes in a card.
const (
	certificateScheme a2a.SecuritySchemeName = "mtls"
	tokenScheme       a2a.SecuritySchemeName = "oauth"
)

// A signedCard is an agent's card, ready to be served.
type signedCard struct {
	source *capability.Card
	card   *a2a.AgentCard // of version 1.0
	json   []byte         // with the fields of version 0.3 too
	etag   string
}

// GetExtendedAgentCard returns the same card: every caller that can get one is
// known already.
func (s *Server) GetExtendedAgentCard(ctx context.Context, r *a2a.GetExtendedAgentCardRequest) (*a2a.AgentCard, error) {
	c := callOf(ctx)
	if r.Tenant != "" && (c.agent == nil || r.Tenant != c.agent.Name) {
		return nil, c.end(c.check(r.Tenant))
	}
	signed, f := s.cardOf(ctx, c.agent)
	if f != nil {
		return nil, c.end(f)
	}
	return signed.card, nil
}

// cardOf signs a card anew only when it has changed.
func (s *Server) cardOf(ctx context.Context, agent *directory.Agent) (*signedCard, *failure) {
	source, e := (&call{agent: agent}).card(), s.edition.Load()
	id := uai.Gateway
	if agent != nil {
		id = agent.ID
	}
	if fault := s.Relay.RefuseUnserved(id); fault != nil {
		fault.To = door.VisitOf(ctx).Peer.ID
		return nil, refused(fault)
	}
	e.mu.Lock()
	signed := e.cards[id]
	e.mu.Unlock()
	if signed != nil && signed.source == source {
		return signed, nil
	}
	signed, err := e.sign(ctx, s.describe(&e.Settings, agent, source))
	if err != nil {
		s.Log.Error("a card cannot be signed", "error", err)
		return nil, fail(a2a.ErrInternalError, "Tell the operator: the card cannot be signed.")
	}
	signed.source = source
	e.mu.Lock()
	defer e.mu.Unlock()
	e.cards[id] = signed
	return signed, nil
}

// describe gives every required field a value. An empty one is left out by some
// verifiers and not by others, which breaks the signature.
func (s *Server) describe(at *Settings, agent *directory.Agent, source *capability.Card) *a2a.AgentCard {
	name, base, tenant, scopes := s.Relay.Name, at.PublicURL, "", []string{auth.ScopeDiscover}
	if agent != nil {
		name, base, tenant = agent.Name, AgentURL(at.PublicURL, agent.Name), agent.Name
		scopes = append([]string{auth.SendScope(name)}, agent.Requires...)
	}
	modes := func(modes capability.Modes) []string {
		if len(modes) == 0 {
			modes = capability.Modes{"text/plain", "application/json", "*/*"}
		}
		if agent == nil || agent.TasksOnly || slices.ContainsFunc(modes, a2aconv.IsUAI) {
			return modes
		}
		return append(slices.Clip(modes), uai.MediaType)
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
			{URL: base + jsonrpcPath, ProtocolBinding: a2a.TransportProtocolJSONRPC, ProtocolVersion: a2a.Version},
			{URL: base + restPath, ProtocolBinding: a2a.TransportProtocolHTTPJSON, ProtocolVersion: a2a.Version},
			{URL: at.PublicGRPC, ProtocolBinding: a2a.TransportProtocolGRPC, ProtocolVersion: a2a.Version, Tenant: tenant},
			{URL: base + jsonrpcPath, ProtocolBinding: a2a.TransportProtocolJSONRPC, ProtocolVersion: a2av0.Version},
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
	skills := source.Skills
	if len(skills) == 0 { // A2A requires one, and such an agent is given a task for any
		skills = []capability.Skill{{ID: "default", Description: "Whatever the agent does"}}
	}
	card.Skills = make([]a2a.AgentSkill, len(skills))
	for i, skill := range skills {
		shown := &card.Skills[i]
		shown.ID, shown.Name, shown.Description = skill.ID, cmp.Or(skill.Name, skill.ID), cmp.Or(skill.Description, skill.Name, skill.ID)
		shown.Tags, shown.Examples = withoutEmpty(skill.Tags), withoutEmpty(skill.Examples)
		if shown.InputModes, shown.OutputModes = skill.InputModes, skill.OutputModes; len(shown.Tags) == 0 {
			shown.Tags = []string{skill.ID}
		}
		if len(skill.Requires) > 0 {
			shown.SecurityRequirements = requirements(slices.Concat(scopes, skill.Requires), "Use the skill "+skill.ID)
		}
	}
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

func withoutEmpty(list []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return item == "" })
}

// sign gives a card a signature for each way in which verifiers read it. One URL
// serves both versions: the Go SDK checks all that it was sent, and the JavaScript
// SDK the fields of version 1.0 that are not empty. Its signature is the first,
// since it logs each one that fails.
func (s *Settings) sign(ctx context.Context, card *a2a.AgentCard) (*signedCard, error) {
	signer, err := a2acrypto.NewSigner(a2acrypto.SignerConfig{
		PrivateKey: s.Key, KeyID: provenance.PublicKey(s.Key.Public().(ed25519.PublicKey)).ID(), JWKSURL: s.KeysURL,
	})
	if err != nil {
		return nil, err
	}
	legacy, err := a2av0.NewStaticAgentCardProducer(card).(a2asrv.AgentCardJSONProducer).CardJSON(ctx)
	if err != nil {
		return nil, err
	}
	both, current := a2aconv.Object(legacy), a2aconv.Object(a2aconv.JSON(card))
	merge(both, current)
	var signatures []a2a.AgentCardSignature
	for _, form := range []any{pruned(current), current, both} {
		signature, err := signer.Sign(ctx, a2aconv.JSON(form))
		if err != nil {
			return nil, err
		}
		signatures = append(signatures, *signature)
	}
	card.Signatures, both["signatures"] = signatures[:2], signatures
	encoded := a2aconv.JSON(both)
	return &signedCard{card: card, json: encoded, etag: fmt.Sprintf(`"%x"`, sha256.Sum256(encoded))}, nil
}

// pruned returns JSON without its nulls and empty strings, arrays and objects, or
// nil if that leaves nothing. Every card has some: a certificate needs no scopes.
func pruned(value any) any {
	switch value := value.(type) {
	case map[string]any:
		kept := map[string]any{}
		for key, member := range value {
			if member = pruned(member); member != nil {
				kept[key] = member
			}
		}
		if len(kept) > 0 {
			return kept
		}
	case []any:
		var kept []any
		for _, item := range value {
			if item = pruned(item); item != nil {
				kept = append(kept, item)
			}
		}
		if len(kept) > 0 {
			return kept
		}
	default:
		if value != "" {
			return value
		}
	}
	return nil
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

package a2a

import (
	"cmp"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/encoding/readable"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file tells callers which fields they may write: by the ontology, by each skill's schema, and on cards.

func (s *Server) serveOntology(w http.ResponseWriter, r *http.Request) {
	if _, f := authenticate(r); f != nil {
		f.writeREST(w)
		return
	}
	writeDocument(w, "application/json", s.Core.Registry.Current().Ontology())
}

func writeDocument(w http.ResponseWriter, mediaType string, document []byte) {
	w.Header().Set("Content-Type", mediaType)
	_, _ = w.Write(document) // the caller has gone
}

// serveSchema gives the JSON Schema of a skill's fields to those who may see the agent's card, which has it too.
func (s *Server) serveSchema(w http.ResponseWriter, r *http.Request) {
	schema, f := s.schemaAskedBy(r)
	if f != nil {
		f.writeREST(w)
		return
	}
	writeDocument(w, "application/json", schema.JSON())
}

func (s *Server) schemaAskedBy(r *http.Request) (schema readable.Schema, _ *failure) {
	agent := s.agentSeenBy(r)
	if agent == nil {
		return schema, noAgent()
	}
	skills := skillsShown(agent.Card())
	i := slices.IndexFunc(skills, func(skill capability.Skill) bool { return skill.ID == r.PathValue("skill") })
	if i < 0 {
		return schema, fail(a2a.ErrMethodNotFound, "Ask for a skill on the card of %s, which has none with the ID %.80q.", agent.Name, r.PathValue("skill"))
	}
	query, f := queryOf(r)
	if f != nil {
		return schema, f
	}
	registry := s.Core.Registry.Current().Vocabulary
	fields := skills[i].Takes(registry)
	for key, value := range query {
		strict, notBool := strconv.ParseBool(cmp.Or(value, "true"))
		switch {
		case key == "of" && value == "result":
			fields = skills[i].Result(registry)
		case key == "of" && value == "part":
			schema.WholeForm = true
		case key == "strict" && notBool == nil:
			schema.Strict = strict
		default:
			return schema, fail(a2a.ErrInvalidParams, "Mend or remove %.40q: a schema takes of=result or of=part, and strict=true.", key)
		}
	}
	schema.Fields, schema.Required = fields.Allowed, fields.Required
	if fields.Allowed == nil {
		schema.Fields = registry.TypedRelations()
	}
	return schema, nil
}

// schemasExtension is A2A's experimental extension by which a card gives a schema for each of its media types.
const schemasExtension = "https://a2a-protocol.org/extensions/media-type-schemas/v1"

// maxInlineSchemas bounds the bytes of the schemas that are built for one card. It gives the rest by URL.
const maxInlineSchemas = 64 << 10

// addSchemas gives each of a card's skills that has fields a media type of its own, and that media type its schema.
func addSchemas(card *a2a.AgentCard, skills []capability.Skill, registry *uai.Registry, agentURL string) {
	var entries []any
	room := maxInlineSchemas
	for i := range skills {
		fields, shown := skills[i].Takes(registry), &card.Skills[i]
		if fields.Allowed == nil {
			continue
		}
		mediaType := mime.FormatMediaType(uai.ReadableMediaType, map[string]string{capability.SkillParameter: skills[i].ID})
		modes := slices.DeleteFunc(slices.Clone(shown.InputModes), provenance.IsReadable)
		if len(shown.InputModes) == 0 {
			modes = slices.DeleteFunc(slices.Clone(card.DefaultInputModes), provenance.IsReadable)
		}
		shown.InputModes = slices.Concat(modes, []string{uai.ReadableMediaType, mediaType})
		entry := map[string]any{"mediaType": mediaType, "url": agentURL + "/skills/" + url.PathEscape(skills[i].ID) + "/schema?of=part"}
		if room > 0 {
			schema := readable.Schema{Fields: fields.Allowed, Required: fields.Required, WholeForm: true}.JSON()
			room -= len(schema)
			if room >= 0 && a2aconv.FitsDoubles(schema) { // a verifier of the card's signature may round a number that no double holds
				entry = map[string]any{"mediaType": mediaType, "schema": a2aconv.Value(schema)}
			}
		}
		entries = append(entries, entry)
	}
	if entries == nil {
		return
	}
	extensions := &card.Capabilities.Extensions
	i := slices.IndexFunc(*extensions, func(e a2a.AgentExtension) bool { return e.URI == schemasExtension })
	if i < 0 {
		i, *extensions = len(*extensions), append(*extensions, a2a.AgentExtension{URI: schemasExtension})
	}
	own, _ := (*extensions)[i].Params["schemas"].([]any) // those of the agent's own card
	(*extensions)[i].Params = map[string]any{"schemas": append(entries, own...)}
}

package a2aconv

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// This file has what the gateway and the sidecar must agree on about A2A's URLs.

// AgentsPath lists the agents. Each has its own URL under it, by its name.
const AgentsPath = "/agents"

// The paths under an agent's URL, or under the gateway's for its own.
const (
	CardPath       = "/.well-known/agent-card.json"
	JSONRPCPath    = "/jsonrpc"
	RESTPath       = "/rest"
	legacyCardPath = "/.well-known/agent.json"
)

// CardPaths returns every path under an agent's URL that has its card. Clients append the well-known
// path to whichever URL they were given, which may be a binding's or the card's own.
func CardPaths() (paths []string) {
	for _, given := range []string{"", JSONRPCPath, RESTPath, CardPath, legacyCardPath} {
		paths = append(paths, given+CardPath, given+legacyCardPath)
	}
	return paths
}

var repeatedSlashes = regexp.MustCompile(`//+`)

// TrimSlashes returns a request whose path has no final or doubled slash, for a mux to route. Left to itself
// the mux answers those with 404 or a redirect, which many clients do not follow. An escaped slash stays.
func TrimSlashes(r *http.Request) *http.Request {
	given := r.URL.EscapedPath()
	trimmed := repeatedSlashes.ReplaceAllLiteralString(given, "/")
	if trimmed != "/" {
		trimmed = strings.TrimSuffix(trimmed, "/")
	}
	if trimmed == given {
		return r
	}
	r = r.Clone(r.Context())
	r.URL.RawPath = trimmed
	r.URL.Path, _ = url.PathUnescape(trimmed) // no escape has a slash in it
	return r
}

var jsonrpcPaths = regexp.MustCompile(`^(` + AgentsPath + `/[^/]+(` + JSONRPCPath + `)?|` + JSONRPCPath + `)$`)

// IsJSONRPC reports whether a request is for JSON-RPC, which is also served at an agent's own URL.
func IsJSONRPC(r *http.Request) bool {
	return r.Method == http.MethodPost && jsonrpcPaths.MatchString(r.URL.EscapedPath())
}

// AcceptsOnlyEvents reports whether a request asks for an event stream and not for JSON. That tells a
// streaming call of JSON-RPC whose body has not been read.
func AcceptsOnlyEvents(r *http.Request) bool {
	accepted := strings.ToLower(strings.Join(r.Header.Values("Accept"), ","))
	return strings.Contains(accepted, "text/event-stream") && !strings.Contains(accepted, "json")
}

// Where callers learn which fields they may write: the labels and types of all, and the JSON Schema of a skill's, as a pattern for a mux.
const (
	OntologyPath  = "/ontology"
	SchemaPattern = AgentsPath + "/{name}/skills/{skill}/schema"
)

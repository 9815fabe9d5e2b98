package a2a

import (
	"net/http"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/grpc/codes"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/transport/listener"
)

// CardPath is where a card is, under an agent's URL or under the gateway's for its own.
const CardPath = a2aconv.CardPath

// AgentURL returns where an agent lives under a gateway's public URL.
func AgentURL(publicURL, name string) string { return publicURL + a2aconv.AgentsPath + "/" + name }

// Mount adds the HTTP bindings, the cards and discovery to the mux of a server
// that gives each request its [listener.Call], and passes it through [a2aconv.TrimSlashes].
func (s *Server) Mount(mux *http.ServeMux) {
	handle := func(pattern string, serve http.HandlerFunc) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { withStallTimeout(serve, s.settings.Load().Stall)(w, r) })
	}
	for _, base := range []string{"", a2aconv.AgentsPath + "/{name}"} {
		for _, path := range a2aconv.CardPaths() {
			handle("GET "+base+path, s.serveCard)
		}
		handle("POST "+base+a2aconv.JSONRPCPath, s.serveJSONRPC)
		handle(base+a2aconv.RESTPath, s.serveREST(nil)) // or the mux would redirect it to the next
		handle(base+a2aconv.RESTPath+"/", s.serveREST(nil))
		for pattern, verbs := range routes {
			handle(strings.Replace(pattern, " ", " "+base+a2aconv.RESTPath, 1), s.serveREST(verbs))
		}
	}
	handle("GET "+a2aconv.AgentsPath+"/{name}", s.serveCard)     // the Go SDK takes a URL with a path for the card's own
	handle("POST "+a2aconv.AgentsPath+"/{name}", s.serveJSONRPC) // as clients do that are given a URL and read no card
	handle("GET "+a2aconv.SchemaPattern, s.serveSchema)
	handle("GET "+a2aconv.OntologyPath, s.serveOntology)
	handle("GET "+a2aconv.AgentsPath, s.serveDiscover)
	handle("GET "+a2aconv.AgentsPath+":watch", s.serveWatch)
}

// Refuse answers a request that the guard has kept out, in the binding of its path.
func Refuse(w http.ResponseWriter, r *http.Request, refusal *listener.Refusal) {
	f := unauthenticated(refusal.Fault)
	if refusal.RetryAfter > 0 {
		f.HTTP, f.GRPC = http.StatusTooManyRequests, codes.ResourceExhausted
	}
	if !a2aconv.IsJSONRPC(r) {
		f.writeREST(w)
		return
	}
	out := response{writer: w, legacy: isLegacy(versionOf(r)), streams: a2aconv.AcceptsOnlyEvents(r)}
	out.fail(f, f.HTTP, f.JSONRPCBody(nil, out.legacy))
}

// versionOf returns the version of A2A that a request asks for, in its header or else in its query.
func versionOf(r *http.Request) string {
	values := r.Header.Values(a2a.SvcParamVersion)
	if len(values) == 0 {
		values = r.URL.Query()[a2a.SvcParamVersion]
	}
	return strings.Join(values, ",")
}

func authenticate(r *http.Request) (*auth.Caller, *failure) {
	incoming := listener.CallOf(r.Context())
	incoming.AllGrants = r.Header.Get(wire.AllGrantsHeader) != ""
	if fault := incoming.Authenticate(r.Context(), auth.BearerToken(r.Header.Values("Authorization"))); fault != nil {
		return nil, unauthenticated(fault)
	}
	return incoming.Caller, nil
}

// open begins a call. The caller is known before any of the body is read, and is
// checked again after, since it can hold the body back for as long as it likes.
func (s *Server) open(w http.ResponseWriter, r *http.Request, held *memory.Reservation, jsonrpc bool) (c *call, body []byte, f *failure) {
	caller, f := authenticate(r)
	if f == nil {
		body, f = s.readBody(w, r, held)
	}
	if f != nil {
		return nil, nil, f
	}
	if fault := listener.CallOf(r.Context()).Recheck(r.Context()); fault != nil {
		return nil, nil, unauthenticated(fault)
	}
	c, f = s.begin(r.Context(), caller, r.PathValue("name"), func(name string) []string {
		if name == a2a.SvcParamVersion {
			return []string{versionOf(r)}
		}
		return r.Header.Values(name)
	}, jsonrpc)
	if f != nil {
		return nil, body, f
	}
	c.held = held
	if len(c.extensions) > 0 {
		w.Header().Set(map[bool]string{true: "X-"}[c.legacy]+a2a.SvcParamExtensions, strings.Join(c.extensions, ", "))
	}
	return c, body, nil
}

// reservation returns an empty reservation on the account of a request's certificate.
func (s *Server) reservation(r *http.Request) *memory.Reservation {
	return s.Core.Memory.Account(listener.CallOf(r.Context()).Peer.Name).Reservation()
}

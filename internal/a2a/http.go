package a2a

import (
	"bytes"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/grpc/codes"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/directory"
	"github.com/uaigateway/uai-gateway/internal/door"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/relay"
)

// The paths under an agent's URL, or under the gateway's for its own.
const (
	CardPath       = "/.well-known/agent-card.json"
	legacyCardPath = "/.well-known/agent.json"
	jsonrpcPath    = "/jsonrpc"
	restPath       = "/rest"

	agentsPath = "/agents"
)

// AgentURL returns where an agent lives under a gateway's public URL.
func AgentURL(publicURL, name string) string { return publicURL + agentsPath + "/" + name }

// Mount adds the HTTP bindings, the cards and discovery to the mux of a server
// that gives each request its [door.Visit].
func (s *Server) Mount(mux *http.ServeMux) {
	handle := func(pattern string, serve http.HandlerFunc) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { patiently(serve, s.edition.Load().Stall)(w, r) })
	}
	for _, base := range []string{"", agentsPath + "/{name}"} {
		handle("GET "+base+CardPath, s.serveCard)
		handle("GET "+base+legacyCardPath, s.serveCard)
		handle("POST "+base+jsonrpcPath, s.serveJSONRPC)
		handle(base+restPath+"/", s.serveREST(nil))
		for pattern, verbs := range routes {
			handle(strings.Replace(pattern, " ", " "+base+restPath, 1), s.serveREST(verbs))
		}
	}
	handle("GET "+agentsPath+"/{name}", s.serveCard) // the Go SDK takes a URL with a path for the card's own
	handle("GET "+agentsPath, s.serveDiscover)
	handle("GET "+agentsPath+":watch", s.serveWatch)
}

// Refuse answers a request that the door has kept out, in the binding of its path.
func Refuse(w http.ResponseWriter, r *http.Request, refusal *door.Refusal) {
	f := unauthenticated(refusal.Fault)
	if refusal.RetryAfter > 0 {
		f.http, f.grpc = http.StatusTooManyRequests, codes.ResourceExhausted
	}
	if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, jsonrpcPath) {
		f.write(w, f.http, f.jsonrpcBody([]byte("null"), false))
	} else {
		f.writeREST(w)
	}
}

func authenticate(r *http.Request) (*auth.Caller, *failure) {
	visit := door.VisitOf(r.Context())
	if fault := visit.Authenticate(r.Context(), auth.BearerToken(r.Header.Values("Authorization"))); fault != nil {
		return nil, unauthenticated(fault)
	}
	return visit.Caller, nil
}

// serveCard needs no token, so it goes by what the certificate's agent is granted.
func (s *Server) serveCard(w http.ResponseWriter, r *http.Request) {
	peer := door.VisitOf(r.Context()).Peer
	var agent *directory.Agent
	if name := r.PathValue("name"); name != "" {
		agent = s.agentNamed(name)
		if agent == nil || !relay.Sees(peer.Client, peer.Grants, agent) {
			noAgent().writeREST(w)
			return
		}
	}
	card, f := s.cardOf(r.Context(), agent)
	if f != nil {
		f.writeREST(w)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "private, max-age=60")
	w.Header().Set("ETag", card.etag)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(card.json))
}

// open begins a call. The caller is known before any of the body is read, and is
// checked again after, since it can hold the body back for as long as it likes.
func (s *Server) open(w http.ResponseWriter, r *http.Request, held *memory.Reservation, jsonrpc bool) (c *call, json []byte, f *failure) {
	var read body
	caller, f := authenticate(r)
	if f == nil {
		read, f = s.readBody(w, r, held)
	}
	if f != nil {
		return nil, nil, f
	}
	if fault := door.VisitOf(r.Context()).Recheck(r.Context()); fault != nil {
		return nil, nil, unauthenticated(fault)
	}
	c, f = s.begin(r.Context(), caller, r.PathValue("name"), func(name string) []string {
		if values := r.Header.Values(name); len(values) > 0 || name != a2a.SvcParamVersion {
			return values
		}
		return r.URL.Query()[name]
	}, jsonrpc)
	if f != nil {
		return nil, read.json, f
	}
	c.held, c.lifted = held, read.lifted
	if len(c.extensions) > 0 {
		w.Header().Set(map[bool]string{true: "X-"}[c.legacy]+a2a.SvcParamExtensions, strings.Join(c.extensions, ", "))
	}
	return c, read.json, nil
}

// reservation returns an empty one on the account of a request's certificate.
func (s *Server) reservation(r *http.Request) *memory.Reservation {
	return s.Relay.Memory.Account(door.VisitOf(r.Context()).Peer.Name).Reservation()
}

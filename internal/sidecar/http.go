package sidecar

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/oauth2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/admin"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/uai"
)

// The gateway's paths.
const (
	agentsPath  = "/agents"
	jsonrpcPath = "/jsonrpc"
	restPath    = "/rest"
)

// maxHeld is how much of a request's body is held, so that it can be sent again with a
// new token. The rest is passed on as it comes.
const maxHeld = 1 << 20

// A route is what a path is for.
type route int

const (
	plainRoute route = iota
	jsonrpcRoute
	cardRoute
	extendedCardRoute
)

// handler passes on only the paths that it lists, of which the token endpoint is none.
func (s *sidecar) handler() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, route route) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			claimConnection(r.Context())
			(&exchange{sidecar: s, w: w, r: r, route: route, agent: r.PathValue("name")}).serve()
		})
	}
	for _, base := range []string{"", agentsPath + "/{name}"} {
		handle("GET "+base+"/.well-known/agent-card.json", cardRoute)
		handle("GET "+base+"/.well-known/agent.json", cardRoute)
		handle("POST "+base+jsonrpcPath, jsonrpcRoute)
		handle("GET "+base+restPath+"/extendedAgentCard", extendedCardRoute)
		handle(base+restPath+"/", plainRoute)
	}
	handle("GET "+agentsPath+"/{name}", cardRoute)
	handle("GET "+agentsPath, plainRoute)
	handle("GET "+agentsPath+":watch", plainRoute)
	handle("GET /provenance/jwks", plainRoute)
	probes := admin.Handler(s.ready)
	mux.Handle("GET /healthz", probes)
	mux.Handle("GET /readyz", probes)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { notServed().write(w, nil) })

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		if f := guard(r); f == nil {
			mux.ServeHTTP(w, r)
		} else if strings.HasSuffix(r.URL.Path, jsonrpcPath) {
			f.write(w, new(rpcCall))
		} else {
			f.write(w, nil)
		}
	})
}

// An exchange is one HTTP request of the agent.
type exchange struct {
	*sidecar
	w     http.ResponseWriter
	r     *http.Request
	route route
	agent string // the one that is called; empty for the gateway itself

	head  []byte   // of the body
	whole bool     // there is no more than that
	call  *rpcCall // nil unless it is JSON-RPC
}

func (e *exchange) serve() {
	kept := e.accounts.resends.Reservation()
	defer kept.Release()
	err := e.readHead(kept)
	if e.route == jsonrpcRoute {
		e.call = readCall(e.head)
		e.call.legacy = !strings.HasPrefix(e.r.Header.Get(a2a.SvcParamVersion)+e.r.URL.Query().Get(a2a.SvcParamVersion), "1")
		if e.call.method == "GetExtendedAgentCard" || e.call.method == "agent/getAuthenticatedExtendedCard" {
			e.route = extendedCardRoute
		}
	}
	if err != nil {
		invalid(http.StatusBadRequest, "Send the whole request: it broke off.").write(e.w, e.call)
		return
	}
	if e.route == jsonrpcRoute || strings.Contains(e.r.Pattern, restPath) {
		if span := e.traceCall(e.r.Header.Values("Traceparent")); span != nil {
			e.r.Header.Set("Traceparent", span.Or(""))
			defer func() { span.End(err) }()
		}
	}
	line, response, err := e.forward()
	defer line.Release()
	if err == nil {
		defer response.Body.Close() //nolint:errcheck // it was only read
		err = e.answer(response)
	}
	if err != nil {
		e.failure(err).write(e.w, e.call)
	}
}

// readHead reads as much of the body as there is memory to keep, up to maxHeld.
func (e *exchange) readHead(kept *memory.Reservation) (err error) {
	most := int64(maxHeld)
	if length := e.r.ContentLength; length >= 0 {
		most = min(most, length+1)
	}
	if !kept.TryGrow(int(most)) {
		most = memory.Tiny
	}
	e.head, err = io.ReadAll(io.LimitReader(e.r.Body, most))
	e.whole = int64(len(e.head)) < most
	kept.Shrink(len(e.head))
	return err
}

func (e *exchange) failure(err error) *failure {
	refusal, ok := errors.AsType[*uai.Error](err)
	if !ok {
		refusal = e.hub.unavailable(fmt.Errorf("the gateway at %s cannot be reached: %w", e.Profile.URL, err))
	}
	return unavailable(refusal)
}

// readCall finds what it can in the beginning of a request. The gateway judges it.
func readCall(head []byte) *rpcCall {
	call, d := new(rpcCall), jsontext.NewDecoder(bytes.NewBuffer(head))
	if open, err := d.ReadToken(); err != nil || open.Kind() != '{' {
		return call
	}
	for {
		token, err := d.ReadToken()
		if err != nil || token.Kind() != '"' {
			return call
		}
		key := token.String()
		switch value, err := d.ReadValue(); {
		case err != nil:
			return call
		case strings.EqualFold(key, "id"):
			call.id = bytes.Clone(value)
		case strings.EqualFold(key, "method"):
			_ = json.Unmarshal(value, &call.method) // which then is none
		}
	}
}

// forward returns a line to release, even with an error.
func (e *exchange) forward() (line client.Line, response *http.Response, err error) {
	method, url := e.r.Method, e.Profile.URL+e.r.URL.RequestURI()
	if method == http.MethodHead && (e.route == cardRoute || e.route == extendedCardRoute) {
		method = http.MethodGet
	}
	sent := false
	line, err = e.hub.call(e.r.Context(), e.r.Header.Values("Authorization"), func(line client.Line, authorization []string, token *oauth2.Token) error {
		if sent && !e.whole {
			return e.hub.notResent()
		}
		request, err := http.NewRequestWithContext(e.r.Context(), method, url, bytes.NewReader(e.head))
		if err != nil {
			return err
		}
		sent = true
		if !e.whole {
			request.Body, request.GetBody, request.ContentLength = io.NopCloser(io.MultiReader(request.Body, e.r.Body)), nil, e.r.ContentLength
		}
		copyHeaders(request.Header, e.r.Header, append([]string{"Content-Type", "Accept"}, callHeaders...))
		request.Header["Authorization"] = authorization
		response, err = line.HTTPS().RoundTrip(request) //nolint:bodyclose // by the caller
		if err != nil || token == nil || response.StatusCode != http.StatusUnauthorized {
			return err
		}
		defer response.Body.Close() //nolint:errcheck // it is only read
		var refusal struct{ Error struct{ Message string } }
		_ = json.NewDecoder(io.LimitReader(response.Body, maxHeld)).Decode(&refusal) // the code must do
		return status.Error(codes.Unauthenticated, refusal.Error.Message)
	})
	return line, response, err
}

func copyHeaders(to, from http.Header, names []string) {
	for _, name := range names {
		for _, value := range from.Values(name) {
			to.Add(name, value)
		}
	}
}

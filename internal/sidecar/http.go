package sidecar

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aerror"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/transport/admin"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// maxKeptBody is how much of a request's body is held, so that it can be sent again with a
// new token. The rest is passed on as it comes.
const maxKeptBody = 1 << 20

// A route is what a path is for.
type route int

const (
	plainRoute route = iota
	jsonrpcRoute
	cardRoute
	extendedCardRoute
	watchRoute
)

// handler returns the handler for the agent's HTTP requests. It passes on only the paths that it
// lists. The token endpoint is not among them, so the agent cannot get at a token.
func (s *sidecar) handler() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, route route) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			s.conns.add(r.Context().Value(connectionKey{}).(net.Conn))
			(&exchange{sidecar: s, w: w, r: r, route: route, agent: r.PathValue("name")}).serve()
		})
	}
	for _, base := range []string{"", a2aconv.AgentsPath + "/{name}"} {
		for _, path := range a2aconv.CardPaths() {
			handle("GET "+base+path, cardRoute)
		}
		handle("POST "+base+a2aconv.JSONRPCPath, jsonrpcRoute)
		handle("GET "+base+a2aconv.RESTPath+"/extendedAgentCard", extendedCardRoute)
		handle(base+a2aconv.RESTPath, plainRoute) // or the mux would redirect it to the next
		handle(base+a2aconv.RESTPath+"/", plainRoute)
	}
	handle("GET "+a2aconv.AgentsPath+"/{name}", cardRoute)
	handle("POST "+a2aconv.AgentsPath+"/{name}", jsonrpcRoute)
	handle("GET "+a2aconv.SchemaPattern, plainRoute)
	handle("GET "+a2aconv.OntologyPath, plainRoute)
	handle("GET "+a2aconv.AgentsPath, plainRoute)
	handle("GET "+a2aconv.AgentsPath+":watch", watchRoute)
	handle("GET /provenance/jwks", plainRoute)
	probes := admin.Handler(s.ready)
	mux.Handle("GET /healthz", probes)
	mux.Handle("GET /readyz", probes)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { writeFailure(w, notServed(), nil) })

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cross-Origin-Resource-Policy", "same-origin")
		r = a2aconv.TrimSlashes(r)
		if f := guard(r); f == nil {
			mux.ServeHTTP(w, r)
		} else if a2aconv.IsJSONRPC(r) {
			writeFailure(w, f, newCall(r, nil))
		} else {
			writeFailure(w, f, nil)
		}
	})
}

// An exchange is one HTTP request of the agent.
type exchange struct {
	*sidecar
	w     http.ResponseWriter
	r     *http.Request
	route route
	agent string // the agent that is called; empty for the gateway itself
	trace provenance.TraceContext

	head  []byte   // the start of the body, which is kept to be sent again
	whole bool     // the head is all of the body
	call  *rpcCall // nil unless it is JSON-RPC

	// Once the call has outlasted a token or a certificate, head has the body of the request that resumes it.
	resumed bool
	cursor  string // none for a watch, which begins anew

	response    *http.Response
	releaseLine func()
}

func (e *exchange) serve() {
	kept := e.accounts.resends.Reservation()
	defer kept.Release()
	err := e.readHead(kept)
	if e.route == jsonrpcRoute {
		e.call = newCall(e.r, e.head)
		if e.call.method == "GetExtendedAgentCard" || e.call.method == "agent/getAuthenticatedExtendedCard" {
			e.route = extendedCardRoute
		}
	}
	if err != nil {
		writeFailure(e.w, a2aerror.New(a2a.ErrInvalidRequest, "Send the whole request: it broke off."), e.call)
		return
	}
	e.trace = provenance.ReadTraceContext(e.r.Header.Values)
	if e.route == jsonrpcRoute || strings.Contains(e.r.Pattern, a2aconv.RESTPath) {
		span := e.traceCall(e.trace)
		e.trace = span.Continue(e.trace)
		defer func() { span.End(err) }()
	}
	defer e.release()
	err = e.forward()
	if err == nil {
		err = e.answer(e.response)
	}
	if err != nil {
		writeFailure(e.w, e.failure(err), e.call)
	}
}

// readHead reads as much of the body as there is memory to keep, up to maxKeptBody.
func (e *exchange) readHead(kept *memory.Reservation) (err error) {
	most := int64(maxKeptBody)
	if length := e.r.ContentLength; length >= 0 {
		most = min(most, length+1)
	}
	fits := kept.TryGrow(int(most))
	if !fits {
		most = memory.Tiny
	}
	e.head, err = io.ReadAll(io.LimitReader(e.r.Body, most))
	e.whole = int64(len(e.head)) < most
	kept.Shrink(len(e.head))
	return err
}

func (e *exchange) failure(err error) *a2aerror.Failure {
	refusal, ok := errors.AsType[*uai.Error](err)
	if !ok {
		refusal = e.gateway.unavailable(fmt.Errorf("the gateway at %s cannot be reached: %w", e.Profile.URL, err))
	}
	return a2aerror.FromRefusal(a2a.ErrInternalError, refusal)
}

// newCall returns what a request of JSON-RPC says in its headers and in the beginning of its body.
func newCall(r *http.Request, head []byte) *rpcCall {
	call := readCall(head)
	call.legacy = !strings.HasPrefix(r.Header.Get(a2a.SvcParamVersion)+r.URL.Query().Get(a2a.SvcParamVersion), "1")
	call.streams = call.method == "message/stream" || call.method == "tasks/resubscribe" || call.method == "" && a2aconv.AcceptsOnlyEvents(r)
	return call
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
			_ = json.Unmarshal(value, &call.method) // a method that is no string stays empty
		}
	}
}

// guard refuses what a web page can make a browser on this machine send, since every
// request is given the agent's credentials. Programs send none of these signs:
// Node's fetch has Sec-Fetch-Mode, but no Sec-Fetch-Site.
func guard(r *http.Request) *a2aerror.Failure {
	mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch site := r.Header.Values("Sec-Fetch-Site"); {
	case !admin.IsLocal((&url.URL{Host: r.Host}).Hostname()): // as after DNS rebinding
		return a2aerror.New(a2a.ErrUnauthorized, "Call the sidecar as localhost or by its loopback address: the Host header names another.")
	case len(r.Header.Values("Origin")) > 0 || len(site) > 0 && !slices.Equal(site, []string{"none"}): // which is a URL that the user typed
		return a2aerror.New(a2a.ErrUnauthorized, "Call the sidecar from a program, without Origin or Sec-Fetch-Site: it serves no web page.")
	case r.Method == http.MethodPost && slices.Contains([]string{"application/x-www-form-urlencoded", "multipart/form-data", "text/plain"}, mediaType):
		f := a2aerror.New(a2a.ErrInvalidRequest, `Send "Content-Type: application/json": a web page's form could have sent this type.`)
		f.HTTP = http.StatusUnsupportedMediaType
		return f
	case leadsElsewhere(r.URL.Path):
		return notServed()
	}
	return nil
}

// leadsElsewhere reports whether anything on the way could take an unescaped path for
// another, such as that of the token endpoint.
func leadsElsewhere(path string) bool {
	steps := strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '\\' || r == ';' })
	return slices.Contains(steps, "..") || slices.Contains(steps, ".")
}

func notServed() *a2aerror.Failure {
	return a2aerror.New(a2a.ErrMethodNotFound, "Use a method and path of A2A or discovery, as under /agents/NAME: a sidecar serves no others, and hands out no tokens.")
}

// An rpcCall is what the sidecar must know of a JSON-RPC request.
type rpcCall struct {
	id      jsontext.Value
	method  string
	legacy  bool // it is of version 0.3
	streams bool // it is a streaming call of 0.3, whose clients read a failure only as an event
}

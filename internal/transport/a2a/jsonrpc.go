package a2a

import (
	"bytes"
	"cmp"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
)

// maxIDSize bounds a request's ID, which is kept for as long as its call lasts, without a reservation.
const maxIDSize = 16 << 10

type rpcRequest struct {
	id     jsontext.Value
	method string
	params *a2aconv.Field
}

// readRPC parses a JSON-RPC request. Even with a failure, the request that it returns has an ID to answer with.
func readRPC(body []byte) (request rpcRequest, f *failure) {
	document := a2aconv.ReadDocument(body)
	version, id := document.Get("jsonrpc").Text(), document.Get("id")
	request = rpcRequest{id: jsontext.Value("null"), method: document.Get("method").Text(), params: document.Get("params").Detach()}
	badID, longID := id.Given() && id.Kind() != '"' && id.Kind() != '0', len(id.Raw()) > maxIDSize
	if id.Given() && !badID && !longID {
		request.id = bytes.Clone(id.Raw())
	}
	switch {
	case len(body) == 0:
		f = fail(a2a.ErrParseError, "Send a JSON-RPC request: the body is empty.")
	case longID:
		f = fail(a2a.ErrInvalidRequest, "Keep the request's id within %d bytes.", maxIDSize)
	case document.Err() != nil || badID || version != "2.0" || request.method == "":
		f = fail(a2a.ErrInvalidRequest, `Send one object, and no batch, with "jsonrpc": "2.0", a method, and a string or a number as its id.`)
	}
	return request, f
}

func (s *Server) method(c *call, name string) (operation, *failure) {
	own, other, hint := s.current, s.legacy, `Leave out "A2A-Version: 1.0": that version has no method %.60q.`
	if c.legacy {
		own, other, hint = other, own, `Send "A2A-Version: 1.0": without it a call is of version 0.3, which has no method %.60q.`
	}
	if op, known := own[name]; known {
		return op, nil
	}
	if _, known := other[name]; !known {
		hint = "Call one of A2A's methods, and not %.60q."
	}
	return operation{}, fail(a2a.ErrMethodNotFound, hint, name)
}

func (s *Server) serveJSONRPC(w http.ResponseWriter, r *http.Request) {
	held := s.reservation(r)
	defer held.Release()
	c, body, f := s.open(w, r, held, true)
	request, malformed := readRPC(body)
	f = cmp.Or(f, malformed)
	var op operation
	if f == nil {
		op, f = s.method(c, request.method)
	}
	id := request.id // the rest of the request is not to be kept for as long as the call
	out := s.newResponse(w, held)
	legacy := isLegacy(versionOf(r))
	out.streams, out.legacy = op.streams, legacy
	if f != nil { // A stream of 0.3 is then known by its method, or by its headers if the body was not read.
		out.streams = s.legacy[request.method].streams || request.method == "" && legacy && a2aconv.AcceptsOnlyEvents(r)
		out.legacy = out.streams
	}
	defer out.close()
	if f == nil {
		out.id = id
		f = s.perform(r.Context(), c, op, request.params, out.send)
	}
	if f != nil {
		out.fail(f, f.jsonrpcStatus(), f.JSONRPCBody(id, legacy))
	}
}

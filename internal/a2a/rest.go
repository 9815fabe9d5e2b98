package a2a

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
)

// A route names the operations of a pattern, by the verb that follows its {id}.
type route map[string]string

// routes are those of HTTP+JSON. A wildcard is named for its parameter.
var routes = map[string]route{
	"POST /message:send":     {"": "SendMessage"},
	"POST /message:stream":   {"": "SendStreamingMessage"},
	"GET /tasks":             {"": "ListTasks"},
	"GET /tasks/{id}":        {"": "GetTask", ":subscribe": "SubscribeToTask"},
	"POST /tasks/{id}":       {":cancel": "CancelTask", ":subscribe": "SubscribeToTask"},
	"GET /extendedAgentCard": {"": "GetExtendedAgentCard"},

	"POST /tasks/{taskId}/pushNotificationConfigs":        {"": "CreateTaskPushNotificationConfig"},
	"GET /tasks/{taskId}/pushNotificationConfigs":         {"": "ListTaskPushNotificationConfigs"},
	"GET /tasks/{taskId}/pushNotificationConfigs/{id}":    {"": "GetTaskPushNotificationConfig"},
	"DELETE /tasks/{taskId}/pushNotificationConfigs/{id}": {"": "DeleteTaskPushNotificationConfig"},
}

func (s *Server) serveREST(verbs route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		id, name := r.PathValue("id"), verbs[""]
		for verb, named := range verbs {
			if rest, found := strings.CutSuffix(r.PathValue("id"), verb); found && verb != "" {
				id, name = rest, named
			}
		}
		op, known := s.current[name]
		held := s.reservation(r)
		defer held.Release()
		c, params, f := s.open(w, r, held, false)
		if f == nil && !known {
			f = fail(a2a.ErrMethodNotFound, "Call one of A2A's operations: none has this method and path.")
		}
		if f == nil {
			params, f = restParams(r, params, map[string]string{"id": id, "taskId": r.PathValue("taskId")})
		}
		out := s.newResponse(w, held)
		out.streams, out.contentType = op.streams, restType(r.Header)
		defer out.close()
		if f == nil {
			f = s.perform(r.Context(), c, op, params, out.send)
		}
		if f != nil {
			out.fail(f, f.http, f.restBody())
			s.discardBody(w, r, held, f)
		}
	}
}

// restParams puts together what a request has in its path, and in its body or query.
func restParams(r *http.Request, body []byte, inPath map[string]string) ([]byte, *failure) {
	maps.DeleteFunc(inPath, func(_, value string) bool { return value == "" })
	var given map[string]json.RawMessage
	switch {
	case r.Method != http.MethodPost:
		query, f := queryOf(r)
		if f != nil {
			return nil, f
		}
		given = map[string]json.RawMessage{}
		for key, value := range query {
			if slices.Contains([]string{"historyLength", "pageSize", "includeArtifacts"}, key) && json.Valid([]byte(value)) {
				given[key] = []byte(value)
			} else if value != "" {
				given[key] = a2aconv.JSON(value)
			}
		}
	case len(inPath) == 0:
		return body, nil
	case len(body) > 0 && json.Unmarshal(body, &given) != nil:
		return nil, fail(a2a.ErrInvalidParams, "Send the request as a JSON object.")
	}
	params := map[string]json.RawMessage{}
	maps.Copy(params, given)
	for key, value := range inPath {
		maps.DeleteFunc(params, func(other string, _ json.RawMessage) bool { return strings.EqualFold(other, key) }) // as they are read
		params[key] = a2aconv.JSON(value)
	}
	return a2aconv.JSON(params), nil
}

// restType gives A2A's own media type only to a client that shows that it knows it.
func restType(request http.Header) string {
	const own = "application/a2a+json"
	accepted := strings.Join(request.Values("Accept"), ",")
	if accepted == "*/*" {
		accepted = ""
	}
	if strings.Contains(strings.ToLower(cmp.Or(accepted, request.Get("Content-Type"))), own) {
		return own
	}
	return "application/json"
}

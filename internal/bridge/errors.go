package bridge

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// An outage is a call that got no answer, and is worth making again.
type outage struct {
	error
	unheard bool // the server has certainly not acted on it
}

func (o outage) Unwrap() error { return o.error }

func isDown(err error) bool {
	_, down := errors.AsType[outage](err)
	return down
}

// A failure ends a task. Its owner is told only the sentence, since the cause may
// have the server's own words and addresses.
type failure struct {
	sentence string
	cause    error
	answered bool // the server has said so, with an error
	rejects  bool // the request is at fault
}

func (f *failure) Error() string {
	if f.cause == nil {
		return f.sentence
	}
	return fmt.Sprintf("%s (%.500v)", f.sentence, f.cause)
}

func (f *failure) Unwrap() error { return f.cause }

// isAnswer reports whether an error is the server's own.
func isAnswer(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.answered
}

func malformed(format string, args ...any) error {
	return &failure{sentence: "Tell the operator: the agent's server sent a malformed reply.", cause: fmt.Errorf(format, args...)}
}

// unreadable is the failure of a reply that has a field without one meaning. The sentence names it.
func unreadable(fault error) error {
	return &failure{sentence: fmt.Sprintf("Tell the operator: the agent's server sent a malformed reply, in which %v.", fault)}
}

func replyTooLarge(most int) error {
	return &failure{sentence: fmt.Sprintf("Ask for less at once: a reply of the agent's server is over %d bytes.", most)}
}

// unsendable is the failure of a request that the server's binding cannot carry.
func unsendable(format string, args ...any) error {
	return &failure{sentence: fmt.Sprintf(format, args...), rejects: true}
}

var errTooLarge = errors.New("too large")

// answers are the errors of a server that an owner is told apart.
var answers = []struct {
	kind     error
	code     int // in JSON-RPC
	rejects  bool
	sentence string
}{
	{a2a.ErrInvalidRequest, -32600, true, "Mend the message: the agent's server finds the request invalid."},
	{a2a.ErrInvalidParams, -32602, true, "Mend the message: the agent's server finds the request invalid."},
	{a2a.ErrUnsupportedContentType, -32005, true, "Use other media types: the agent's server does not take or give these."},
	{a2a.ErrUnsupportedOperation, -32004, true, "Ask for something else: the agent's server does not support this."},
	{a2a.ErrExtensionSupportRequired, -32008, true, "Ask for the extensions that the agent's card requires."},
	{a2a.ErrUnauthorized, -31403, true, "Ask the operator for access: the agent's server does not permit this."},
	{errTooLarge, 0, true, "Give large parts by URL: the message or its reply is past a limit of the agent's server."},
	{a2a.ErrUnauthenticated, -31401, false, "Tell the operator: the agent's server does not accept the gateway's credentials."},
	{a2a.ErrTaskNotFound, -32001, false, "Open a new task: the agent's server no longer knows this one."},
	{a2a.ErrMethodNotFound, -32601, false, "Tell the operator: the agent's server does not serve what its card says."},
	{a2a.ErrVersionNotSupported, -32009, false, "Tell the operator: the agent's server does not serve what its card says."},
}

// answer returns the failure for a server's error, which is known by its JSON-RPC
// code or by a reason such as TASK_NOT_FOUND, and otherwise is of the given kind.
func answer(code int, reason string, kind error, text string) error {
	f := &failure{sentence: "Try again later, or tell the operator: the agent's server reported an error.", answered: true}
	for _, known := range answers {
		if code != 0 && code == known.code || known.code != 0 && reason == a2a.ErrorReason(known.kind) {
			kind = known.kind
		}
	}
	for _, known := range answers {
		if errors.Is(kind, known.kind) {
			f.sentence, f.rejects = known.sentence, known.rejects
		}
	}
	f.cause = fmt.Errorf("%w: %.*s", kind, maxErrorSize, text) // which outlasts the reply's memory
	return f
}

func kindOfStatus(status int) error {
	switch status {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return a2a.ErrInvalidRequest
	case http.StatusUnauthorized:
		return a2a.ErrUnauthenticated
	case http.StatusForbidden:
		return a2a.ErrUnauthorized
	case http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return a2a.ErrMethodNotFound
	case http.StatusUnsupportedMediaType:
		return a2a.ErrUnsupportedContentType
	case http.StatusRequestEntityTooLarge:
		return errTooLarge
	case http.StatusInternalServerError, -32603: // which is the same in JSON-RPC
		return a2a.ErrInternalError
	}
	return a2a.ErrServerError
}

// contain turns a panic over what a server has sent into an error.
func contain(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	return f()
}

// Package a2a is the A2A way in: version 1.0 over gRPC, JSON-RPC and HTTP+JSON,
// version 0.3 over JSON-RPC, agent cards, and discovery over HTTPS.
package a2a

import (
	"context"
	"crypto/ed25519"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/core"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/observe/spans"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// Options are what a server works with.
type Options struct {
	Core  *core.Core
	Log   *slog.Logger
	Store store.Values // keeps when each card last changed

	// CheckWebhook refuses a URL that is not to be posted to. If it is nil, there
	// are no webhooks.
	CheckWebhook func(url string) error
}

// Settings can change while a server runs.
type Settings struct {
	// What cards say, and the key that signs them.
	PublicURL  string
	PublicGRPC string // host:port
	TokenURL   string // empty if the gateway gives no tokens
	KeysURL    string
	Key        ed25519.PrivateKey

	KeepAlive time.Duration // between the comments on an event stream
	Stall     time.Duration // how long a read or a write may make no progress
}

// A settingsSnapshot is the settings between two reloads. It caches the cards that were signed with them, so a reload
// has every card signed anew.
type settingsSnapshot struct {
	Settings
	mu    sync.Mutex
	cards map[uai.ID]*signedCard // the gateway's own is under uai.Gateway
}

// A Server answers A2A calls for every agent. Each binding turns a request into a [call] and runs one of the operations
// in operations.go, which all bindings share.
type Server struct {
	Options
	current, legacy map[string]operation // of versions 1.0 and 0.3
	settings        atomic.Pointer[settingsSnapshot]
}

// Update puts settings in force.
func (s *Server) Update(settings Settings) {
	s.settings.Store(&settingsSnapshot{Settings: settings, cards: map[uai.ID]*signedCard{}})
}

// New returns a server, which needs its settings before it serves.
func New(o Options) *Server {
	s := &Server{Options: o, current: map[string]operation{}, legacy: map[string]operation{}}
	for _, op := range s.operations() {
		s.current[op.name] = op
		if op.legacyName != "" {
			s.legacy[op.legacyName] = op
		}
	}
	return s
}

// A call is what a binding has established of a request.
type call struct {
	caller     *auth.Caller
	agent      *directory.Agent // nil for the gateway itself
	legacy     bool             // it speaks 0.3
	extensions []string         // the URIs of the extensions that it asks for and the agent has
	trace      provenance.TraceContext
	span       *spans.Span
	overGRPC   bool
	inPath     pathIDs
	op         operation
	send       func(...result) error // to the caller, by the call's binding
	cursor     string                // as the header has it, if this call resumes an earlier one

	// held has the memory of the request until that is stored, and then that of each result until it is sent.
	held   *memory.Reservation
	lifted a2aconv.Lifted // the large contents of a request over gRPC

	// toMarkGiven are the tasks whose results are in the next answer. They count as read once that is sent.
	toMarkGiven []*task.Task
}

// method returns the operation's name in the call's version.
func (c *call) method() string {
	if c.legacy {
		return c.op.legacyName
	}
	return c.op.name
}

// concerns names a task in the call's span, unless t is nil.
func (c *call) concerns(t *task.Task) {
	if t != nil {
		c.span.AboutTask(t.ID, t.Trace)
	}
}

// begin finds the agent that a request is for, checks the caller's scope for it, and reads the headers that every
// binding has. hasLegacy says whether the binding serves version 0.3.
func (s *Server) begin(ctx context.Context, caller *auth.Caller, tenant string, header func(string) []string, hasLegacy bool) (*call, *failure) {
	c := &call{caller: caller, cursor: strings.Join(header(wire.ResumeHeader), " ")}
	if tenant != "" {
		// The scope comes first, so that the answer does not tell which names exist.
		if scope := auth.SendScope(tenant[:min(len(tenant), directory.MaxNameSize+1)]); !caller.Scopes.Allows(scope) {
			return nil, refused(caller.Lacks("to call that agent", strings.ToValidUTF8(scope, "?"))).audit(ctx)
		}
		c.agent = s.agentNamed(tenant)
		if c.agent == nil {
			return nil, noAgent()
		}
	}
	version := strings.Join(header(a2a.SvcParamVersion), ",")
	c.legacy = isLegacy(version)
	switch {
	case c.legacy && !hasLegacy:
		return nil, fail(a2a.ErrVersionNotSupported, `Send "A2A-Version: 1.0": without it a call is of version 0.3, which only JSON-RPC has here.`)
	case !c.legacy && majorMinor(version) != string(a2a.Version):
		return nil, fail(a2a.ErrVersionNotSupported, "Use A2A version 1.0, or 0.3 over JSON-RPC, and not %.20q.", version)
	}
	c.trace = provenance.ReadTraceContext(header)
	asked := strings.Split(strings.Join(slices.Concat(header(a2a.SvcParamExtensions), header("X-"+a2a.SvcParamExtensions)), ","), ",")
	for _, e := range c.card().Extensions {
		if slices.ContainsFunc(asked, func(uri string) bool { return strings.TrimSpace(uri) == e.URI }) {
			c.extensions = append(c.extensions, e.URI)
		}
	}
	return c, nil
}

// agentNamed returns the agent of a name, or nil. It also finds a suspended agent, whose tasks can
// still be read. Admission refuses new messages for it as busy.
func (s *Server) agentNamed(name string) *directory.Agent {
	if agent := s.Core.Registry.Directory.Named(name); agent != nil {
		return agent
	}
	return s.Core.Registry.Current().Unserved(name)
}

// isLegacy reports whether the value of A2A-Version means 0.3, as an empty one does.
func isLegacy(version string) bool { return majorMinor(version) == "" || majorMinor(version) == "0.3" }

// majorMinor drops the patch number, which does not count.
func majorMinor(version string) string {
	numbers := strings.SplitN(strings.TrimSpace(version), ".", 3)
	return strings.Join(numbers[:min(len(numbers), 2)], ".")
}

func (c *call) card() *capability.Card {
	if c.agent == nil {
		return &directoryCard
	}
	return c.agent.Card()
}

// check refuses a request whose tenant is not the agent of its URL, or that does not ask for an extension which the
// agent requires.
func (c *call) check(tenant string) *failure {
	if tenant != "" && (c.agent == nil || tenant != c.agent.Name) {
		return fail(a2a.ErrInvalidParams, "Leave the tenant out: the URL names the agent.")
	}
	for _, e := range c.card().Extensions {
		if e.Required && !slices.Contains(c.extensions, e.URI) {
			return fail(a2a.ErrExtensionSupportRequired, "Name %s in A2A-Extensions: the agent requires it.", e.URI)
		}
	}
	return nil
}

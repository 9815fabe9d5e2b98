package gatewaytest

import (
	"context"
	"crypto/tls"
	"fmt"
	"iter"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	legacygrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	a2agrpc "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/uai"
)

// Remote is the ID of the agent "remote", which [WithUpstream] adds.
const Remote uai.ID = 9004

// WithUpstream adds an agent that alice and bob may call, with the keys of its
// upstream beside the card.
func WithUpstream(cardURL, keys string) Edit {
	entry := fmt.Sprintf("\nagents:\n  - {name: remote, id: %d, upstream: {card: %q, %s}}\n", Remote, cardURL, keys)
	return func(s string) string {
		return Granting("alice", "uai:send:remote")(Granting("bob", "uai:send:remote")(Replacing("\nagents:\n", entry)(s)))
	}
}

// These stand for the bindings of version 0.3 where a binding is named.
const (
	Legacy     a2a.TransportProtocol = "0.3" // JSON-RPC
	LegacyREST a2a.TransportProtocol = "HTTP+JSON 0.3"
	LegacyGRPC a2a.TransportProtocol = "GRPC 0.3"
)

// UpstreamBindings are those that the bridge prefers to the rest.
var UpstreamBindings = append(slices.Clip(Bindings), Legacy)

// An Upstream is a server of the A2A SDK on loopback. Set its fields and then call
// [Upstream.Start].
type Upstream struct {
	Binding  a2a.TransportProtocol // the only one in its card; JSON-RPC if empty
	Execute  func(*Execution)
	Polled   bool                 // it does not stream
	Unlisted bool                 // it does not list its tasks
	TLS      *tls.Config          // nil for plain HTTP and gRPC
	Wrap     Middleware           // may be nil
	Refuse   func() error         // may be nil; its error answers a gRPC call
	EditCard func(*a2a.AgentCard) // may be nil

	// MaxHeaderSize is the most bytes that it takes as a gRPC call's headers, if it is not 0.
	MaxHeaderSize uint32

	CardURL     string
	GRPCAddress string // if it has that binding
	web         *httptest.Server

	mu    sync.Mutex
	calls []UpstreamCall
}

// A Middleware gets each HTTP request of an [Upstream], and may pass it on to next.
type Middleware func(w http.ResponseWriter, r *http.Request, next http.Handler)

// Around returns a handler that gives each request to the middleware first.
func (m Middleware) Around(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m(w, r, next) })
}

// An UpstreamCall is what reached an [Upstream].
type UpstreamCall struct {
	Method  string
	Request any
	Header  *a2asrv.ServiceParams
}

// An Execution is a server's work on one message.
type Execution struct {
	*a2asrv.ExecutorContext
	Emit func(a2a.Event)
	Fail func(error)
	done <-chan struct{}
	over <-chan struct{}
}

// Open starts the task, unless the message continues one.
func (e *Execution) Open() {
	if e.StoredTask == nil {
		e.Emit(a2a.NewSubmittedTask(e, e.Message))
	}
}

// Status changes the task's state, with a message if there are parts.
func (e *Execution) Status(state a2a.TaskState, parts ...*a2a.Part) {
	var m *a2a.Message
	if len(parts) > 0 {
		m = a2a.NewMessageForTask(a2a.MessageRoleAgent, e, parts...)
	}
	e.Emit(a2a.NewStatusUpdateEvent(e, state, m))
}

// Chunk starts an artifact or appends to it.
func (e *Execution) Chunk(id a2a.ArtifactID, appends bool, parts ...*a2a.Part) {
	event := a2a.NewArtifactUpdateEvent(e, id, parts...)
	event.Append = appends
	e.Emit(event)
}

// Await waits for a channel, or until the task is canceled or the test is over.
func (e *Execution) Await(c <-chan struct{}) {
	select {
	case <-c:
	case <-e.done:
	case <-e.over:
	}
}

// Complete completes a task at once, and says nothing.
func Complete(e *Execution) {
	e.Open()
	e.Status(a2a.TaskStateCompleted)
}

// Echo completes a task with the parts of its message, as the artifact "echo".
func Echo(e *Execution) {
	e.Open()
	e.Chunk("echo", false, e.Message.Parts...)
	e.Status(a2a.TaskStateCompleted)
}

// Start serves until the test ends.
func (u *Upstream) Start(t testing.TB) *Upstream {
	t.Helper()
	over := t.Context().Done()
	handler := a2asrv.NewHandler(a2asrv.AgentExecutorFunc(func(ctx context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
		return func(yield func(a2a.Event, error) bool) {
			more := true
			u.Execute(&Execution{
				ExecutorContext: c, done: ctx.Done(), over: over,
				Emit: func(e a2a.Event) { more = more && yield(e, nil) }, Fail: func(err error) { more = more && yield(nil, err) },
			})
		}
	}), a2asrv.WithLogger(slog.New(slog.DiscardHandler)), a2asrv.WithCallInterceptors(recorder{Upstream: u}))

	mux := http.NewServeMux()
	web := unstartedAt(t, FreeAddresses(t).HTTPS, mux) // which no other server takes while this one is closed
	if u.Wrap != nil {
		web.Config.Handler = u.Wrap.Around(mux)
	}
	web.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)
	web.TLS = u.TLS
	if u.TLS != nil {
		web.StartTLS()
	} else {
		web.Start()
	}
	u.web = web
	t.Cleanup(func() {
		u.web.CloseClientConnections()
		u.web.Close()
	})

	offered := a2a.NewAgentInterface(web.URL+"/a2a", u.Binding)
	card := &a2a.AgentCard{
		Name: "Remote", Description: "A server of its own", Version: "2", Capabilities: a2a.AgentCapabilities{Streaming: !u.Polled},
		SupportedInterfaces: []*a2a.AgentInterface{offered}, Skills: []a2a.AgentSkill{{ID: "book_flight", Name: "Book a flight"}},
	}
	cardHandler := a2asrv.NewStaticAgentCardHandler
	switch u.Binding {
	case a2a.TransportProtocolHTTPJSON:
		mux.Handle("/a2a/", http.StripPrefix("/a2a", a2asrv.NewRESTHandler(handler)))
	case a2a.TransportProtocolGRPC:
		offered.URL = u.serveGRPC(t, handler)
	case LegacyREST:
		mux.Handle("/a2a/", http.StripPrefix("/a2a", a2av0.NewRESTHandler(handler)))
		offered.ProtocolBinding, offered.ProtocolVersion = a2a.TransportProtocolHTTPJSON, a2av0.Version
	case LegacyGRPC:
		offered.URL, offered.ProtocolBinding, offered.ProtocolVersion = u.serveGRPC(t, handler), a2a.TransportProtocolGRPC, a2av0.Version
	case Legacy:
		mux.Handle("/a2a", a2av0.NewJSONRPCHandler(handler))
		offered.ProtocolBinding, offered.ProtocolVersion = a2a.TransportProtocolJSONRPC, a2av0.Version
		cardHandler = func(card *a2a.AgentCard) http.Handler {
			return a2asrv.NewAgentCardHandler(a2av0.NewStaticAgentCardProducer(card))
		}
	default:
		offered.ProtocolBinding = a2a.TransportProtocolJSONRPC
		mux.Handle("/a2a", a2asrv.NewJSONRPCHandler(handler))
	}
	if u.EditCard != nil {
		u.EditCard(card)
	}
	mux.Handle(a2asrv.WellKnownAgentCardPath, cardHandler(card))
	u.CardURL = web.URL + a2asrv.WellKnownAgentCardPath
	return u
}

// CAFile writes the certificate of a server with TLS, and returns the file's name.
func (u *Upstream) CAFile(t testing.TB) string {
	file := filepath.Join(t.TempDir(), "server.pem")
	require.NoError(t, os.WriteFile(file, certs.EncodeCert(u.web.Certificate()), 0o600))
	return file
}

// Close closes the port of a server without TLS, which keeps its tasks.
func (u *Upstream) Close(t testing.TB) (reopen func()) {
	u.web.Close()
	return func() {
		u.web = unstartedAt(t, u.web.Listener.Addr().String(), u.web.Config.Handler)
		u.web.Start()
	}
}

func unstartedAt(t testing.TB, address string, handler http.Handler) *httptest.Server {
	var listener net.Listener
	Eventually(t, func() bool { // a process that another test is starting holds a copy of a closed listener for a moment
		listener, _ = new(net.ListenConfig).Listen(t.Context(), "tcp", address)
		return listener != nil
	})
	return &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: Timeout}}
}

func (u *Upstream) serveGRPC(t testing.TB, handler a2asrv.RequestHandler) (address string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	options := []grpc.ServerOption{grpc.MaxRecvMsgSize(64 << 20)}
	if u.TLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(u.TLS)))
	}
	if u.MaxHeaderSize > 0 {
		options = append(options, grpc.MaxHeaderListSize(u.MaxHeaderSize))
	}
	if u.Refuse != nil {
		options = append(options, grpc.StreamInterceptor(func(s any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			if err := u.Refuse(); err != nil {
				return err
			}
			return next(s, stream)
		}), grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			if err := u.Refuse(); err != nil {
				return nil, err
			}
			return next(ctx, request)
		}))
	}
	server := grpc.NewServer(options...)
	if u.Binding == LegacyGRPC {
		legacygrpc.NewHandler(handler).RegisterWith(server)
	} else {
		a2agrpc.NewHandler(handler).RegisterWith(server)
	}
	u.GRPCAddress = listener.Addr().String()
	go func() { _ = server.Serve(listener) }() // it returns once it is stopped
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

type recorder struct {
	a2asrv.PassthroughCallInterceptor
	*Upstream
}

func (r recorder) Before(ctx context.Context, c *a2asrv.CallContext, request *a2asrv.Request) (context.Context, any, error) {
	if !r.Unlisted { // the SDK lists only a user's tasks
		c.User = a2asrv.NewAuthenticatedUser("gateway", nil)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, UpstreamCall{c.Method(), request.Payload, c.ServiceParams()})
	return ctx, nil, nil
}

// Calls returns the calls so far of these methods, or with none all.
func (u *Upstream) Calls(methods ...string) []UpstreamCall {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(u.calls), func(c UpstreamCall) bool { return len(methods) > 0 && !slices.Contains(methods, c.Method) })
}

// Sent returns the messages that it was sent so far.
func (u *Upstream) Sent() (requests []*a2a.SendMessageRequest) {
	for _, c := range u.Calls("SendMessage", "SendStreamingMessage") {
		requests = append(requests, c.Request.(*a2a.SendMessageRequest))
	}
	return requests
}

// Package sidecar acts for one agent that holds no credentials. It takes the agent's
// calls on a Unix socket and on loopback, passes them to the gateway with the agent's
// certificate and token, and runs the bridge to an A2A server beside it. It stores
// nothing.
package sidecar

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/bridge"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/observe/spans"
	"github.com/uaigateway/uai-gateway/internal/transport/admin"
	"github.com/uaigateway/uai-gateway/internal/transport/drain"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
)

const (
	// maxHeaderSize has room for the longest token that a gateway reads.
	maxHeaderSize = 128 << 10

	// upstreamRefresh is the time between readings of the upstream's card, by which the
	// sidecar knows that the server is there.
	upstreamRefresh = 2 * time.Second

	// upstreamSearch is how long the bridge looks for a message that it may have sent before. It is short
	// because the message may be with another replica's server.
	upstreamSearch = 10 * time.Second
)

// Options are what a sidecar works with.
type Options struct {
	Profile client.Profile

	// Upstream is the agent's A2A server, if it has a Card. The sidecar sets how the
	// bridge signs, logs, watches the server and stops.
	Upstream upstream.Options

	Memory int64 // the budget for large messages, in bytes; 0 for [memory.DefaultSize]

	Shutdown time.Duration // the most that stopping takes
	Linger   time.Duration // how long there must be no sign of the agent before it counts as gone

	Log     *slog.Logger // calls wait for it, so it must not block
	Tracer  trace.Tracer // or nil
	Metrics http.Handler // answers /metrics on the admin listener; or nil

	// Wrap, unless it is nil, is put around the handler of the agent's HTTP requests. It also gets those that the guards refuse.
	Wrap func(http.Handler) http.Handler
}

type sidecar struct {
	Options
	gateway  *gatewayClient
	accounts accounts
	local    localURLs
	health   *health.Server
	conns    connSet
	started  time.Time

	// instances has the name that the gateway knows a receiver by, under the agent's own name for it,
	// from its first move to a new certificate until it leaves in good order.
	instances sync.Map

	stopping <-chan struct{} // it takes no new work
	closing  <-chan struct{} // the agent has gone, or the time is nearly up
	running  sync.WaitGroup
}

// accounts share the sidecar's budget of memory among its kinds of work, so that none holds up the others.
type accounts struct {
	calls    memory.Account // requests and responses while they pass
	upstream memory.Account // the bridge

	// resends has the requests that are kept until their answer, to be sent again with a new token.
	// Nothing waits for this account: a request for which there is no room is not kept.
	resends memory.Account
}

// Run serves until ctx ends, and then until the agent has gone. It closes the listeners.
// Neither the gateway nor the agent need be there.
func Run(ctx context.Context, o Options, listeners Listeners) error {
	defer listeners.Close()
	o.Profile.Dir = "" // which may be read-only, and shared by replicas
	agent, err := client.New(o.Profile, client.Options{Log: o.Log, Tracer: o.Tracer})
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	working, finish := context.WithCancel(context.WithoutCancel(ctx))
	defer finish()
	s := &sidecar{Options: o, local: listeners.urls(), health: health.NewServer(), started: time.Now(), stopping: ctx.Done(), closing: working.Done()}
	budget := memory.New(cmp.Or(o.Memory, memory.DefaultSize()))
	s.accounts = accounts{calls: budget.Account("calls"), upstream: budget.Account("upstream"), resends: budget.Account("resends")}
	s.conns.open = map[net.Conn]bool{}
	s.gateway = newGatewayClient(agent, o.Profile, o.Log, s.setHealth)
	s.setHealth(false)
	s.running.Go(func() { s.gateway.monitor(working) })

	handler := s.handler()
	if o.Wrap != nil {
		handler = o.Wrap(handler)
	}
	socket, web, probes := s.socketServer(), s.httpServer(handler), s.httpServer(s.adminHandler())
	serve := func(listener net.Listener, serve func(net.Listener) error) {
		if listener != nil {
			s.running.Go(func() { fail(listenerError{serve(listener)}) })
		}
	}
	serve(listeners.Socket, func(l net.Listener) error { return socket.Serve(watchedListener{l, &s.conns}) })
	serve(listeners.HTTP, web.Serve)
	serve(listeners.Admin, probes.Serve)
	bridged := make(chan struct{})
	s.running.Go(func() {
		defer close(bridged)
		s.runBridge(working)
	})
	o.Log.Info("the sidecar is serving", "agent", o.Profile.Name, "socket", s.local.socket, "http", s.local.http, "upstream", o.Upstream.Card)

	<-ctx.Done()
	s.health.Shutdown()
	o.Log.Info("the sidecar takes no new work, and stops once its agent has gone", "within", o.Shutdown)
	over, cut := context.WithTimeout(context.WithoutCancel(ctx), o.Shutdown-s.margin()/4)
	defer cut()
	defer time.AfterFunc(o.Shutdown-s.margin(), finish).Stop()
	gone := s.awaitAgent(working, bridged)
	if !gone {
		o.Log.Warn("the time is up, and the agent is still there")
	}
	finish()
	context.AfterFunc(over, socket.Stop)
	socket.GracefulStop()
	_ = web.Shutdown(over) // what is left is cut below
	chans.Receive(over, bridged)
	_, _ = web.Close(), probes.Close() // they fail only to close a listener
	agent.Close()
	s.running.Wait()
	broken, _ := errors.AsType[listenerError](context.Cause(ctx))
	return broken.error
}

// A listenerError ends a sidecar that was not told to stop.
type listenerError struct{ error }

// traceCall begins the span of an A2A call that is passed on.
func (s *sidecar) traceCall(given provenance.TraceContext) (span *spans.Span) {
	_, span = spans.Start(spans.Under(context.Background(), given), s.Tracer, "sidecar", trace.SpanKindClient, s.Profile.Name)
	return span
}

// margin is the last part of [Options.Shutdown], which is kept for giving unfinished work back.
func (s *sidecar) margin() time.Duration { return min(s.Shutdown/5, 2*time.Second) }

func (s *sidecar) httpServer(handler http.Handler) *http.Server {
	drainTimeout := func() time.Duration { return 30 * time.Second }
	return &http.Server{
		Handler: drain.Bodies(handler, drainTimeout), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: maxHeaderSize,
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connectionKey{}, conn)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				s.conns.remove(conn)
			}
		},
	}
}

func (s *sidecar) adminHandler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", admin.Handler(s.ready))
	if s.Metrics != nil {
		mux.Handle("GET /metrics", s.Metrics)
	}
	return mux
}

func (s *sidecar) ready() error {
	if chans.Closed(s.stopping) {
		return errors.New("the sidecar is stopping")
	}
	return s.gateway.state.Load().err
}

func (s *sidecar) setHealth(ready bool) {
	status := healthpb.HealthCheckResponse_NOT_SERVING
	if ready {
		status = healthpb.HealthCheckResponse_SERVING
	}
	s.health.SetServingStatus("", status)
	s.health.SetServingStatus(pb.Gateway_ServiceDesc.ServiceName, status)
}

// runBridge returns when the sidecar stops, or at once if it has no A2A server.
func (s *sidecar) runBridge(ctx context.Context) {
	o := s.Upstream
	o.Replica, o.GuardSkills, o.Drain, o.Grace, o.Log, o.Tracer = true, true, s.stopping, s.margin()/2, s.Log, s.Tracer
	o.Memory = s.accounts.upstream
	o.Refresh, o.Search = cmp.Or(o.Refresh, upstreamRefresh), cmp.Or(o.Search, upstreamSearch)
	o.Signer = upstream.CertificateSigner(func() tls.Certificate {
		line := s.gateway.agent.Line()
		defer line.Release()
		return line.Certificate()
	})
	if o.Card == "" {
		return
	}
	if err := bridge.Run(ctx, s.gateway.agent, o); err != nil {
		s.Log.Error("the bridge to the A2A server has stopped", "error", err)
	}
}

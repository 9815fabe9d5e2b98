package gateway

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"golang.org/x/sync/errgroup"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/internal/core"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/observe/activity"
	"github.com/uaigateway/uai-gateway/internal/observe/audit"
	"github.com/uaigateway/uai-gateway/internal/observe/console"
	"github.com/uaigateway/uai-gateway/internal/observe/telemetry"
	"github.com/uaigateway/uai-gateway/internal/registry/revocation"
	"github.com/uaigateway/uai-gateway/internal/settings"
	"github.com/uaigateway/uai-gateway/internal/settings/loader"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/task/webhook"
	"github.com/uaigateway/uai-gateway/internal/transport/a2a"
	"github.com/uaigateway/uai-gateway/internal/transport/admin"
	"github.com/uaigateway/uai-gateway/internal/transport/grpcapi"
	"github.com/uaigateway/uai-gateway/internal/transport/listener"
	"github.com/uaigateway/uai-gateway/internal/transport/peer"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	healthInterval = 250 * time.Millisecond
	tidyInterval   = 10 * time.Second
)

// ErrClosed is returned by [Server.Run] and [Server.Reload] for a server that has been closed.
var ErrClosed = errors.New("the gateway is closed, or has been run already")

// A Server is one gateway.
type Server struct {
	current  atomic.Pointer[loader.Snapshot]
	reloader *loader.Reloader  // used by New, and then by the goroutine of Run
	reloads  chan chan<- error // asks that goroutine for a reload

	claimed      atomic.Bool     // set by the first call of Run or Close, which then owes the call of close
	closing      context.Context // ends when Close is called
	beginClosing context.CancelFunc
	closed       chan struct{} // closed once all is released
	closeErr     error         // read only once closed is closed

	// enacting makes updating the authenticator and current one step for the token endpoint. Updating the authenticator ends
	// calls, whose agents fetch new tokens at once, and those tokens must not be issued under the old snapshot.
	enacting sync.RWMutex

	log       *slog.Logger
	logs      *logs
	store     store.Store
	release   context.CancelFunc // stops following issuers' keys and the Workload API
	workload  *certs.Workload    // or nil
	memory    *memory.Budget
	activity  *activity.Record
	telemetry *telemetry.Telemetry
	guard     *listener.Guard
	core      *core.Core
	grpc      *grpcapi.Server
	a2a       *a2a.Server
	links     *peer.Links
	webhooks  *webhook.Dispatcher // nil if they are off
	bridges   *bridges
	console   *console.Console
	revoked   *revocation.List

	taskWatchers []func(context.Context) // which Run runs

	adminAddress string // with the port that it got
}

// New completes and checks the settings, reads the secrets and opens the store. The caller must
// not change the settings afterwards, and must call [Server.Run] or [Server.Close].
//
// The gateway never waits for log. Its handler is called from a queue, on one goroutine at
// a time, and records that it does not keep up with are dropped and counted.
func New(settings *Settings, log *slog.Logger) (*Server, error) {
	return NewContext(context.Background(), settings, log)
}

// NewContext is [New], and stops waiting for a cluster's database when starting ends.
func NewContext(starting context.Context, settings *Settings, log *slog.Logger) (*Server, error) {
	first, err := loader.Open(settings)
	if err != nil {
		return nil, err
	}
	log, logs := queueLog(log)
	mail, err := openStore(starting, first.Settings, log)
	if err != nil {
		return nil, errors.Join(err, logs.close())
	}
	ctx, release := context.WithCancel(context.Background())
	s := &Server{closed: make(chan struct{}), reloads: make(chan chan<- error), log: log, logs: logs, store: mail, release: release}
	s.closing, s.beginClosing = context.WithCancel(context.Background())
	s.reloader = &loader.Reloader{Store: mail, Log: log, Current: &s.current, Swap: s.swap}
	first, err = s.reloader.Start(first)
	if err == nil {
		err = s.assemble(ctx, first)
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

// assemble makes the parts of the gateway. No closure may keep v, which would stay in memory after a reload.
func (s *Server) assemble(ctx context.Context, v *loader.Snapshot) (err error) {
	if v.TLS.SPIFFE != "" {
		if s.workload, err = certs.WatchWorkload(ctx, v.TLS.SPIFFE, s.log); err != nil {
			return settings.PlaceOf(v.Settings).Key("tls").Key("spiffe").Errorf("%w", err)
		}
		v = s.withWorkload(v)
	}
	if s.logs.audit, err = audit.OpenOutput(v.Audit.File, int64(v.Audit.Size), s.log); err != nil {
		return settings.PlaceOf(v.Settings).Key("audit").Key("file").Errorf("%w", err)
	}
	s.guard = listener.New(auth.NewAuthenticator(ctx, s.log), audit.New(s.logs.audit, s.log), s.log)
	s.reloader.Audit = s.guard.Audit
	s.memory = memory.New(memorySize(&v.Limits))
	s.activity = activity.New(s.store)
	s.guard.Audit.Watch(s.activity.Audited)
	s.telemetry = telemetry.Start(ctx, "uai-gateway", s.log, attribute.String("uai.gateway", v.Name))

	policy := webhookPolicy(&v.Webhooks)
	var checkWebhook func(string) error
	if v.Webhooks.Enabled {
		s.webhooks = webhook.New(webhook.Options{
			Store: s.store, Tracer: s.telemetry.Tracer(), Policy: policy, Roots: v.WebhookRoots, Log: s.log,
			Retries: func() webhook.Retries { return webhookRetries(&s.current.Load().Limits) },
			Memory:  s.memory, Name: func(owner uai.ID) string { return s.core.Registry.Registrations.AccountOf(owner) },
		})
		checkWebhook = policy.CheckURL
		s.store.Watch(store.Watcher{Task: func(t *task.Task) {
			if t.Owes() {
				s.webhooks.Owing(t)
			}
		}})
	}
	publicURL := v.PublicURL
	if s.core, err = core.New(ctx, core.Options{
		Store: s.store, Log: s.log, Audit: s.guard.Audit, Activity: s.activity, Tracer: s.telemetry.Tracer(),
		Memory: s.memory, CardURL: func(agent string) string { return cardURL(publicURL, agent) },
	}, coreSettings(v)); err != nil {
		return err
	}
	s.a2a = a2a.New(a2a.Options{Core: s.core, Log: s.log, Store: s.store, CheckWebhook: checkWebhook})
	s.links = peer.New(peer.Options{Core: s.core, Guard: s.guard, Log: s.log, MaxEnvelope: int(v.Limits.EnvelopeSize), Stall: s.stall})
	s.console = console.New(s.core, s.guard, settings.Clustered(v.Settings))
	// The stored revocations must be in force before any listener is served or any peer is dialled.
	if s.revoked, err = revocation.Open(revocation.Options{
		Store: s.store, Auth: s.guard.Auth, Audit: s.guard.Audit, Connected: s.guard.Peers, Log: s.log, Enforced: s.console.Sweep,
		Own: func() *x509.Certificate { return s.current.Load().Own.Leaf },
	}); err != nil {
		return err
	}
	s.grpc = grpcapi.New(grpcapi.Options{
		Core: s.core, Guard: s.guard, Log: s.log, A2A: s.a2a.GRPC(), Peer: s.links, MaxEnvelope: int(v.Limits.EnvelopeSize),
		Stall: s.stall, ConsoleLink: s.consoleLink,
		Revocations: s.revoked,
	})
	s.enact(v)
	return nil
}

func (s *Server) warnOfExpiry() {
	v := s.current.Load()
	s.guard.WarnOfExpiry("the gateway", v.Chain...)
	s.guard.WarnOfExpiry("a CA of agents or peers", v.CAs...)
	s.guard.WarnOfAgents()
}

// Run serves until ctx ends, [Server.Close] is called or a listener fails. Then it stops being ready,
// tells its agents, finishes what is in flight within limits.shutdown, and closes the listeners and the
// store. A server runs only once: after a Run or a Close, Run closes the listeners and returns [ErrClosed].
func (s *Server) Run(ctx context.Context, listeners Listeners) error {
	claimed := s.claimed.Swap(true)
	if claimed {
		listeners.Close()
		return ErrClosed
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	context.AfterFunc(s.closing, stop)
	group, running := errgroup.WithContext(ctx)
	ready := func() error {
		if running.Err() != nil {
			return errors.New("the gateway is stopping")
		}
		if s.store.Err() != nil { // its cause names files, and is in the log
			return store.ErrUnavailable
		}
		return nil
	}
	https, health := s.publicServer(), s.httpServer(s.adminHandler(ready))
	s.adminAddress = listeners.Admin.Addr().String()
	currentTLS := func() *tls.Config { return s.current.Load().ServerTLS }
	beside := func(run func(context.Context)) {
		group.Go(func() error {
			run(running)
			return nil
		})
	}

	s.grpc.SetReady(true)
	group.Go(func() error { return s.grpc.Serve(s.guard.Listen(listeners.GRPC, currentTLS)) })
	group.Go(func() error { return unlessClosed(https.Serve(s.guard.Listen(listeners.HTTPS, currentTLS))) })
	group.Go(func() error { return unlessClosed(admin.Serve(health, listeners.Admin, s.adminTLS)) })
	beside(s.core.Run)
	beside(s.console.Run)
	for _, run := range s.taskWatchers {
		beside(run)
	}
	beside(func(ctx context.Context) { s.housekeep(ctx, ready) })
	if s.webhooks != nil {
		beside(func(ctx context.Context) {
			s.store.Lock(ctx, "webhooks", func(ctx context.Context) { s.webhooks.Run(ctx, s.a2a.Notifications) })
		})
	}
	s.bridges = &bridges{grpc: s.grpc, memory: s.memory, log: s.log, tracer: s.telemetry.Tracer()}
	s.bridges.update(running, s.current.Load())
	at := listeners.Addresses()
	s.log.Info("the gateway is ready", "name", s.current.Load().Name, "grpc", at.GRPC, "https", at.HTTPS, "admin", at.Admin)

	s.followSettings(running)

	within := s.ShutdownLimit()
	s.log.Info("the gateway is stopping", "within", within)
	s.links.Close()
	s.bridges.running.Wait()
	s.grpc.Shutdown(within) // tokens and readiness are served until it is done
	lastAnswers, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(within/5, time.Second))
	defer cancel()
	_, _, _ = https.Shutdown(lastAnswers), https.Close(), health.Close()
	return errors.Join(group.Wait(), s.close())
}

// Close stops the gateway as the end of Run's context does, and returns once its store and its logs are
// closed. It may be called before, during and after [Server.Run], any number of times and from any
// goroutine but that of the log's handler. Every call returns the error of closing the store and the audit log.
func (s *Server) Close() error {
	s.beginClosing()
	claimed := s.claimed.Swap(true)
	if claimed {
		<-s.closed
		return s.closeErr
	}
	s.links.Close()
	s.grpc.Shutdown(s.ShutdownLimit()) // it has no calls, but has workers to end
	return s.close()
}

// ShutdownLimit returns the limits.shutdown that is in force.
func (s *Server) ShutdownLimit() time.Duration {
	return time.Duration(s.current.Load().Limits.Shutdown)
}

// housekeep does the periodic work: gRPC's health status, idle connections, audit summaries and warnings of expiry.
func (s *Server) housekeep(ctx context.Context, ready func() error) {
	for health, tidy := time.Tick(healthInterval), time.Tick(tidyInterval); ; {
		select {
		case <-health:
			s.grpc.SetReady(ready() == nil)
			s.guard.Sweep()
		case <-tidy:
			s.guard.Audit.Flush()
			s.warnOfExpiry()
		case <-ctx.Done():
			return
		}
	}
}

// close releases what New has opened, even if New got only part of the way. It is called once.
func (s *Server) close() error {
	if s.telemetry != nil {
		s.telemetry.Stop()
	}
	s.release()
	if s.revoked != nil {
		s.revoked.Close()
	}
	if s.guard != nil {
		s.guard.Audit.Close()
	}
	s.beginClosing()
	s.closeErr = errors.Join(s.store.Close(), s.logs.close())
	close(s.closed)
	return s.closeErr
}

func unlessClosed(err error) error {
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

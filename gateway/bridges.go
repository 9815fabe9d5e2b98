package gateway

import (
	"context"
	"crypto/rand"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/bridge"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/registry/presence"
	"github.com/uaigateway/uai-gateway/internal/settings"
	"github.com/uaigateway/uai-gateway/internal/settings/loader"
	"github.com/uaigateway/uai-gateway/internal/settings/secrets"
	"github.com/uaigateway/uai-gateway/internal/transport/grpcapi"
	"github.com/uaigateway/uai-gateway/uai"
)

// bridges runs a bridge for each agent with an upstream, on every replica. They must have ended before the gRPC
// server is shut down.
type bridges struct {
	grpc    *grpcapi.Server
	memory  *memory.Budget
	log     *slog.Logger
	tracer  trace.Tracer // or nil
	running sync.WaitGroup
	byID    map[uai.ID]*runningBridge
}

type runningBridge struct {
	agent    *Agent
	snapshot *loader.Snapshot
	cancel   context.CancelFunc
	ended    chan struct{}
	reports  atomic.Pointer[presence.Bridge] // nil until it has begun
}

// stop withdraws the bridge's report at once, so that a call just after a reload is judged by the next bridge.
func (r *runningBridge) stop() {
	r.cancel()
	if reports := r.reports.Load(); reports != nil {
		reports.Close()
	}
}

// serves reports whether the running bridge already has the settings and files that v gives agent a, so that a reload can leave it alone.
func (r *runningBridge) serves(a *Agent, v *loader.Snapshot) bool {
	old := r.snapshot
	return r.agent.Name == a.Name && reflect.DeepEqual(r.agent.Upstream, a.Upstream) && v.SameFiles(old, secrets.UpstreamFiles(a.Upstream)) &&
		old.HopKey.Equal(v.HopKey) && old.Limits.TaskSize == v.Limits.TaskSize && old.Limits.Stall == v.Limits.Stall
}

// update starts and stops bridges to match the snapshot. They run until ctx ends. A bridge whose settings have changed
// is started anew, and takes up its tasks as after a restart.
func (b *bridges) update(ctx context.Context, v *loader.Snapshot) {
	before := b.byID
	b.byID = map[uai.ID]*runningBridge{}
	for a, o := range v.Upstreams {
		id := uai.ID(a.ID)
		old := before[id]
		if old != nil && old.serves(a, v) {
			b.byID[id] = old
			delete(before, id)
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		r := &runningBridge{agent: a, snapshot: v, cancel: stop, ended: make(chan struct{})}
		b.byID[id] = r
		o.Signer, o.Log, o.Tracer = upstream.HopSigner(v.PublicURL, v.HopKey), b.log.With("agent", a.Name), b.tracer
		o.Memory, o.Shared = b.memory.Account(a.Name), v.Store.Postgres.URL != ""
		b.running.Go(func() {
			defer close(r.ended)
			if old != nil { // or the old and the new bridge would work on one task
				<-old.ended
			}
			if !b.grpc.Core.Registry.AwaitServed(ctx, id) { // its ID may be another agent's until that is purged
				return
			}
			// Nobody else wants this lock. It ends the bridge when the replica loses its lease, since other replicas then resume its
			// tasks, and two bridges would pass on the same events.
			b.grpc.Core.Store.Lock(ctx, "bridge "+rand.Text(), func(ctx context.Context) {
				if err := b.run(ctx, r, o); err != nil {
					o.Log.Error("the bridge to an A2A server cannot start", "error", err)
				}
			})
		})
	}
	for _, old := range before {
		old.stop()
	}
}

// run connects an agent's bridge to the gateway in process and runs it until ctx ends. It fails only for a fault that
// the check of the settings has missed.
func (b *bridges) run(ctx context.Context, r *runningBridge, o upstream.Options) error {
	a := r.agent
	reports := b.grpc.Core.Registry.Presence.OpenBridge(uai.ID(a.ID))
	defer reports.Close()
	r.reports.Store(reports)
	caller := auth.Local(&auth.Client{Name: a.Name, ID: uai.ID(a.ID), Grants: auth.NewScopes(settings.GrantsOf(a)...)})
	o.StoreNote = func(ctx context.Context, task string, note []byte) *uai.Error {
		return b.grpc.Core.Tasks.SetNote(ctx, caller, task, note)
	}
	dial, hangUp := b.grpc.Local(caller)
	defer hangUp()
	agent, err := client.New(client.Profile{Name: a.Name, ID: uai.ID(a.ID), Dial: dial}, client.Options{Log: b.log, Tracer: b.tracer})
	if err != nil {
		return err
	}
	defer agent.Close()
	return bridge.RunReporting(ctx, agent, o, grpcapi.BridgeReports{Bridge: reports})
}

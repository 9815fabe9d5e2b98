package gateway

import (
	"cmp"
	"context"
	"net/http"

	"go.opentelemetry.io/otel/attribute"

	"github.com/uaigateway/uai-gateway/internal/activity"
	"github.com/uaigateway/uai-gateway/internal/audit"
	"github.com/uaigateway/uai-gateway/internal/directory"
	"github.com/uaigateway/uai-gateway/internal/door"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/telemetry"
	"github.com/uaigateway/uai-gateway/uai"
)

func (s *Server) startTelemetry(ctx context.Context) {
	s.telemetry = telemetry.Start(ctx, "uai-gateway", s.log, attribute.String("uai.gateway", s.started.Name))
}

func (s *Server) stopTelemetry() {
	if s.telemetry != nil {
		s.telemetry.Stop()
	}
}

// withMetrics begins to export the metrics, and answers /metrics to anybody.
func (s *Server) withMetrics(rest http.Handler) http.Handler {
	metrics := s.telemetry.Metrics(s.reading)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/metrics" && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
			metrics.ServeHTTP(w, r)
		} else {
			rest.ServeHTTP(w, r)
		}
	})
}

func (s *Server) reading() *telemetry.Reading {
	v := s.current.Load()
	r := &telemetry.Reading{
		Name: v.Name, Totals: s.activity.Totals(), Connections: s.door.Connections(), Linked: map[string]bool{},
		StoreFailed: s.store.Err() != nil, Disk: s.store.Disk(), Logs: s.logs.stats(), Suspended: len(s.relay.Suspensions()),
		Certificates: map[string]door.Expiry{"gateway": door.Expiry{}.With(v.chain...), "ca": door.Expiry{}.With(v.cas...), "agent": s.door.ExpiryOfAgents()},
	}
	for _, a := range v.Agents {
		r.Connections[a.Name] += 0
	}
	for _, p := range v.Peers {
		r.Linked[p.Name] = s.relay.Linked(p.Name)
	}
	if census, err := s.activity.Census(); err == nil {
		r.Tasks, r.Mailboxes = &census.Tasks, s.mailboxes(census)
		for _, depth := range census.Queues {
			r.DeadBytes += depth.DeadBytes
		}
	}
	return r
}

// mailboxes leaves out those of agents that are being purged.
func (s *Server) mailboxes(census *activity.Census) map[string]telemetry.Mailbox {
	rules := s.relay.Rules()
	all, names := map[string]telemetry.Mailbox{}, map[uai.ID]string{}
	for _, a := range rules.Agents {
		all[a.Name], names[a.ID] = telemetry.Mailbox{}, a.Name
	}
	for _, p := range rules.Peers {
		all[audit.PeerName(p.Name)] = telemetry.Mailbox{}
	}
	for _, a := range s.relay.Suspensions() {
		if peer, foreign := directory.PeerIn(a.Name); foreign {
			names[a.ID] = audit.PeerName(peer)
		} else {
			names[a.ID] = a.Name
		}
	}
	peerOf := func(id uai.ID) string {
		for i := range rules.Peers {
			if rules.Peers[i].Has(id) {
				return audit.PeerName(rules.Peers[i].Name)
			}
		}
		return ""
	}
	limits, counted, pools := rules.Limits.Store, map[uai.ID]int64{}, map[store.Pool]int64{}
	for q, depth := range census.Queues {
		name := cmp.Or(names[q.Receiver], peerOf(q.Receiver))
		if name == "" {
			continue
		}
		share := depth.Bytes + depth.DeadBytes
		counted[q.Receiver] += min(depth.Bytes, limits.Share)
		fill := max(all[name].Fill, float64(share)/float64(limits.Share), float64(counted[q.Receiver])/float64(limits.Mailbox))
		if pool := (store.Pool{Peer: peerOf(q.Sender), Receiver: q.Receiver}); pool.Peer != "" {
			pools[pool] += share
			fill = max(fill, float64(pools[pool])/float64(limits.Pool()))
		}
		all[name] = telemetry.Mailbox{Depth: all[name].Plus(depth), Fill: fill}
	}
	return all
}

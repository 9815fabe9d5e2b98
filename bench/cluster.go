package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/testkit/pgtest"
	"github.com/uaigateway/uai-gateway/provenance"
)

const clusterSize = 3

// A cluster is two replicas on PostgreSQL.
type cluster struct {
	first, second *hub
	database      []process
}

// startCluster takes its arguments as [bench.newHub] does.
func (b *bench) startCluster(ctx context.Context, agents int, more ...string) cluster {
	first := b.newHub(ctx, agents, more...)
	databaseURL, database := b.startPostgres(first, clusterSize)
	b.check(first.edit("dir: data", fmt.Sprintf("postgres: {url: %q}", databaseURL)))
	second := b.replica(ctx, first)
	b.serve(ctx, first)
	b.serve(ctx, second)
	b.report.note("cluster_load", fmt.Sprintf("two replicas on %d servers; %d messages in flight, or %d tasks, A2A calls or streams at once", clusterSize, b.inFlight, b.callers))
	return cluster{first, second, database}
}

func (b *bench) measureCluster(ctx context.Context, c cluster, load string, run runner) {
	b.say("  %s", load)
	s := &side{name: "gateway", servers: []process{c.first.process, c.second.process}, behind: c.database, run: run}
	b.alternate(ctx, b.run, s)
	b.describe("cluster_"+load, s)
}

// clusterInGo sends messages and tasks from the first replica to an agent at the second.
func (b *bench) clusterInGo(ctx context.Context) {
	const worker, firstOwner = 2, 3 // the agents before these send and receive the messages
	c := b.startCluster(ctx, firstOwner+b.callers)
	messages := b.gatewayFlow(c.first, c.second, b.smallLoad(), b.pairSeries(b.smallLoad()))
	var tasks []call
	for n := range b.callers {
		tasks = append(tasks, echoTask(b.client(c.first, firstOwner+n), agentID(worker)))
	}
	b.serveTasks(ctx, c.second, worker, func(ctx context.Context, turn *client.Turn) error {
		return turn.Complete(ctx, provenance.TextPart(turn.Envelope.Text()))
	})
	b.measureCluster(ctx, c, "messages", messages.run)
	b.measureCluster(ctx, c, "tasks", calling(tasks...))
}

// clusterOverA2A makes calls, and then streams answers, with half of the callers at each replica.
func (b *bench) clusterOverA2A(ctx context.Context) {
	echoing, streaming := b.startUpstream(ctx, echoAgent), b.startUpstream(ctx, streamingAgent)
	c := b.startCluster(ctx, b.callers, echoing.entry(), streaming.entry())
	callersOf := func(u upstream) (callers []caller) {
		for n := range b.callers {
			h := []*hub{c.first, c.second}[n%2]
			callers = append(callers, b.caller(ctx, h, n, h.jsonRPC(u.name), new(retries)))
		}
		return callers
	}
	b.measureCluster(ctx, c, "a2a", sending(callersOf(echoing)))
	b.measureCluster(ctx, c, "stream", b.streaming(callersOf(streaming)))
}

// replica returns a hub with a copy of another's settings, at other addresses.
func (b *bench) replica(ctx context.Context, h *hub) *hub {
	r := *h
	r.settings, r.listen = h.file(rand.Text()+".yaml"), b.listenAddresses(ctx)
	r.profile.URL = "https://" + r.listen.HTTPS
	text, err := os.ReadFile(h.settings)
	b.check(err)
	b.check(os.WriteFile(r.settings, text, 0o600)) //nolint:gosec // in its own folder
	b.check(errors.Join(r.edit(h.listen.GRPC, r.listen.GRPC), r.edit(h.listen.HTTPS, r.listen.HTTPS), r.edit(h.listen.Admin, r.listen.Admin)))
	return &r
}

// startPostgres runs a primary and its synchronous standbys, size servers in all. They use the
// hub's certificate, and the URL asks to verify it. All else is as by default.
func (b *bench) startPostgres(h *hub, size int) (databaseURL string, postmasters []process) {
	servers, err := pgtest.NewCluster(size - 1)
	b.check(err)
	for _, s := range servers {
		b.atEnd(s.Close)
		postmasters = append(postmasters, process(s.PID()))
	}
	cert, err := os.ReadFile(h.file(hubCert))
	b.check(err)
	key, err := os.ReadFile(h.file(hubKey))
	b.check(err)
	for _, s := range servers {
		b.check(cmp.Or(s.WriteFile("server.crt", string(cert)), s.WriteFile("server.key", string(key))))
		version, err := s.Query("ALTER SYSTEM SET ssl = on", "SELECT pg_reload_conf()", "SHOW server_version")
		b.check(err)
		b.report.note("postgresql", version+", under "+filepath.Dir(filepath.Dir(s.DataDir())))
	}
	verified := "sslmode=verify-full&sslrootcert=" + url.QueryEscape(h.file(hubCA))
	return strings.Replace(pgtest.ClusterURL(servers...), "sslmode=disable", verified, 1), postmasters
}

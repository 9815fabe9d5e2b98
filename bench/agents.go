package main

import (
	"context"
	"fmt"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/metadata"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/testkit/harness"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

const (
	agentsPart = "agents"

	// The first two agents of a hub do the work, and the rest only wait for mail.
	workingAgents = 2

	pageSize = 50
)

// checkOpenFiles allows each agent of both hubs a connection, and another for its tokens.
func checkOpenFiles(agents int) error {
	need := uint64(2*(agents+agents/10) + 200)
	limit, err := openFileLimit()
	if err == nil && limit < need {
		return fmt.Errorf("connecting %d agents takes %d open files, and the limit is %d: raise it with \"ulimit -n %d\", or leave out the part %q with --only",
			agents, need, limit, need, agentsPart)
	}
	return err
}

// manyAgents measures the memory of a connection as the difference from an idle gateway, which
// includes the agent's settings. The difference from the same gateway before they connect would
// be too small, since connections reuse the memory that reading the settings has freed.
func (b *bench) manyAgents(ctx context.Context) {
	_, idle := b.idleHub(ctx)
	var hubs [2]*hub
	for i, agents := range tenfold(b.agents) {
		b.say("  connecting %d agents", agents)
		hubs[i] = b.startHub(ctx, workingAgents+agents)
		b.connectAgents(ctx, hubs[i], agents)
	}
	resident := b.resident(ctx, hubs[1].process)
	b.report.note("agents_load", fmt.Sprintf("%d and %d agents wait for mail; a search is for a skill that 10 have, and a page has up to %d", b.agents/10, b.agents, pageSize))
	b.report.add("kb_per_connection", (resident-idle)/float64(b.agents)/kilobyte)
	b.report.add("connected_rss_mb", resident/megabyte)

	b.grow(ctx, "growth_agents_search", hubs, func(i int) runner { return b.discovering(hubs[i], &pb.Query{Skill: agentSkill(0)}) })
	b.grow(ctx, "growth_agents_page", hubs, func(i int) runner { return b.discovering(hubs[i], new(pb.Query)) })
	messages := b.pairSeries(b.smallLoad())
	b.grow(ctx, "growth_agents_message", hubs, func(i int) runner { return b.gatewayFlow(hubs[i], hubs[i], b.smallLoad(), messages).run })
}

// connectAgents returns once all are connected. The part fails if one does not stay so.
func (b *bench) connectAgents(ctx context.Context, h *hub, agents int) {
	var connecting errgroup.Group
	connecting.SetLimit(32)
	for n := workingAgents; n < workingAgents+agents && ctx.Err() == nil; n++ {
		c := b.client(h, n)
		lost := func() { b.fail(fmt.Errorf("%s lost its connection", agentName(n))) }
		connecting.Go(func() error { return b.connect(ctx, c, n, client.ServeOptions{}, lost) })
	}
	b.check(connecting.Wait())
}

// discovering reads the pages of a query, over and over.
func (b *bench) discovering(h *hub, query *pb.Query) runner {
	c := b.client(h, 0)
	line := c.Line()
	b.atEnd(line.Release)
	service, request := pb.NewGatewayClient(line.GRPC()), &pb.DiscoverRequest{Query: query, PageSize: pageSize}
	return calling(func(ctx context.Context) error {
		token, err := c.Token(ctx)
		if err != nil {
			return err
		}
		page, err := service.Discover(metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token.AccessToken), request)
		if err == nil && len(page.GetAgents()) == 0 {
			return fmt.Errorf("no agent was found for {%v}", query)
		}
		request.PageToken = page.GetNextPageToken()
		return err
	})
}

const megabyte, kilobyte, mebibyte = 1e6, 1e3, 1 << 20

// memory returns a process's resident bytes, and the most that they have been.
func (b *bench) memory(p process) (resident, peak float64) {
	resident, peak, err := harness.Memory(int(p))
	b.check(err)
	return resident, peak
}

// resident returns a process's memory after a rest. Nothing asks it to collect its garbage.
func (b *bench) resident(ctx context.Context, p process) float64 {
	b.check(harness.Sleep(ctx, b.rest))
	now, _ := b.memory(p)
	return now
}

// idleHub returns a gateway with three agents, none of them connected, and its memory.
func (b *bench) idleHub(ctx context.Context) (h *hub, resident float64) {
	h = b.startHub(ctx, 2)
	return h, b.resident(ctx, h.process)
}

func (b *bench) idle(ctx context.Context) {
	h, resident := b.idleHub(ctx)
	b.report.add("idle_rss_mb", resident/megabyte)
	addresses := b.freeAddresses(ctx, 2)
	sidecar := b.start(ctx, b.command(ctx, nil, b.binary, "sidecar", "--profile", h.profile.Dir,
		"--socket", filepath.Join(b.dir, "s"), "--http", addresses[0], "--admin", addresses[1]))
	b.awaitReady(ctx, addresses[1])
	b.report.add("sidecar_idle_rss_mb", b.resident(ctx, sidecar)/megabyte)
}

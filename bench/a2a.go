package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
)

// An upstream is an A2A server behind the gateway or the pass-through.
type upstream struct {
	name    string // one of upstreamAgents, and its name in a hub
	address string
	process process
}

func (b *bench) startUpstream(ctx context.Context, name string) upstream {
	address := b.freeAddresses(ctx, 1)[0]
	return upstream{name, address, b.startRole(ctx, address, upstreamRole, address, name)}
}

// entry returns the upstream's entry under agents in a hub's settings.
func (u upstream) entry() string {
	return fmt.Sprintf("{name: %s, id: %d, upstream: {card: %q}}", u.name, upstreamAgents[u.name].id, "http://"+u.address+a2asrv.WellKnownAgentCardPath)
}

// jsonRPC returns the URL at which A2A callers reach an agent.
func (h *hub) jsonRPC(agent string) string { return h.profile.URL + "/agents/" + agent + "/jsonrpc" }

// A caller is a2a-go's client on JSON-RPC over HTTP/2, with a connection of its own.
type caller struct{ *a2aclient.Client }

// caller calls a URL as one of a hub's agents. It waits out each refusal as busy, and counts those.
func (b *bench) caller(ctx context.Context, h *hub, n int, url string, busy *retries) caller {
	tokens := b.loggingClient(h, n, busy.log())
	line := tokens.Line()
	b.atEnd(line.Release)
	c, err := newA2AClient(ctx, url, retryingTransport{line.HTTPS(), busy}, gatewaytest.TokenInterceptor{Tokens: tokens})
	b.check(err)
	return caller{c}
}

// task sends a message, and fails unless the answer is a task.
func (c caller) task(ctx context.Context, request *a2a.SendMessageRequest) (*a2a.Task, error) {
	answer, err := c.SendMessage(ctx, request)
	if err != nil {
		return nil, err
	}
	task, ok := answer.(*a2a.Task)
	if !ok {
		return nil, fmt.Errorf("the answer is a %T, and no task", answer)
	}
	return task, nil
}

// complete sends a text of its own, and fails unless that comes back in a completed task.
func (c caller) complete(ctx context.Context) (*a2a.Task, error) {
	text := strings.Repeat(rand.Text(), 8)[:smallSize]
	task, err := c.task(ctx, &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text))})
	if err != nil {
		return nil, err
	}
	if task.Status.State != a2a.TaskStateCompleted || len(task.Artifacts) != 1 ||
		len(task.Artifacts[0].Parts) != 1 || task.Artifacts[0].Parts[0].Text() != text {
		return nil, fmt.Errorf("the answer is no completed task with the text that was sent: %+v", task)
	}
	return task, nil
}

func (c caller) send(ctx context.Context) error {
	_, err := c.complete(ctx)
	return err
}

// sending returns a run in which each caller sends one message after another.
func sending(callers []caller) runner {
	var calls []call
	for _, c := range callers {
		calls = append(calls, c.send)
	}
	return calling(calls...)
}

func (b *bench) a2aCalls(ctx context.Context) {
	u := b.startUpstream(ctx, echoAgent)
	h := b.startHub(ctx, b.callers, u.entry())
	b.report.note("a2a_load", fmt.Sprintf("%d callers on JSON-RPC, %d bytes of text; behind both is one a2a-go server", b.callers, smallSize))
	b.compareWithPassThrough(ctx, h, u, "vs_a2a_passthrough", "a2a", sending)
}

// compareWithPassThrough gives both sides the same requests. The pass-through ignores their tokens.
// The ratio of their rates is reported under key, and the other keys begin with prefix.
func (b *bench) compareWithPassThrough(ctx context.Context, h *hub, u upstream, key, prefix string, work func([]caller) runner) {
	address := b.freeAddresses(ctx, 1)[0]
	bare := b.startRole(ctx, address, passThroughRole, address, u.address, h.dir)
	sides := []*side{{name: "gateway", servers: []process{h.process}}, {name: "passthrough", servers: []process{bare}}}
	for i, url := range []string{h.jsonRPC(u.name), "https://" + address} {
		var callers []caller
		for n := range b.callers {
			callers = append(callers, b.caller(ctx, h, n, url, new(retries)))
		}
		sides[i].run, sides[i].behind = work(callers), []process{u.process}
	}
	b.alternate(ctx, b.run, sides...)
	b.report.add(key, ratios(sides[0], sides[1], result.rate)...)
	b.describe(prefix, sides...)
}

package dev

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/cli/setup"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// An announcer says how to call each agent, once calls will succeed and again when that changes.
type announcer struct {
	*hub
	operator *client.Client
	base     string // the sidecar's URL
	print    func(lines ...string)
	kept     bool // the folder outlasts the run

	registry atomic.Pointer[uai.Registry] // as it is in force
	printing sync.Mutex                   // guards what each agent has announced
	closing  sync.Once                    // prints what follows the first agents
}

// run checks each agent once and closes checked. It announces those that are ready in their order, and then follows all until ctx ends.
func (n *announcer) run(ctx context.Context, agents []*agent, checked chan<- struct{}) error {
	faults := make([]string, len(agents))
	for i, a := range agents {
		faults[i] = a.fault(ctx)
	}
	close(checked)
	listings, err := n.operator.Discover(ctx, capability.Query{})
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	for i, a := range agents {
		if faults[i] == "" {
			n.announce(a, listings)
		}
	}
	if slices.Contains(faults, "") {
		n.conclude(ctx)
	}
	var following sync.WaitGroup
	for i, a := range agents {
		following.Go(func() { a.watchPort(ctx) })
		following.Go(func() { a.watchCard(ctx) })
		following.Go(func() {
			if a.awaitMending(ctx, faults[i], n.log) {
				n.follow(ctx, a)
			}
		})
	}
	following.Wait()
	return nil
}

func (n *announcer) follow(ctx context.Context, a *agent) {
	for listings, err := range n.operator.Watch(ctx, capability.Query{Name: a.Name}) {
		if err == nil {
			n.announce(a, listings)
			n.conclude(ctx)
		}
	}
}

// announce prints an agent's addresses and skills, unless they are as it has last printed them.
func (n *announcer) announce(a *agent, listings []capability.Listing) {
	i := slices.IndexFunc(listings, func(l capability.Listing) bool { return l.Name == a.Name })
	if i < 0 || listings[i].Unusable != "" {
		return
	}
	l, at := listings[i], n.base+a2aconv.AgentsPath+"/"+a.Name
	registry := n.registry.Load()
	lines := []string{
		l.Name + " is ready, for the server at " + a.URL.String(),
		"  A2A    " + at,
		"  card   " + at + a2aconv.CardPath,
	}
	for _, skill := range l.Skills {
		lines = append(lines, "  skill  "+brief(skill.ID, maxSaidSize)+quote(cmp.Or(skill.Description, skill.Name), maxSaidSize))
		lines = append(lines, fieldLines(at, &skill, registry)...)
	}
	lines = append(lines, "  "+curlLine(at, l, registry), "")
	n.printing.Lock()
	defer n.printing.Unlock()
	if !slices.Equal(lines, a.announced) {
		n.print(lines...)
	}
	a.announced = lines
}

// fieldLines returns the lines below a skill of the agent at a URL, which are none unless the skill has fields.
func fieldLines(at string, skill *capability.Skill, registry *uai.Registry) (lines []string) {
	const indent = "           "
	takes := skill.Takes(registry)
	for _, t := range takes.Allowed {
		line := fmt.Sprintf("%stakes  %s: %s", indent, t.Label, &t.ObjectType)
		if slices.Contains(takes.Required, t.ID) {
			line += ", required"
		}
		lines = append(lines, line)
	}
	for _, t := range skill.Result(registry).Allowed {
		lines = append(lines, fmt.Sprintf("%sgives  %s: %s", indent, t.Label, &t.ObjectType))
	}
	if takes.Allowed != nil {
		lines = append(lines, indent+"schema "+at+"/skills/"+url.PathEscape(skill.ID)+"/schema")
	}
	return lines
}

// reloaded takes note of the ontologies that are now in force, and announces the agents whose fields they change.
func (n *announcer) reloaded(ctx context.Context, agents []*agent, registry *uai.Registry) {
	n.registry.Store(registry)
	for _, a := range agents {
		found := a.check(ctx) // which has the labels in its card looked up anew
		if found.GetState() != pb.UpstreamState_UPSTREAM_STATE_READY || found.GetDetail() != "" {
			continue
		}
		if listings, err := n.operator.Discover(ctx, capability.Query{Name: a.Name}); err == nil {
			n.announce(a, listings)
		}
	}
}

// conclude prints the console's link and what else holds for all agents, the first time that it is called.
func (n *announcer) conclude(ctx context.Context) {
	n.closing.Do(func() {
		var lines []string
		if link, err := n.operator.ConsoleLink(ctx); err == nil {
			lines = append(lines, "Console: "+link.URL)
		} else if ctx.Err() == nil {
			n.log.printf("the console gives no link: %v", err)
		}
		if n.asWritten {
			lines = append(lines, "  That link works once, for a few minutes. For another: "+commandLine("gateway", "console", "--profile", n.path(setup.Operator)))
		}
		if n.kept {
			lines = append(lines, "To run this gateway by itself later: "+commandLine("gateway", "serve", "--config", n.settingsFile()))
		}
		n.print(append(lines, "Calls are logged below. Press Ctrl-C to stop.", "")...)
	})
}

package dev

import (
	"context"
	"log/slog"
	"net/http"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/gateway"
	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/cli/setup"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/settings/watch"
	"github.com/uaigateway/uai-gateway/internal/sidecar"
	"github.com/uaigateway/uai-gateway/uai"
)

// run runs the gateway and the sidecar until ctx ends or one of them fails. seen is how the ontologies stood before they were read.
func (h *hub) run(ctx context.Context, o Options, front sidecar.Listeners, servers []*server, seen watch.State) error {
	caller, err := h.profile(setup.ProfileDir(h.dir, callerName))
	if err != nil {
		return err
	}
	profile, err := h.profile(h.path(setup.Operator))
	if err != nil {
		return err
	}
	operator, err := client.New(profile, client.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer operator.Close()
	server, err := gateway.NewContext(ctx, h.settings, h.log.logger())
	if err != nil {
		return err
	}
	server.WatchTasks((&callLog{journal: h.log, turns: map[string]*turn{}}).message)

	agents := make([]*agent, len(servers))
	for i, s := range servers {
		agents[i] = &agent{server: s, operator: operator, refreshes: make(chan chan struct{})}
	}
	checked := make(chan struct{})
	wrap := func(next http.Handler) http.Handler { return logRefusals(withFreshCards(next, agents, checked), h.log) }
	tell := &announcer{hub: h, operator: operator, base: "http://" + front.HTTP.Addr().String(), print: o.Print, kept: o.Dir != ""}
	tell.registry.Store(h.settings.Registry())

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return server.Run(ctx, h.listeners) })
	group.Go(func() error {
		return sidecar.Run(ctx, sidecar.Options{Profile: caller, Shutdown: stopWithin, Log: h.log.logger(), Wrap: wrap}, front)
	})
	group.Go(func() error { return tell.run(ctx, agents, checked) })
	group.Go(func() error {
		h.followOntologies(ctx, o.Ontologies, seen, server, func(registry *uai.Registry) { tell.reloaded(ctx, agents, registry) })
		return nil
	})
	return group.Wait()
}

// withFreshCards holds a request back until the gateway has the present card of the agent that it is for. It has the first cards once checked is closed.
func withFreshCards(next http.Handler, agents []*agent, checked <-chan struct{}) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		chans.Receive(r.Context(), checked)
		for _, a := range agents {
			if strings.HasPrefix(r.URL.Path+"/", a2aconv.AgentsPath+"/"+a.Name+"/") {
				a.refresh(r.Context())
			}
		}
		next.ServeHTTP(w, r)
	})
}

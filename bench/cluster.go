package main

import (
	"context"
	"fmt"
	"os"

	"github.com/uaigateway/uai-gateway/gateway"
)

const clusterSize = 3

// cluster sends through one replica to a receiver at another.
func (b *bench) cluster(ctx context.Context) error {
	first, err := b.newHub(ctx, 2)
	if err != nil {
		return err
	}
	n, err := b.startNATS(ctx, first, clusterSize, syncAlways)
	if err != nil {
		return err
	}
	store := fmt.Sprintf("nats: {url: %q, ca: %s, cert: %s, key: %s, copies: %d}", n.url, hubCA, hubCert, hubKey, clusterSize)
	if err := first.edit("dir: data", store); err != nil {
		return err
	}
	if err := b.serve(ctx, first); err != nil {
		return err
	}
	second, err := first.replica(ctx)
	if err != nil {
		return err
	}
	if err := b.serve(ctx, second); err != nil {
		return err
	}
	messages, err := pairSeries(b.smallLoad())
	if err != nil {
		return err
	}
	f, err := b.gatewayFlow(first, second, b.smallLoad(), messages)
	if err != nil {
		return err
	}
	s := &side{name: "gateway", servers: []process{first.process, second.process}, behind: n.processes, run: f.run}
	if err := b.alternate(ctx, b.run, s); err != nil {
		return err
	}
	b.report.note("cluster_load", fmt.Sprintf("a sender at one replica and its receiver at another, %d in flight; behind them are %d NATS servers with %s", b.inFlight, clusterSize, syncAlways))
	b.describe("cluster", s)
	return nil
}

// replica returns the hub with a copy of its settings, at other addresses.
func (h *hub) replica(ctx context.Context) (*hub, error) {
	addresses, err := freeAddresses(ctx, 3)
	if err != nil {
		return nil, err
	}
	r := *h
	r.settings, r.listen = h.file("replica.yaml"), gateway.Addresses{GRPC: addresses[0], HTTPS: addresses[1], Admin: addresses[2]}
	text, err := os.ReadFile(h.settings)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(r.settings, text, 0o600); err != nil { //nolint:gosec // in its own folder
		return nil, err
	}
	for i, old := range []string{h.listen.GRPC, h.listen.HTTPS, h.listen.Admin} {
		if err := r.edit(old, addresses[i]); err != nil {
			return nil, err
		}
	}
	return &r, nil
}

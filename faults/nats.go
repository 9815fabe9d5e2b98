//go:build linux

package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const natsServers = 3

func (r *run) addNATS(ctx context.Context) error {
	var addresses [2 * natsServers]string // for clients, and then for each other
	for i := range addresses {
		var err error
		if addresses[i], err = address(ctx); err != nil {
			return err
		}
	}
	r.natsURLs = "nats://" + strings.Join(addresses[:natsServers], ",nats://")
	routes := `"nats://` + strings.Join(addresses[natsServers:], `", "nats://`) + `"`
	for i := range natsServers {
		name := fmt.Sprint("nats-", i+1)
		base := filepath.Join(r.dir, name)
		const config = "server_name: %s\nlisten: %q\njetstream {store_dir: %q, sync_interval: always}\ncluster {name: faults, listen: %q, routes: [%s]}\n"
		if err := replaceFile(base+".conf", fmt.Sprintf(config, name, addresses[i], base, addresses[natsServers+i], routes)); err != nil {
			return err
		}
		r.nats = append(r.nats, r.newProcess(name, func(int) []string { return []string{r.self, base + ".conf"} }, roleVariable+"=nats"))
	}
	return nil
}

// natsLeader waits until all servers have the gateways' stream as it is, and returns the
// index of the one that leads it.
func (r *run) natsLeader(ctx context.Context) (leader int, err error) {
	conn, err := nats.Connect(r.natsURLs)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	api, err := jetstream.New(conn)
	if err != nil {
		return 0, err
	}
	err = await(ctx, "all NATS servers to have the stream", func() bool {
		stream, err := api.Stream(ctx, "uai")
		if err != nil || stream.CachedInfo().Cluster == nil {
			return false
		}
		state, current := stream.CachedInfo().Cluster, 1
		for _, follower := range state.Replicas {
			if follower.Current {
				current++
			}
		}
		_, err = fmt.Sscanf(state.Leader, "nats-%d", &leader)
		return err == nil && current == natsServers
	})
	return leader - 1, err
}

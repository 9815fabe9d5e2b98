package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	natsRole = "nats-server"

	syncAlways = "sync_interval: always"
)

// serveNATS starts a server from its command line, as the nats-server program does.
func serveNATS(args []string) error {
	flags := flag.NewFlagSet(natsRole, flag.ExitOnError)
	options, err := server.ConfigureOptions(flags, args, server.PrintServerAndExit, flags.Usage, server.PrintTLSHelpAndDie)
	if err != nil {
		return err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	if err := server.Run(s); err != nil {
		return err
	}
	s.WaitForShutdown()
	return nil
}

// A broker is one NATS server or a cluster of them.
type broker struct {
	url       string
	processes []process
}

// startNATS runs servers that take only clients of the hub's CA. All else is as by default.
func (b *bench) startNATS(ctx context.Context, h *hub, size int, sync string) (*broker, error) {
	b.report.note("nats-server", server.VERSION)
	addresses, err := freeAddresses(ctx, 2*size)
	if err != nil {
		return nil, err
	}
	clients, routes := addresses[:size], addresses[size:]
	n := &broker{url: "tls://" + strings.Join(clients, ",tls://")}
	for i, address := range clients {
		dir, err := os.MkdirTemp(b.dir, "nats")
		if err != nil {
			return nil, err
		}
		text := fmt.Sprintf("server_name: n%d\nlisten: %q\njetstream {\nstore_dir: %q\n%s\n}\n", i, address, dir, sync) +
			fmt.Sprintf("tls {cert_file: %q, key_file: %q, ca_file: %q, verify: true, timeout: 30}\n", h.file(hubCert), h.file(hubKey), h.file(hubCA))
		if size > 1 {
			text += fmt.Sprintf("cluster {name: bench, listen: %q, routes: [\"nats://%s\"]}\n", routes[i], strings.Join(routes, `", "nats://`))
		}
		config := filepath.Join(dir, "nats.conf")
		if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
			return nil, err
		}
		p, err := b.startRole(ctx, address, natsRole, "--config", config)
		if err != nil {
			return nil, err
		}
		n.processes = append(n.processes, p)
	}
	return n, nil
}

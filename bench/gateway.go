package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/uaigateway/uai-gateway/internal/cli"
)

// This program can run the gateway's command line itself, and so adds what the released binary
// has no flag for. These variables ask for that.
const (
	profileVariable  = "BENCH_PROFILE"   // how the names of its profiles begin
	slowDiskVariable = "BENCH_SLOW_DISK" // if set, the embedded store is on a [slowDisk]
)

// startGateway runs "gateway serve" on a hub's settings.
func (b *bench) startGateway(ctx context.Context, h *hub) process {
	program, environment := b.binary, h.environment
	if h.slowDisk {
		self, err := os.Executable()
		b.check(err)
		program, environment = self, append([]string{slowDiskVariable + "=1"}, environment...)
	}
	cmd := b.command(ctx, environment, program, "serve", "--config", h.settings)
	if b.profileDir != "" {
		cmd.Env = append(cmd.Env, profileVariable+"="+b.profilePrefix("gateway"))
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	}
	return b.start(ctx, cmd)
}

// runGateway runs the gateway's command in os.Args.
func runGateway([]string) error {
	if os.Getenv(slowDiskVariable) != "" {
		vfs.Default = slowDisk{vfs.Default} // which the store opens
	}
	prefix := os.Getenv(profileVariable)
	if prefix == "" {
		return runCommandLine()
	}
	stop, err := startCPUProfile(prefix)
	if err != nil {
		return err
	}
	// The profile ends with the signal, since an orderly shutdown would wait for the bench's clients.
	terminated, ended := make(chan os.Signal, 1), make(chan error, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	go func() { ended <- runCommandLine() }()
	select {
	case <-terminated:
	case err = <-ended:
	}
	return errors.Join(err, stop(), writeHeapProfile(prefix))
}

func runCommandLine() error {
	status := cli.Main()
	if status != 0 {
		return fmt.Errorf("the gateway has ended with status %d", status)
	}
	return nil
}

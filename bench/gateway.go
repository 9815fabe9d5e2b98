package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/uaigateway/uai-gateway/internal/cli"
)

// This program can run the gateway's command line itself, and so adds what the released binary
// has no flag for. These variables ask for that.
const (
	profileVariable = "BENCH_PROFILE" // how the names of its profiles begin
)

// startGateway runs "gateway serve" on a hub's settings.
func (b *bench) startGateway(ctx context.Context, h *hub) process {
	cmd := b.command(ctx, h.environment, b.binary, "serve", "--config", h.settings)
	if b.profileDir != "" {
		cmd.Env = append(cmd.Env, profileVariable+"="+b.profilePrefix("gateway"))
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	}
	return b.start(ctx, cmd)
}

// runGateway runs the gateway's command in os.Args.
func runGateway([]string) error {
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

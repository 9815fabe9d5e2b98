package cli

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/bridge"
	"github.com/uaigateway/uai-gateway/internal/logqueue"
	"github.com/uaigateway/uai-gateway/internal/sidecar"
	"github.com/uaigateway/uai-gateway/internal/telemetry"
	"github.com/uaigateway/uai-gateway/internal/wire"
	"github.com/uaigateway/uai-gateway/uai"
)

func sidecarCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sidecar --profile DIR [--socket PATH] [--http ADDR] [--upstream CARD_URL]",
		Short: "Act for one agent that holds no credentials",
		Long: "Pass an agent's calls to its gateway with the profile's certificate and token, and have an A2A server\n" +
			"beside it serve the agent's tasks. It can start before both. On SIGTERM or SIGINT it takes no new work,\n" +
			"serves the agent's calls until that has gone, and exits within --shutdown. A second signal ends it at once.",
		Example: "  gateway sidecar --profile hub/agents/alice --socket alice.sock --http 127.0.0.1:8080",
		Args:    cobra.NoArgs,
	}
	var (
		at    sidecar.Addresses
		o     sidecar.Options
		level slog.Level
	)
	profile, flags := addProfileFlag(cmd), cmd.Flags()
	flags.StringVar(&at.Socket, "socket", "", "serve gRPC on a Unix socket at this `path`, for its user and group")
	flags.StringVar(&at.SocketGroup, "socket-group", "", "the socket's `group`, by name or number")
	flags.StringVar(&at.HTTP, "http", "", "serve A2A and discovery over plain HTTP at this loopback `address`")
	flags.StringVar(&at.Admin, "admin", "", "serve /healthz, /readyz and /metrics at this `address`")
	flags.StringVar(&o.Upstream.Card, "upstream", "", "have the A2A server whose card is at this `URL` serve the agent's tasks")
	flags.IntVar(&o.Upstream.Concurrency, "upstream-concurrency", bridge.DefaultConcurrency, "how many `tasks` that server works on at once")
	flags.BoolVar(&o.Upstream.Resend, "upstream-resend", false, "that server knows a repeated messageId, so a message in doubt is sent again")
	flags.StringVar(&o.Upstream.TokenFile, "upstream-token-file", "", "a `file` with a bearer token for that server")
	ca := flags.String("upstream-ca", "", "a `file` with the only CAs that vouch for that server")
	flags.DurationVar(&o.Shutdown, "shutdown", 25*time.Second, "the longest `time` that stopping takes")
	flags.DurationVar(&o.Linger, "linger", 2*time.Second, "the `time` without a sign of the agent after which it counts as gone")
	flags.TextVar(&level, "log-level", slog.LevelInfo, "the least `level` to log: debug, info, warn or error")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		ctx, stop := untilSignal(cmd.Context())
		defer stop()
		if err := checkSidecar(cmd, at, o); err != nil {
			return err
		}
		if o.Upstream.TLS, err = trusting(*ca); err != nil {
			return fmt.Errorf("--upstream-ca: %w", err)
		}
		if o.Profile, err = client.LoadProfile(*profile); err != nil {
			return err
		} else if o.Profile.Dial != nil || o.Profile.ID == uai.UnknownParty {
			return errors.New("--profile: give the folder of an agent's profile, which has its id")
		}
		listeners, err := sidecar.Listen(context.WithoutCancel(ctx), at)
		if err != nil {
			return err
		}
		tracing := startTracing(cmd)
		defer tracing.Stop()
		o.Log, o.Tracer = newLog(cmd.ErrOrStderr(), level), tracing.Tracer()
		o.Metrics = telemetry.LogMetrics(logqueue.Of(o.Log))
		return sidecar.Run(ctx, o, listeners)
	}
	return cmd
}

func checkSidecar(cmd *cobra.Command, at sidecar.Addresses, o sidecar.Options) error {
	flags := cmd.Flags()
	for _, name := range []string{"socket-group", "upstream-concurrency", "upstream-resend", "upstream-token-file", "upstream-ca"} {
		if needed, _, _ := strings.Cut(name, "-"); flags.Changed(name) && flags.Lookup(needed).Value.String() == "" {
			return fmt.Errorf("give --%s too, or leave out --%s", needed, name)
		}
	}
	switch {
	case at.Socket == "" && at.HTTP == "" && o.Upstream.Card == "":
		return errors.New("give at least one of --socket, --http and --upstream")
	case o.Shutdown < 0 || o.Linger < 0:
		return errors.New("give --shutdown and --linger times that are not negative")
	case o.Upstream.Concurrency < 1 || o.Upstream.Concurrency > wire.MaxHeld:
		return fmt.Errorf("--upstream-concurrency: give a number from 1 to %d", wire.MaxHeld)
	}
	if err := bridge.CheckCardURL(o.Upstream.Card); err != nil && o.Upstream.Card != "" {
		return fmt.Errorf("--upstream: %w", err)
	}
	if _, err := bridge.ReadToken(o.Upstream.TokenFile); err != nil && o.Upstream.TokenFile != "" {
		return fmt.Errorf("--upstream-token-file: %w", err)
	}
	return nil
}

// trusting gives nil, which means the system's roots, for no file.
func trusting(file string) (*tls.Config, error) {
	if file == "" {
		return nil, nil
	}
	cas, err := certs.LoadCerts(file)
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}
	for _, ca := range cas {
		config.RootCAs.AddCert(ca)
	}
	return config, err
}

package cli

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/gateway"
)

// closingGrace is how long the store may take to close after limits.shutdown.
const closingGrace = 2 * time.Second

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve --config FILE",
		Short: "Run a gateway",
		Long: "Run a gateway. On SIGTERM or SIGINT it stops being ready, tells its agents, finishes what is\n" +
			"in flight, and exits within limits.shutdown.",
		Args: cobra.NoArgs,
	}
	config := addConfigFlag(cmd)
	var level slog.Level
	cmd.Flags().TextVar(&level, "log-level", slog.LevelInfo, "the least `level` to log: debug (with every refusal), info, warn or error")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := untilSignal(cmd.Context())
		defer stop()
		settings, err := loadSettings(*config, true)
		if err != nil {
			return err
		}
		listeners, err := gateway.Listen(context.WithoutCancel(ctx), settings.Listen)
		if err != nil {
			return err
		}
		defer listeners.Close()
		server, err := gateway.New(settings, newLog(cmd.ErrOrStderr(), level))
		if err != nil {
			return err
		}
		ended := make(chan error, 2)
		go func() { ended <- server.Run(ctx, listeners) }()
		context.AfterFunc(ctx, func() {
			time.Sleep(time.Duration(settings.Limits.Shutdown) + closingGrace)
			ended <- errors.New("the store did not close in time; what has a receipt is on disk")
		})
		return <-ended
	}
	return cmd
}

package cli

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/internal/demo"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "demo", Short: "Run a gateway and its agents in a temporary folder, and narrate what they do", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			return demo.Run(ctx, cmd.OutOrStdout(), newLog(cmd.ErrOrStderr(), slog.LevelError))
		},
	}
}

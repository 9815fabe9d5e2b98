package cli

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/internal/cli/demo"
)

func demoCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "demo", Short: "Run a gateway and its agents in a temporary folder, and narrate what they do", Args: cobra.NoArgs}
	serve := cmd.Flags().Bool("serve", false, "go on with traffic until Ctrl-C, and print a link to the console")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := untilHangUp(cmd.Context())
		defer stop()
		run := demo.Run
		if *serve {
			run = demo.Serve
		}
		return run(ctx, cmd.OutOrStdout(), newLog(cmd.ErrOrStderr(), slog.LevelError))
	}
	return cmd
}

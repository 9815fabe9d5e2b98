package cli

import "github.com/spf13/cobra"

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "check --config FILE", Short: "Check a gateway's settings", Args: cobra.NoArgs}
	config := addConfigFlag(cmd)
	noSecrets := cmd.Flags().Bool("no-secrets", false, "open no key or certificate")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := loadSettings(*config, !*noSecrets); err != nil {
			return err
		}
		return outputOf(cmd).line("%s: valid", *config)
	}
	return cmd
}

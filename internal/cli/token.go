package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/client"
)

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token --profile DIR",
		Short: "Print an access token",
		Long:  "Print an access token from wherever the profile gets them. It may work only together with\nthe profile's certificate.",
		Args:  cobra.NoArgs,
	}
	profile := addProfileFlag(cmd)
	scopes := cmd.Flags().StringSlice("scope", nil, "ask for this `scope` only, not for all that is granted; repeat for more")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		agent, err := openClient(*profile, client.Options{Scopes: *scopes})
		if err != nil {
			return err
		}
		defer agent.Close()
		token, err := agent.Token(cmd.Context())
		if err != nil {
			return err
		}
		if token.AccessToken == "" {
			return errors.New("give a profile's folder: a sidecar hands out no tokens")
		}
		return outputOf(cmd).line("%s", token.AccessToken)
	}
	return cmd
}

package cli

import (
	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/internal/setup"
)

func agentCommand() *cobra.Command {
	add := &cobra.Command{
		Use:   "add NAME=ID --config FILE",
		Short: "Register one more agent",
		Long: "Register one more agent, which may receive and discover. It gets a profile, unless --identity\n" +
			"says that it has a certificate from elsewhere. The file keeps its comments and layout.",
		Example: "  gateway agent add carol=9003 --config hub/gateway.yaml --callers alice,bob",
		Args:    cobra.ExactArgs(1),
	}
	var addition setup.Addition
	config := addConfigFlag(add)
	add.Flags().StringVar(&addition.Identity, "identity", "", "the `URI` or DNS name in the certificate that the agent already has")
	add.Flags().StringSliceVar(&addition.Callers, "callers", nil, "the `agents` that are granted sending to it, with commas")
	add.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if addition.Agent, err = setup.ParseAgent(args[0]); err != nil {
			return err
		}
		profile, err := setup.AddAgent(*config, addition)
		if err != nil {
			return err
		}
		known := "has the profile " + profile
		if profile == "" {
			known = "is known as " + addition.Identity
		}
		return outputOf(cmd).line("%s (%d) %s. Restart the gateway to admit it.", addition.Name, addition.ID, known)
	}
	return group("agent", "Change a gateway's agents", add)
}

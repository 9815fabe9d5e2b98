package cli

import (
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/gateway"
	"github.com/uaigateway/uai-gateway/internal/cli/setup"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init DIR --agent NAME[=ID]...",
		Short: "Write a new gateway's settings, CA, keys and profiles",
		Long: "Write a new gateway's settings, CA and keys into DIR, with a profile for the operator and for\n" +
			"each agent. The agents may receive, and send to each other. Nothing is overwritten.",
		Example: "  gateway init hub --agent alice --agent bob=9002 --ontology ontology.yaml",
		Args:    cobra.ExactArgs(1),
	}
	var plan setup.Plan
	flags, listen := cmd.Flags(), gateway.DefaultSettings().Listen
	agents := flags.StringSlice("agent", nil, "an agent, as `NAME[=ID]`; without an ID it gets a free one; repeat for more")
	flags.StringArrayVar(&plan.Ontologies, "ontology", nil, "an ontology `file` to copy into DIR; repeat for more")
	flags.StringSliceVar(&plan.Hosts, "host", nil, "a DNS `name` or IP address under which others reach the gateway; repeat for more")
	flags.StringVar(&plan.Listen.GRPC, "grpc", listen.GRPC, "the `address` for agents")
	flags.StringVar(&plan.Listen.HTTPS, "https", listen.HTTPS, "the `address` for tokens and A2A")
	flags.StringVar(&plan.Listen.Admin, "admin", listen.Admin, "the `address` for health checks")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		plan.Dir = args[0]
		for _, text := range *agents {
			agent, err := setup.ParseAgent(text)
			if err != nil {
				return err
			}
			plan.Agents = append(plan.Agents, agent)
		}
		if err := setup.Init(plan); err != nil {
			return err
		}
		ids, err := setup.IDs(filepath.Join(plan.Dir, setup.SettingsFile))
		if err != nil {
			return err
		}
		out := outputOf(cmd)
		for _, agent := range plan.Agents {
			if err := out.line("%s (%d) has the profile %s", agent.Name, ids[agent.Name], setup.ProfileDir(plan.Dir, agent.Name)); err != nil {
				return err
			}
		}
		return out.line("The operator has the profile %s. Start with: gateway serve --config %s",
			filepath.Join(plan.Dir, setup.Operator), filepath.Join(plan.Dir, setup.SettingsFile))
	}
	return cmd
}

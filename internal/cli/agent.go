package cli

import (
	"bufio"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/cli/setup"
)

func agentCommand() *cobra.Command {
	add := &cobra.Command{
		Use:   "add NAME[=ID] --config FILE",
		Short: "Register one more agent",
		Long: "Register one more agent, which may receive and discover. It gets a profile, unless --identity\n" +
			"says that it has a certificate from elsewhere. Without an ID it gets a free one. The file keeps\n" +
			"its comments and layout.",
		Example: "  gateway agent add carol --config hub/gateway.yaml --callers alice,bob",
		Args:    cobra.ExactArgs(1),
	}
	var addition setup.Addition
	config := addConfigFlag(add)
	add.Flags().StringVar(&addition.Identity, "identity", "", "the `URI` or DNS name in the certificate that the agent already has")
	add.Flags().StringSliceVar(&addition.Callers, "callers", nil, "the `agents` that are granted sending to it, with commas")
	add.Flags().StringVar(&addition.Issuer, "issuer", "", "the `URL` of the outside issuer of its tokens, as under auth.issuers")
	add.Flags().StringVar(&addition.ClientID, "client-id", "", "its `ID` at the issuer, if that is not its name")
	add.Flags().StringVar(&addition.Upstream, "upstream", "", "the card `URL` of an existing A2A server to serve as this agent")
	for _, flag := range []string{"identity", "issuer", "client-id"} {
		add.MarkFlagsMutuallyExclusive("upstream", flag)
	}
	add.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if addition.Agent, err = setup.ParseAgent(args[0]); err != nil {
			return err
		}
		profile, err := setup.AddAgent(*config, addition)
		if err != nil {
			return err
		}
		ids, err := setup.IDs(*config)
		if err != nil {
			return err
		}
		known := "has the profile " + profile
		switch {
		case addition.Upstream != "":
			known = "stands for the A2A server at " + addition.Upstream
		case profile == "":
			known = "is known as " + addition.Identity
		case addition.Issuer != "":
			known += ". If its issuer wants a client secret or scopes, add them under token in its profile.yaml"
		}
		return outputOf(cmd).line("%s (%d) %s.", addition.Name, ids[addition.Name], known)
	}
	return group("agent", "Change a gateway's agents", add, purgeCommand())
}

type purgeJSON struct {
	client.SuspendedAgent
	Purged bool `json:"purged"`
}

func purgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "purge NAME|ID... --profile DIR",
		Short: "End the mail and tasks of a suspended agent, and free its ID",
		Long: "End the mail and tasks of an agent that the settings no longer have, and free its ID for another.\n" +
			"It cannot be undone. It first says what it will destroy, and on a terminal it asks.",
		Example: "  gateway agent purge bob --profile hub/operator --dry-run",
		Args:    cobra.MinimumNArgs(1),
	}
	dryRun := cmd.Flags().Bool("dry-run", false, "only say what it would destroy")
	yes := cmd.Flags().Bool("yes", false, "do not ask")
	addJSONFlag(cmd)
	return runWithClient(cmd, func(operator *client.Client, args []string) error {
		out := outputOf(cmd)
		for _, name := range args {
			agent, err := operator.PreviewPurge(cmd.Context(), name)
			if err == nil {
				err = announcePurge(cmd, agent)
			}
			if err == nil && !*dryRun && !*yes {
				err = confirmPurge(cmd, agent)
			}
			outcome := "is not purged, since this is a dry run"
			if err == nil && !*dryRun {
				outcome = "is purged"
				agent, err = operator.PurgeAgent(cmd.Context(), name)
			}
			if err == nil {
				err = out.result(purgeJSON{agent, !*dryRun}, "%s (%d) %s.", agent.Name, agent.ID, outcome)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// announcePurge says what a purge would destroy. With --json it writes to standard error, which leaves standard output to the JSON.
func announcePurge(cmd *cobra.Command, a client.SuspendedAgent) error {
	out := outputOf(cmd)
	if out.json {
		out.w = cmd.ErrOrStderr()
	}
	lines := []string{fmt.Sprintf("Purging %s (%d) cannot be undone:", a.Name, a.ID)}
	for _, row := range []struct {
		what  string
		count int
		fate  string
	}{
		{"messages to it", a.MailTo, "become dead letters that cannot be replayed"},
		{"messages from it", a.MailFrom, "become dead letters that cannot be replayed"},
		{"dead letters", a.DeadLetters, "can no longer be replayed"},
		{"open tasks", a.OpenTasks, "fail"},
		{"finished tasks", a.FinishedTasks, "can be read only by their other party"},
		{"contexts", a.Contexts, "lose the notes of their deleted tasks"},
	} {
		if row.count > 0 {
			lines = append(lines, fmt.Sprintf("  %s: %d, which %s", row.what, row.count, row.fate))
		}
	}
	return out.lines(append(lines, "  its card, its declaration and its webhooks are deleted")...)
}

// confirmPurge asks whether to purge, and fails unless the answer is yes. It asks only if standard input is a terminal.
func confirmPurge(cmd *cobra.Command, a client.SuspendedAgent) error {
	if !isTerminal(cmd.InOrStdin()) {
		return nil
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Purge %s? [y/N] ", printable(a.Name))
	answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // no answer is a no
	answer = strings.ToLower(strings.TrimSpace(answer))
	if answer != "y" && answer != "yes" {
		return invalid{fmt.Errorf("%s is not purged", a.Name)}
	}
	return nil
}

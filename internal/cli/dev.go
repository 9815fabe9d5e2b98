package cli

import (
	"errors"
	"sync"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/internal/cli/dev"
)

func devCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dev [NAME=]URL...",
		Short: "Put running A2A servers behind a gateway, and call them over plain HTTP on loopback",
		Long: "Run a gateway with each A2A server as an agent, and a sidecar in front of it for one caller. It prints how\n" +
			"to call each agent, and logs each call and refusal. A server that is not up yet is waited for. Without\n" +
			"NAME=, an agent is named after its card.",
		Example: "  gateway dev localhost:9999\n" +
			"  gateway dev airline=9999 hotel=9998 --ontology travel.yaml --dir hub",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New(`give the URL of an A2A server, as in "gateway dev localhost:9999"`)
			}
			return nil
		},
	}
	var o dev.Options
	flags := cmd.Flags()
	flags.StringVar(&o.HTTP, "http", "127.0.0.1:8080", "the loopback `address` at which the agents are called; port 0 takes any that is free")
	flags.StringVar(&o.Dir, "dir", "", "keep the gateway's files and tasks in this `folder`, which \"gateway serve\" can run")
	flags.StringArrayVar(&o.Ontologies, "ontology", nil, "an ontology `file`, whose edits take effect at once; repeat for more")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ctx, stop := untilHangUp(cmd.Context())
		defer stop()
		if o.Targets, err = dev.ParseTargets(args); err != nil {
			return invalid{err}
		}
		var printing sync.Mutex
		o.Print = func(lines ...string) {
			printing.Lock()
			defer printing.Unlock()
			_ = outputOf(cmd).lines(lines...) // the agents are served even if nobody reads this
		}
		o.Log = func(line string) { _ = output{w: cmd.ErrOrStderr()}.line("%s", line) } // its queue counts what is lost
		err = dev.Run(ctx, o)
		if _, unusable := errors.AsType[dev.NotUsable](err); unusable {
			return invalid{err}
		}
		return err
	}
	return cmd
}

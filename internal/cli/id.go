package cli

import (
	"fmt"
	"math/big"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/uai"
)

func idCommand() *cobra.Command {
	return group("id", "Find free IDs, and convert between decimal and Radix 63404",
		freeIDsCommand(),
		converter("encode N", "Write a decimal number in Radix 63404", func(text string) (string, error) {
			n, ok := new(big.Int).SetString(text, 10)
			if !ok {
				return "", fmt.Errorf("%.40q is not a whole number in decimal", text)
			}
			return uai.EncodeNumber(n)
		}),
		converter("decode TEXT", "Write a Radix 63404 number in decimal", func(text string) (string, error) {
			n, err := uai.DecodeNumber(text)
			return n.String(), err
		}),
	)
}

// firstFreeID is where the search for free IDs begins, well above the built-in acts and operators.
const firstFreeID uai.ID = 1000

func freeIDsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "free [COUNT]",
		Short: "Print IDs that nothing uses",
		Long: "Print COUNT IDs, or one, that are not built in and that the ontologies do not have in any kind. With\n" +
			"--config, no agent, group or peer has them either.",
		Example: "  gateway id free 3 --ontology ontology.yaml",
		Args:    cobra.MaximumNArgs(1),
	}
	var against registryFlags
	cmd.Flags().StringArrayVar(&against.ontologies, "ontology", nil, "an ontology `file`; repeat for more")
	cmd.Flags().StringVar(&against.config, "config", "", "use the ontologies, agents, groups and peers in this settings `file`")
	cmd.MarkFlagsMutuallyExclusive("ontology", "config")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		count := 1
		if len(args) > 0 {
			count, err = strconv.Atoi(args[0])
			if err != nil || count < 1 {
				return fmt.Errorf("write COUNT as a whole number above 0, and not %.80q; a file goes after --ontology or --config", args[0])
			}
		}
		registry, _, err := against.load()
		if err != nil {
			return err
		}
		next := firstFreeID
		for range count {
			id, found := registry.FreeID(next)
			if !found {
				return invalid{fmt.Errorf("narrow a range in the ontologies: they leave no ID free from %d on", next)}
			}
			if err := outputOf(cmd).line("%d", id); err != nil {
				return err
			}
			next = id + 1
		}
		return nil
	}
	return cmd
}

func converter(use, short string, convert func(string) (string, error)) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short,
		DisableFlagParsing: true, // a hyphen is a digit
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 2 && args[0] == "--":
				args = args[1:]
			case len(args) != 1:
				return cobra.ExactArgs(1)(cmd, args)
			case args[0] == "--help":
				return cmd.Help()
			}
			converted, err := convert(args[0])
			if err != nil {
				return invalid{err}
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), converted) // digits are no control characters
			return err
		},
	}
}

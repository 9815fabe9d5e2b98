package cli

import (
	"fmt"
	"math/big"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/uai"
)

func idCommand() *cobra.Command {
	return group("id", "Convert between decimal and Radix 63404",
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

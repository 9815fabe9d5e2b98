package cli

import (
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// flagsInUse matches what a usage line says of flags, as "[--to NAME]" or "--profile DIR".
var flagsInUse = regexp.MustCompile(`--[a-z-]+( [A-Z][A-Z_=]*)?`)

// teachCompletion has shells complete each flag and argument as what its help calls it,
// so that a new command needs nothing more. What is no path completes to nothing.
func teachCompletion(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if kind, _ := pflag.UnquoteUsage(flag); kind != "" { // which it is for a switch
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, completionOf(kind)) // it fails if the flag has its own
		}
	})
	if !cmd.HasSubCommands() && cmd.ValidArgsFunction == nil {
		switch arguments := flagsInUse.ReplaceAllString(cmd.Use, ""); {
		case strings.Contains(arguments, "FILE") || strings.Contains(arguments, "BACKUP"):
			cmd.ValidArgsFunction = completionOf("file")
		case strings.Contains(arguments, "DIR"):
			cmd.ValidArgsFunction = completionOf("folder")
		default:
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
	}
	for _, sub := range cmd.Commands() {
		teachCompletion(sub)
	}
}

func completionOf(kind string) cobra.CompletionFunc {
	switch kind {
	case "folder":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case "file", "path":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	case "state":
		return cobra.FixedCompletions(stateNames(), cobra.ShellCompDirectiveNoFileComp)
	case "level":
		return cobra.FixedCompletions([]string{"debug", "info", "warn", "error"}, cobra.ShellCompDirectiveNoFileComp)
	}
	return cobra.NoFileCompletions
}

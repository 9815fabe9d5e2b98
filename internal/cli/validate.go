package cli

import (
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/uai"
)

func validateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check messages, offline",
		Long: "Check the message in each file; - is standard input. Only the built-in IDs are known, unless\n" +
			"--ontology or --config gives more.",
		Args: cobra.MinimumNArgs(1),
	}
	ontologies := cmd.Flags().StringArray("ontology", nil, "an ontology `file`; repeat for more")
	config := cmd.Flags().String("config", "", "use the ontologies, agents and limits in this settings `file`")
	addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, files []string) error {
		if *config != "" && len(*ontologies) > 0 {
			return errors.New("give --ontology or --config, not both")
		}
		if *config != "" {
			settings, err := loadSettings(*config, false)
			if err != nil {
				return err
			}
			return validate(cmd, settings.Registry(), settings.Limits.Message(), files)
		}
		registry, err := loadRegistry(*ontologies)
		if err != nil {
			return err
		}
		return validate(cmd, registry, uai.DefaultLimits(), files)
	}
	return cmd
}

func loadRegistry(files []string) (*uai.Registry, error) {
	ontologies := make([]*uai.Ontology, len(files))
	for i, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		if ontologies[i], err = uai.ParseOntology(file, data); err != nil {
			return nil, invalid{err}
		}
	}
	registry, err := uai.NewRegistry(ontologies...)
	if err != nil {
		return nil, invalid{err}
	}
	return registry, nil
}

type validJSON struct {
	File  string `json:"file"`
	Valid bool   `json:"valid"`
}

func validate(cmd *cobra.Command, registry *uai.Registry, limits uai.Limits, files []string) error {
	out, status := outputOf(cmd), exit(exitSuccess)
	for _, file := range files {
		message, refusal, err := readMessage(cmd, file, limits.Size)
		if err != nil {
			complain(cmd, err)
			status = exitOther
			continue
		}
		if refusal == nil {
			_, refusal = registry.Validate(message, limits)
		}
		if refusal == nil {
			err = out.result(validJSON{file, true}, "%s: valid", file)
		} else {
			status, err = max(status, exitRefused), out.refusal(file, refusal)
		}
		if err != nil {
			return err
		}
	}
	return status
}

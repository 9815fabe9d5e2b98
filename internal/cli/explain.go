package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/internal/encoding/readable"
	"github.com/uaigateway/uai-gateway/uai"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain FILE",
		Short: "Show a message as readable text",
		Long: "Show a message with labels beside its numbers; - is standard input. It needs to be well formed,\n" +
			"but not valid. The exit status is 1 if it fails against an ontology, settings or key that is given.",
		Example: "  gateway explain --ontology ontology.yaml request.json",
		Args:    cobra.ExactArgs(1),
	}
	e := explanation{out: cmd.OutOrStdout(), against: addRegistryFlags(cmd)}
	cmd.Flags().BoolVar(&e.asYAML, "yaml", false, `write the YAML that "gateway compose" reads`)
	cmd.Flags().BoolVar(&e.asJSON, "readable", false, "write the readable form as JSON, as a bridged server gets it")
	cmd.MarkFlagsMutuallyExclusive("yaml", "readable")
	saved := cmd.Flags().Bool("deliveries", false, `show the message of each delivery that "gateway listen --json" printed`)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if e.registry, e.limits, err = e.against.load(); err != nil {
			return err
		}
		e.vocabulary = readable.NewVocabulary(e.registry)
		if *saved {
			return eachSaved(cmd, args[0], e.delivery)
		}
		message, refusal, err := readMessage(cmd, args[0], e.limits.Size)
		if err == nil && refusal == nil {
			err = e.show(message)
			if err == nil {
				refusal = e.judge(message)
			}
		}
		switch {
		case refusal == nil && !errors.As(err, &refusal):
			return err
		case bytes.HasPrefix(message, []byte(`{"id":`)):
			return invalid{fmt.Errorf("%s holds saved deliveries: give --deliveries", args[0])}
		}
		return fmt.Errorf("%s: %w", placeOf(args[0], message, refusal), refusal)
	}
	return cmd
}

type explanation struct {
	out        io.Writer
	against    *registryFlags
	asYAML     bool
	asJSON     bool
	registry   *uai.Registry
	limits     uai.Limits
	vocabulary *readable.Vocabulary
}

func (e *explanation) show(message []byte) error {
	if tooLarge := e.limits.CheckSize(len(message)); tooLarge != nil {
		return tooLarge
	}
	if e.asJSON {
		form, err := e.vocabulary.JSON(message)
		if err != nil {
			return err
		}
		return output{w: e.out, json: true}.result(jsontext.Value(form), "")
	}
	text, err := e.vocabulary.Explain(message, time.Now())
	if e.asYAML {
		text, err = e.vocabulary.YAML(message)
	}
	if err == nil {
		_, err = io.WriteString(e.out, text) // the text holds nothing that could drive a terminal
	}
	return err
}

// judge validates a well-formed message against the ontologies and keys that the flags name, if any.
func (e *explanation) judge(message []byte) (fault *uai.Error) {
	if e.against.config != "" || len(e.against.ontologies) > 0 {
		_, fault = e.registry.Validate(message, e.limits)
	} else if keys, known := e.registry.Keys(0); known { // --key gives the same for every sender
		fault, _ = errors.AsType[*uai.Error](uai.Verify(message, keys...))
	}
	return fault
}

func (e *explanation) delivery(count int, d *savedDelivery, fault error) error {
	if fault != nil {
		return invalid{fmt.Errorf("delivery %d: %w", count, fault)}
	}
	if _, err := fmt.Fprintf(e.out, "--- # delivery %d, %q, not verified here\n", count, d.ID); err != nil {
		return err
	}
	return e.show(d.Message)
}

// yamlFactor is how many times as large as the largest message its YAML may be.
const yamlFactor = 8

func composeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compose FILE",
		Short: "Write a message from readable YAML",
		Long: "Write the message that a YAML or JSON file describes with labels, and validate it; - is standard input.\n" +
			`"gateway explain --yaml" shows any message in that form. A small one:` + `

  sender: alice
  receiver: bob
  act: request
  claims:
    - {subject: flight-42, relation: wants-seats, object: {integer: 2}, context: trip}
  constraints:
    - before: [now, {timestamp: now+10m}]`,
		Example: "  gateway compose --ontology ontology.yaml request.yaml > request.json",
		Args:    cobra.ExactArgs(1),
	}
	against := addRegistryFlags(cmd)
	keyFile := cmd.Flags().String("sign", "", "sign it with the Ed25519 private key in this `file`")
	unchecked := cmd.Flags().Bool("unchecked", false, "write it even if it is not valid")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		registry, limits, err := against.load()
		if err != nil {
			return err
		}
		source, err := readFile(cmd, args[0], yamlFactor*limits.Size+1)
		if err != nil {
			return err
		}
		if len(source) > yamlFactor*limits.Size {
			return invalid{fmt.Errorf("keep %s within %d bytes", args[0], yamlFactor*limits.Size)}
		}
		draft, err := readable.NewVocabulary(registry).Compose(args[0], source, time.Now())
		if err != nil {
			return invalid{err}
		}
		if *keyFile != "" {
			if err := sign(draft, *keyFile); err != nil {
				return err
			}
		}
		if _, fault := registry.Validate(draft.Message, limits); fault != nil && !*unchecked {
			return draft.Blame(fault)
		}
		return outputOf(cmd).line("%s", draft.Message)
	}
	return cmd
}

func sign(draft *readable.Draft, keyFile string) error {
	key, err := certs.LoadSigningKey(keyFile)
	if err != nil {
		return err
	}
	signed, err := uai.Sign(draft.Message, key)
	if fault, ok := errors.AsType[*uai.Error](err); ok {
		return draft.Blame(fault)
	}
	draft.Message = signed
	return err
}

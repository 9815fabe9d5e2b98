package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func callCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "call --profile DIR --to NAME [--fields JSON] TEXT",
		Short: "Open a task and follow it",
		Long: "Send an agent a text, and follow the task until it ends or asks for more; - is standard input. The\n" +
			"result goes to standard output as it comes, and the progress to standard error. The exit status is 1\n" +
			"if the task fails, is rejected or is canceled. An interrupt leaves the task running.",
		Example: "  gateway call --profile hub/agents/alice --to bob 'Hello'",
	}
	var c calling
	profile, flags := addProfileFlag(cmd), cmd.Flags()
	flags.StringVar(&c.to, "to", "", "the agent's `name`, or its ID")
	flags.StringVar(&c.ref.Skill, "skill", "", "the `ID` of the skill to ask for")
	flags.StringVar(&c.ref.Context, "context", "", "open the task in the context with this `ID`")
	flags.StringVar(&c.ref.ID, "task", "", "answer in the task with this `ID`; without TEXT, only follow it")
	flags.StringVar(&c.fields, "fields", "", "typed fields by their labels, as a `JSON` object; TEXT is then optional")
	flags.BoolVar(&c.cancel, "cancel", false, "cancel the task that --task names")
	cmd.MarkFlagsOneRequired("to", "task")
	cmd.MarkFlagsMutuallyExclusive("task", "skill")
	cmd.MarkFlagsMutuallyExclusive("task", "context")
	cmd.MarkFlagsMutuallyExclusive("cancel", "fields")
	addJSONFlag(cmd)
	cmd.Args = func(_ *cobra.Command, args []string) error {
		switch {
		case c.cancel && (c.ref.ID == "" || len(args) > 0):
			return errors.New("give --cancel with --task, and no text")
		case len(args) > 1 || len(args) == 0 && c.ref.ID == "" && c.fields == "":
			return errors.New("give the text as one argument, in quotes")
		case c.fields != "" && !provenance.IsMetadata(jsontext.Value(c.fields)):
			return errors.New(`give --fields a JSON object with no key twice, such as '{"seats": 2}'`)
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if c.parts, err = textParts(cmd, args); err != nil {
			return err
		}
		c.out, c.progress = outputOf(cmd), output{w: cmd.ErrOrStderr()}
		return actAsAgent(cmd, *profile, slog.New(slog.DiscardHandler), c.run)
	}
	return cmd
}

func textParts(cmd *cobra.Command, args []string) ([]provenance.Part, error) {
	if len(args) == 0 {
		return nil, nil
	}
	text, err := args[0], error(nil)
	if text == "-" {
		text, err = readText(cmd, text, 1<<30)
	}
	return []provenance.Part{provenance.TextPart(text)}, err
}

type calling struct {
	to     string
	ref    provenance.TaskRef
	cancel bool
	parts  []provenance.Part
	fields string // a JSON object, or empty

	agent         *client.Client
	out, progress output
	transcript    *transcript // once there is a task
}

func (c *calling) run(ctx context.Context, agent *client.Client) error {
	c.agent = agent
	reaching, cancel := context.WithTimeout(ctx, timeout+time.Second)
	defer cancel()
	if _, err := c.agent.Token(reaching); err != nil {
		return err
	}
	task, err := c.begin(ctx)
	if err != nil {
		return err
	}
	c.transcript = newTranscript(task.ID, newScreen(c.out.w, c.progress.w), isTerminal(c.out.w))
	defer c.transcript.close()
	if err := c.reportLog(task); err != nil {
		return err
	}
	for event, err := range task.Follow(ctx) {
		if err == nil {
			err = c.report(task, event)
		}
		if err != nil {
			return fmt.Errorf("task %s goes on; follow it with --task: %w", task.ID, err)
		}
	}
	return c.conclude(ctx, task)
}

func (c *calling) begin(ctx context.Context) (*client.Task, error) {
	if c.ref.ID == "" {
		return c.open(ctx)
	}
	task, err := c.agent.Task(ctx, c.ref.ID)
	switch {
	case err != nil:
	case c.cancel:
		err = task.Cancel(ctx)
	case c.fields != "":
		err = task.ContinueWithFields(ctx, jsontext.Value(c.fields), c.parts...)
	case c.parts != nil:
		err = task.Continue(ctx, c.parts...)
	}
	return task, err
}

func (c *calling) open(ctx context.Context) (*client.Task, error) {
	to, err := c.receiver(ctx)
	if err != nil {
		return nil, err
	}
	m := capability.StandFor(c.agent.NewMessage(to.ID, uai.ActRequest), c.ref.Skill, c.parts)
	if c.fields != "" {
		if m, err = c.agent.WithFields(ctx, m, jsontext.Value(c.fields)); err != nil {
			return nil, err
		}
	}
	task, err := c.agent.OpenTaskWith(ctx, m, provenance.Envelope{Task: &c.ref, Parts: c.parts})
	if err == nil && to.Offline {
		_ = c.progress.line("%s is offline; the task will wait for it", c.to) // it is only a hint
	}
	return task, err
}

// reportLog prints the events so far if the call only follows the task. Otherwise it keeps their artifacts for the end.
func (c *calling) reportLog(task *client.Task) (err error) {
	if c.cancel || c.parts != nil || c.fields != "" {
		c.transcript.recall(task.Artifacts())
		return nil
	}
	for _, event := range task.Log {
		err = cmp.Or(err, c.report(task, event))
	}
	return err
}

// receiver returns the address of the agent that the user named. A number is taken for an ID, unless an agent has it as its name.
func (c *calling) receiver(ctx context.Context) (client.Address, error) {
	found, err := c.agent.Resolve(ctx, c.to)
	if !errors.Is(err, uai.UnknownReceiver) && !errors.Is(err, uai.NotAuthorized) {
		return found, err
	}
	// The refusal of the message itself says more, as when the ID is a peer's that is out of reach.
	if id, notID := uai.DecimalID(c.to); notID == nil {
		return client.Address{ID: id}, nil
	}
	// The gateway does not tell a misspelt name from one that the caller may not send to.
	return found, fmt.Errorf("there is no agent %q that this one may send to: %w", c.to, err)
}

type eventJSON struct {
	Number uint64 `json:"number"`
	State  string `json:"state"`
}

func (c *calling) report(task *client.Task, e *client.Event) error {
	if c.out.json {
		saved := save(&e.Envelope, e.Message, 0)
		saved.Event = &eventJSON{e.Number, e.State.String()}
		return c.out.result(saved, "")
	}
	var parts []provenance.Part
	if e.Message.Sender == task.Agent {
		parts = e.Envelope.Parts
	}
	return c.transcript.event(e.State, parts, e.Number >= task.Events)
}

// finalMessage returns what the task's last event says beside artifacts, unless that event is the caller's own.
func (c *calling) finalMessage(ctx context.Context, task *client.Task) ([]provenance.Part, error) {
	last := task.Last()
	if last.Message.Sender == task.Owner {
		return nil, nil
	}
	said, _ := provenance.Split(last.Envelope.Parts)
	if reported, ok := errors.AsType[*uai.Error](last.Err()); ok {
		return append(said, provenance.TextPart(reported.Revision)), nil
	}
	if !capability.SaysMore(last.Message) {
		return said, nil
	}
	var fields jsontext.Value
	if err := c.agent.Fields(ctx, &last.Delivery, &fields); err != nil {
		return nil, fmt.Errorf("the last message of task %s cannot be read; try again with --task: %w", task.ID, err)
	}
	if fields != nil {
		return append(said, provenance.JSONPart(fields)), nil
	}
	return append(said, provenance.JSONPart(last.Envelope.Message)), nil
}

func (c *calling) conclude(ctx context.Context, task *client.Task) error {
	if !c.out.json {
		final, err := c.finalMessage(ctx, task)
		if err == nil {
			err = c.transcript.conclude(task.State, final)
		}
		if err != nil {
			return err
		}
	}
	switch {
	case task.State.Interrupted():
		return c.progress.line("answer with: gateway call --profile DIR --task %s TEXT", task.ID)
	case task.State == provenance.Completed || c.cancel:
		return nil
	}
	return exit(exitRefused)
}

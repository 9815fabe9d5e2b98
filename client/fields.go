package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/capability"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file writes and reads messages by their labels. The gateway translates, so the client needs no ontology,
// and each of these functions makes one call that stores nothing.

// Compose returns the valid message that a readable form describes, with whatever that leaves out taken from base.
// receiverName is what the form may call the receiver of base, if this agent may not send to it, or empty.
func (c *Client) Compose(ctx context.Context, form []byte, base *uai.Message, receiverName string) (*uai.Message, error) {
	encoded, err := base.Encode()
	if err != nil {
		return nil, err
	}
	response, err := call(ctx, c, services.Compose, &pb.ComposeRequest{Readable: form, Base: encoded, ReceiverName: receiverName})
	if err != nil {
		return nil, err
	}
	return uai.Parse(response.GetMessage())
}

// Explain returns a delivery's message in the readable form, as JSON.
func (c *Client) Explain(ctx context.Context, d *Delivery) ([]byte, error) {
	response, err := call(ctx, c, services.Explain, &pb.ExplainRequest{Message: d.Envelope.Message, SenderName: d.Origin.SenderName})
	return response.GetReadable(), err
}

// Ontology returns the labels and types of the gateway's ontologies, as JSON.
func (c *Client) Ontology(ctx context.Context) ([]byte, error) {
	response, err := call(ctx, c, services.GetOntology, new(pb.GetOntologyRequest))
	return response.GetJson(), err
}

// WithFields returns a copy of m that has fields too. They are given as a struct with json tags, or as a map, by their
// labels. An ID is a string with its label, and nil leaves a field out. A value that its type does not allow is a [uai.BadValue].
func (c *Client) WithFields(ctx context.Context, m *uai.Message, fields any) (*uai.Message, error) {
	form, err := json.Marshal(map[string]any{"fields": fields}, json.Deterministic(true), json.FormatNilSliceAsNull(true))
	if err != nil {
		return nil, fmt.Errorf("writing the fields: %w", err)
	}
	composed, err := c.Compose(ctx, form, m, "")
	if err == nil {
		composed.Gloss = m.Gloss
	}
	return composed, err
}

// Fields reads a delivery's fields into a pointer to a struct or a map. A struct's fields are matched to labels by their json tags, or
// else by their names, whatever the case. A number is never rounded into an integer. Where any type will do, it becomes an
// int64 if it is one, and else a float64, and it is an error if that would not give the number back.
func (c *Client) Fields(ctx context.Context, d *Delivery, into any) error {
	form, err := c.Explain(ctx, d)
	if err != nil {
		return err
	}
	holder := struct {
		Fields any `json:"fields"`
	}{into}
	if err := json.Unmarshal(form, &holder, json.MatchCaseInsensitiveNames(true), exactNumbers); err != nil {
		return fmt.Errorf("reading the fields: %w", err)
	}
	return nil
}

var exactNumbers = json.WithUnmarshalers(json.UnmarshalFromFunc(func(d *jsontext.Decoder, into *any) error {
	if d.PeekKind() != '0' {
		return errors.ErrUnsupported // which leaves the value to the usual rules
	}
	token, err := d.ReadToken()
	if err != nil {
		return err
	}
	number := token.String()
	if whole, err := strconv.ParseInt(number, 10, 64); err == nil {
		*into = whole
		return nil
	}
	nearest, err := strconv.ParseFloat(number, 64)
	if err != nil || significantDigits(number) != significantDigits(strconv.FormatFloat(nearest, 'e', -1, 64)) {
		return fmt.Errorf("a float64 would round %.40s: read it into a big.Int or a jsontext.Value", number)
	}
	*into = nearest
	return nil
}))

func significantDigits(number string) string {
	digits, _, _ := strings.Cut(strings.ToLower(number), "e")
	return strings.Trim(strings.Replace(digits, ".", "", 1), "-0")
}

// OpenTaskWithFields is [Client.OpenTask] with fields, which are given as to [Client.WithFields].
func (c *Client) OpenTaskWithFields(ctx context.Context, agent uai.ID, skill string, fields any, parts ...provenance.Part) (*Task, error) {
	m, err := c.WithFields(ctx, capability.StandFor(c.NewMessage(agent, uai.ActRequest), skill, parts), fields)
	if err != nil {
		return nil, err
	}
	return c.OpenTaskWith(ctx, m, provenance.Envelope{Task: &provenance.TaskRef{Skill: skill}, Parts: parts})
}

// ContinueWithFields is [Task.Continue] with fields.
func (t *Task) ContinueWithFields(ctx context.Context, fields any, parts ...provenance.Part) error {
	m, err := t.client.WithFields(ctx, t.standIn(uai.ActRequest, parts), fields)
	if err != nil {
		return err
	}
	return t.Send(ctx, m, provenance.Envelope{Parts: parts})
}

// Result reads the fields of the message that has completed the task, as [Client.Fields] does. It fails unless the task's log ends with that.
func (t *Task) Result(ctx context.Context, into any) error {
	if len(t.Log) == 0 || t.Last().State != provenance.Completed {
		return fmt.Errorf("task %s has no result yet, or will have none: it is %s", t.ID, t.State)
	}
	return t.client.Fields(ctx, &t.Last().Delivery, into)
}

// Fields reads the fields of the turn's message, as [Client.Fields] does.
func (t *Turn) Fields(ctx context.Context, into any) error {
	return t.client.Fields(asAgent(ctx), t.Delivery, into)
}

// CompleteWithFields is [Turn.Complete] with the fields that the task's skill gives.
func (t *Turn) CompleteWithFields(ctx context.Context, fields any, parts ...provenance.Part) error {
	m, err := t.client.WithFields(asAgent(ctx), capability.StandFor(t.Message.Reply(t.client.ID(), uai.ActReport), "", parts), fields)
	if err != nil {
		return err
	}
	return t.Answer(ctx, m, provenance.Envelope{Parts: parts})
}

package client

import (
	"context"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// A SuspendedAgent is one that a gateway's store knows and its settings lack, with what is
// stored for it or from it.
type SuspendedAgent struct {
	Name   string `json:"name"` // that it last had
	ID     uai.ID `json:"id"`
	Advice string `json:"-"` // why it is suspended, and what to do

	MailTo        int `json:"mail_to"`
	MailFrom      int `json:"mail_from"`
	DeadLetters   int `json:"dead_letters"` // that can still be replayed
	OpenTasks     int `json:"open_tasks"`
	FinishedTasks int `json:"finished_tasks"`
	Contexts      int `json:"contexts,omitempty"` // whose latest task was deleted to make room, and has left a note for the next
}

// SuspendedAgents returns the first 1,024 suspended agents that have data, by ID, and how many
// there are in all. It needs the scope uai:admin.
func (c *Client) SuspendedAgents(ctx context.Context) (agents []SuspendedAgent, total int, err error) {
	response, err := call(ctx, c, services.ListSuspended, new(pb.ListSuspendedRequest))
	for _, a := range response.GetAgents() {
		agents = append(agents, toSuspended(a))
	}
	return agents, int(response.GetTotal()), err
}

// PreviewPurge returns what [Client.PurgeAgent] would end, and changes nothing.
func (c *Client) PreviewPurge(ctx context.Context, agent string) (SuspendedAgent, error) {
	response, err := call(ctx, c, services.PurgeAgent, &pb.PurgeAgentRequest{Agent: agent, DryRun: true})
	return toSuspended(response.GetAgent()), err
}

// PurgeAgent ends the mail and tasks of a suspended agent for good, and frees its ID. It takes the
// agent's last name or its decimal ID, and returns what it had. It needs the scope uai:admin.
func (c *Client) PurgeAgent(ctx context.Context, agent string) (SuspendedAgent, error) {
	response, err := call(ctx, c, services.PurgeAgent, &pb.PurgeAgentRequest{Agent: agent})
	return toSuspended(response.GetAgent()), err
}

func toSuspended(a *pb.SuspendedAgent) SuspendedAgent {
	return SuspendedAgent{
		Name: a.GetName(), ID: uai.ID(a.GetId()), Advice: a.GetAdvice(), MailTo: int(a.GetMailTo()), MailFrom: int(a.GetMailFrom()),
		DeadLetters: int(a.GetDeadLetters()), OpenTasks: int(a.GetOpenTasks()), FinishedTasks: int(a.GetFinishedTasks()),
		Contexts: int(a.GetContexts()),
	}
}

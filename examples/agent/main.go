// Command agent is a whole agent, to start your own from. It acknowledges each request
// to whoever sent it, and serves tasks for the skill "greet". Its one argument is a
// profile's folder.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: agent PROFILE")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(profile string) error {
	agent, err := client.Open(profile)
	if err != nil {
		return err
	}
	defer agent.Close()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	return agent.ServeWith(ctx, client.ServeOptions{
		Card:      &capability.Card{Description: "Says hello.", Skills: []capability.Skill{{ID: "greet", Description: "Greets by name."}}},
		Skills:    map[string]client.TaskHandler{"greet": greet},
		Connected: func(client.Welcome) { log.Print("connected, and serving") },
	}, func(ctx context.Context, d *client.Delivery) error { // for mail outside a task
		if d.Message.Act != uai.ActRequest {
			return nil
		}
		_, err := agent.Answer(ctx, d, d.Message.Reply(agent.ID(), uai.ActAcknowledge, d.Message.Claims...))
		return err // nil acknowledges the delivery; an error has it tried again
	})
}

func greet(ctx context.Context, turn *client.Turn) error {
	greeting := provenance.TextPart("Hello, " + turn.Envelope.Text() + "!")
	return turn.Complete(ctx, provenance.Artifact{ID: "greeting"}.Of(greeting)...)
}

package client

import (
	"context"
	"time"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// A ConsoleLink logs one browser in to a gateway's console. Its URL is a secret.
type ConsoleLink struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
}

// ConsoleLink returns a new link, which only the replica that has answered takes. It
// needs the scope uai:admin.
func (c *Client) ConsoleLink(ctx context.Context) (ConsoleLink, error) {
	response, err := call(ctx, c, services.CreateConsoleLink, &pb.CreateConsoleLinkRequest{})
	if err != nil {
		return ConsoleLink{}, err
	}
	return ConsoleLink{response.GetUrl(), response.GetExpires().AsTime()}, nil
}

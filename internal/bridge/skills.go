package bridge

import (
	"context"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
)

// guardSkills refuses a message whose hop record lacks a scope of any of the agent's
// skills. It asks the gateway each time, since the settings can change meanwhile.
func (j *job) guardSkills(ctx context.Context) error {
	if !j.GuardSkills {
		return nil
	}
	found, err := j.agent.Discover(ctx, capability.Query{Name: *j.name.Load()})
	if err != nil || len(found) == 0 {
		j.Log.Warn("the gateway does not say what the agent's skills require", "error", err)
		return client.ErrNotNow
	}
	has := func(scope string) bool { return slices.Contains(j.turn.Origin.Scopes, scope) }
	for _, skill := range found[0].Skills {
		if missing := slices.DeleteFunc(skill.Requires, has); len(missing) > 0 {
			return unsendable("Get a token with %s: the skill %s requires that, and the agent's server cannot be held to another.", strings.Join(missing, " "), skill.ID)
		}
	}
	return nil
}

package relay

import (
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
)

// agentStep returns what an envelope from a task's agent does to the task.
func (c *candidate) agentStep() task.Step {
	said, chunks := provenance.Split(c.Parts)
	step := task.Step{
		Role: task.ByAgent, Act: c.message.Act, AuthRequired: c.Task.AuthRequired,
		Quiet: len(chunks) > 0 && len(said) == 0 && !capability.SaysMore(c.message),
	}
	for _, chunk := range chunks {
		step.Results = append(step.Results, task.ResultChange{Key: task.ArtifactKey(chunk.ID), Appends: chunk.Append})
	}
	if len(c.Task.Metadata) == 0 {
		return step
	}
	var members map[string]jsontext.Value
	_ = json.Unmarshal(c.Task.Metadata, &members) // the envelope's check has found it to be an object
	for _, name := range slices.Sorted(maps.Keys(members)) {
		step.Results = append(step.Results, task.ResultChange{Key: task.MetadataKey(name)})
	}
	return step
}

//go:build linux

package main

import (
	"crypto/rand"
	"slices"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAStreamFailsUnlessEachChunkArrivesOnceAndInOrder(t *testing.T) {
	t.Parallel()
	a := answer{seed: rand.Text(), chunks: 4}
	chunk := func(e a2a.Event) *a2a.TaskArtifactUpdateEvent { return e.(*a2a.TaskArtifactUpdateEvent) }
	// The events are the task, its four chunks, and its completion.
	check := func(change func([]a2a.Event) []a2a.Event) error {
		var events []a2a.Event
		request := &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(a.String()))}
		for event, err := range (streamer{}).SendStreamingMessage(t.Context(), request) {
			require.NoError(t, err)
			events = append(events, event)
		}
		_, err := checkStream(a, func(yield func(a2a.Event, error) bool) {
			for _, event := range change(events) {
				if !yield(event, nil) {
					return
				}
			}
		}, func() error { return nil })
		return err
	}
	require.NoError(t, check(slices.Clone))
	require.NoError(t, check(func(e []a2a.Event) []a2a.Event {
		chunk(e[2]).Artifact.Parts = append(chunk(e[2]).Artifact.Parts, chunk(e[3]).Artifact.Parts...)
		return slices.Delete(e, 3, 4)
	}), "chunks may share an event")

	for want, change := range map[string]func([]a2a.Event) []a2a.Event{
		"chunk 1 is":              func(e []a2a.Event) []a2a.Event { return slices.Delete(e, 2, 3) },
		"chunk 2 is":              func(e []a2a.Event) []a2a.Event { return slices.Insert(e, 2, e[2]) },
		"with 3 of 4 chunks":      func(e []a2a.Event) []a2a.Event { return slices.Delete(e, 4, 5) },
		"WORKING with 4 of 4":     func(e []a2a.Event) []a2a.Event { return e[:5] },
		`chunk 3 is "other"`:      func(e []a2a.Event) []a2a.Event { chunk(e[4]).Artifact.Parts[0] = a2a.NewTextPart("other"); return e },
		"chunk 1 is not appended": func(e []a2a.Event) []a2a.Event { chunk(e[2]).Append = false; return e },
		"lastChunk is false":      func(e []a2a.Event) []a2a.Event { chunk(e[4]).LastChunk = false; return e },
	} {
		assert.ErrorContains(t, check(change), want)
	}
}

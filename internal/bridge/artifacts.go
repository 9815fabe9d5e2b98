package bridge

import (
	"context"
	"errors"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/internal/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

func chunkOf(a *a2a.Artifact) (provenance.Chunk, error) {
	if a == nil || a.ID == "" {
		return provenance.Chunk{}, malformed("an artifact has no ID")
	}
	parts, err := a2aconv.FromParts(a.Parts)
	if err != nil {
		return provenance.Chunk{}, malformed("%w", err)
	}
	return provenance.Chunk{Parts: parts, Artifact: provenance.Artifact{
		ID: string(a.ID), Name: a.Name, Description: a.Description, Metadata: a2aconv.Metadata(a.Metadata), Extensions: a.Extensions,
	}}, nil
}

func (r *report) artifactUpdate(ctx context.Context, u *a2a.TaskArtifactUpdateEvent) error {
	c, err := chunkOf(u.Artifact)
	if err != nil {
		return err
	}
	if err := r.owe(u.Metadata); err != nil {
		return err
	}
	c.Append, c.Last = u.Append, u.LastChunk
	return r.chunk(ctx, c)
}

// reconcile makes the log's artifacts what a snapshot's are. It appends what one
// lacks at its end, and replaces one that differs otherwise.
func (r *report) reconcile(ctx context.Context, t *a2a.Task) error {
	var shown []provenance.Chunk
	for _, artifact := range t.Artifacts {
		c, err := chunkOf(artifact)
		if err != nil {
			return err
		} else if len(c.Parts) > 0 {
			shown = append(shown, c)
		}
	}
	shown = provenance.Assemble(shown) // of several with one ID, the last
	if !r.ledger.unfold(shown) && !r.mayRepeat(shown) {
		return errLedgerShort
	}
	for _, c := range shown {
		c.Last = t.Status.State.Terminal()
		if err := r.chunk(ctx, missingOf(c, r.ledger.find(c.ID))); err != nil {
			return err
		}
	}
	r.unchecked = false
	return nil
}

// errLedgerShort asks for the ledger to be made anew from the whole log, and for another snapshot.
var errLedgerShort = errors.New("the ledger cannot tell which artifacts are new")

// mayRepeat reports whether the artifacts that the ledger cannot tell are so few and small
// that it does no harm if the log gets them again. That spares reading the log for each turn
// of a server which shows only its latest artifacts.
func (r *report) mayRepeat(shown []provenance.Chunk) bool {
	const mostArtifacts, mostBytes = 4, 64 << 10
	count, size := 0, 0
	for _, c := range shown {
		if r.ledger.find(c.ID) == nil {
			count, size = count+1, size+(&provenance.Envelope{Parts: c.Parts}).Size()
		}
	}
	return count <= mostArtifacts && size <= mostBytes
}

// missingOf returns the chunk that makes an artifact of the log, or none, into a whole one.
// It has no parts if the two are the same.
func missingOf(whole provenance.Chunk, logged *artifactSum) provenance.Chunk {
	if logged == nil || int(logged.Parts) > len(whole.Parts) {
		return whole
	}
	var begun artifactSum
	begun.addParts(whole.Parts[:logged.Parts])
	begun.describe(&whole.Artifact)
	if begun.Content == logged.Content && (int(logged.Parts) < len(whole.Parts) || begun.Head == logged.Head) {
		whole.Append, whole.Parts = true, whole.Parts[logged.Parts:]
	}
	return whole
}

// chunk sends a chunk in as many envelopes as it takes. Half of each is left for the
// message, which names every part.
func (r *report) chunk(ctx context.Context, c provenance.Chunk) error {
	const claimSize = 256
	for head, rest := c.Artifact, c.Parts; len(rest) > 0; head = (provenance.Artifact{ID: c.ID, Append: true}) {
		n := 0
		for size := 0; n < min(len(rest), provenance.MaxParts); n++ {
			if size += claimSize + (&provenance.Envelope{Parts: rest[n : n+1]}).Size(); n > 0 && size > r.maxEnvelope/2 {
				break
			}
		}
		head.Last = c.Last && n == len(rest)
		if err := r.say(ctx, provenance.Working, provenance.Envelope{Parts: head.Of(rest[:n]...)}); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

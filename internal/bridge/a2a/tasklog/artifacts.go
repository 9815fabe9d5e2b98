package tasklog

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/replies"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

// ErrAnswerCut fails a task whose stream broke in the middle of an answer that the server has not stored.
var ErrAnswerCut = &upstream.Failure{Advice: "Ask again: the answer of the agent's server was cut off, and the server does not have the rest."}

// IsBlank reports whether parts are none, or nothing but empty text.
func IsBlank(parts []provenance.Part) bool {
	return !slices.ContainsFunc(parts, func(p provenance.Part) bool { return p.Kind != provenance.Text || len(p.Data) > 0 })
}

// ArtifactUpdate writes a streamed chunk of an artifact.
func (w *Writer) ArtifactUpdate(ctx context.Context, u *a2aconv.ArtifactUpdate) error {
	if err := w.QueueMetadata(u.Metadata); err != nil {
		return err
	}
	c := u.Chunk
	if c.ID == "" {
		c.ID = w.NameChunk(c.Append || IsBlank(c.Parts) && c.Last)
	}
	if IsBlank(c.Parts) && w.summary.find(c.ID) != nil { // it ends or describes the artifact, and is not meant to empty it
		c.Append = true
	}
	return w.Chunk(ctx, c)
}

// NameChunk returns the ID for a streamed chunk that has none: that of the last such artifact
// if it appends, and else the next.
func (w *Writer) NameChunk(appends bool) string {
	for w.summary.find(replies.UnnamedID(w.unnamed+1)) != nil {
		w.unnamed++
	}
	if !appends || w.unnamed == 0 {
		w.unnamed++
	}
	return replies.UnnamedID(w.unnamed)
}

// recognizeUnnamed gives the log's IDs to artifacts that were streamed without any, and that the server has since named.
func (w *Writer) recognizeUnnamed(shown []provenance.Chunk) {
	for i, n := 0, 1; i < len(shown); i++ {
		logged := w.summary.find(replies.UnnamedID(n))
		switch {
		case logged == nil:
			return
		case shown[i].ID == replies.UnnamedID(n):
			n++
		case w.summary.find(shown[i].ID) == nil && logged.begins(shown[i].Parts):
			shown[i].ID = replies.UnnamedID(n)
			n++
		}
	}
}

// Reconcile brings the log's artifacts up to date with a snapshot. It appends the parts that an artifact lacks at its end,
// and replaces one that differs otherwise.
func (w *Writer) Reconcile(ctx context.Context, t *a2aconv.Task) error {
	shown := replies.NamedArtifacts(t, replies.UnnamedID)
	if len(shown) > 0 {
		w.plain = lastArtifact{}
	}
	for i := range shown {
		shown[i] = w.noteTyped(shown[i])
	}
	w.recognizeUnnamed(shown)
	unfolded := w.summary.unfold(shown)
	if !unfolded && !w.mayRepeat(shown) {
		return ErrSummaryIncomplete
	}
	isCompleted := t.Status.State == provenance.Completed
	isOpen := func(entry *artifactEntry) bool { return !entry.ended }
	if isCompleted && w.Gap && len(shown) == 0 && slices.ContainsFunc(w.results(), isOpen) {
		return ErrAnswerCut
	}
	for _, c := range shown {
		c.Last = isCompleted
		missing, differs := missingOf(c, w.summary.find(c.ID))
		if !differs {
			continue
		}
		if err := w.writeChunk(ctx, missing); err != nil {
			return err
		}
	}
	w.Unchecked = false
	return nil
}

// ErrSummaryIncomplete tells the job to rebuild the summary from the whole log, and to fetch another snapshot.
var ErrSummaryIncomplete = errors.New("the summary cannot tell which artifacts are new")

// mayRepeat reports whether the artifacts that the summary cannot identify are so few and small that the log may get them
// twice. That spares reading the log in each turn of a server which shows only its latest artifacts.
func (w *Writer) mayRepeat(shown []provenance.Chunk) bool {
	const mostArtifacts, mostBytes = 4, 64 << 10
	count, size := 0, 0
	for _, c := range shown {
		if w.summary.find(c.ID) == nil {
			count, size = count+1, size+(&provenance.Envelope{Parts: c.Parts}).Size()
		}
	}
	return count <= mostArtifacts && size <= mostBytes
}

// missingOf returns the chunk that turns a logged artifact, which may be nil, into the whole one. It reports whether the two
// differ.
func missingOf(whole provenance.Chunk, logged *artifactSum) (missing provenance.Chunk, differs bool) {
	if logged == nil || !logged.begins(whole.Parts) {
		return whole, true
	}
	whole.Append, whole.Parts = true, whole.Parts[logged.Parts:]
	return whole, len(whole.Parts) > 0 || !logged.isDescribedAs(&whole.Artifact)
}

// Chunk sends a chunk in as many envelopes as it takes, or adds it to one that waits.
func (w *Writer) Chunk(ctx context.Context, c provenance.Chunk) error {
	return w.writeChunk(ctx, w.noteTyped(c))
}

func (w *Writer) writeChunk(ctx context.Context, c provenance.Chunk) error {
	whole := c.Of(c.Parts...)
	if len(c.Parts) > 0 && len(w.queued) == 0 && w.outbox.canShare(whole, min(maxSharedSize, w.MaxEnvelope/2)) {
		w.outbox.share(whole)
		w.summary.recordChunk(&c)
		if w.outbox.isFull() {
			return w.flushMessages(ctx)
		}
		return nil
	}
	rest := c.Parts
	if len(rest) == 0 {
		rest = []provenance.Part{{MediaType: provenance.NoContent}}
	}
	for head := c.Artifact; len(rest) > 0; head = (provenance.Artifact{ID: c.ID, Append: true}) {
		n := w.fitting(rest)
		head.Last = c.Last && n == len(rest)
		if err := w.sendParts(ctx, provenance.Working, provenance.Envelope{Parts: head.Of(rest[:n]...)}); err != nil {
			return err
		}
		rest = rest[n:]
	}
	return nil
}

// fitting returns how many parts go into one envelope, which is at least one. Half of the envelope is left for its UAI-1
// message, which names every part.
func (w *Writer) fitting(parts []provenance.Part) (n int) {
	for size := 0; n < min(len(parts), provenance.MaxParts); n++ {
		size += sizeWithClaims(parts[n : n+1])
		if n > 0 && size > w.MaxEnvelope/2 {
			break
		}
	}
	return n
}

// claimSize is the most that a message grows by for naming one more part.
const claimSize = 256

// sizeWithClaims returns the most that parts add to an envelope, with the claims that name them in its message.
func sizeWithClaims(parts []provenance.Part) int {
	return (&provenance.Envelope{Parts: parts}).Size() + claimSize*len(parts)
}

// BeginTurn marks the owner's message: only later chunks count as results of the turn.
func (w *Writer) BeginTurn() { w.summary.turnBegan = w.summary.chunks }

// HasResults reports whether the turn has changed an artifact that has parts.
func (w *Writer) HasResults() bool { return len(w.results()) > 0 }

func (w *Writer) results() []*artifactEntry {
	return slices.DeleteFunc(slices.Collect(maps.Values(w.summary.artifacts)), func(entry *artifactEntry) bool {
		return entry.changed <= w.summary.turnBegan || entry.Parts == 0
	})
}

// SawSnapshot records the size of a snapshot, which [Writer.SaveQuestion] weighs against the cost of the note.
func (w *Writer) SawSnapshot(size int) { w.summary.size = max(w.summary.size, size) }

package tasklog

import (
	"context"
	"time"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/provenance"
)

// This file lets what a server says in one breath share one write at the gateway.

const (
	// So much may wait for [Writer.Flush], without a reservation of memory.
	maxWaitingMessages = 128
	maxWaitingSize     = 64 << 10

	maxSharedSize = 32 << 10 // of an envelope that several chunks share

	maxWaitingNote = 2 << 10 // half of what the gateway takes

	// maxNoteWait is how long a note waits for the message that it goes with, before it is stored by itself.
	maxNoteWait = 250 * time.Millisecond
)

// An outbox has what waits for [Writer.Flush].
type outbox struct {
	messages []client.Reply
	size     int
	lastSize int    // of the last message
	note     []byte // or nil

	// lost is the error that has kept waiting messages out of the log, or nil. The summary has them already, and a later
	// message would follow a gap, so the writer then stores nothing but the note that waits.
	lost error
}

func (o *outbox) add(message client.Reply) {
	o.lastSize = message.Envelope.Size() + claimSize*len(message.Envelope.Parts)
	o.messages, o.size = append(o.messages, message), o.size+o.lastSize
}

// canShare reports whether the parts of a chunk continue the last message that waits, and leave it within a size.
func (o *outbox) canShare(chunk []provenance.Part, most int) bool {
	if len(o.messages) == 0 {
		return false
	}
	last := &o.messages[len(o.messages)-1].Envelope
	isChunk := last.ID == "" && len(last.Parts) > 0 && last.Parts[0].Artifact != nil // a server's message has an ID
	return isChunk && last.Parts[0].Artifact.IsContinuedBy(chunk[0].Artifact) && o.lastSize+sizeWithClaims(chunk) <= most
}

// share adds a chunk to the last message that waits. Signing, storing and reading cost about as much for many as for one.
// The UAI-1 message gets no claims for these parts, since the gateway's limit on claims is not known here.
func (o *outbox) share(parts []provenance.Part) {
	last := &o.messages[len(o.messages)-1]
	last.Envelope.Parts = append(last.Envelope.Parts, parts...)
	size := sizeWithClaims(parts)
	o.lastSize, o.size = o.lastSize+size, o.size+size
}

func (o *outbox) isFull() bool {
	return len(o.messages) >= maxWaitingMessages || o.size >= maxWaitingSize
}

// Waiting reports what waits for [Writer.Flush].
func (w *Writer) Waiting() (messages, note bool) {
	return len(w.outbox.messages) > 0, w.outbox.note != nil
}

// SaveSoon is [Writer.Save], except that while the writer gathers, the note waits to be stored with the next message.
func (w *Writer) SaveSoon(ctx context.Context, n *Note) error {
	n.Unchecked = w.Unchecked
	encoded := a2aconv.JSON(n) // a summary that it has is of fewer events than the log, and still true
	if !w.Gathers || len(encoded) > maxWaitingNote {
		return w.Save(ctx, n)
	}
	w.outbox.note = encoded
	return nil
}

// Flush stores all that waits. Once a message that has waited is not stored, every later write fails with the same error,
// except for [Writer.FlushNote].
func (w *Writer) Flush(ctx context.Context) error {
	if err := w.flushMessages(ctx); err != nil {
		return err
	}
	return w.FlushNote(ctx)
}

// FlushNote stores the note that waits, if there is one.
func (w *Writer) FlushNote(ctx context.Context) error {
	if w.outbox.note == nil {
		return nil
	}
	return w.storeNote(ctx, w.outbox.note)
}

func (w *Writer) flushMessages(ctx context.Context) error {
	messages := w.outbox.messages
	w.outbox.messages, w.outbox.size = nil, 0
	if len(messages) == 0 || w.outbox.lost != nil {
		return w.outbox.lost
	}
	messages[0].Note = w.outbox.note
	stored, err := w.answerAll(ctx, messages)
	w.stored += uint64(stored)
	if stored > 0 {
		w.outbox.note = nil
		w.UpToDate = w.UpToDate && w.stored == w.Turn.Events() // or somebody else has written meanwhile
	}
	if err != nil && w.stored < w.Events {
		w.Events, w.outbox.lost = w.stored, err
	}
	return err
}

// answerAll sends messages, of which the first may have a note. A message can wait for days, as for room in the mailbox
// of a peer that is away. The note must not, since a restart needs it to find the server's task.
func (w *Writer) answerAll(ctx context.Context, messages []client.Reply) (stored int, err error) {
	if note := messages[0].Note; note != nil {
		done := make(chan struct{})
		late := time.AfterFunc(maxNoteWait, func() {
			defer close(done)
			_ = w.sendNote(ctx, note) // it still goes with the message
		})
		defer func() {
			hasFired := !late.Stop()
			if hasFired {
				<-done // or it could replace a later note
			}
		}()
	}
	return w.Turn.AnswerAll(ctx, messages...)
}

// storeNote stores a note at once, in place of any that waits.
func (w *Writer) storeNote(ctx context.Context, encoded []byte) error {
	err := w.sendNote(ctx, encoded)
	if err == nil {
		w.outbox.note = nil
	}
	return err
}

// sendNote gives the gateway a note. It changes nothing in the writer, so it may run beside the sending of messages.
func (w *Writer) sendNote(ctx context.Context, encoded []byte) error {
	if w.StoreNote != nil {
		refusal := w.StoreNote(ctx, w.Turn.Task.ID, encoded)
		if refusal == nil {
			return nil
		}
	}
	return w.Turn.Note(ctx, encoded) // the client knows which refusals to wait out
}

package pack

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
)

// An endedStore has one packed task, refuses every entry, and counts the reads of its log.
type endedStore struct {
	store.Store
	log   fakeLog
	reads int
}

func endedWith(t *testing.T, envelopes []*provenance.Envelope) *endedStore {
	packed, _, err := logOf(t, envelopes).packed()
	require.NoError(t, err)
	return &endedStore{log: packed}
}

func (s *endedStore) Append(_ context.Context, entries []store.Entry) (results []store.Result, _ error) {
	for _, e := range entries {
		e.Task.After = &task.Task{ID: e.Task.ID, State: provenance.Completed, Packed: s.log[len(s.log)-1].Number}
		results = append(results, store.Forbidden)
	}
	return results, nil
}

func (s *endedStore) Events(id string, after, last uint64, page store.Page) ([]store.Event, error) {
	s.reads++
	return s.log.Events(id, after, last, page)
}

// entriesOf returns envelopes that have one hop each, as admission offers them to the store.
func entriesOf(t *testing.T, envelopes ...*provenance.Envelope) (entries []store.Entry) {
	for _, e := range envelopes {
		body, err := wire.MarshalEnvelope(e)
		require.NoError(t, err)
		entries = append(entries, store.Entry{Body: body, Task: &store.TaskStep{ID: "task", Step: task.Step{Role: task.ByAgent}, Tail: wire.MarshalHop(&e.Hops[0])}})
	}
	return entries
}

func TestTheSearchForAResendReadsNoMoreThanItNeeds(t *testing.T) {
	envelopes := chunks(t, 3*store.MaxPacked, store.MaxPacked)
	large := chunk(t, 0, string(make([]byte, maxEventSize)))
	pass(ownKey, large)
	for reads, c := range []struct {
		sent []*provenance.Envelope
		want []store.Result
	}{
		{[]*provenance.Envelope{large}, []store.Result{store.Forbidden}},
		{[]*provenance.Envelope{envelopes[300], envelopes[300]}, []store.Result{store.Duplicate, store.Duplicate}},
		{[]*provenance.Envelope{envelopes[200], large, envelopes[300]}, []store.Result{store.Duplicate, store.Forbidden, store.Duplicate}},
		{chunks(t, 2, 2), []store.Result{store.Forbidden, store.Forbidden}},
	} {
		s := endedWith(t, envelopes)
		got, err := Resends{s}.Append(t.Context(), entriesOf(t, c.sent...))
		require.NoError(t, err)
		assert.Equal(t, c.want, got)
		assert.Equal(t, reads, s.reads)
	}
}

func TestTheSearchForAResendEndsWithItsCall(t *testing.T) {
	s := endedWith(t, chunks(t, 10, 10))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := Resends{s}.Append(ctx, entriesOf(t, chunks(t, 1, 1)...))
	require.ErrorIs(t, err, context.Canceled)
	assert.Zero(t, s.reads)
}

func TestTheSameEnvelopeForAnotherUserIsNoResend(t *testing.T) {
	envelopes := chunks(t, 10, 10)
	s := endedWith(t, envelopes)
	envelopes[5].Hops[0].User = provenance.User{Issuer: "https://idp.example", Subject: "carol"}
	got, err := Resends{s}.Append(t.Context(), entriesOf(t, envelopes[4:6]...))
	require.NoError(t, err)
	assert.Equal(t, []store.Result{store.Duplicate, store.Forbidden}, got)
}

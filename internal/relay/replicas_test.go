package relay_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/natstest"
	"github.com/uaigateway/uai-gateway/internal/relay"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/jetstream"
	"github.com/uaigateway/uai-gateway/internal/store/storetest"
	"github.com/uaigateway/uai-gateway/uai"
)

// newReplica returns a world that shares its store with the others of a server.
func newReplica(t *testing.T, c *natstest.Cluster) *world {
	t.Helper()
	mail, err := jetstream.Open(t.Context(), jetstream.Options{
		Servers: jetstream.Servers{URLs: c.URL()}, Prefix: "uai", Copies: 1, Limits: storetest.Roomy, Log: slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, mail.Close()) })
	return &world{t: t, mail: mail}
}

// unheard is a replica whose agents count for nothing with the others, as while it is cut off.
type unheard struct{ store.Store }

func (u unheard) List(settings string, _ map[uai.ID]string) { u.Store.List(settings, nil) }

func TestAConnectionThatMissedItsRemovalGetsNothingOfTheNextAgent(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1, "")
	away, ctx := newReplica(t, c), t.Context()
	require.NoError(t, away.startOn(unheard{away.mail}, both))
	_, old, fault := away.Handshake(ctx, as(bob, "bob", ""), relay.Hello{Receive: true})
	require.Nil(t, fault)
	old.Answer(nil, nil, 9)
	require.NoError(t, away.mail.Sync(ctx))

	w := newReplica(t, c)
	w.start(renamed)
	require.Nil(t, w.send(w.letter(as(alice, "alice", ""), bob, "for ben"))[0].Refusal)
	require.Eventually(t, func() bool { return len(away.waiting(alice, bob)) == 1 }, time.Minute, 5*time.Millisecond)

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	frame, err := old.Next(ctx)
	assert.Empty(t, frame.GetDeliveries())
	require.ErrorIs(t, err, relay.ErrClosed)
	requireClass(t, uai.Busy, away.send(away.letter(as(alice, "alice", ""), bob, "for bob"))[0].Refusal)

	_, heir, fault := w.Handshake(ctx, as(bob, "ben", ""), relay.Hello{Receive: true})
	require.Nil(t, fault)
	heir.Answer(nil, nil, 9)
	frame, err = heir.Next(ctx)
	require.NoError(t, err)
	require.Len(t, frame.GetDeliveries(), 1)
	assert.Zero(t, frame.GetDeliveries()[0].GetRefusals())
}

func TestARunningTaskWithoutAnIDLeavesItsAgentOnline(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1, "")
	w := newReplica(t, c)
	w.start(both)
	_, _, fault := w.Handshake(t.Context(), as(bob, "bob", ""), relay.Hello{Receive: true, Running: []string{""}})
	require.Nil(t, fault)
	assert.True(t, newReplica(t, c).mail.Elsewhere(store.Sign{Agent: bob}))
}

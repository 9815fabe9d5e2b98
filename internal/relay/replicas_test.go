package relay_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/natstest"
	"github.com/uaigateway/uai-gateway/internal/relay"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/jetstream"
	"github.com/uaigateway/uai-gateway/internal/store/storetest"
	"github.com/uaigateway/uai-gateway/provenance"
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
	w.start(replaced)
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

// overtaken is a replica whose next append waits for what another does meanwhile.
type overtaken struct {
	store.Store
	meanwhile func()
}

func (o overtaken) Append(ctx context.Context, entries []store.Entry) ([]store.Result, error) {
	o.meanwhile()
	return o.Store.Append(ctx, entries)
}

func TestWhatIsOnItsWayDuringARemovalMissesTheNextAgent(t *testing.T) {
	t.Parallel()
	mail := func(w *world, from *auth.Caller, to uai.ID) *uai.Error {
		return w.send(w.letter(from, to, "late"))[0].Refusal
	}
	for name, send := range map[string]func(*world) *uai.Error{
		"to it":   func(w *world) *uai.Error { return mail(w, as(alice, "alice", ""), bob) },
		"from it": func(w *world) *uai.Error { return mail(w, as(bob, "bob", ""), alice) },
		"a task": func(w *world) *uai.Error {
			_, fault := w.say(as(alice, "alice", ""), bob, "late", provenance.TaskRef{})
			return fault
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := natstest.Start(t, 1, "")
			away := newReplica(t, c)
			require.NoError(t, away.startOn(overtaken{unheard{away.mail}, func() {
				newReplica(t, c).start(replaced)
				require.Eventually(t, func() bool {
					seats, err := away.mail.Seats()
					return err == nil && seats[bob].Name == "ben"
				}, time.Minute, 5*time.Millisecond)
			}}, both))
			require.NoError(t, away.mail.Sync(t.Context()))
			requireClass(t, uai.Busy, send(away))
			assert.Empty(t, append(away.waiting(alice, bob), away.waiting(bob, alice)...))
		})
	}
}

// The store is left as by a replica that had not heard of the removal when it wrote.
func TestMailThatLandsAfterARemovalIsBuriedAndItsSenderTold(t *testing.T) {
	t.Parallel()
	w, ctx := newReplica(t, natstest.Start(t, 1, "")), t.Context()
	w.start(both)
	require.Nil(t, w.send(w.letter(as(alice, "alice", ""), bob, "for bob"))[0].Refusal)
	require.Nil(t, w.send(w.letter(as(bob, "bob", ""), alice, "from bob"))[0].Refusal)
	require.NoError(t, w.mail.SetSeats(ctx, map[uai.ID]store.Seat{bob: {Name: "ben", Tenure: 1, Registration: store.Registration{Identity: "ben"}}}))
	var exported []bool
	require.NoError(t, w.mail.Export(ctx, func(r store.Record) error {
		if d, dead := r.(store.DeadRecord); dead {
			exported = append(exported, d.Orphan)
		}
		assert.IsNotType(t, store.MailRecord{}, r)
		return nil
	}))
	assert.Equal(t, []bool{true, true}, exported)

	w.start(replaced)
	first := func(caller *auth.Caller) string {
		_, r, fault := w.Handshake(ctx, caller, relay.Hello{Receive: true})
		require.Nil(t, fault)
		r.Answer(nil, nil, 9)
		frame, err := r.Next(ctx)
		require.NoError(t, err)
		require.Len(t, frame.GetDeliveries(), 1)
		require.NoError(t, w.mail.Sync(ctx))
		return frame.GetDeliveries()[0].GetEnvelope().String()
	}
	require.Nil(t, w.send(w.letter(as(alice, "alice", ""), bob, "for ben"))[0].Refusal)
	assert.Contains(t, first(as(bob, "ben", "")), "for ben")
	assert.Contains(t, first(as(alice, "alice", "")), "for bob")
	dead := w.dead()
	require.Len(t, dead, 2)
	assert.True(t, dead[0].Orphan && dead[1].Orphan)
	assert.Empty(t, w.waiting(uai.Gateway, bob))
}

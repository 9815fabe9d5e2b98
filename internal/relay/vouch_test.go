package relay_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/internal/natstest"
	"github.com/uaigateway/uai-gateway/internal/relay"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/wire"
	"github.com/uaigateway/uai-gateway/uai"
)

// consulted is a replica that says when a connection has come for alice's mail, and
// when it looks for a question and finds one.
type consulted struct {
	store.Store
	came, asked chan struct{}
}

func consult(w *world) consulted {
	c := consulted{w.mail, make(chan struct{}, 99), make(chan struct{}, 99)}
	require.NoError(w.t, w.startOn(c, both))
	var running sync.WaitGroup
	running.Go(func() { w.Run(w.t.Context()) })
	w.t.Cleanup(running.Wait)
	return c
}

func (c consulted) Standing(q store.Queue, instance string) *store.Standing {
	if instance == "new" {
		c.came <- struct{}{}
	}
	return c.Store.Standing(q, instance)
}

func (c consulted) Asked(agent uai.ID) uint64 {
	question := c.Store.Asked(agent)
	if question > 0 {
		c.asked <- struct{}{}
	}
	return question
}

// receive connects bob, who takes one delivery, and returns where its ID will be.
func (w *world) receive(ctx context.Context, instance string) (*relay.Receiver, <-chan string) {
	_, r, fault := w.Handshake(ctx, as(bob, "bob", ""), relay.Hello{Receive: true, Instance: instance})
	require.Nil(w.t, fault)
	r.Answer(nil, nil, 1)
	id := make(chan string, 1)
	go func() {
		defer close(id)
		if frame, err := r.Next(ctx); err == nil {
			stored, _ := proto.Marshal(frame.GetDeliveries()[0].GetEnvelope()) // a relay leaves it unread
			if e, err := wire.UnmarshalEnvelope(stored); err == nil {
				id <- e.GetId()
			}
		}
	}()
	return r, id
}

func TestANewConnectionOvertakesOnlyOneThatLives(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ ended, moves, vouched bool }{
		"alive at another replica": {false, true, false}, "ended at another replica": {true, true, false}, "ended at the same": {true, false, false},
		"ended after an answer to an earlier question": {true, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			c := natstest.Start(t, 1, "")
			a := newReplica(t, c)
			seen := consult(a)
			for _, id := range []string{"first", "second"} {
				require.Nil(t, a.send(a.letter(as(alice, "alice", ""), bob, id))[0].Refusal)
			}
			connection, end := context.WithCancel(ctx)
			defer end()
			old, got := a.receive(connection, "old")
			require.Equal(t, "first", <-got)
			if test.vouched {
				asker := newReplica(t, c).mail
				question, err := asker.Ask(bob)
				require.NoError(t, err)
				require.Eventually(t, func() bool {
					return asker.Standing(store.Queue{Sender: alice, Receiver: bob}, "").Vouched == question
				}, time.Minute, 5*time.Millisecond)
				for len(seen.asked) > 0 {
					<-seen.asked
				}
			}
			if test.ended {
				end()
			}
			b, passed := a, seen.came
			if test.moves {
				b, passed = newReplica(t, c), seen.asked
				consult(b)
			}
			_, got = b.receive(ctx, "new")
			if !test.ended {
				assert.Equal(t, "second", <-got)
				return
			}
			select {
			case id := <-got:
				require.Fail(t, "the new connection did not wait", id)
			case <-passed:
			}
			if test.moves { // by the repetition, an answer to the question would have had its effect
				select {
				case id := <-got:
					require.Fail(t, "the new connection did not wait", id)
				case <-passed:
				}
			}
			old.Close(false)
			assert.Equal(t, "first", <-got)
		})
	}
}

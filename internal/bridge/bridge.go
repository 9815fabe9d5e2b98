// Package bridge makes an existing A2A server a connected agent. It takes the
// agent's tasks from a gateway, has the server work on them, and turns the
// server's events into the tasks' messages. All that it must remember is in each
// task's note and log, so it can be killed at any moment.
//
// It uses the types of the A2A SDK but not its clients, which round numbers, cut
// streams and large events, and let an ID change a URL's path.
package bridge

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
)

type bridge struct {
	Options
	agent     *client.Client
	http      *http.Client
	lingering context.Context // ends Grace after the context of Run

	// underWay is held for reading by each send until its first reply is passed on. A
	// bridge that is stopping locks it, to wait for those and begin no other.
	underWay sync.RWMutex

	// unreserved has an element while a job holds something large without a reservation,
	// as it must when it waits for other memory. So only one does.
	unreserved chan struct{}
	logReads   chan struct{} // has an element for each reading of a log that is under way

	server      atomic.Pointer[server]
	name        atomic.Pointer[string] // the agent's at the gateway; set before server
	maxEnvelope atomic.Int64
	outage      condition
	away        atomic.Bool   // the card of a replica's server gets no answer
	doubt       chan struct{} // has the card read at once

	// These belong to the goroutine that reads the card.
	registered *capability.Card
	cardFault  condition
}

// Run serves an agent's tasks until ctx ends, and then returns nil. It connects once
// it has the server's card, and until then tasks wait at the gateway. It returns an
// error if the gateway refuses the agent.
func Run(ctx context.Context, agent *client.Client, o Options) error {
	if err := CheckCardURL(o.Card); err != nil {
		return err
	}
	o.Concurrency, o.MaxTaskSize, o.Refresh = cmp.Or(o.Concurrency, DefaultConcurrency), cmp.Or(o.MaxTaskSize, 64<<20), cmp.Or(o.Refresh, time.Minute)
	o.Search, o.Stall = cmp.Or(o.Search, 30*time.Second), cmp.Or(o.Stall, 30*time.Second)
	b := &bridge{
		Options: o, agent: agent, http: newHTTPClient(o.TLS),
		doubt: make(chan struct{}, 1), unreserved: make(chan struct{}, 1), logReads: make(chan struct{}, maxLogReads),
	}
	defer b.http.CloseIdleConnections()
	defer b.replaceServer(nil)

	lingering, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	defer after(ctx, o.Grace, end)()
	b.lingering = lingering

	serving, stop := context.WithCancelCause(lingering)
	defer stop(nil)
	defer context.AfterFunc(ctx, func() {
		b.underWay.Lock()
		defer b.underWay.Unlock()
		stop(nil)
	})()
	b.runShifts(serving, stop)
	if ctx.Err() == nil {
		return context.Cause(serving)
	}
	return nil
}

// refresh reads the card. If it cannot be used, the one before stays in use.
func (b *bridge) refresh(ctx context.Context) {
	err := contain(func() error { return b.useCard(ctx) })
	if ctx.Err() != nil {
		return
	}
	b.away.Store(b.Replica && isDown(err))
	fault := ""
	if isDown(err) {
		fault = "down"
	} else if err != nil {
		fault = err.Error()
	}
	if changed := b.cardFault.set(fault); changed && err != nil {
		b.Log.Warn("the A2A server's card cannot be used; trying again", "error", err)
	} else if changed {
		b.Log.Info("the A2A server's card is in use")
	}
}

func (b *bridge) useCard(ctx context.Context) error {
	card, err := b.fetchCard(ctx)
	if err != nil {
		return err
	}
	at, err := b.choose(card)
	if err != nil {
		return err
	}
	if listed := listing(card); !reflect.DeepEqual(listed, b.registered) {
		found, err := b.agent.Register(ctx, *listed)
		if err != nil {
			return errors.Join(errors.New("the gateway does not take it"), err)
		}
		if len(found.Skills) > 1 && slices.ContainsFunc(found.Skills, func(s capability.Skill) bool { return len(s.Requires) > 0 }) {
			b.Log.Warn("every task needs what any skill requires, since an A2A server cannot be held to one skill: move those scopes to the agent's own requires")
		}
		b.name.Store(&found.Name)
		b.registered = listed
	}
	if old := b.server.Load(); old == nil || old.endpoint != at {
		b.replaceServer(b.connect(at))
	}
	return nil
}

// replaceServer leaves the calls to the server before to end by themselves.
func (b *bridge) replaceServer(next *server) {
	if old := b.server.Swap(next); old != nil {
		old.binding.close()
	}
}

// maxReply allows for base64, and for what stands around the content.
func (b *bridge) maxReply() int { return b.MaxTaskSize/3*4 + 1<<20 }

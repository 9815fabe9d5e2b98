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
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/uai"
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
	sidePoll   chan struct{} // has an element during a poll beside a silent stream
	jobs       runningJobs

	server      atomic.Pointer[server]
	name        atomic.Pointer[string] // the agent's at the gateway; set before server
	maxEnvelope atomic.Int64
	outage      condition
	calls       callRecord
	away        atomic.Bool   // a replica's server is out of reach or unusable
	doubt       chan struct{} // has the card read at once

	// These belong to the goroutine that reads the card.
	credentialsUntried bool // the card asks for credentials, and the endpoint has yet to accept the bridge's
	registered         *capability.Card
	reporter           Reporter
	logged             condition
}

// run is one life of a bridge. It returns nil once ctx has ended or all is drained, and an
// error if the gateway refuses the agent.
func run(ctx context.Context, agent *client.Client, o Options, reporter Reporter) error {
	o.Concurrency, o.MaxTaskSize, o.Refresh = cmp.Or(o.Concurrency, DefaultConcurrency), cmp.Or(o.MaxTaskSize, 64<<20), cmp.Or(o.Refresh, time.Minute)
	o.Search, o.Stall = cmp.Or(o.Search, 30*time.Second), cmp.Or(o.Stall, 30*time.Second)
	o.Silence = cmp.Or(o.Silence, DefaultSilence)
	b := &bridge{
		Options: o, agent: agent, http: newHTTPClient(o.TLS), reporter: reporter,
		doubt: make(chan struct{}, 1), unreserved: make(chan struct{}, 1), logReads: make(chan struct{}, maxLogReads),
		sidePoll: make(chan struct{}, 1), jobs: runningJobs{byTask: map[string]*runningJob{}},
	}
	b.calls.changed, b.http.Transport = b.doubt, headRecorder{b.http.Transport.(*http.Transport)}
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

// useCard reads the card. If it cannot be used, the one before stays in force.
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
		if errors.Is(err, uai.BadValue) || errors.Is(err, uai.LimitExceeded) {
			return b.settingError("card", "have the card mended: the gateway does not take it: %w", err)
		} else if err != nil {
			return fmt.Errorf("the gateway does not register the card: %w", err)
		}
		if len(found.Skills) > 1 && slices.ContainsFunc(found.Skills, func(s capability.Skill) bool { return len(s.Requires) > 0 }) {
			b.Log.Warn("every task needs what any skill requires, since an A2A server cannot be held to one skill: move those scopes to the agent's own requires")
		}
		b.name.Store(&found.Name)
		b.registered = listed
	}
	if old := b.server.Load(); old == nil || old.endpoint != at {
		b.replaceServer(b.connect(at))
		b.credentialsUntried = card.secured
	}
	return nil
}

// replaceServer leaves the calls to the server before to end by themselves.
func (b *bridge) replaceServer(next *server) {
	if old := b.server.Swap(next); old != nil {
		old.binding.close()
		b.calls.forget()
	}
}

// maxReply allows for base64, and for what stands around the content.
func (b *bridge) maxReply() int { return b.MaxTaskSize/3*4 + 1<<20 }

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
	"crypto"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/memory"
)

// DefaultConcurrency is how many tasks a server works on at once.
const DefaultConcurrency = 64

// Options say where a server is, and how it and the bridge know each other. Card,
// Signer and Log are required.
type Options struct {
	Card    string                // the URL of the server's card, which [CheckCardURL] must pass
	Hosts   []string              // beside the card's own, where the card may send the bridge
	Binding a2a.TransportProtocol // the only one to use; empty for any

	TLS       *tls.Config        // nil for the system's roots and no certificate
	TokenFile string             // holds a bearer token, and is read for each call
	Keys      []crypto.PublicKey // if there are any, one must have signed the card
	Signer    Signer

	Concurrency int           // tasks at once; [DefaultConcurrency] if 0
	MaxTaskSize int           // bytes of content in one reply; 64 MiB by default
	Refresh     time.Duration // between readings of the card; a minute by default

	// Resend is for a server that knows a repeated message ID. Without it, a message
	// that may have reached the server is never sent again: it is looked for there
	// during Search, 30 seconds by default, and then its task fails.
	Resend bool
	Search time.Duration

	// Grace is how long a bridge that is stopping waits for the first reply to a
	// message that is under way.
	Grace time.Duration

	// Drain, once it is closed, has Run take no more tasks, and return when the running
	// turns are done.
	Drain <-chan struct{}

	// Replica is for a bridge whose agent may have others, each with its own server.
	// While the card gets no answer it takes no tasks, and gives back those that find
	// the server down. Without it, they wait here.
	Replica bool

	// GuardSkills is for an agent whose skills may require scopes in the gateway's settings.
	// A server cannot be held to one skill, so a message then needs those of them all.
	GuardSkills bool

	// Memory is what the server's replies and its callers' large inputs draw on.
	Memory memory.Account

	// Stall is how long a server may send nothing in the middle of a reply that holds
	// memory, before the call counts as broken; 30 seconds by default.
	Stall time.Duration

	Log    *slog.Logger
	Tracer trace.Tracer // or nil
}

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

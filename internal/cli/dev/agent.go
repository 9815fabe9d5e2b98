package dev

import (
	"cmp"
	"context"
	"net"
	"reflect"
	"time"

	"golang.org/x/oauth2"
	"google.golang.org/grpc/metadata"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/chans"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

const (
	// recheckInterval is the time between two checks of a server that cannot be used yet.
	recheckInterval = 2 * time.Second

	// cardLifetime is how long after one reading of a card a call causes no other.
	cardLifetime = time.Second

	// refreshTimeout is the longest that a call waits for that reading.
	refreshTimeout = time.Second
)

// An agent is a server behind the running gateway. The gateway's bridge reads a card once a minute, which is too seldom for a server
// that is being written, while reading it all the time would fill the server's own log. So the agent has the bridge
// look again when there is a reason: the server's port has closed or opened, or its card has changed before a call.
type agent struct {
	*server
	operator  *client.Client
	announced []string // the lines that were last printed for it; the announcer's own

	refreshes chan chan struct{} // asks watchCard for a reading, after which it closes the channel that it got
}

// check has the bridge read the card and try the endpoint now, and returns what it found. The state
// is unspecified while the bridge has not begun.
func (a *agent) check(ctx context.Context) (found *pb.Upstream) {
	line := a.operator.Line()
	defer line.Release()
	_ = line.Authorized(ctx, func(token *oauth2.Token) error { // after an error the state is not known
		bearing := metadata.NewOutgoingContext(ctx, line.Header(token))
		answer, err := pb.NewGatewayClient(line.GRPC()).Inspect(bearing, &pb.InspectRequest{Receiver: a.Name, CheckUpstream: true})
		for _, addressee := range answer.GetReceiver().GetAgents() {
			if upstreams := addressee.GetUpstreams(); len(upstreams) > 0 {
				found = upstreams[0]
			}
		}
		return err
	})
	return found
}

// fault returns why a call to the agent would not succeed, or nothing if it would. It waits for the bridge to begin.
func (a *agent) fault(ctx context.Context) string {
	for began := time.Now(); time.Since(began) < upstream.DialTimeout && ctx.Err() == nil; chans.Sleep(ctx, pollInterval/10) {
		found := a.check(ctx)
		if found.GetState() == pb.UpstreamState_UPSTREAM_STATE_READY {
			return ""
		} else if found.GetState() != pb.UpstreamState_UPSTREAM_STATE_UNSPECIFIED {
			return cmp.Or(found.GetDetail(), "its server cannot be used")
		}
	}
	return "its server does not answer, or its ID is that of a suspended agent"
}

// awaitMending says why the agent cannot be called, and returns once it can. It reports false if ctx ends first.
func (a *agent) awaitMending(ctx context.Context, fault string, log *journal) bool {
	for told := ""; fault != "" && ctx.Err() == nil; fault = a.fault(ctx) {
		if fault != told {
			log.printf("waiting until %s can be called: %s", a.Name, fault)
		}
		told = fault
		chans.Sleep(ctx, recheckInterval)
	}
	return ctx.Err() == nil
}

// watchPort has the bridge check the server each time that its port closes or opens, until ctx ends. The bridge logs
// what it finds. A server with TLS is not watched, since it would log each connection that brings no handshake.
func (a *agent) watchPort(ctx context.Context) {
	for wasOpen := true; a.URL.Scheme == "http" && chans.Sleep(ctx, 2*pollInterval); {
		if open := isOpen(ctx, addressOf(a.URL)); open != wasOpen {
			a.check(ctx)
			wasOpen = open
		}
	}
}

// isOpen reports whether a port takes connections. It sends nothing, and waits for the server to close its side, so
// that such connections do not fill the backlog of a busy server that has one thread.
func isOpen(ctx context.Context, address string) bool {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return false
	}
	hangUp := func() { _ = conn.Close() } // nothing was sent
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	if tcp, ok := conn.(*net.TCPConn); ok && tcp.CloseWrite() == nil {
		_, _ = conn.Read(make([]byte, 1)) // any outcome ends the wait
	}
	return true
}

// watchCard reads the card whenever [agent.refresh] asks for that, until ctx ends.
func (a *agent) watchCard(ctx context.Context) {
	known, lastRead := a.card.Listing(), time.Time{}
	for {
		select {
		case done := <-a.refreshes:
			if time.Since(lastRead) >= cardLifetime {
				known, lastRead = a.reread(ctx, known), time.Now()
			}
			close(done)
		case <-ctx.Done():
			return
		}
	}
}

// reread returns what the server's card says now, and has the bridge read it too if that differs from what is known.
func (a *agent) reread(ctx context.Context, known *capability.Card) *capability.Card {
	card, err := a.cards.Fetch(ctx)
	if err != nil { // the call itself will meet the fault
		return known
	}
	now := card.Listing()
	if !reflect.DeepEqual(now, known) {
		a.check(ctx)
	}
	return now
}

// refresh returns once the gateway has the card that the server gives now, unless the server is too busy to tell.
func (a *agent) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	done := make(chan struct{})
	chans.Send(ctx, a.refreshes, done)
	chans.Receive(ctx, done)
}

// Package rpc calls an A2A server, by JSON-RPC, HTTP+JSON or gRPC, in version 1.0 or 0.3. A [Client] is
// shared by all tasks, and a [Caller] makes the calls for one of them.
//
// It uses the types of the A2A SDK but not its clients, which round numbers, cut streams and large events,
// and let an ID change a URL's path.
//
// A reply's memory is reserved only while the function or the loop body that is given it runs. That code must
// keep nothing large of the reply, and must neither call the server nor read a task from the gateway, since
// both may wait for memory.
package rpc

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/cards"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/replies"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
)

// A Client calls one A2A server. It is safe for concurrent use.
type Client struct {
	*upstream.Options
	Transport     *http.Transport // for the card, and for every binding but gRPC
	grpcTransport *http.Transport
	Calls         CallRecord

	// The gateway gives these: the agent's name before the first [Client.SetEndpoint], and
	// the size of an envelope before the first task.
	Name        atomic.Pointer[string]
	MaxEnvelope atomic.Int64

	Card atomic.Pointer[capability.Card] // the server's own, from before the first [Client.SetEndpoint] on

	// Listed is the agent's card with what the gateway's settings add, as of the last time that the server's was registered.
	Listed atomic.Pointer[capability.Card]

	active     atomic.Pointer[Server]
	loggedDown atomic.Bool

	reloads upstream.Limiter // one large input at a time, since each is read before memory is reserved for it
}

// NewClient returns a Client that has no endpoint yet. The caller must close it.
func NewClient(o *upstream.Options) *Client {
	return &Client{
		Options: o, Transport: upstream.NewTransport(o.TLS), grpcTransport: upstream.NewGRPCTransport(o.TLS),
		Calls: CallRecord{Changed: make(chan struct{}, 1)}, reloads: make(upstream.Limiter, 1),
	}
}

// Server returns the endpoint that calls go to, or nil before the first [Client.SetEndpoint].
func (c *Client) Server() *Server { return c.active.Load() }

// TakesUAI reports whether the server's card names UAI-1's own media type as input: for all skills, for this one, or for any if this is none of them.
func (c *Client) TakesUAI(skill string) bool {
	card := c.Card.Load()
	lists := func(s capability.Skill) bool {
		return (s.ID == skill || card.Skill(skill) == nil) && slices.ContainsFunc(s.InputModes, a2aconv.IsUAI)
	}
	return slices.ContainsFunc(card.InputModes, a2aconv.IsUAI) || slices.ContainsFunc(card.Skills, lists)
}

// SetEndpoint sends later calls to an endpoint. Calls that are under way end by themselves.
func (c *Client) SetEndpoint(at cards.Endpoint) {
	c.active.Store(&Server{Endpoint: at})
	c.Calls.Forget()
}

// Close closes the connections that are idle.
func (c *Client) Close() {
	c.Transport.CloseIdleConnections()
	c.grpcTransport.CloseIdleConnections()
}

// NewReceiver is [replies.NewReceiver] with the client's limits.
func (c *Client) NewReceiver(ctx context.Context, timeout time.Duration) *replies.Receiver {
	return replies.NewReceiver(ctx, c.Options, int(c.MaxEnvelope.Load()), timeout)
}

// observe records the outcome of a call, and logs when the server goes down and when it is back.
func (c *Client) observe(ctx context.Context, op Operation, err error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	c.Calls.record(op, err)
	down := upstream.IsDown(err)
	wasDown := c.loggedDown.Swap(down)
	switch {
	case down && !wasDown:
		c.Log.Warn("the A2A server cannot be reached; its tasks wait", "error", err)
	case wasDown && !down:
		c.Log.Info("the A2A server answers again")
	}
}

// A Server is an endpoint and what calls have shown of it.
type Server struct {
	cards.Endpoint

	// LeavesTasksOpen says that a server without streams has left a task open, as a2a-python 0.3 does after an exception.
	// Only a call that waits for the task hears of the exception, so from then on the server is sent such calls.
	LeavesTasksOpen atomic.Bool
}

const (
	// shortestOutage is how long calls must have found a server down before its agent counts
	// as offline. One broken stream or one 429 says little.
	shortestOutage = time.Second

	// outageExpiry outlasts the pause between two attempts, so an outage is forgotten only
	// when no task is waiting for it to end.
	outageExpiry = upstream.LongestRetry * 3 / 2
)

// A CallRecord keeps what the latest calls have shown of a server, for package health. It is safe for concurrent use.
type CallRecord struct {
	Changed chan struct{} // gets a value, if it has room, when an outage or a refusal begins or ends

	mu          sync.Mutex
	outage      error // of the last call, if it found the server down
	first, last time.Time
	lastSend    SendResult
}

// A SendResult is what the last message to a server says of its endpoint.
type SendResult int

// These are the values of a SendResult.
const (
	SendUnknown SendResult = iota
	SendAccepted
	SendRefused // as unauthenticated, or because there is no such method or path
)

// record takes the outcome of a call: nil for each reply, or its error.
func (c *CallRecord) record(op Operation, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasDown, lastSend := c.lastingOutage() != nil, c.lastSend
	switch now := time.Now(); {
	case !upstream.IsDown(err):
		c.outage = nil
	case c.outage == nil || now.Sub(c.last) > outageExpiry:
		c.outage, c.first, c.last = err, now, now
	default:
		c.outage, c.last = err, now
	}
	switch {
	case op != OpSend && op != OpStream:
	case err == nil:
		c.lastSend = SendAccepted
	case errors.Is(err, a2a.ErrUnauthenticated), op == OpSend && errors.Is(err, a2a.ErrMethodNotFound):
		c.lastSend = SendRefused
	}
	if wasDown != (c.lastingOutage() != nil) || (lastSend == SendRefused) != (c.lastSend == SendRefused) {
		chans.Signal(c.Changed)
	}
}

// lastingOutage returns the error of an outage that has lasted for shortestOutage, or nil. The caller holds mu.
func (c *CallRecord) lastingOutage() error {
	if c.last.Sub(c.first) < shortestOutage || time.Since(c.last) > outageExpiry {
		return nil
	}
	return c.outage
}

// Latest returns what became of the last message, and the outage that calls keep finding, if any.
func (c *CallRecord) Latest() (SendResult, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastSend, c.lastingOutage()
}

// Forget clears the record, after the server has gone or was replaced.
func (c *CallRecord) Forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outage, c.lastSend = nil, SendUnknown
}

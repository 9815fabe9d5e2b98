// Package health keeps an A2A server's card registered with the gateway, and reports whether the server is
// ready, down, failing or unusable.
//
// Only a [upstream.SettingError] makes a server unusable, which has the gateway refuse new tasks. What a probe
// finds may be a quirk of the server, and never does.
package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/cards"
	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/rpc"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/chans"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Monitor reads a server's card, registers it with the gateway, and judges whether the server can be used.
type Monitor struct {
	*upstream.Options
	agent       *client.Client
	remote      *rpc.Client
	fetcher     *cards.Fetcher
	unavailable atomic.Bool

	// These belong to the goroutine of [Monitor.Watch].
	credentialsUntried bool // the card asks for credentials, and the endpoint has yet to accept the bridge's
	registered         *capability.Card
	registeredAt       time.Time
	resolveFields      bool // a card that names fields is due to be registered again, even if it has not changed
	reporter           Reporter
	logged             string // the fault that was last logged, or empty
}

// NewMonitor returns a Monitor that gives remote its endpoint, once [Monitor.Watch] runs.
func NewMonitor(agent *client.Client, remote *rpc.Client, reporter Reporter) *Monitor {
	fetcher := &cards.Fetcher{Options: remote.Options, Transport: remote.Transport}
	return &Monitor{Options: remote.Options, agent: agent, remote: remote, fetcher: fetcher, reporter: reporter}
}

// IsUnavailable reports whether this is a replica that should give tasks back, since its own server is out of reach or
// unusable.
func (m *Monitor) IsUnavailable() bool { return m.unavailable.Load() }

// Recheck has the card read at once.
func (m *Monitor) Recheck() { chans.Signal(m.remote.Calls.Changed) }

// IsUnusable fetches the card and probes the endpoint, and reports whether both fail.
func (m *Monitor) IsUnusable(ctx context.Context) bool {
	_, err := m.fetcher.Fetch(ctx)
	return err != nil && m.probe(ctx, m.remote.Server()).state != ready
}

// Watch assesses the server again and again, and reports to the gateway. After each assessment it tells takesTasks
// whether the server can be given tasks. It returns when ctx ends.
func (m *Monitor) Watch(ctx context.Context, takesTasks func(bool)) {
	var pause upstream.Backoff
	for asked := false; ; {
		m.resolveFields = m.resolveFields || asked || time.Since(m.registeredAt) >= fieldsLifetime
		found, usable := m.assess(ctx)
		if ctx.Err() != nil {
			return
		}
		m.unavailable.Store(m.Replica && !usable)
		m.logCondition(found)
		m.reporter.Report(&pb.ReportUpstreamRequest{Upstream: found.proto()})
		takesTasks(usable)
		if asked {
			m.reporter.Report(&pb.ReportUpstreamRequest{Upstream: found.proto(), Checked: m.check(ctx, found).proto()})
			chans.Sleep(ctx, shortestCheck)
		}

		asked = false
		select {
		case <-time.After(m.untilNext(found.state, &pause)):
		case <-m.remote.Calls.Changed:
		case <-m.reporter.Checks():
			asked = true
		case <-ctx.Done():
			return
		}
	}
}

// untilNext returns the pause before the next assessment.
func (m *Monitor) untilNext(state pb.UpstreamState, pause *upstream.Backoff) time.Duration {
	switch {
	case state == ready:
		pause.Last = 0
		return m.Refresh
	case state == failing: // each probe may count against the credentials
		pause.Max = upstream.LongestRetry
	case m.Replica:
		pause.Max = time.Second
	default:
		pause.Max = upstream.LongestRecheck
	}
	return pause.Next()
}

// logCondition logs a condition if it has changed. Another error during the same outage is no change.
func (m *Monitor) logCondition(h condition) {
	now := ""
	if h.cause != nil {
		now = h.state.String() + " " + h.setting
	}
	if _, isSetting := errors.AsType[*upstream.SettingError](h.cause); isSetting {
		now += h.cause.Error()
	}
	changed := now != m.logged
	m.logged = now
	switch {
	case !changed:
	case h.state == unusable:
		m.Log.Error("the A2A server or its card cannot be used; new tasks are refused, and accepted ones wait", "error", h.cause)
	case h.state == failing:
		m.Log.Error("the A2A server turns calls away; its tasks fail", "setting", h.setting, "error", h.cause)
	case h.state == down && h.setting == m.NameOf("card"):
		m.Log.Warn("the A2A server is down, so its card cannot be used; trying again", "error", h.cause)
	case h.state == down:
		m.Log.Warn("the A2A server's endpoint is down; trying again", "setting", h.setting, "error", h.cause)
	case h.cause != nil:
		m.Log.Warn("the A2A server's card cannot be used; the one before stays in force", "error", h.cause)
	default:
		m.Log.Info("the A2A server is ready, and its card is in use")
	}
}

// shortestCheck is the pause after a check that the gateway has asked for, so that callers who ask cannot flood the server.
const shortestCheck = 250 * time.Millisecond

// fieldsLifetime is how long a card that names fields stays registered as it is. The gateway looks their labels up when
// it takes the card, and an edit of an ontology may give them other IDs.
const fieldsLifetime = time.Minute

// useCard fetches the card, registers it with the gateway and sets the endpoint. After an error, the previous card stays in
// use.
func (m *Monitor) useCard(ctx context.Context) error {
	card, err := m.fetcher.Fetch(ctx)
	if err != nil {
		return err
	}
	at, _, err := m.fetcher.Choose(card)
	if err != nil {
		return err
	}
	listed := card.Listing()
	changed := !reflect.DeepEqual(listed, m.registered)
	namesFields := slices.ContainsFunc(listed.Extensions, func(e capability.Extension) bool { return e.URI == capability.SkillsExtension })
	if changed || namesFields && m.resolveFields {
		found, err := m.agent.Register(ctx, *listed)
		if refusal, ok := errors.AsType[*uai.Error](err); ok && (refusal.Class == uai.BadValue || refusal.Class == uai.LimitExceeded) {
			return m.SettingErrorf("card", "the gateway does not take it. %s", refusal.Revision)
		} else if err != nil {
			return fmt.Errorf("the gateway does not register the card: %w", err)
		}
		if changed && len(found.Skills) > 1 && slices.ContainsFunc(found.Skills, func(s capability.Skill) bool { return len(s.Requires) > 0 }) {
			m.Log.Warn("every task needs what any skill requires, since an A2A server cannot be held to one skill: move those scopes to the agent's own requires")
		}
		m.remote.Name.Store(&found.Name)
		m.remote.Card.Store(listed)
		m.remote.Listed.Store(&found.Card)
		m.registered, m.registeredAt, m.resolveFields = listed, time.Now(), false
	}
	if old := m.remote.Server(); old == nil || old.Endpoint != at {
		m.remote.SetEndpoint(at)
		m.credentialsUntried = card.Secured
	}
	return nil
}

// conditionOf returns the condition of a server that gave an error. key is the setting with the address that was called.
func (m *Monitor) conditionOf(err error, key string) condition {
	if setting, ok := errors.AsType[*upstream.SettingError](m.AsSettingError(err, key)); ok {
		return condition{unusable, setting.Name, setting}
	}
	return condition{down, m.NameOf(key), err}
}

// assess reads the card, and judges the current endpoint by the outcome and by the latest calls.
func (m *Monitor) assess(ctx context.Context) (_ condition, takesTasks bool) {
	reading, head := upstream.WithResponseHead(ctx)
	card := condition{state: ready}
	err := upstream.CatchPanic(func() error { return m.useCard(reading) })
	if err != nil {
		card = m.conditionOf(err, "card")
	}
	s := m.remote.Server()
	cardIsSilent := card.state == down && head.Status != http.StatusInternalServerError // a running server may give 500 for its card alone
	if s == nil || cardIsSilent && (m.Replica || m.HasCardOrigin(s.URL.String())) {
		m.remote.Calls.Forget()
		return card, s != nil && !m.Replica
	}

	found, reachable := m.assessEndpoint(ctx, s, card.state != ready)
	switch {
	case card.state == unusable && found.state != ready: // the previous card's endpoint does not work either
		found = card
	case found.state == ready && card.state != ready:
		found.setting, found.cause = card.setting, card.cause
	}
	return found, found.state != unusable && (reachable || !m.Replica)
}

// assessEndpoint judges the endpoint apart from the card. It probes only if the last message was refused, or if the card asks
// for credentials that have yet to be accepted.
func (m *Monitor) assessEndpoint(ctx context.Context, s *rpc.Server, cardFailed bool) (_ condition, reachable bool) {
	var err error
	if cardFailed {
		_, err = m.ReadCredentials(ctx, nil)
	}
	if err == nil && (cardFailed || !m.HasCardOrigin(s.URL.String())) {
		err = m.TryConnect(ctx, &s.URL)
	}
	if err != nil {
		m.remote.Calls.Forget()
		return m.conditionOf(err, "url"), false
	}
	switch lastSend, err := m.remote.Calls.Latest(); {
	case err != nil:
		return m.conditionOf(err, "url"), true
	case lastSend == rpc.SendRefused:
		found := m.probe(ctx, s)
		if found.state == ready && found.cause != nil { // messages are refused too, so the probe's odd answer is a real fault
			found.state = failing
		}
		return found, true
	case lastSend == rpc.SendUnknown && m.credentialsUntried:
		found := m.probe(ctx, s)
		if found.state == unusable || errors.Is(found.cause, a2a.ErrUnauthenticated) { // anything else, even 403, may be for this call alone
			return found, true
		}
	}
	m.credentialsUntried = false
	return condition{state: ready}, true
}

// check probes a server that seems ready. "gateway doctor" asks for this, to find a wrong address or key before any task has
// failed.
func (m *Monitor) check(ctx context.Context, known condition) condition {
	if known.state != ready {
		return known
	}
	found := m.probe(ctx, m.remote.Server())
	if lastSend, _ := m.remote.Calls.Latest(); found.state == failing && lastSend == rpc.SendAccepted {
		found.state = ready
	}
	if found.cause == nil {
		return known
	}
	return found
}

// probe asks the server, in the agent's own name, for a task that does not exist. Servers
// answer that in many ways, so most errors count as ready.
func (m *Monitor) probe(ctx context.Context, s *rpc.Server) condition {
	ctx, cancel := context.WithTimeout(ctx, upstream.DialTimeout)
	defer cancel()
	ctx, head := upstream.WithResponseHead(ctx)
	l := rpc.Caller{Client: m.remote, Origin: &provenance.Record{Sender: m.agent.ID(), SenderName: *m.remote.Name.Load()}}
	err := upstream.CatchPanic(func() error { return l.ProbeTask(ctx) })

	noMethod := errors.Is(err, a2a.ErrMethodNotFound)
	noPath := noMethod && head.Status != http.StatusOK && (s.Binding == a2a.TransportProtocolJSONRPC || !strings.Contains(head.ContentType, "json"))
	isPage := strings.HasPrefix(head.ContentType, "text/html") && head.Status < http.StatusBadRequest
	switch {
	case err == nil:
	case upstream.IsDown(err):
		return m.conditionOf(err, "url")
	case errors.Is(err, a2a.ErrUnauthenticated), errors.Is(err, a2a.ErrUnauthorized):
		return condition{failing, m.conditionOf(m.CredentialsRefused(head.Status), "url").setting, fmt.Errorf("give credentials that the endpoint accepts: %w", causeOf(err))}
	case noPath, isPage, head.Status/100 == 3:
		return condition{failing, m.NameOf("url"), fmt.Errorf("give the address at which the server serves %s: %s answers HTTP %d with %.80q",
			s.Binding, s.URL.Redacted(), head.Status, head.ContentType)}
	case errors.Is(err, a2a.ErrVersionNotSupported):
		return condition{failing, m.NameOf("binding"), fmt.Errorf("choose another binding, or have the card mended: %w", causeOf(err))}
	case noMethod, !upstream.IsServerError(err):
		return condition{ready, m.NameOf("binding"), fmt.Errorf("the endpoint does not answer GetTask as %s %s has it: %w", s.Binding, s.Version, causeOf(err))}
	}
	return condition{state: ready}
}

// causeOf returns the cause of a failure, without the advice that is meant for a task's owner.
func causeOf(err error) error {
	if f, ok := errors.AsType[*upstream.Failure](err); ok && f.Cause != nil {
		return f.Cause
	}
	return err
}

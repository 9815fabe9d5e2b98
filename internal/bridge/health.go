package bridge

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// This file judges whether a server can be used. Only a [SettingError] makes one unusable:
// what a probe finds can be a server's oddity, and never has a task refused.

const (
	ready    = pb.UpstreamState_UPSTREAM_STATE_READY
	down     = pb.UpstreamState_UPSTREAM_STATE_DOWN
	failing  = pb.UpstreamState_UPSTREAM_STATE_FAILING
	unusable = pb.UpstreamState_UPSTREAM_STATE_UNUSABLE
)

// A health is the state of a server, and what is wrong with it.
type health struct {
	state   pb.UpstreamState
	setting string // to change or to check, as the operator writes it; may be empty
	cause   error  // nil if nothing is wrong
}

func (h health) proto() *pb.Upstream {
	u := &pb.Upstream{State: h.state, Setting: h.setting}
	if h.cause != nil {
		u.Detail = strings.ToValidUTF8(strings.TrimPrefix(h.cause.Error(), h.setting+": "), "?")
		u.Detail = strings.ToValidUTF8(u.GetDetail()[:min(len(u.GetDetail()), maxDetailSize)], "")
	}
	return u
}

// maxDetailSize is as much as a gateway keeps.
const maxDetailSize = 1 << 10

// trouble returns the health that an error stands for. key is the setting that gives the
// address which was called.
func (o *Options) trouble(err error, key string) health {
	if setting, ok := errors.AsType[*SettingError](o.lasting(err, key)); ok {
		return health{unusable, setting.Name, setting}
	}
	return health{down, o.nameOf(key), err}
}

func (o *Options) endpointTrouble(err error) health { return o.trouble(err, "url") }

// An examination is what one reading of the card has led to.
type examination struct {
	health
	takesTasks bool
}

// examine reads the card, and holds the endpoint in force against it and the latest calls.
func (b *bridge) examine(ctx context.Context) examination {
	reading, head := withResponseHead(ctx)
	card := health{state: ready}
	err := contain(func() error { return b.useCard(reading) })
	if err != nil {
		card = b.trouble(err, "card")
	}
	s := b.server.Load()
	cardIsSilent := card.state == down && head.status != http.StatusInternalServerError // which a running server may give for its card alone
	if s == nil || cardIsSilent && (b.Replica || b.isBesideCard(&s.url)) {
		b.calls.forget()
		return examination{card, s != nil && !b.Replica}
	}

	found, reachable := b.examineEndpoint(ctx, s, card.state != ready)
	switch {
	case card.state == unusable && found.state != ready: // so the card before is of no more use
		found = card
	case found.state == ready && card.state != ready:
		found.setting, found.cause = card.setting, card.cause
	}
	return examination{found, found.state != unusable && (reachable || !b.Replica)}
}

// examineEndpoint makes a call only if the endpoint has turned the last message away, or its
// card asks for credentials that it has yet to accept.
func (b *bridge) examineEndpoint(ctx context.Context, s *server, cardFailed bool) (_ health, reachable bool) {
	var err error
	if cardFailed {
		_, err = b.readCredentials(ctx, nil)
	}
	if err == nil && (cardFailed || !b.isBesideCard(&s.url)) {
		err = b.dial(ctx, &s.url)
	}
	if err != nil {
		b.calls.forget()
		return b.endpointTrouble(err), false
	}
	switch lastSend, err := b.calls.evidence(); {
	case err != nil:
		return b.endpointTrouble(err), true
	case lastSend == sendTurnedAway:
		found := b.probe(ctx, s)
		if found.state == ready && found.cause != nil { // which is no oddity if messages fare the same
			found.state = failing
		}
		return found, true
	case lastSend == sendUnknown && b.credentialsUntried:
		found := b.probe(ctx, s)
		if found.state == unusable || errors.Is(found.cause, a2a.ErrUnauthenticated) { // anything else, even 403, may be for this call alone
			return found, true
		}
	}
	b.credentialsUntried = false
	return health{state: ready}, true
}

// check goes on from an examination to a probe, which is how doctor learns of a wrong address
// or key before any task has failed of it.
func (b *bridge) check(ctx context.Context, known health) health {
	if known.state != ready {
		return known
	}
	found := b.probe(ctx, b.server.Load())
	if lastSend, _ := b.calls.evidence(); found.state == failing && lastSend == sendTaken {
		found.state = ready
	}
	if found.cause == nil {
		return known
	}
	return found
}

// isBesideCard reports whether an endpoint has the card's scheme, host and port, so that the
// card's answer speaks for both.
func (o *Options) isBesideCard(endpoint *url.URL) bool {
	card, err := url.Parse(o.Card)
	return err == nil && card.Scheme == endpoint.Scheme && strings.EqualFold(card.Host, endpoint.Host)
}

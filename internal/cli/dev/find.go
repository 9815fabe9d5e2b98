package dev

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/cards"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/chans"
)

const (
	// pollInterval is the time between two looks at a server.
	pollInterval = 250 * time.Millisecond

	// slowAnswer is how long a server may take for its card before the user is told what is being waited for.
	slowAnswer = 2 * time.Second
)

// A server is an A2A server whose card has been found.
type server struct {
	Target                // with the agent's name, once it has its entry
	card   *cards.Card    // as it was found
	cards  *cards.Fetcher // its Card is the URL for the settings
}

// A NotUsable error says that a URL has something that cannot be served as an agent, and waiting does not help.
type NotUsable struct{ error }

func (n NotUsable) Unwrap() error { return n.error }

// find waits until a server gives its card. o has the credentials for it, if any.
func find(ctx context.Context, t Target, o upstream.Options, log *journal) (*server, error) {
	o.Card = t.URL.String()
	s := &server{Target: t, cards: &cards.Fetcher{Options: &o, Transport: oneUseTransport(&o)}}
	slow := time.AfterFunc(slowAnswer, func() { log.printf("waiting for %s: it has not answered yet", t.URL) })
	defer slow.Stop()
	for told := false; ; told = true {
		var err error
		s.card, err = s.cards.Fetch(ctx)
		slow.Stop()
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err == nil, !upstream.IsDown(err) && s.findAtRoot(ctx, log):
			if at := s.card.Location(); sameServer(at, s.URL) { // so that each reading is one request
				s.cards.Card = at
			}
			s.checkEndpoint(log)
			return s, nil
		case !upstream.IsDown(err) || isHopeless(err):
			return nil, NotUsable{explainNoCard(t.URL, err)}
		case !told:
			log.printf("waiting for an A2A server at %s: %s", t.URL, whyDown(err))
		}
		chans.Sleep(ctx, pollInterval)
	}
}

// oneUseTransport keeps no connection open, since that would block a server which has one thread.
func oneUseTransport(o *upstream.Options) *http.Transport {
	transport := upstream.NewTransport(o.TLS)
	transport.DisableKeepAlives = true
	return transport
}

// findAtRoot looks for the card at the root of a URL's server, as users often type the path that the server takes
// its calls at. If the card is there, the root becomes the server's URL.
func (s *server) findAtRoot(ctx context.Context, log *journal) bool {
	if strings.Trim(s.URL.Path, "/") == "" || strings.HasSuffix(s.URL.Path, ".json") {
		return false
	}
	root := &url.URL{Scheme: s.URL.Scheme, Host: s.URL.Host, RawQuery: s.URL.RawQuery}
	s.cards.Card = root.String()
	card, err := s.cards.Fetch(ctx)
	if err != nil {
		return false
	}
	log.printf("%s has no card of its own, so the one of %s is used", s.URL, root)
	s.URL, s.card = root, card
	return true
}

// checkEndpoint warns of a card that still has the port of an example, where the calls would reach another server or none.
func (s *server) checkEndpoint(log *journal) {
	at, _, err := s.cards.Choose(s.card)
	if err == nil && s.cards.URL == "" && at.Binding != a2a.TransportProtocolGRPC && !samePort(&at.URL, s.URL) {
		log.printf("the card at %s sends calls to %s: if the server is not there, mend the URL in its card", s.URL, &at.URL)
	}
}

func whyDown(err error) string {
	if errors.Is(err, syscall.ECONNREFUSED) {
		return "nothing listens there yet"
	}
	return err.Error()
}

// isHopeless reports whether a server that gave no answer will not give one later either.
func isHopeless(err error) bool {
	lookup, isLookup := errors.AsType[*net.DNSError](err)
	return isLookup && lookup.IsNotFound || speaksNoHTTP(err)
}

// speaksNoHTTP reports whether a server has answered in another protocol. Package http does not export that error.
func speaksNoHTTP(err error) bool { return strings.Contains(err.Error(), "malformed HTTP") }

func explainNoCard(u *url.URL, err error) error {
	setting, isSetting := errors.AsType[*upstream.SettingError](err)
	switch {
	case speaksNoHTTP(err):
		return fmt.Errorf("%s is no A2A server: it does not speak HTTP. Give the port that has the server's card", u)
	case isSetting && setting.Key == "card":
		return fmt.Errorf("no A2A card can be read at %s or under its /.well-known/: %w", u, setting.Err)
	case isSetting:
		return fmt.Errorf(`%s cannot be used without settings: %w. Set that in a gateway of "gateway init" and "gateway agent add --upstream"`, u, setting)
	}
	return fmt.Errorf("%s gives no A2A card: %w", u, err)
}

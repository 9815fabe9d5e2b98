package a2a

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/registry/discovery"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/transport/listener"
	"github.com/uaigateway/uai-gateway/uai"
)

// A signedCard is an agent's card, ready to be served.
type signedCard struct {
	source     *capability.Card
	vocabulary *uai.Registry // from which its schemas are
	agent      uai.ID

	current cardDocument // with the fields of version 1.0 alone
	legacy  cardDocument // of version 0.3, with the fields of 1.0 too: some clients of 1.0 fetch a card without naming a version
}

type cardDocument struct {
	json []byte
	etag string
}

func newCardDocument(encoded []byte) cardDocument {
	return cardDocument{encoded, fmt.Sprintf(`"%x"`, sha256.Sum256(encoded))}
}

// in returns the document for a value of A2A-Version. No version is refused, because the card is
// where a client learns which versions there are.
func (c *signedCard) in(version string) cardDocument {
	if isLegacy(version) || strings.HasPrefix(version, "0.") {
		return c.legacy
	}
	return c.current
}

// serveCard answers a request for an agent card, and needs no token. It shows a card if the agent that
// the caller's certificate names may send to the card's agent.
func (s *Server) serveCard(w http.ResponseWriter, r *http.Request) {
	agent := s.agentSeenBy(r)
	if agent == nil && r.PathValue("name") != "" {
		noAgent().writeREST(w)
		return
	}
	card, f := s.cardOf(r.Context(), agent)
	if f != nil {
		f.writeREST(w)
		return
	}
	document := card.in(versionOf(r))
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "private, max-age=60")
	w.Header().Set("Vary", a2a.SvcParamVersion)
	w.Header().Set("ETag", document.etag)
	http.ServeContent(w, r, "", s.lastModified(r.Context(), card), bytes.NewReader(document.json))
}

// agentSeenBy returns the agent in a request's path, or nil unless the agent that the caller's certificate names may know of it.
func (s *Server) agentSeenBy(r *http.Request) *directory.Agent {
	peer, name := listener.CallOf(r.Context()).Peer, r.PathValue("name")
	if name == "" {
		return nil
	}
	if agent := s.agentNamed(name); agent != nil && discovery.Sees(peer.Client, peer.Grants, agent) {
		return agent
	}
	return nil
}

// getExtendedAgentCard returns the ordinary card, since that is shown only to known callers anyway.
func (s *Server) getExtendedAgentCard(ctx context.Context, c *call, tenant string) error {
	if tenant != "" && (c.agent == nil || tenant != c.agent.Name) {
		return c.check(tenant)
	}
	signed, f := s.cardOf(ctx, c.agent)
	if f != nil {
		return f
	}
	if c.legacy {
		return c.send(jsonResult(signed.legacy.json))
	}
	return c.send(jsonResult(signed.current.json))
}

// cardOf returns an agent's signed card, or for nil the gateway's. It signs a card anew only when that has changed.
func (s *Server) cardOf(ctx context.Context, agent *directory.Agent) (*signedCard, *failure) {
	source, settings := (&call{agent: agent}).card(), s.settings.Load()
	id := uai.Gateway
	if agent != nil {
		id = agent.ID
	}
	if fault := s.Core.Registry.Current().RefuseUnserved(id); fault != nil {
		fault.To = listener.CallOf(ctx).Peer.ID
		return nil, refused(fault)
	}
	settings.mu.Lock()
	signed := settings.cards[id]
	settings.mu.Unlock()
	vocabulary := s.Core.Registry.Current().Vocabulary
	if signed != nil && signed.source == source && signed.vocabulary == vocabulary {
		return signed, nil
	}
	signed, err := settings.sign(ctx, s.describe(&settings.Settings, agent, source, vocabulary))
	if err != nil {
		s.Log.Error("a card cannot be signed", "error", err)
		return nil, fail(a2a.ErrInternalError, "Tell the operator: the card cannot be signed.")
	}
	signed.source, signed.vocabulary, signed.agent = source, vocabulary, id
	settings.mu.Lock()
	defer settings.mu.Unlock()
	settings.cards[id] = signed
	return signed, nil
}

// cardStoreTimeout is how long a request for a card waits for the store to note a change.
const cardStoreTimeout = 2 * time.Second

// A cardStamp is the stored record of what was last served as a card, and since when.
type cardStamp struct {
	ETag  string `json:"etag"`
	Since int64  `json:"since"` // in Unix seconds, as HTTP has no finer dates
}

// lastModified returns when a card was first served as it is now. A card is made from settings, keys and
// its agent's registration, which have no common clock, so the store remembers that time for all replicas
// and across restarts. If the store fails, the time is zero: the card is then served without a date.
func (s *Server) lastModified(ctx context.Context, card *signedCard) time.Time {
	key := store.CardStampKey(card.agent)
	values, err := s.Store.Values(key)
	if err != nil {
		return time.Time{}
	}
	var stamp cardStamp
	_ = json.Unmarshal(values[key], &stamp) // a card that was never served has no stamp
	ctx, cancel := context.WithTimeout(ctx, cardStoreTimeout)
	defer cancel()
	if stamp.ETag != card.legacy.etag { // which changes with either document
		// Two changes within a second must not share a date, or If-Modified-Since would miss the second.
		stamp = cardStamp{ETag: card.legacy.etag, Since: max(time.Now().Unix(), stamp.Since+1)}
		encoded, _ := json.Marshal(stamp) // it has only a string and a number
		if err := s.Store.SetValue(ctx, key, encoded); err != nil {
			return time.Time{}
		}
	}
	// HTTP allows no date in the future. A second is waited out, and what a clock that was set back leaves is not told.
	since := time.Unix(stamp.Since, 0)
	if time.Until(since) > time.Second {
		return time.Time{}
	}
	time.Sleep(time.Until(since))
	return since
}

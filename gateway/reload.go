package gateway

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/audit"
	"github.com/uaigateway/uai-gateway/internal/watch"
)

// removalPatience is how much longer files must keep still before they remove an agent,
// which cannot be undone. One that is half written, or deleted to be copied anew, lacks
// agents too.
const removalPatience = 3 * time.Second

// A version is the settings as they were read at one time, with their secrets.
type version struct {
	*Settings
	secrets
}

// Reload reads the settings and every file that they name again, and puts them in
// force, or else changes nothing. A running server also does that by itself when
// one of the files changes.
func (s *Server) Reload(ctx context.Context) error {
	outcome := make(chan error, 1)
	select {
	case s.reloads <- outcome:
		return <-outcome
	case <-ctx.Done():
		return ctx.Err()
	}
}

// followSettings is the one place where settings change.
func (s *Server) followSettings(ctx context.Context) {
	var renewed <-chan struct{}
	if s.workload != nil {
		renewed = s.workload.Changed()
	}
	for seen := s.current.Load().seen; ctx.Err() == nil; {
		s.links.Dial(s.current.Load().targets())
		waiting, stop := context.WithCancel(ctx)
		changed := make(chan struct{})
		go func(seen watch.State) {
			if seen.Await(waiting) {
				close(changed)
			}
		}(seen)
		var asked chan<- error
		var why string
		select {
		case asked = <-s.reloads:
			why = "it was asked for"
		case <-changed:
			why = "a file has changed"
		case <-renewed: // which needs no file, so a bad one does not hold it up
			s.enact(s.current.Load().under(s.workload))
			s.door.Audit.Record(audit.Event{Kind: audit.Reloaded, Why: "the Workload API has answered anew"})
		case <-ctx.Done():
		}
		if stop(); why == "" {
			continue
		}
		var err error
		if seen, err = s.reload(ctx, asked == nil); err != nil {
			s.log.Error("the settings are not reloaded, and those before stay in force", "error", err)
			s.door.Audit.Record(audit.Event{Kind: audit.NotReloaded, Why: err.Error()})
		} else {
			s.log.Info("the settings are reloaded", "because", why)
			s.door.Audit.Record(audit.Event{Kind: audit.Reloaded, Why: why})
		}
		if asked != nil {
			asked <- err
		}
	}
}

// reload also returns how the files stood that it has looked at.
func (s *Server) reload(ctx context.Context, unasked bool) (watch.State, error) {
	old, next, seen := s.current.Load(), new(version), watch.State{}
	var err error
	if next.Settings, err = load(old.at.File(), nil, seen); err == nil {
		err = s.started.keptBy(next.Settings)
	}
	if err == nil {
		next.secrets, err = next.loadSecrets()
	}
	if err != nil {
		return seen, err
	}
	staying := slices.DeleteFunc(slices.Collect(maps.Values(old.byName)), func(c *auth.Client) bool {
		now := next.byName[c.Name]
		return now == nil || now.ID != c.ID
	})
	if gone := next.lacks(old.Settings); unasked && gone != nil {
		s.log.Info("the settings lack an agent, which is removed unless they change again", "agents", gone, "within", removalPatience)
		select {
		case <-time.After(removalPatience):
		case <-ctx.Done():
			return seen, ctx.Err()
		}
	}
	if !seen.Again().Equal(seen) {
		return seen, errors.New("a file has changed meanwhile, so all are read again")
	}
	next = next.under(s.workload)

	if len(staying) < len(old.byName) { // whoever leaves is out before its ID can be another's
		s.door.Auth.Update(auth.NewClients(staying), old.issuers)
	}
	if err := s.relay.Reload(ctx, next.rules()); err != nil {
		s.door.Auth.Update(old.admitted, old.issuers)
		return seen, err
	}
	s.enact(next)
	s.bridges.update(ctx, next)
	return seen, nil
}

// lacks returns the names of the old agents that these settings remove.
func (s *Settings) lacks(old *Settings) (names []string) {
	listed := make(map[string]ID, len(s.Agents))
	for _, a := range s.Agents {
		listed[a.Name] = a.ID
	}
	for _, a := range old.Agents {
		if listed[a.Name] != a.ID {
			names = append(names, a.Name)
		}
	}
	return append(names, s.narrowed(old)...)
}

// keptBy refuses a change to what is read only at the start.
func (s *Settings) keptBy(next *Settings) error {
	var faults []error
	for _, fixed := range []struct {
		key  string
		kept bool
	}{
		{"name", s.Name == next.Name},
		{"listen", s.Listen == next.Listen},
		{"public_url", s.PublicURL == next.PublicURL},
		{"tls", s.TLS.SPIFFE == next.TLS.SPIFFE},
		{"store", s.Store == next.Store},
		{"audit", s.Audit == next.Audit},
		{"webhooks", reflect.DeepEqual(s.Webhooks, next.Webhooks)},
	} {
		if !fixed.kept {
			faults = append(faults, next.at.Key(fixed.key).Errorf("restart the gateway to change this"))
		}
	}
	if next.Limits.EnvelopeSize > s.Limits.EnvelopeSize {
		faults = append(faults, next.at.Key("limits").Key("envelope_size").Errorf("restart the gateway to raise this"))
	}
	return errors.Join(faults...)
}

package dev

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/gateway"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	anyPort = "127.0.0.1:0"

	// stopWithin bounds how long the gateway and the sidecar each take to stop. The calls that this cuts off go on as tasks.
	stopWithin = 500 * time.Millisecond
)

// A hub is a gateway that is about to run on a folder.
type hub struct {
	*folder
	log       *journal
	settings  *gateway.Settings
	listeners gateway.Listeners

	// asWritten says that the gateway listens where its files say, so that the folder's profiles reach it.
	asWritten bool
}

// prepareHub opens a gateway's sockets, and writes or updates its files. The caller must close the listeners.
func prepareHub(ctx context.Context, f *folder, servers []*server, ontologies []ontology, log *journal) (_ *hub, err error) {
	earlier, err := f.earlierSettings()
	if err != nil {
		return nil, err
	}
	if len(ontologies) == 0 && (earlier == nil || len(earlier.Ontologies) == 0) {
		if err := requireNoFields(servers); err != nil {
			return nil, err
		}
	}
	h := &hub{folder: f, log: log}
	if err := h.listen(ctx, earlier); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			h.listeners.Close()
		}
	}()
	if earlier == nil {
		err = f.create(h.listeners.Addresses(), ontologies)
	} else {
		f.renew(log)
		_, err = f.copyOntologies(ontologies, log)
	}
	if err == nil {
		err = f.register(servers, log)
	}
	if err == nil {
		h.settings, err = f.load()
	}
	if err != nil {
		return nil, err
	}
	h.adjustSettings()
	return h, nil
}

// requireNoFields refuses a server whose card names fields, for a gateway without an ontology. Waiting would not
// help, as it does when there is a file to edit.
func requireNoFields(servers []*server) error {
	builtin, _ := uai.NewRegistry() // it fails only for ontologies that clash
	for _, s := range servers {
		if _, err := s.card.Listing().WithFields(builtin); err != nil {
			return NotUsable{fmt.Errorf("add --ontology FILE, with the types of the fields that the card at %s names: %w", s.URL, err)}
		}
	}
	return nil
}

// listen opens the sockets of an earlier run's settings, which may be nil, if they are on loopback and free. Otherwise it opens any on loopback.
func (h *hub) listen(ctx context.Context, earlier *gateway.Settings) (err error) {
	onLoopback := func(address string) bool {
		host, _, _ := net.SplitHostPort(address) // the settings have been checked
		return host == "127.0.0.1"
	}
	if earlier != nil && onLoopback(earlier.Listen.GRPC) && onLoopback(earlier.Listen.HTTPS) && onLoopback(earlier.Listen.Admin) {
		h.listeners, err = gateway.Listen(ctx, earlier.Listen)
		if err == nil {
			return nil
		}
	}
	h.listeners, err = gateway.Listen(ctx, gateway.Addresses{GRPC: anyPort, HTTPS: anyPort, Admin: anyPort})
	return err
}

// adjustSettings sets what holds for this run alone, and is not written to the files.
func (h *hub) adjustSettings() {
	s, at := h.settings, h.listeners.Addresses()
	_, port, _ := net.SplitHostPort(at.HTTPS) // it is a socket's own
	url := "https://localhost:" + port
	h.asWritten = s.Listen == at && s.PublicURL == url
	s.Listen, s.PublicURL, s.PublicGRPC, s.Limits.Shutdown = at, url, at.GRPC, gateway.Duration(stopWithin)
}

// profile returns the profile in a folder, with the addresses of this run.
func (h *hub) profile(dir string) (client.Profile, error) {
	p, err := client.LoadProfile(dir)
	p.GRPC, p.URL = h.settings.Listen.GRPC, h.settings.PublicURL
	return p, err
}

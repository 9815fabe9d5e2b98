// Package dev puts running A2A servers behind a gateway, and a sidecar in front of that, in one process. The gateway and the
// sidecar are the ordinary ones, on the files that "gateway init" and "gateway agent add" write. This package only finds the
// servers, keeps those files up to date, and tells the user what happens.
package dev

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/uaigateway/uai-gateway/internal/settings/watch"
	"github.com/uaigateway/uai-gateway/internal/sidecar"
)

// Options say what to run, and where its words go.
type Options struct {
	Targets    []Target
	HTTP       string   // the loopback address at which the agents are called
	Dir        string   // the gateway's folder; empty for a temporary one
	Ontologies []string // files

	// Print gets the lines that say how to call an agent, and Log one line for each thing that happens. Both
	// are called from many goroutines, and must escape control characters, since the lines have agents' text.
	Print func(lines ...string)
	Log   func(line string)
}

// Run serves until ctx ends.
func Run(ctx context.Context, o Options) error {
	err := run(ctx, o)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

func run(ctx context.Context, o Options) (err error) {
	log := &journal{write: o.Log, stopping: ctx.Done()}
	seen := watch.Look(o.Ontologies...)
	ontologies, err := readOntologies(o.Ontologies)
	if err != nil {
		return err
	}
	dir := o.Dir
	if dir == "" {
		temporary, makeErr := os.MkdirTemp("", "uai-dev-")
		if makeErr != nil {
			return makeErr
		}
		defer func() { err = errors.Join(err, os.RemoveAll(temporary)) }()
		dir = filepath.Join(temporary, "dev")
	}
	f, err := openFolder(dir)
	if err != nil {
		return err
	}
	front, err := listenInFront(ctx, o)
	if err != nil {
		return err
	}
	defer front.Close()
	servers, err := findAll(ctx, f, o.Targets, log)
	if err != nil {
		return err
	}
	h, err := prepareHub(ctx, f, servers, ontologies, log)
	if err != nil {
		return err
	}
	defer h.listeners.Close()
	seen.Look(h.settings.Ontologies...)
	return h.run(ctx, o, front, servers, seen)
}

// listenInFront opens the one port that the user sees. A call that comes early waits there until the agents are ready.
func listenInFront(ctx context.Context, o Options) (sidecar.Listeners, error) {
	front, err := sidecar.Listen(ctx, sidecar.Addresses{HTTP: portFirst.ReplaceAllString(o.HTTP, "127.0.0.1:$1")})
	if refusal, ok := errors.AsType[*net.OpError](err); ok {
		return front, fmt.Errorf("--http: %w. Give another port, as with --http 127.0.0.1:8081, or port 0 for any that is free", refusal)
	} else if err != nil {
		return front, err
	} else if front.HTTP == nil {
		return front, errors.New("--http: give a loopback address, such as 127.0.0.1:8080")
	}
	own := &url.URL{Host: front.HTTP.Addr().String()}
	for _, t := range o.Targets {
		if samePort(t.URL, own) {
			front.Close()
			return front, fmt.Errorf("--http: the server at %s needs the port %s. Give another, as with --http 127.0.0.1:0", t.URL, own.Port())
		}
	}
	return front, nil
}

// findAll waits for the cards of all servers. It fails as soon as one of them cannot be used.
func findAll(ctx context.Context, f *folder, targets []Target, log *journal) ([]*server, error) {
	earlier, err := f.earlierSettings()
	if err != nil {
		return nil, err
	}
	servers := make([]*server, len(targets))
	group, ctx := errgroup.WithContext(ctx)
	for i, t := range targets {
		group.Go(func() error {
			credentials, err := credentialsFor(earlier, t)
			if err == nil {
				servers[i], err = find(ctx, t, credentials, log)
			}
			return err
		})
	}
	return servers, group.Wait()
}

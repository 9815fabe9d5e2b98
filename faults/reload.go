//go:build linux

package main

import (
	"cmp"
	"context"
	"os"
	"strings"
	"syscall"
)

// reload changes a limit.
func (b *blow) reload(ctx context.Context) error {
	s := pick(b.random, b.sites)
	text, err := os.ReadFile(s.settings())
	if err != nil {
		return err
	}
	const limits, extra = "limits:\n", "limits:\n  mailbox_size: 2GiB\n"
	changed := strings.NewReplacer(extra, limits, limits, extra).Replace(string(text))
	return cmp.Or(replaceFile(s.settings(), changed), s.reload(ctx))
}

// reload returns once each gateway has the site's files in force.
func (s *site) reload(ctx context.Context) error {
	err := s.share()
	for _, n := range s.nodes {
		before := n.reloads.Load()
		err = cmp.Or(err, n.signal(syscall.SIGHUP), await(ctx, n.name+" to reload", func() bool { return n.reloads.Load() > before }))
	}
	return err
}

// rotate replaces every certificate, the token key and the hop key.
func (b *blow) rotate(ctx context.Context) error {
	s := pick(b.random, b.sites)
	command := func(args ...string) error {
		return cmp.Or(b.command(ctx, append(args, "--config", s.settings())...), s.reload(ctx))
	}
	err := command("renew", "--all")
	for range min(len(s.nodes), 2) { // a cluster takes two stages
		err = cmp.Or(err, command("rotate", "issuer"), command("rotate", "hop"))
	}
	return err
}

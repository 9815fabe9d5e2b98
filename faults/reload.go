//go:build linux

package main

import (
	"cmp"
	"context"
	"crypto"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/uaigateway/uai-gateway/certs"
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
	if len(s.nodes) > 1 {
		return cmp.Or(command("renew", "--all"), s.rotateInStages(ctx, "issuer"), s.rotateInStages(ctx, "hop"))
	}
	return cmp.Or(command("renew", "--all"), command("rotate", "issuer"), command("rotate", "hop"))
}

// rotateInStages has every replica know a new key before any signs with it.
func (s *site) rotateInStages(ctx context.Context, purpose string) error {
	keyFile, knownFile := purpose+"-key.pem", purpose+"-known.pem"
	old, err := certs.LoadKey(filepath.Join(s.dir, keyFile))
	if err != nil {
		return err
	}
	next, err := certs.NewKeyLike(old)
	if err != nil {
		return err
	}
	known, _ := os.ReadFile(filepath.Join(s.dir, knownFile)) // there is none the first time
	keys := []crypto.Signer{next}
	if known == nil {
		keys = append(keys, old)
	}
	for _, key := range keys {
		public, err := certs.EncodePublicKey(key.Public())
		if err != nil {
			return err
		}
		known = append(known, public...)
	}
	private, encodeErr := certs.EncodeKey(next)
	text, err := os.ReadFile(s.settings())
	if err := cmp.Or(encodeErr, err); err != nil {
		return err
	}
	listed := regexp.MustCompile("("+keyFile+`\s+retired:) \[\]`).ReplaceAllString(string(text), "$1 ["+knownFile+"]")
	return cmp.Or(
		replaceFile(filepath.Join(s.dir, knownFile), string(known)), replaceFile(s.settings(), listed), s.reload(ctx),
		replaceFile(filepath.Join(s.dir, keyFile), string(private)), s.reload(ctx),
	)
}

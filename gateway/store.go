package gateway

import (
	"cmp"
	"context"
	"log/slog"
	"os"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/jetstream"
	"github.com/uaigateway/uai-gateway/internal/store/pebble"
)

// Store says where mail is kept: in a folder, or else by NATS servers.
type Store struct {
	Dir  string `yaml:"dir"`
	NATS NATS   `yaml:"nats"`
}

// NATS names the servers through which replicas share one store.
type NATS struct {
	URL         string `yaml:"url"` // one, or several with commas
	CA          string `yaml:"ca"`
	Cert        string `yaml:"cert"`
	Key         string `yaml:"key"`
	Credentials string `yaml:"credentials"`
	Prefix      string `yaml:"prefix"`
	Copies      Count  `yaml:"copies"`
	Size        Size   `yaml:"size"`
}

const maxCopies = 5 // as in JetStream

func (n *NATS) servers() *jetstream.Servers {
	return &jetstream.Servers{URLs: n.URL, CA: n.CA, Cert: n.Cert, Key: n.Key, Credentials: n.Credentials}
}

// clustered reports whether the settings ask for NATS, even if they give no URL.
func (s *Settings) clustered() bool { return s.at.Key("store").Key("nats").Written() }

// completeStore resolves its paths. A replica has no folder, so its audit log goes to
// standard output unless that has a file.
func (s *Settings) completeStore(file string) {
	n := &s.Store.NATS
	if s.clustered() {
		n.Prefix, n.Copies, s.Audit.File = cmp.Or(n.Prefix, "uai"), cmp.Or(n.Copies, 3), cmp.Or(s.Audit.File, "-")
		if !s.at.Key("store").Key("dir").Written() {
			s.Store.Dir = ""
		}
	}
	resolve(file, &s.Store.Dir, &n.CA, &n.Cert, &n.Key, &n.Credentials)
}

func (c *checker) checkStore() {
	dir, at, n := c.at.Key("store").Key("dir"), c.at.Key("store").Key("nats"), &c.Store.NATS
	if !c.clustered() {
		if c.Store.Dir == "" {
			c.fail(dir, "name the folder for mail")
		} else if info, err := os.Stat(c.Store.Dir); err == nil && !info.IsDir() {
			c.fail(dir, "name a folder: %s is a file", c.Store.Dir)
		}
		return
	}
	if c.Store.Dir != "" {
		c.fail(dir, `remove this, or nats: a gateway has one store. "gateway backup" and "gateway restore" move what is in it`)
	}
	if setting, err := n.servers().Check(); err != nil {
		c.fail(at.Key(setting), "%w", err)
	}
	if err := jetstream.CheckPrefix(n.Prefix); err != nil {
		c.fail(at.Key("prefix"), "%w", err)
	}
	if n.Copies > maxCopies {
		c.fail(at.Key("copies"), "keep it within %d: JetStream makes no more", maxCopies)
	}
}

func (s *Settings) checkStoreFiles() error {
	if setting, err := s.Store.NATS.servers().CheckFiles(); err != nil {
		return s.at.Key("store").Key("nats").Key(setting).Errorf("%w", err)
	}
	return nil
}

func (s *Settings) pebble(log *slog.Logger) pebble.Options {
	return pebble.Options{Dir: s.Store.Dir, Limits: s.Limits.store(), Log: log}
}

func (s *Settings) jetstream(log *slog.Logger) jetstream.Options {
	n := &s.Store.NATS
	return jetstream.Options{Servers: *n.servers(), Prefix: n.Prefix, Copies: int(n.Copies), Size: int64(n.Size), Limits: s.Limits.store(), Log: log}
}

func (s *Settings) openStore(ctx context.Context, log *slog.Logger) (store.Store, error) {
	if s.clustered() {
		return jetstream.Open(ctx, s.jetstream(log))
	}
	return pebble.Open(s.pebble(log))
}

func (s *Settings) importer(log *slog.Logger) store.Importer {
	if s.clustered() {
		return s.jetstream(log).Import
	}
	return s.pebble(log).Import
}

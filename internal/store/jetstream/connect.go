package jetstream

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
)

// Servers say where a NATS cluster is, and how it and the gateway know each other. Files
// are read anew for each connection.
type Servers struct {
	URLs        string // with commas between
	CA          string // without it there is no TLS
	Cert, Key   string
	Credentials string // a user's JWT and seed, or its seed alone
}

// guarded reports whether they may be used off loopback.
func (s *Servers) guarded() bool { return s.CA != "" && s.Cert+s.Credentials != "" }

// Check returns the first fault, and the setting to change. It opens no file.
func (s *Servers) Check() (setting string, err error) {
	switch {
	case (s.Cert == "") != (s.Key == ""):
		return "cert", errors.New("name both cert and key, or neither")
	case s.Cert != "" && s.CA == "":
		return "ca", errors.New("name the CA of the servers' certificates: a client certificate needs TLS")
	}
	for each := range strings.SplitSeq(s.URLs, ",") {
		u, err := url.Parse(strings.TrimSpace(each))
		switch {
		case err != nil || u.Scheme != "nats" && u.Scheme != "tls" || u.Hostname() == "" || strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "":
			return "url", errors.New("write each server as tls://HOST:PORT, or on loopback as nats://HOST:PORT, with commas between")
		case u.User != nil:
			return "url", errors.New("keep secrets out of the URL: give cert and key, or a credentials file")
		case s.CA == "" && (u.Scheme == "tls" || !loopback(u.Hostname())):
			return "ca", fmt.Errorf("name the CA of the certificate of %.80q: only nats:// on loopback goes without TLS", u.Host)
		case !s.guarded() && !loopback(u.Hostname()):
			return "credentials", fmt.Errorf("give this, or cert and key: %.80q is not on loopback", u.Host)
		}
	}
	return "", nil
}

func loopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

var prefixPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$`)

// CheckPrefix refuses what cannot name a stream and start its subjects.
func CheckPrefix(prefix string) error {
	if !prefixPattern.MatchString(prefix) {
		return errors.New("use up to 63 letters, digits, - and _, starting with a letter or a digit")
	}
	return nil
}

// CheckFiles reads the files as a connection would.
func (s *Servers) CheckFiles() (setting string, err error) {
	_, setting, err = s.options()
	return setting, err
}

func (s *Servers) options() (o nats.Options, setting string, err error) {
	o = nats.GetDefaultOptions()
	for each := range strings.SplitSeq(s.URLs, ",") {
		o.Servers = append(o.Servers, strings.TrimSpace(each))
	}
	if !s.guarded() {
		o.CustomDialer = &net.Dialer{Timeout: o.Timeout, Control: onlyLoopback}
	}
	if s.CA != "" {
		setting, err = "ca", nats.RootCAs(s.CA)(&o)
	}
	if s.Cert != "" && err == nil {
		setting, err = "cert", nats.ClientCert(s.Cert, s.Key)(&o)
	}
	if s.Credentials != "" && err == nil {
		setting, err = "credentials", useCredentials(s.Credentials, &o)
	}
	return o, setting, err
}

// onlyLoopback also holds for the servers that a cluster advertises, and for whatever a
// name resolves to.
func onlyLoopback(_, address string, _ syscall.RawConn) error {
	if at, err := netip.ParseAddrPort(address); err != nil || !at.Addr().IsLoopback() {
		return fmt.Errorf("%s is not on loopback, so it takes store.nats.ca and credentials", address)
	}
	return nil
}

func useCredentials(file string, o *nats.Options) error {
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if _, err := nkeys.ParseDecoratedUserNKey(content); err != nil {
		return fmt.Errorf("name a NATS user's .creds file or nkey seed: %s has no seed alone on a line", file)
	}
	if strings.Contains(string(content), "BEGIN NATS USER JWT") {
		return nats.UserCredentials(file)(o)
	}
	use, err := nats.NkeyOptionFromSeed(file)
	if err != nil {
		return err
	}
	return use(o)
}

// connect waits for a server until ctx ends, unless one refuses it. The connection then
// mends itself for good.
func (s *Servers) connect(ctx context.Context, log *slog.Logger) (*nats.Conn, error) {
	o, setting, err := s.options()
	if err != nil {
		return nil, fmt.Errorf("store.nats.%s: %w", setting, err)
	}
	o.Name, o.MaxReconnect, o.ReconnectWait, o.IgnoreAuthErrorAbort = "uai-gateway", -1, retryPause, true
	o.ReconnectJitterTLS, o.PingInterval, o.FlusherTimeout = o.ReconnectJitter, beatInterval, patience
	o.ReconnectBufSize = -1 // a write that was refused as busy must not be sent later
	o.AsyncErrorCB = func(_ *nats.Conn, _ *nats.Subscription, err error) { log.Warn("NATS reports a fault", "error", err) }
	for warned := false; ; warned = true {
		conn, err := o.Connect()
		if fault, _ := errors.AsType[*net.OpError](err); !errors.Is(err, nats.ErrNoServers) && (fault == nil || fault.Op != "dial" && !fault.Timeout()) {
			return conn, err
		}
		if !warned {
			log.Warn("waiting for a NATS server", "url", s.URLs, "error", err)
		}
		if !pause(ctx, retryPause) {
			return nil, err
		}
	}
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

package bridge

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// This file turns the address in a card into one that the bridge may call with its credentials.

// CheckCardURL refuses a URL that a card may not be read from.
func CheckCardURL(text string) error {
	_, err := parseURL(text)
	return err
}

func parseURL(text string) (*url.URL, error) {
	switch u, err := url.Parse(text); {
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return nil, errors.New("write the URL as https://host/path")
	case u.User != nil:
		return nil, errors.New("take the credentials out of the URL")
	case u.Scheme == "http" && !isLoopback(u.Hostname()):
		return nil, fmt.Errorf("use https for %.80q: plain HTTP is for loopback only", u.Hostname())
	default:
		return u, nil
	}
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

// isUnspecified reports whether a host is what a server listens on when it takes any address.
func isUnspecified(host string) bool {
	address, err := netip.ParseAddr(host)
	return host == "" || err == nil && address.IsUnspecified()
}

// sameHost takes localhost and its two addresses for one host. Another address on loopback may be another's server.
func sameHost(a, b string) bool {
	isLocalhost := func(host string) bool {
		return strings.EqualFold(host, "localhost") || host == "127.0.0.1" || host == "::1"
	}
	return strings.EqualFold(a, b) || isLocalhost(a) && isLocalhost(b)
}

func sameOrigin(a, b *url.URL) bool {
	return a.Scheme == b.Scheme && strings.EqualFold(a.Hostname(), b.Hostname()) && portOf(a) == portOf(b)
}

func portOf(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}

// locate returns the URL at which an offer is called, or a [*SettingError]. home is where its card was found.
func (o *Options) locate(c *card, offered offer, home *url.URL) (*url.URL, error) {
	written := offered.resolve(home)
	if o.URL != "" {
		return o.replaceAddress(written)
	}
	u, err := parseURL(o.moveHome(c, offered, written, home).String())
	if err != nil {
		return nil, o.settingError("url", "give the address at which the server is reached, since the card's %.200q cannot be used: %w", written.Redacted(), err)
	}
	if !sameHost(home.Hostname(), u.Hostname()) && !o.namesHost(u.Hostname()) {
		return nil, o.settingError("url", "give the address at which the server is reached, or add %.80q to %s if it may have the bridge's credentials: it is not the card's host",
			u.Hostname(), o.nameOf("hosts"))
	}
	return u, nil
}

func (o *Options) namesHost(host string) bool {
	return slices.ContainsFunc(o.Hosts, func(named string) bool { return sameHost(named, host) })
}

// replaceAddress returns the operator's URL, with the path in the card if it has none at all.
func (o *Options) replaceAddress(written *url.URL) (*url.URL, error) {
	u, err := parseURL(o.URL)
	if err != nil {
		return nil, o.settingError("url", "%w", err)
	}
	if u.Path == "" {
		u.Path, u.RawPath, u.RawQuery = written.Path, written.RawPath, cmp.Or(u.RawQuery, written.RawQuery)
	}
	return u, nil
}

// resolve returns the offer's address with a scheme and a host. One that is no URL is returned as opaque.
func (f offer) resolve(home *url.URL) *url.URL {
	address := f.address
	if f.binding == grpcBinding {
		address = strings.NewReplacer("dns:///", "", "grpc://", "", "grpcs://", "https://").Replace(address)
	}
	authority, _, _ := strings.Cut(address, "/")
	host, port, _ := net.SplitHostPort(authority) // both are empty unless it has a port
	_, notPort := strconv.ParseUint(port, 10, 16)
	switch {
	case notPort == nil && (isLoopback(host) || isUnspecified(host)):
		address = home.Scheme + "://" + address // it does not say whether it has TLS, so it is taken to be as the card's
	case notPort == nil || strings.EqualFold(authority, home.Hostname()):
		address = "https://" + address
	}
	u, err := url.Parse(address)
	switch {
	case err != nil:
		return &url.URL{Opaque: f.address}
	case address == "":
		return serverRoot(home)
	}
	return serverRoot(home).JoinPath("/").ResolveReference(u)
}

// serverRoot returns the URL of the server whose card is at home: without the well-known path, or else without the card's name.
func serverRoot(home *url.URL) *url.URL {
	path, _, isWellKnown := strings.Cut(home.EscapedPath(), wellKnown)
	if !isWellKnown {
		path = path[:max(strings.LastIndex(path, "/"), 0)]
	}
	return (&url.URL{Scheme: home.Scheme, Host: home.Host, Path: "/"}).JoinPath(path)
}

// moveHome puts the origin at which a card was found in place of one that is the server's own view
// of itself: all addresses, the loopback of another machine, or plain HTTP behind a proxy with TLS.
// The port goes too, since it may be mapped. Only gRPC on a listener of its own keeps its port.
func (o *Options) moveHome(c *card, offered offer, written, home *url.URL) *url.URL {
	host := written.Hostname()
	isInner := isUnspecified(host) || isLoopback(host) && !isLoopback(home.Hostname()) && !o.namesHost(host)
	hidesTLS := home.Scheme == "https" && written.Scheme == "http" && sameHost(host, home.Hostname()) &&
		(!isLoopback(host) || written.Port() == "" || written.Port() == home.Port())
	hasOwnPort := offered.binding == grpcBinding && written.Port() != "" && !slices.ContainsFunc(c.offers, func(other offer) bool {
		return other.binding != grpcBinding && other.resolve(home).Port() == written.Port()
	})
	moved := *written
	switch {
	case written.Scheme != "http" && written.Scheme != "https":
	case isInner && hasOwnPort:
		moved.Host = net.JoinHostPort(home.Hostname(), written.Port())
		if !isLoopback(home.Hostname()) {
			moved.Scheme = "https"
		}
	case isInner || hidesTLS && !hasOwnPort:
		moved.Scheme, moved.Host = home.Scheme, home.Host
	}
	return &moved
}

// segment returns a server's name for something as one segment of a path. It refuses
// one that would lead elsewhere even at a proxy that undoes the escapes.
func segment(name string) (string, error) {
	for step := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' || r == '\\' || r == ';' }) {
		if step == "." || step == ".." {
			return "", malformed("%.80q cannot stand in a path", name)
		}
	}
	return strings.ReplaceAll(url.PathEscape(name), ":", "%3A"), nil
}

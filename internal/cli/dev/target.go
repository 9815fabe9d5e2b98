package dev

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/cli/setup"
	"github.com/uaigateway/uai-gateway/internal/settings"
)

// A Target is a server as the user has named it.
type Target struct {
	Name string // empty to take one from its card
	URL  *url.URL
}

var (
	portFirst = regexp.MustCompile(`^:?(\d+(?:[/?].*)?)$`)
	hasScheme = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]*://`)
)

// ParseTargets reads arguments of the form [NAME=]URL.
func ParseTargets(args []string) ([]Target, error) {
	var targets []Target
	for _, arg := range args {
		t, err := parseTarget(arg)
		if err != nil {
			return nil, err
		}
		if t.Name != "" && slices.ContainsFunc(targets, func(other Target) bool { return strings.EqualFold(other.Name, t.Name) }) {
			return nil, fmt.Errorf("give each server a name of its own: two are called %s", t.Name)
		}
		targets = append(targets, t)
	}
	return targets, nil
}

func parseTarget(arg string) (t Target, err error) {
	name, address, named := strings.Cut(arg, "=")
	if !named || strings.ContainsAny(name, ":/?") { // the sign is the URL's own
		name, address = "", arg
	} else if err := settings.CheckName(name); err != nil {
		return t, err
	}
	if strings.EqualFold(name, callerName) || strings.EqualFold(name, setup.Operator) {
		return t, fmt.Errorf("give the server another name than %s, which the gateway has already", name)
	}
	u, err := parseURL(strings.TrimSpace(address))
	if err != nil {
		return t, fmt.Errorf("%.200q: %w", address, err)
	}
	return Target{name, u}, nil
}

var errNoURL = errors.New("write a server as URL or NAME=URL, such as localhost:9999 or weather=https://weather.example")

// parseURL reads a URL of which the scheme, or the scheme and a local host, may be left out.
func parseURL(text string) (*url.URL, error) {
	text = portFirst.ReplaceAllString(text, "localhost:$1")
	schemeGiven := hasScheme.MatchString(text)
	if !schemeGiven {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || strings.HasSuffix(u.Host, ":") {
		return nil, errNoURL
	}
	if port, err := strconv.ParseUint(portOf(u), 10, 16); err != nil || port == 0 {
		return nil, errors.New("write a port from 1 to 65535")
	}
	if host := u.Hostname(); host == "" || net.ParseIP(host).IsUnspecified() { // as a server prints where it listens
		u.Host = net.JoinHostPort("localhost", portOf(u))
	}
	if !schemeGiven && !upstream.IsLoopback(u.Hostname()) {
		if !strings.ContainsAny(u.Host, ".:") { // a lone word is more likely a name than a host
			return nil, errNoURL
		}
		u.Scheme = "https"
	}
	u.Fragment = ""
	return upstream.ParseURL(u.String())
}

func portOf(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}

func addressOf(u *url.URL) string { return net.JoinHostPort(u.Hostname(), portOf(u)) }

func samePort(a, b *url.URL) bool {
	return upstream.SameHost(a.Hostname(), b.Hostname()) && portOf(a) == portOf(b)
}

// sameServer reports whether a card URL of the settings is only another spelling of a URL.
func sameServer(card string, u *url.URL) bool {
	base := func(u *url.URL) string {
		path, _, _ := strings.Cut(u.Path, "/.well-known/")
		return strings.TrimRight(path, "/")
	}
	other, err := url.Parse(card)
	return err == nil && other.Scheme == u.Scheme && samePort(other, u) && base(other) == base(u) && other.RawQuery == u.RawQuery
}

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

	"github.com/a2aproject/a2a-go/v2/a2a"
)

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
	return host == "localhost" || err == nil && address.IsLoopback()
}

// A dialect is a binding in a version of A2A.
type dialect struct {
	binding a2a.TransportProtocol
	version string
}

var legacy = dialect{a2a.TransportProtocolJSONRPC, "0.3"}

// dialects are in order of preference. Those that carry any JSON exactly are first.
var dialects = []dialect{
	{a2a.TransportProtocolJSONRPC, "1.0"}, {a2a.TransportProtocolHTTPJSON, "1.0"}, {a2a.TransportProtocolGRPC, "1.0"}, legacy,
}

// CheckBinding refuses what is not the name of a binding.
func CheckBinding(name string) error {
	if !slices.ContainsFunc(dialects, func(d dialect) bool { return string(d.binding) == name }) {
		return errors.New("write JSONRPC, HTTP+JSON or GRPC")
	}
	return nil
}

func dialectOf(i a2a.AgentInterface) dialect {
	major, rest, _ := strings.Cut(string(i.ProtocolVersion), ".")
	minor, _, _ := strings.Cut(rest, ".")
	d := dialect{i.ProtocolBinding, major + "." + cmp.Or(minor, "0")}
	if major == "0" || major == "" {
		d.version = legacy.version
	}
	return d
}

// An endpoint is an interface of a card that the bridge may call.
type endpoint struct {
	dialect
	url     url.URL
	tenant  string
	streams bool
}

// choose returns the best interface that the bridge may call, or a [*SettingError].
func (o *Options) choose(c *card) (endpoint, error) {
	var faults []error
	for _, d := range dialects {
		for _, offered := range c.interfaces() {
			if dialectOf(offered) != d || o.Binding != "" && o.Binding != d.binding {
				continue
			}
			u, err := o.admit(offered)
			if err == nil {
				return endpoint{d, *u, offered.Tenant, c.Capabilities.Streaming}, nil
			}
			faults = append(faults, err)
		}
	}
	switch {
	case len(faults) > 0:
		return endpoint{}, faults[0]
	case o.Binding != "":
		return endpoint{}, o.settingError("binding", "leave it out, or give one that the card offers: it offers no %s interface that the bridge speaks", o.Binding)
	}
	return endpoint{}, o.settingError("card", "give the card of a server with JSONRPC, HTTP+JSON or GRPC: it offers no A2A interface that the bridge speaks")
}

// admit returns an interface's URL, if credentials may be sent there.
func (o *Options) admit(i a2a.AgentInterface) (*url.URL, error) {
	home, err := parseURL(o.Card)
	if err != nil {
		return nil, o.settingError("card", "%w", err)
	}
	if host, port, err := net.SplitHostPort(i.URL); err == nil && i.ProtocolBinding == a2a.TransportProtocolGRPC {
		// Such an address does not say whether it has TLS, so it is taken to be as the card's.
		if _, err := strconv.ParseUint(port, 10, 16); err == nil && isLoopback(host) {
			i.URL = home.Scheme + "://" + i.URL
		} else if err == nil {
			i.URL = "https://" + i.URL
		}
	}
	u, err := parseURL(i.URL)
	if err != nil {
		return nil, o.settingError("url", "give the address at which the server is reached, since that of the card's %s interface cannot be used: %w", i.ProtocolBinding, err)
	}
	same := func(host string) bool {
		return strings.EqualFold(host, u.Hostname()) || isLoopback(host) && isLoopback(u.Hostname())
	}
	if !same(home.Hostname()) && !slices.ContainsFunc(o.Hosts, same) {
		return nil, o.settingError("url", "give the address at which the server is reached, or add %.80q to %s if it may have the bridge's credentials: it is not the card's host",
			u.Hostname(), o.nameOf("hosts"))
	}
	return u, nil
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

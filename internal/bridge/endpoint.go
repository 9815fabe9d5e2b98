package bridge

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// A dialect is a binding in a version of A2A.
type dialect struct {
	binding a2a.TransportProtocol
	version string
}

var legacy = dialect{a2a.TransportProtocolJSONRPC, "0.3"}

// dialects are in order of preference. In each version, those that carry any JSON exactly are first.
var dialects = []dialect{
	{a2a.TransportProtocolJSONRPC, "1.0"}, {a2a.TransportProtocolHTTPJSON, "1.0"}, {a2a.TransportProtocolGRPC, "1.0"},
	legacy, {a2a.TransportProtocolHTTPJSON, legacy.version}, {a2a.TransportProtocolGRPC, legacy.version},
}

// An endpoint is an interface of a card that the bridge may call.
type endpoint struct {
	dialect
	url     url.URL
	tenant  string
	streams bool // whether the bridge asks for streams, in which the settings have the last word

	// isPython03 says that the server is taken for one of a2a-python 0.3, which nothing but its HTTP server gives away.
	// After an exception it breaks its stream and takes subscriptions, which stay silent. While it has a subscription,
	// it stores each chunk twice. In its protobuf, the bytes of a file are themselves base64.
	isPython03 bool

	// endsAtMessage says that the server is taken for one of the Python or the JavaScript SDK. Those
	// end a stream at a message and leave its task open, so that message is the agent's last word.
	endsAtMessage bool
}

// choose returns the best interface that the bridge may call, or a [*SettingError].
func (o *Options) choose(c *card) (endpoint, error) {
	at, _, err := o.chooseOffer(c)
	return at, err
}

func (o *Options) chooseOffer(c *card) (endpoint, offer, error) {
	given, err := parseURL(o.Card)
	if err != nil {
		return endpoint{}, offer{}, o.settingError("card", "%w", err)
	}
	home := cmp.Or(c.found, given)
	var fault error
	for _, offered := range o.candidates(c, home) {
		u, err := o.locate(c, offered, home)
		if err == nil {
			return endpoint{
				dialect: offered.dialect, url: *u, tenant: offered.tenant, streams: *cmp.Or(o.Streaming, &c.Capabilities.Streaming),
				isPython03: c.servedBy == "uvicorn" && offered.version == legacy.version, endsAtMessage: c.servedBy == "uvicorn" || c.servedBy == "express",
			}, offered, nil
		}
		fault = cmp.Or(fault, err)
	}
	switch {
	case fault != nil:
		return endpoint{}, offer{}, fault
	case o.Binding != "":
		return endpoint{}, offer{}, o.settingError("binding", "leave it out, or give one that the card offers: it offers no %s interface that the bridge speaks", o.Binding)
	}
	return endpoint{}, offer{}, o.settingError("card", "give the card of a server with JSONRPC, HTTP+JSON or GRPC of A2A 1.0 or 0.3: it offers %.40q of version %.20q",
		c.offers[0].binding, c.offers[0].version)
}

// candidates returns the offers that the bridge speaks and the settings allow, with the best first.
// If the operator's URL has the path of some of them, it stands for those.
func (o *Options) candidates(c *card, home *url.URL) (all []offer) {
	for _, d := range dialects {
		for _, offered := range c.offers {
			if offered.dialect == d && cmp.Or(o.Binding, d.binding) == d.binding {
				all = append(all, offered)
			}
		}
	}
	given, err := url.Parse(o.URL)
	if err != nil || given.Path == "" {
		return all
	}
	samePath := slices.DeleteFunc(slices.Clone(all), func(offered offer) bool {
		return offered.binding == grpcBinding || strings.TrimSuffix(offered.resolve(home).Path, "/") != strings.TrimSuffix(given.Path, "/")
	})
	if len(samePath) > 0 {
		return samePath
	}
	return all
}

// Package cards fetches an A2A server's agent card, verifies its signature, and chooses the [Endpoint] to call.
//
// It reads cards of any version, in any spelling that has one meaning. Fields that say where and how to call
// the server must be valid. Fields that only describe the server are left out if they are not.
package cards

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
)

// A Card is a server's agent card in a form that is the same for all versions.
type Card struct {
	document   *a2aconv.Field
	interfaces []cardInterface
	location   *url.URL // where it was read

	streams  bool
	Secured  bool   // it declares a security scheme
	servedBy string // the HTTP server or framework that its response names, in lower case
}

// A cardInterface is one way to call the server, as its card states it and before any check.
type cardInterface struct {
	Protocol
	address string // as written, which may be relative or empty
	tenant  string

	// versionUnsure is set if the card does not state the version where that version would have it.
	versionUnsure bool
}

var errNoCard = errors.New("not an agent card")

func readCard(encoded []byte) (*Card, error) {
	top := a2aconv.ReadDocument(encoded)
	isCard := slices.ContainsFunc([]string{"url", "supportedInterfaces", "additionalInterfaces", "capabilities", "skills"},
		func(name string) bool { return top.Detach().Get(name).Given() })
	if !isCard {
		return nil, fmt.Errorf("%w: %w", errNoCard, cmp.Or(top.Err(), errors.New("it has no url, interfaces, capabilities or skills")))
	}
	interfaces, err := readInterfaces(top)
	if err != nil {
		return nil, err
	}
	schemes := a2aconv.Object(top.Detach().Get("securitySchemes").Metadata())
	streams := top.Detach().Get("capabilities").Get("streaming").Bool()
	return &Card{document: top, interfaces: interfaces, streams: streams, Secured: len(schemes) > 0}, nil
}

// readInterfaces returns the card's interfaces. It skips an invalid one, unless none is valid.
func readInterfaces(top *a2aconv.Field) (interfaces []cardInterface, fault error) {
	// In 0.3 this is the version of all interfaces. Some cards have the agent's own version here.
	overall := versionOf(top.Detach().Get("protocolVersion").ID())
	older := Protocol{Version: Legacy.Version}
	if strings.HasPrefix(overall, "1.") {
		older.Version = "1.0"
	}
	read := func(list string, unsure bool) {
		for i, entry := range top.Get(list).List() {
			entry = entry.Detach()
			stated := versionOf(entry.Get("protocolVersion").ID())
			o := cardInterface{
				Protocol: Protocol{upstream.BindingOf(entry.Get("protocolBinding", "transport").Text()), cmp.Or(stated, older.Version)},
				address:  strings.TrimSpace(entry.Get("url").ID()), tenant: entry.Get("tenant").ID(), versionUnsure: unsure && stated == "",
			}
			if err := entry.Err(); err != nil {
				fault = cmp.Or(fault, fmt.Errorf("in %s[%d], %w", list, i, err))
				continue
			}
			interfaces = append(interfaces, o)
		}
	}
	read("supportedInterfaces", true)
	older.Binding = upstream.BindingOf(top.Get("preferredTransport").Text())
	first := cardInterface{Protocol: older, address: strings.TrimSpace(top.Get("url").ID()), versionUnsure: older.Version != Legacy.Version}
	if first.address != "" {
		interfaces = append(interfaces, first)
	}
	read("additionalInterfaces", first.versionUnsure)

	switch {
	case top.Err() != nil:
		return nil, top.Err()
	case interfaces != nil:
		return interfaces, nil
	case fault != nil:
		return nil, fault
	}
	return []cardInterface{first}, nil // its empty address means where the card was found
}

// versionOf reduces a version such as 1.0.1 or v1 to its major and minor number. Any below 1.0 becomes 0.3.
func versionOf(written string) string {
	major, rest, _ := strings.Cut(strings.TrimLeft(strings.TrimSpace(written), "vV"), ".")
	minor, _, _ := strings.Cut(rest, ".")
	switch major {
	case "":
		return ""
	case "0":
		return Legacy.Version
	}
	return major + "." + cmp.Or(minor, "0")
}

// texts returns the strings and numbers in a list.
func texts(list *a2aconv.Field) []string {
	return slices.DeleteFunc(list.IDs(), func(text string) bool { return text == "" })
}

// examples returns a skill's examples. One that is not a string is returned as its JSON.
func examples(list *a2aconv.Field) (all []string) {
	for _, example := range list.List() {
		text := example.Text()
		if example.Kind() != '"' {
			text = string(example.JSON())
		}
		if text != "" {
			all = append(all, text)
		}
	}
	return all
}

// Name returns what the card calls its agent, which may be any text or none.
func (c *Card) Name() string { return c.document.Detach().Get("name").Text() }

// Location returns the URL at which the card was read.
func (c *Card) Location() string { return c.location.String() }

// maxListing bounds the JSON of the card that the bridge registers, safely below a gateway's limit.
const maxListing = 60 << 10

// Listing returns the card to register with the gateway. It has none of the server's addresses or scopes, leaves out the
// fields that are invalid, and is cut down to the gateway's limits.
func (c *Card) Listing() *capability.Card {
	top := c.document.Detach()
	listed := &capability.Card{
		Description: fmt.Sprintf("%.4000s", top.Get("description").Text()), Version: fmt.Sprintf("%.100s", top.Get("version").ID()),
		InputModes: modes(top.Get("defaultInputModes")), OutputModes: modes(top.Get("defaultOutputModes")), AdvisoryModes: true,
	}
	for _, e := range top.Get("capabilities").Get("extensions").List() {
		if uri := cmp.Or(e.Get("uri").Text(), e.Text()); uri != "" {
			listed.Extensions = append(listed.Extensions, capability.Extension{
				URI: uri, Description: e.Get("description").Text(), Required: e.Get("required").Bool(),
				Params: a2aconv.Metadata(a2aconv.Object(e.Get("params").Metadata())),
			})
		}
	}
	for _, s := range top.Get("skills").List() {
		id := cmp.Or(s.Get("id").ID(), s.Get("name").Text(), s.Text())
		if id == "" || listed.Skill(id) != nil {
			continue
		}
		listed.Skills = append(listed.Skills, capability.Skill{
			ID: id, Name: s.Get("name").Text(), Description: s.Get("description").Text(),
			Tags: texts(s.Get("tags")), Examples: examples(s.Get("examples")),
			InputModes: modes(s.Get("inputModes")), OutputModes: modes(s.Get("outputModes")),
		})
		if listed.Check() != nil { // the card has more skills than the gateway takes
			listed.Skills = listed.Skills[:len(listed.Skills)-1]
			break
		}
	}
	shorten(listed)
	return listed
}

// shorten makes a card fit maxListing. It drops examples and long descriptions first, and then skills.
func shorten(c *capability.Card) {
	fits := func() bool { return len(a2aconv.JSON(c)) <= maxListing }
	if fits() {
		return
	}
	for i := range c.Skills {
		s := &c.Skills[i]
		s.Examples, s.Description = nil, fmt.Sprintf("%.100s", s.Description)
	}
	for len(c.Skills) > 0 && !fits() {
		c.Skills = c.Skills[:len(c.Skills)-1]
	}
}

// modes returns the media types that a card means, each once.
func modes(list *a2aconv.Field) (m capability.Modes) {
	for _, mode := range texts(list) {
		mode = a2aconv.Mode(mode)
		if !slices.Contains(m, mode) {
			m = append(m, mode)
		}
		if m.Check() != nil {
			return capability.Modes{"*/*"}
		}
	}
	return m
}

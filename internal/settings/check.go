package settings

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/registry/directory"
	"github.com/uaigateway/uai-gateway/internal/task/webhook"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	maxEnvelopeSize = 1 << 30 // gRPC counts a frame in 32 bits
	maxDepth        = 1000    // JSON nests twice as deep, and reading stops at 4,096
	minAuditSize    = 64 << 10
	maxHops         = 64
	maxNameSize     = 255
	maxGrantsSize   = auth.MaxTokenSize / 2
)

// CheckName refuses what cannot be the name of an agent or a group.
func CheckName(name string) error {
	if !directory.IsName(name) {
		return fmt.Errorf("%.80q is not a name: use up to 63 letters, digits, - and _, starting with a letter or a digit", name)
	}
	return nil
}

// A UniqueValue is one that only one entry may have. What is its kind, such as "ID".
type UniqueValue struct{ What, Value string }

// A Claim is a unique value, and where an entry has it.
type Claim struct {
	UniqueValue
	At Place
}

// Clash returns the fault of claiming what an owner in another file has.
func (c Claim) Clash(owner, file string) error {
	return c.At.Errorf("%s has this %s already, in %s: change or remove one", owner, c.What, file)
}

// A checker gathers every fault in the settings.
type checker struct {
	*Settings
	allowAbsent bool // whether groups and exports may name agents that are not there

	faults []error
	agents map[string]*Agent      // by name
	taken  map[UniqueValue]string // who has it
	claims []Claim                // the unique values of the agent that was checked last
}

func newChecker(s *Settings) *checker {
	return &checker{Settings: s, taken: map[UniqueValue]string{}}
}

func (c *checker) fail(at Place, format string, args ...any) {
	c.faults = append(c.faults, at.Errorf(format, args...))
}

// require fails with the advice if a value is missing.
func (c *checker) require(at Place, value, advice string) {
	if value == "" {
		c.fail(at, "%s", advice)
	}
}

func (c *checker) checkAll() {
	const valuesOfAnAgent = 5 // its name, ID, identity and client ID, and mostly a skill
	c.taken = make(map[UniqueValue]string, valuesOfAnAgent*len(c.Agents))
	if !utf8.ValidString(c.Name) || len(c.Name) > maxNameSize {
		c.fail(c.at.Key("name"), "keep it within %d bytes of UTF-8: it stands in every hop record", maxNameSize)
	}
	c.require(c.at.Key("name"), c.Name, "name the gateway")
	c.checkAddresses()
	c.checkRequired()
	c.checkStore()
	c.checkLimits()
	c.checkAuth()
	c.agents = make(map[string]*Agent, len(c.Agents))
	for i := range c.Agents {
		c.checkAgent(&c.Agents[i])
		c.agents[c.Agents[i].Name] = &c.Agents[i]
	}
	for i, g := range c.Groups {
		c.checkGroup(c.at.Key("groups").Index(i), g)
	}
	if len(c.Peers) > 0 {
		c.checkPeers()
	}
}

// mayBeAbsent reports whether a group or a peer may name an agent although there is none.
func (c *checker) mayBeAbsent(name string) bool {
	return c.allowAbsent && c.agents[name] == nil && directory.IsName(name)
}

func (c *checker) checkAddresses() {
	for _, l := range []struct{ key, address string }{{"grpc", c.Listen.GRPC}, {"https", c.Listen.HTTPS}, {"admin", c.Listen.Admin}} {
		_, port, _ := net.SplitHostPort(l.address)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			c.fail(c.at.Key("listen").Key(l.key), "write %q as host:port, such as 127.0.0.1:7443", l.address)
		} else if port != "0" {
			c.unique(c.at.Key("listen").Key(l.key), "address", l.address, l.key)
		}
	}
	if u, err := url.Parse(c.PublicURL); err != nil || u.Hostname() == "" || c.PublicURL != "https://"+u.Host {
		c.fail(c.at.Key("public_url"), "write it as https://host or https://host:port, with no path")
	}
	if host, port, _ := net.SplitHostPort(c.PublicGRPC); c.at.Key("public_grpc").Written() && (host == "" || port == "" || strings.Contains(c.PublicGRPC, "/")) {
		c.fail(c.at.Key("public_grpc"), "write it as host:port")
	}
	for i, entry := range c.Webhooks.Allow {
		if err := new(webhook.Policy).Allow(entry); err != nil {
			c.fail(c.at.Key("webhooks").Key("allow").Index(i), "%w", err)
		}
	}
}

func (c *checker) checkRequired() {
	c.require(c.at.Key("tls").Key("cert"), cmp.Or(c.TLS.Cert, c.TLS.SPIFFE), "name the gateway's certificate")
	c.require(c.at.Key("tls").Key("key"), cmp.Or(c.TLS.Key, c.TLS.SPIFFE), "name the gateway's key")
	c.require(c.at.Key("tls").Key("ca"), cmp.Or(c.TLS.CA, c.TLS.SPIFFE), "name the CA of the agents' certificates")
	c.require(c.at.Key("provenance").Key("key"), c.Provenance.Key, `name the key that signs hop records, as "openssl genpkey -algorithm ed25519" makes one`)
	if spiffe := c.at.Key("tls").Key("spiffe"); c.TLS.SPIFFE != "" {
		if err := certs.CheckWorkloadAddress(c.TLS.SPIFFE); err != nil {
			c.fail(spiffe, "%w", err)
		} else if c.TLS.Cert+c.TLS.Key+c.TLS.CA != "" {
			c.fail(spiffe, "remove this, or cert, key and ca: the Workload API gives those. An agent can still have a ca of its own")
		}
	}
}

func (c *checker) checkLimits() {
	at := c.at.Key("limits")
	if c.Limits.EnvelopeSize > maxEnvelopeSize {
		c.fail(at.Key("envelope_size"), "keep it within 1GiB")
	}
	if c.Limits.MessageSize > c.Limits.EnvelopeSize && at.Key("message_size").Written() {
		c.fail(at.Key("message_size"), "raise envelope_size too: a message travels in an envelope")
	}
	if c.Limits.Memory != 0 && c.Limits.Memory < memory.LeastSize {
		c.fail(at.Key("memory"), "make it 8MiB or more, or leave it out")
	}
	if c.Audit.Size < minAuditSize {
		c.fail(c.at.Key("audit").Key("size"), "make it 64KiB or more")
	}
	if c.Limits.Depth > maxDepth {
		c.fail(at.Key("depth"), "keep it within %d", maxDepth)
	}
	if c.Limits.Hops > maxHops {
		c.fail(at.Key("hops"), "keep it within %d", maxHops)
	}
	if c.Limits.RetryMin > c.Limits.RetryMax {
		c.fail(at.Key("retry_min"), "keep it within retry_max, which is %s", time.Duration(c.Limits.RetryMax))
	}
}

// unique gives a value to an owner, and fails if another has it already.
func (c *checker) unique(at Place, what, value, owner string) {
	key := UniqueValue{what, value}
	if other, taken := c.taken[key]; taken {
		c.fail(at, "%s has this %s already: change or remove one", other, what)
	}
	c.taken[key], c.claims = owner, append(c.claims, Claim{key, at})
}

// checkReceiver checks what agents and groups have in common.
func (c *checker) checkReceiver(at Place, name string, id ID) {
	if err := CheckName(name); err != nil {
		c.fail(at.Key("name"), "%w", err)
	}
	// Profiles are folders named after agents, and some file systems ignore case.
	c.unique(at.Key("name"), "name", strings.ToLower(name), name)
	if uai.ID(id).Reserved() {
		c.fail(at.Key("id"), "IDs 20000 to 20999 are the gateway's own: choose another")
	}
	if id != 0 {
		c.unique(at.Key("id"), "ID", strconv.FormatUint(uint64(id), 10), name)
	}
}

func (c *checker) checkAgent(a *Agent) {
	c.claims = c.claims[:0]
	c.checkReceiver(a.at, a.Name, a.ID)
	if a.ID == 0 && (!slices.Equal(a.Grants, []string{auth.ScopeAdmin}) || len(a.Requires)+len(a.Skills)+len(a.Keys) > 0) {
		c.fail(a.at.Key("id"), "give the agent an ID above 0: only an operator, whose one grant is %s, needs none", auth.ScopeAdmin)
	}
	if a.Upstream != nil {
		c.checkUpstream(a)
	} else {
		c.checkIdentity(a.at.Key("identity"), a.Identity, a.Name, "the agent's certificate, such as spiffe://hub/agent/alice")
	}
	c.checkClient(a)
	c.checkScopes(a.at.Key("grants"), a.Grants)
	if len(strings.Join(a.Grants, " ")) > maxGrantsSize {
		c.fail(a.at.Key("grants"), "these do not fit into a token: keep them within %d bytes, or grant %s", maxGrantsSize, auth.ScopeSendAny)
	}
	c.checkScopes(a.at.Key("requires"), a.Requires)
	for i, skill := range a.Skills {
		c.checkSkill(a.at.Key("skills").Index(i), a, skill)
	}
	if card := CardOf(a); len(c.faults) == 0 { // the card's check might only repeat earlier faults
		if err := card.Check(); err != nil {
			c.fail(a.at.Key("name"), "in the card of %s, %w", a.Name, err)
		}
	}
	if a.DefaultSkill != "" && !slices.ContainsFunc(a.Skills, func(s Skill) bool { return s.ID == a.DefaultSkill }) {
		c.fail(a.at.Key("default_skill"), "name one of the agent's skills")
	}
}

func (c *checker) checkIdentity(at Place, identity, owner, from string) {
	if strings.Contains(identity, "*") {
		c.fail(at, "give one whole name from the certificate: identities are compared letter for letter, so * matches nothing")
		return
	}
	if u, err := url.Parse(identity); (err != nil || !u.IsAbs() || u.String() != identity) && !certs.IsDNSName(identity) {
		c.fail(at, "give a URI or a DNS name from %s", from)
	} else {
		c.unique(at, "identity", auth.IdentityKey(identity), owner)
	}
}

func (c *checker) checkSkill(at Place, a *Agent, skill Skill) {
	c.require(at.Key("id"), skill.ID, "give the skill an ID, such as book_flight")
	c.unique(at.Key("id"), "skill", a.Name+" "+skill.ID, a.Name)
	c.checkScopes(at.Key("requires"), skill.Requires)
	for i, relation := range skill.Relations {
		// A slip of the finger here would leave the real relation unguarded.
		if !c.registry.Has(uai.KindRelation, uai.ID(relation)) {
			c.fail(at.Key("relations").Index(i), "no ontology has relation %d", relation)
		}
	}
	takes := skillOf(skill)
	gives := capability.Skill{Gives: takes.Gives}
	takes.Gives = nil
	if err := takes.CheckFields(c.registry); err != nil {
		c.fail(at.Key("required"), "%w", err)
	}
	if err := gives.CheckFields(c.registry); err != nil {
		c.fail(at.Key("gives"), "%w", err)
	}
}

func (c *checker) checkScopes(at Place, scopes []string) {
	for i, scope := range scopes {
		if err := auth.CheckScope(scope); err != nil {
			c.fail(at.Index(i), "%w", err)
		}
	}
}

func (c *checker) checkGroup(at Place, g Group) {
	c.checkReceiver(at, g.Name, g.ID)
	if g.ID == 0 {
		c.fail(at.Key("id"), "give the group an ID above 0")
	}
	for i, member := range g.Members {
		switch a := c.agents[member]; {
		case c.mayBeAbsent(member):
		case a == nil || a.ID == 0:
			c.fail(at.Key("members").Index(i), "there is no agent %q with an ID", member)
		case a.Upstream != nil:
			c.fail(at.Key("members").Index(i), "remove %s: an A2A server takes only tasks, and a group has none", member)
		}
		c.unique(at.Key("members").Index(i), "member", g.Name+" "+member, g.Name)
	}
}

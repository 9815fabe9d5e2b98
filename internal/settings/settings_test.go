package settings_test

import (
	"cmp"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/settings"
	"github.com/uaigateway/uai-gateway/internal/settings/loader"
	"github.com/uaigateway/uai-gateway/internal/testkit/manualtest"
)

const leastSettings = "tls: {cert: c.pem, key: k.pem, ca: ca.pem}\nprovenance: {key: h.pem} # a comment\nauth: {builtin: {key: i.pem}}\n"

func load(text string) (*settings.Settings, error) {
	file := filepath.Join("etc", "g.yaml")
	return loader.LoadWith(file, map[string][]byte{file: []byte(text)})
}

func TestSettingsFaultsNameTheLine(t *testing.T) {
	const pg = "store: {postgres: {url: 'postgres://u:p@"
	const a = "agents:\n  - name: a\n    id: 1\n    identity: a.example\n" // lines 4 to 7
	for body, want := range map[string]string{
		"limit: {}":                                            `:4: unknown field "limit"`,
		a + "    require: [x]":                                 `:8: unknown field "require"`,
		"name: a\nname: b":                                     ":5: ",
		"name: a\n---\nname: b":                                ":6: this starts a second YAML document",
		"listen:\n\tgrpc: x":                                   ":5: ",
		"listen: {grpc: 7443}":                                 ":4: listen.grpc: write",
		"listen: {grpc: '127.0.0.1:8443'}":                     "listen.https: grpc has this address already",
		"public_url: http://hub.example":                       ":4: public_url: write it as https",
		"public_url: https://hub.example/x":                    ":4: public_url: write it as https",
		"ontologies: [gone.yaml]":                              ":4: ontologies[0]: open " + filepath.Join("etc", "gone.yaml"),
		"limits:\n  retention: 7":                              `:5: "7" is not a time`,
		"limits:\n  retention: 0s":                             `:5: "0s" is not a time`,
		"limits:\n  mailbox_size: 1GB":                         `:5: "1GB" is not a size`,
		"limits:\n  claims: 1.5":                               `:5: "1.5" is not a whole number`,
		"limits:\n  sender_share: 0.5":                         `:5: "0.5" is not a share`,
		"limits:\n  message_size: 20MiB":                       ":5: limits.message_size: raise envelope_size",
		"limits:\n  message_size: 1MiB\n  envelope_size: 1KiB": ":5: limits.message_size: raise envelope_size",
		"store: {dir: ../settings.go}":                         ":4: store.dir: name a folder",
		"store: {nats: {url: 'nats://[::1]', copies: 3}}":      `:4: store.nats: a cluster now keeps its store in PostgreSQL. To move it: stop the replicas; run "nats-export`,
		"store: {postgres: {}}":                                ":4: store.postgres.url: write it as",
		pg + "a.example/d'}}":                                  ":4: store.postgres.url: set sslmode=verify-full",
		pg + "[::1]/d', schema: a.b}}":                         ":4: store.postgres.schema: use up to 63",
		pg + "[::1]/d', password_file: p}}":                    ":4: store.postgres.password_file: take the password out",
		pg + "[::1]/d'}, dir: data}":                           ":4: store.dir: remove this, or postgres",
		"limits:\n  retry_min: 1h":                             ":5: limits.retry_min: keep it within retry_max",
		"agents: [{name: a, identity: a}]":                     ":4: agents[0].id: give the agent an ID",
		"agents: [{name: a, id: 20000, identity: a}]":          "agents[0].id: IDs 20000 to 20999",
		"agents: [{name: a.b, id: 1, identity: a}]":            `agents[0].name: "a.b" is not a name`,
		"agents: [{name: a, id: 1}]":                           "agents[0].identity: give a URI or a DNS name",
		a + "  - {name: A, id: 2, identity: b}":                ":8: agents[1].name: a has this name already",
		a + "  - {name: b, id: 1, identity: b}":                ":8: agents[1].id: a has this ID already",
		a + "  - {name: b, id: 2, identity: A.example}":        ":8: agents[1].identity: a has this identity already",
		a + "  - {name: b, id: 2, identity: b, client_id: a}":  ":8: agents[1].client_id: a has this client ID already",
		a + "    grants:\n      - uai:read":                    `:9: agents[0].grants[0]: there is no scope "uai:read"`,
		a + "    requires: [a b]":                              `:8: agents[0].requires[0]: "a b" is not a scope`,
		a + "    requires: [a: b]":                             ":8: write a single value here",
		a + "    requires: vip":                                ":8: write a list here",
		a + "    skills: [{id: s, relations: [510]}]":          ":8: agents[0].skills[0].relations[0]: no ontology has relation 510",
		a + "    skills: [{id: s, required: [20211]}]":         ":8: agents[0].skills[0].required: give relation 20211 (location) an object",
		a + "    skills: [{id: s, gives: [510]}]":              ":8: agents[0].skills[0].gives: no ontology has relation 510",
		a + "    requires: # [vip]":                            ":8: agents[0].requires: this is blank",
		a + "    requires:\n      -":                           ":9: agents[0].requires[0]: ",
		a + "    ca: ''":                                       ":8: agents[0].ca: this is blank",
		a + "    requires: !!str vip":                          ":8: remove the tag",
		a + "    default_skill: s":                             ":8: agents[0].default_skill: name one of",
		a + "groups: [{name: g, id: 1}]":                       ":8: groups[0].id: a has this ID already",
		a + "groups: [{name: g, id: 2, members: [b]}]":         `:8: groups[0].members[0]: there is no agent "b"`,
		a + "groups: [{name: g, id: 2, members: [a, a]}]":      ":8: groups[0].members[1]: g has this member already",
	} {
		for _, lineEnd := range []string{"\n", "\r\n"} {
			_, err := load(strings.ReplaceAll(leastSettings+body, "\n", lineEnd))
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestSettingsAreReadAsTyped(t *testing.T) {
	s, err := load("\uFEFF---\n" + leastSettings + `
limits: {retention: 30d, mailbox_size: 2 GiB, sender_share: 25%, retry_min: 1m30s}
webhooks: {enabled: FALSE}
agents:
  - {name: 007, id: 0100, identity: a, grants: &usual [uai:receive, uai:send:*, uai:send:7]}
  - {name: no, id: 16000000000000000001, identity: b, grants: *usual}
  - {<<: {grants: *usual}, name: c, id: 3, identity: c}
groups:
  # - {name: g, id: 9}
`)
	require.NoError(t, err)
	assert.False(t, bool(s.Webhooks.Enabled))
	assert.Equal(t, []any{"007", settings.ID(100)}, []any{s.Agents[0].Name, s.Agents[0].ID})
	assert.Equal(t, []any{"no", settings.ID(16000000000000000001)}, []any{s.Agents[1].Name, s.Agents[1].ID})
	assert.Equal(t, []any{"c", settings.ID(3)}, []any{s.Agents[2].Name, s.Agents[2].ID})
	for _, a := range s.Agents {
		assert.Equal(t, []string{"uai:receive", "uai:send:*", "uai:send:7"}, a.Grants)
	}
	limits := settings.Defaults().Limits // which another test holds to the manual
	limits.Retention, limits.RetryMin = settings.Duration(720*time.Hour), settings.Duration(90*time.Second)
	limits.MailboxSize, limits.SenderShare = 2<<30, 25
	assert.Equal(t, limits, s.Limits)
	assert.Equal(t, []string{filepath.Join("etc", "c.pem"), filepath.Join("etc", "data"), "https://localhost:8443"}, []string{s.TLS.Cert, s.Store.Dir, s.PublicURL})
}

func TestABlankSectionAndANoBreakSpaceDoNoHarm(t *testing.T) {
	s, err := load(leastSettings + "limits:\n  # depth: 3\ngroups:\nname:\u00a0copied\n")
	require.NoError(t, err)
	assert.EqualValues(t, 32, s.Limits.Depth)
	assert.Equal(t, "copied", s.Name)
}

func FuzzLoad(f *testing.F) {
	f.Add(leastSettings + "agents:\n  - &a {name: a, id: 1, identity: a, grants: [uai:receive]}\n  - <<: *a\n    skills:\n      - {id: s}\nlimits: {depth: 3}")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "ontologies") || strings.Contains(text, "agents_dir") {
			t.Skip("these read other files")
		}
		if _, err := load(text); err != nil {
			require.ErrorContains(t, err, "g.yaml")
		}
	})
}

func TestIssuerFaultsNameTheSetting(t *testing.T) {
	t.Parallel()
	const idp, agent = "{issuers: [{issuer: 'https://idp.example'", "}]}\nagents: [{name: a, id: 1, identity: a"
	for auth, want := range map[string]string{
		"{audience: a}": "auth.builtin.key: name the key",
		"{issuers: [{issuer: 'http://idp.example'}]}":                                        "issuers[0].issuer: use an https:// URL",
		"{issuers: [{issuer: 'https://a:b@idp.example'}]}":                                   "issuers[0].issuer: use an https:// URL",
		"{issuers: [{issuer: 'https://idp.example/.well-known/openid-configuration'}]}":      "as the iss claim",
		"{issuers: [{issuer: 'https://localhost:8443'}]}":                                    "names the built-in issuer",
		idp + "}, {issuer: 'https://idp.example'}]}":                                         "issuers[1].issuer: another entry has",
		idp + ", jwks_url: 'http://10.0.0.1/keys'}]}":                                        "jwks_url: use an https:// URL",
		idp + ", jwks_url: 'https://idp.example/keys', jwks_file: k}]}":                      "jwks_url: remove this or jwks_file",
		idp + ", clock_skew: 1h}]}":                                                          "clock_skew: keep it within 5m",
		idp + ", refresh: 1ms}]}":                                                            "refresh: make it 1s or more",
		idp + ", user_claim: azp}]}":                                                         "user_claim: name a claim that differs",
		idp + ", client_subjects: [{sub: s}]}]}":                                             "client_subjects[0].client_id: name the client",
		idp + ", client_subjects: [{client_id: a}]}]}":                                       "client_subjects[0].sub: give either the sub claim",
		idp + ", client_subjects: [{client_id: a, no_sub: true}, {client_id: a, sub: s}]}]}": "client_subjects[1].client_id: another entry has",
		idp + agent + "}]": "agents[0].issuer: name one of auth.issuers: without auth.builtin",
		idp + agent + ", issuer: 'https://idp.example/'}]":                     "agents[0].issuer: name one of auth.issuers, letter for letter",
		idp + ", audience: a" + agent + ", issuer: 'https://idp.example'}]":    "agents[0].client_id: give the agent a client of its own",
		idp + agent + ", issuer: 'https://idp.example', upstream: {card: x}}]": "agents[0].issuer: remove it",
	} {
		_, err := load(strings.Replace(leastSettings, "{builtin: {key: i.pem}}", auth, 1))
		assert.ErrorContains(t, err, want)
	}
}

// Between them, the samples have every section that has required keys or defaults.
const (
	sampleBase = `
tls: {cert: c.pem, key: k.pem, ca: ca.pem}
provenance: {key: h.pem}
auth: {builtin: {key: i.pem}, issuers: [{issuer: "https://idp.example"}]}
groups: [{name: g, id: 2}]
peers: [{name: p, identity: p.example, ca: p.pem}]
`
	sample         = sampleBase + "agents: [{name: a, id: 1, identity: a.example, skills: [{id: s}]}]\n"
	sampleCluster  = sample + `store: {postgres: {url: "postgres://uai@127.0.0.1/uai"}}`
	sampleUpstream = sampleBase + `agents: [{name: a, id: 1, upstream: {card: "https://a.example"}}]`
)

// inForce loads settings, and fills in the defaults that apply only where they are used.
func inForce(text []byte) (any, error) {
	s, err := loader.LoadWith("g.yaml", map[string][]byte{"g.yaml": text})
	if err != nil {
		return nil, err
	}
	s.Audit.File = filepath.ToSlash(s.Audit.File)
	if u := s.Agents[0].Upstream; u != nil {
		u.Concurrency = cmp.Or(u.Concurrency, upstream.DefaultConcurrency)
		u.Silence = cmp.Or(u.Silence, settings.Duration(upstream.DefaultSilence))
	}
	return s, nil
}

func TestTheManualHasEverySettingWithItsDefault(t *testing.T) {
	t.Parallel()
	reference, _ := manualtest.Keys(t)
	reference.Lists(t, settings.Settings{})
	for key := range reference {
		switch {
		case strings.HasPrefix(key, "store.postgres."):
			reference.Holds(t, key, sampleCluster, inForce)
		case strings.HasPrefix(key, "agents.upstream."):
			reference.Holds(t, key, sampleUpstream, inForce)
		default:
			reference.Holds(t, key, sample, inForce)
		}
	}
}

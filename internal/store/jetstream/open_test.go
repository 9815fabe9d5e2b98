package jetstream

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	js "github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/internal/natstest"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/storetest"
)

func TestAnUnsafeStreamStopsTheStart(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 1, "")
	conn, err := nats.Connect(c.URL())
	require.NoError(t, err)
	defer conn.Close()
	api, err := js.New(conn)
	require.NoError(t, err)
	for want, spoil := range map[string]func(*js.StreamConfig){
		"set storage to file":           func(c *js.StreamConfig) { c.Storage = js.MemoryStorage },
		"set retention to limits":       func(c *js.StreamConfig) { c.Retention = js.InterestPolicy },
		"set discard to new, max_age":   func(c *js.StreamConfig) { c.Discard, c.MaxAge = js.DiscardOld, time.Hour },
		"set max_msgs to -1":            func(c *js.StreamConfig) { c.MaxMsgs = 9 },
		"set max_bytes to -1":           func(c *js.StreamConfig) { c.MaxBytes = 1 << 20 },
		"set max_msgs_per_subject to 1": func(c *js.StreamConfig) { c.MaxMsgsPerSubject = 2 },
		"set persist_mode to default":   func(c *js.StreamConfig) { c.PersistMode, c.AllowAtomicPublish = js.AsyncPersistMode, false },
		"set allow_direct to false":     func(c *js.StreamConfig) { c.AllowDirect = true },
		"set allow_msg_ttl to true":     func(c *js.StreamConfig) { c.AllowMsgTTL = false },
		"set subjects to":               func(c *js.StreamConfig) { c.Subjects = c.Subjects[:1] },
		"run a newer gateway":           func(c *js.StreamConfig) { c.Metadata[metaFormat] = "3" },
		"another store.nats.prefix":     func(c *js.StreamConfig) { c.Metadata = nil },
	} {
		o := newOptions(t, c)
		config := streamConfig(o.Prefix, 1)
		spoil(&config)
		_, err := api.CreateStream(t.Context(), config)
		require.NoError(t, err, want)
		_, err = Open(t.Context(), o)
		require.ErrorContains(t, err, want)
	}

	o := newOptions(t, c)
	o.Copies = 3
	_, err = Open(t.Context(), o)
	require.ErrorContains(t, err, "lower store.nats.copies")
	o.Copies = 1
	join(t, o).close()
	o.Copies = 3
	_, err = Open(t.Context(), o)
	require.ErrorContains(t, err, "set num_replicas to 3")

	_, err = Open(t.Context(), newOptions(t, natstest.Start(t, 1, "max_payload: 64KB")))
	require.ErrorContains(t, err, "set max_payload")
	_, err = Open(t.Context(), newOptions(t, natstest.Start(t, 1, "accounts {A {users [{user: a}]}}\nno_auth_user: a")))
	require.ErrorContains(t, err, "turn JetStream on")
}

func TestAStartWaitsForTheServers(t *testing.T) {
	t.Parallel()
	c := natstest.Prepare(t, 1, "")
	o := newOptions(t, c)
	brief, cancel := context.WithTimeout(t.Context(), retryPause)
	defer cancel()
	_, err := Open(brief, o)
	require.ErrorContains(t, err, c.URL())
	opened := make(chan error)
	go func() {
		s, err := Open(t.Context(), o)
		if err == nil {
			err = s.Close()
		}
		opened <- err
	}()
	c.Start(0)
	require.NoError(t, <-opened)
}

func TestAStreamAtItsSizeTakesOnlyWhatEmptiesIt(t *testing.T) {
	t.Parallel()
	o := newOptions(t, natstest.Start(t, 1, ""))
	o.Size = 1 << 20
	r := join(t, o)
	r.put(storetest.Entry(alice, "", strings.Repeat("x", 1<<20), bob))
	gets := func(want store.Result) func() bool {
		return func() bool { return r.put(storetest.Entry(alice, "", "small", carol))[0] == want }
	}
	eventually(t, gets(store.DiskFull))
	r.settle(store.Removed, r.take("", 1)...)
	eventually(t, gets(store.Stored))
}

// operatorSettings returns those of a server that takes a user by its JWT, and that user's file.
func operatorSettings(t *testing.T, user string, seed []byte) (settings string, creds []byte) {
	create := func(kind nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, err := nkeys.CreatePair(kind)
		require.NoError(t, err)
		public, _ := pair.PublicKey()
		return pair, public
	}
	sign := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		require.NoError(t, err)
		return token
	}
	operator, operatorID := create(nkeys.PrefixByteOperator)
	account, accountID := create(nkeys.PrefixByteAccount)
	_, systemID := create(nkeys.PrefixByteAccount)
	claims := jwt.NewAccountClaims(accountID)
	claims.Limits.DiskStorage = -1
	creds, err := jwt.FormatUserConfig(sign(jwt.NewUserClaims(user), account), seed)
	require.NoError(t, err)
	return fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload {%[2]s: %q, %s: %q}",
		sign(jwt.NewOperatorClaims(operatorID), operator), systemID, sign(jwt.NewAccountClaims(systemID), operator), accountID, sign(claims, operator)), creds
}

func TestTLSAndCredentials(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	save := func(name string, content []byte) string {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	site := func(name string) Servers {
		ca, err := certs.NewAuthority(name)
		require.NoError(t, err)
		pair, err := ca.Issue(certs.Request{Name: name, Hosts: []string{"127.0.0.1"}, Identity: "spiffe://test/" + name})
		require.NoError(t, err)
		key, err := certs.EncodeKey(pair.Key)
		require.NoError(t, err)
		return Servers{CA: save(name+"-ca", certs.EncodeCert(ca.Cert)), Cert: save(name, certs.EncodeCert(pair.Cert)), Key: save(name+"-key", key)}
	}
	own, other := site("own"), site("other")
	user, err := nkeys.CreateUser()
	require.NoError(t, err)
	public, _ := user.PublicKey()
	seed, _ := user.Seed()
	operator, creds := operatorSettings(t, public, seed)
	tls := fmt.Sprintf("tls {cert_file: %q, key_file: %q, ca_file: %q", own.Cert, own.Key, own.CA)
	byCert, bySeed := natstest.Start(t, 1, tls+", verify: true}"), natstest.Start(t, 1, tls+"}\nauthorization {users: [{nkey: "+public+`,
		permissions {publish: ["uai.>", "$JS.API.STREAM.*.uai", "$JS.API.STREAM.MSG.GET.uai", "$JS.API.CONSUMER.*.uai.>", "$JS.API.CONSUMER.MSG.NEXT.uai.*"], subscribe: "_INBOX.>"}}]}`)
	for _, c := range []struct {
		*natstest.Cluster
		Servers
		fault string
	}{
		{byCert, own, ""},
		{bySeed, Servers{CA: own.CA, Credentials: save("seed", seed)}, ""},
		{natstest.Start(t, 1, tls+"}\n"+operator), Servers{CA: own.CA, Credentials: save("creds", creds)}, ""},
		{bySeed, Servers{CA: own.CA}, "Authorization Violation"},
		{bySeed, Servers{CA: own.CA, Credentials: save("password", []byte("a-secret"))}, "store.nats.credentials: name a NATS user's"},
		{byCert, Servers{CA: other.CA, Cert: own.Cert, Key: own.Key}, "unknown authority"},
		{byCert, Servers{CA: own.CA, Cert: other.Cert, Key: other.Key}, "opening the stream"},
		{byCert, Servers{}, "certificate"},
		{natstest.Start(t, 1, ""), own, "does not offer it"},
	} {
		o := newOptions(t, c.Cluster)
		o.Servers, o.URLs, o.Prefix = c.Servers, c.URL(), "uai"
		if c.fault == "" {
			join(t, o).put(storetest.Entry(alice, "", "mail", bob))
			continue
		}
		_, err := Open(t.Context(), o)
		require.ErrorContains(t, err, c.fault)
		assert.NotContains(t, err.Error(), "a-secret")
	}
}

func TestOnlyGuardedConnectionsLeaveLoopback(t *testing.T) {
	t.Parallel()
	o, _, err := (&Servers{URLs: "nats://localhost"}).options()
	require.NoError(t, err)
	allows := o.CustomDialer.(*net.Dialer).Control
	require.NoError(t, allows("tcp", "[::1]:4222", nil))
	require.ErrorContains(t, allows("tcp", "192.0.2.1:4222", nil), "store.nats.ca and credentials")
}

func TestSpansAreASet(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var s spans
		var model [32]bool
		for _, n := range rapid.SliceOf(rapid.Uint64Range(1, 30)).Draw(t, "flips") {
			if model[n] = !model[n]; model[n] {
				s.add(span{n, n})
			} else {
				s.remove(span{n, n})
			}
		}
		read, err := decode[spans](encode(&s))
		require.NoError(t, err)
		for n, want := range model {
			require.Equal(t, want, read.has(uint64(n)))
			require.False(t, model[read.skip(uint64(n))])
		}
	})
}

func TestAStreamOfFormat1OpensAndKeepsOlderGatewaysOut(t *testing.T) {
	t.Parallel()
	o := newOptions(t, natstest.Start(t, 1, ""))
	old := join(t, o)
	old.put(storetest.Entry(alice, "", "mail", bob))
	old.config.Metadata[metaFormat] = "1"
	_, err := old.api.UpdateStream(t.Context(), old.config)
	require.NoError(t, err)
	old.close()

	opened := join(t, o)
	assert.Equal(t, []string{"mail"}, storetest.Bodies(t, opened, toBob))
	found, err := opened.api.Stream(t.Context(), o.Prefix)
	require.NoError(t, err)
	assert.Equal(t, "2", found.CachedInfo().Config.Metadata[metaFormat])
}

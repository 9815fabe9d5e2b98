// Package upstream has what a bridge needs to reach a server over HTTP, whatever protocol that speaks:
// the operator's [Settings], credentials, the token that names the caller, and the sending of a [Request].
//
// It also defines the three kinds of error that the rest of the bridge acts on: an [Outage] is waited out,
// a [Failure] ends one task, and a [SettingError] needs the operator.
package upstream

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	"go.opentelemetry.io/otel/trace"

	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/uai"
)

// DefaultConcurrency is how many tasks a server works on at once.
const DefaultConcurrency = 64

// DefaultSilence is the default of [Options.Silence].
const DefaultSilence = 15 * time.Minute

// Options say where a server is, and how it and the bridge know each other. Card,
// Signer and Log are required.
type Options struct {
	Card    string                // the URL of the server's card, which [ParseURL] must pass
	URL     string                // in place of the address in the card, or empty
	Hosts   []string              // beside the card's own, where the card may send the bridge
	Binding a2a.TransportProtocol // the only one to use; empty for any

	Streaming *bool // whether to ask for streams; nil to go by the card

	TLS         *tls.Config        // nil for the system's roots and no certificate
	TokenFile   string             // holds a bearer token, and is read for each call
	Issuer      *Issuer            // gives the bearer tokens in place of TokenFile, or is nil
	HeaderFiles map[string]string  // by a header's name, the file with its value, which is read for each call
	Keys        []crypto.PublicKey // if there are any, one must have signed the card
	Signer      Signer

	Concurrency int           // tasks at once; [DefaultConcurrency] if 0
	MaxTaskSize int           // bytes of content in one reply; 64 MiB by default
	Refresh     time.Duration // between readings of the card; a minute by default

	// Resend is for a server that knows a repeated message ID. Without it, a message
	// that may have reached the server is never sent again: it is looked for there
	// during Search, 30 seconds by default, and then its task fails.
	Resend bool
	Search time.Duration

	// Grace is how long a bridge that is stopping waits for the first reply to a
	// message that is under way.
	Grace time.Duration

	// Drain, once it is closed, has the bridge take no more tasks, and return when the running
	// turns are done.
	Drain <-chan struct{}

	// Replica says that other bridges may serve the same agent, each with its own server.
	// While the card gets no answer it takes no tasks, and gives back those that find
	// the server down. Without it, they wait here.
	Replica bool

	// Shared says that other bridges may call the same server, as the replicas of a gateway do.
	// Any of them may get a task's cancellation, or follow it after an authorization.
	Shared bool

	// GuardSkills is for an agent whose skills may require scopes in the gateway's settings. A server cannot be held to one
	// skill, so a message then needs the scopes of all skills.
	GuardSkills bool

	// StoreNote, unless it is nil, is the gateway's NoteTask as a function. A bridge inside a gateway has
	// it, which spares each turn a gRPC call.
	StoreNote func(ctx context.Context, task string, note []byte) *uai.Error

	// Memory is what the server's replies and its callers' large inputs draw on.
	Memory memory.Account

	// Stall is how long a server may send nothing in the middle of a reply that holds
	// memory, before the call counts as broken; 30 seconds by default.
	Stall time.Duration

	// Silence is how long a task may show no change at its server while the bridge has no
	// stream of it, before it fails; [DefaultSilence] if 0.
	Silence time.Duration

	// KeyName returns a key under upstream, such as "url", as the operator writes it. If it
	// is nil, errors name the keys of a gateway's settings, such as upstream.url.
	KeyName func(key string) string

	Log    *slog.Logger
	Tracer trace.Tracer // or nil
}

// SetDefaults fills in the limits that are 0.
func (o *Options) SetDefaults() {
	o.Concurrency = cmp.Or(o.Concurrency, DefaultConcurrency)
	o.MaxTaskSize = cmp.Or(o.MaxTaskSize, 64<<20)
	o.Refresh = cmp.Or(o.Refresh, time.Minute)
	o.Search = cmp.Or(o.Search, 30*time.Second)
	o.Stall = cmp.Or(o.Stall, 30*time.Second)
	o.Silence = cmp.Or(o.Silence, DefaultSilence)
}

// Settings are what an operator says of how to reach a server, by keys under upstream or by a
// sidecar's flags. docs/settings.md describes them.
type Settings struct {
	Card, URL string
	Hosts     []string
	Binding   string
	Streaming *bool

	CA, Cert, Key, Keys string // files

	TokenFile   string
	HeaderFiles map[string]string
	Token       *client.TokenSettings
	ClientID    string // for Token

	KeyName func(key string) string // as in [Options]
}

// A faultList collects the errors of settings. A key under another is written as token.url.
type faultList struct {
	names  Options
	faults []*SettingError
}

// add records the fault of a key, unless err is nil.
func (l *faultList) add(key string, err error) {
	if err != nil {
		l.faults = append(l.faults, &SettingError{Key: key, Name: l.names.NameOf(key), Err: err})
	}
}

// Check returns every fault that shows without opening a file.
func (s Settings) Check() []*SettingError {
	l := &faultList{names: Options{KeyName: s.KeyName}}
	_, err := ParseURL(s.Card)
	l.add("card", err)
	if _, err := ParseURL(s.URL); s.URL != "" {
		l.add("url", err)
	}
	for _, host := range s.Hosts {
		if _, err := netip.ParseAddr(host); err != nil && !certs.IsDNSName(host) {
			l.add("hosts", fmt.Errorf("write a host's name or IP address, with no scheme or port, in place of %.80q", host))
		}
	}
	if b := BindingOf(s.Binding); b != a2a.TransportProtocolJSONRPC && b != a2a.TransportProtocolHTTPJSON && b != a2a.TransportProtocolGRPC {
		l.add("binding", errors.New("write JSONRPC, HTTP+JSON or GRPC"))
	}
	if (s.Cert == "") != (s.Key == "") {
		l.add("cert", fmt.Errorf("give both %s and %s, or neither", l.names.NameOf("cert"), l.names.NameOf("key")))
	}
	s.checkToken(l)
	s.checkHeaders(l)
	return l.faults
}

func (s Settings) checkToken(l *faultList) {
	if s.Token == nil {
		return
	}
	name := l.names.NameOf
	switch key, err := s.Token.Check(); {
	case s.TokenFile != "":
		l.add("token", fmt.Errorf("remove this or %s: the server gets one token", name("token_file")))
	case s.Token.Issuer == "" && s.Token.URL == "" && s.Token.File == "":
		l.add("token", fmt.Errorf("say where the tokens come from, with %s or %s", name("token.issuer"), name("token.url")))
	case s.Token.Issuer != "" && s.Token.URL != "":
		l.add("token", fmt.Errorf("keep one of %s and %s", name("token.issuer"), name("token.url")))
	default:
		l.add(strings.TrimSuffix("token."+key, "."), err)
	}
}

func (s Settings) checkHeaders(l *faultList) {
	seen := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(s.HeaderFiles)) {
		lower := strings.ToLower(name)
		switch {
		case !headerName.MatchString(name): // it may be a whole header with its secret, so it is not repeated
			l.add("header_files", errors.New("write a header's name with only letters, digits, - and _, and give its value in a file"))
		case reservedHeaders.MatchString(name):
			l.add("header_files", fmt.Errorf("remove %s: that header is the bridge's own, or HTTP's", name))
		case seen[lower]:
			l.add("header_files", fmt.Errorf("give %s once: the case of a header's name does not count", name))
		case lower == "authorization" && s.Token != nil:
			l.add("header_files", fmt.Errorf("remove %s or %s: both set that header", name, l.names.NameOf("token")))
		case lower == "authorization" && s.TokenFile != "":
			l.add("header_files", fmt.Errorf("remove %s or %s: both set that header", name, l.names.NameOf("token_file")))
		}
		seen[lower] = true
	}
}

// Load opens every file of settings that have passed [Settings.Check], and calls no server.
func (s Settings) Load() (Options, []*SettingError) {
	o := Options{
		Card: s.Card, URL: s.URL, Hosts: s.Hosts, Streaming: s.Streaming, TokenFile: s.TokenFile, HeaderFiles: s.HeaderFiles,
		TLS: &tls.Config{MinVersion: tls.VersionTLS12}, KeyName: s.KeyName,
	}
	if s.Binding != "" {
		o.Binding = BindingOf(s.Binding)
	}
	l := &faultList{names: o}
	if s.CA != "" {
		o.TLS.RootCAs = certs.Pool(load(l, "ca", s.CA, certs.LoadCerts))
	}
	if s.Cert != "" {
		own, err := certs.LoadKeyPair(s.Cert, s.Key)
		l.add("cert", err)
		o.TLS.Certificates = []tls.Certificate{own}
	}
	if s.Keys != "" {
		jwks, err := os.ReadFile(s.Keys)
		if err == nil {
			o.Keys, err = ParseKeys(jwks)
		}
		l.add("keys", err)
	}
	if s.Token != nil && s.Token.File == "" {
		o.Issuer = &Issuer{client.NewServiceTokens(s.ClientID, *s.Token, o.TLS.Certificates), s.Token.ClientSecretFile}
	} else if s.Token != nil {
		o.TokenFile = s.Token.File
	}
	s.tryCredentials(l)
	return o, l.faults
}

// tryCredentials reads the files that the bridge reads again whenever it needs them.
func (s Settings) tryCredentials(l *faultList) {
	token := cmp.Or(s.Token, new(client.TokenSettings))
	load(l, "token_file", s.TokenFile, readToken)
	load(l, "token.file", token.File, readToken)
	load(l, "token.client_secret_file", token.ClientSecretFile, readClientSecret)
	load(l, "token.ca", token.CA, certs.LoadCerts)
	for _, name := range slices.Sorted(maps.Keys(s.HeaderFiles)) {
		_, err := readHeaderValue(name, s.HeaderFiles[name])
		l.add("header_files", err)
	}
}

// load reads the file that a key names, if it names one, and adds any error to the list.
func load[T any](l *faultList, key, file string, read func(string) (T, error)) (content T) {
	if file == "" {
		return content
	}
	content, err := read(file)
	l.add(key, err)
	return content
}

// BindingOf returns the binding that a name means, in any common spelling. No name is JSON-RPC, and an unknown one is
// returned as it is.
func BindingOf(name string) a2a.TransportProtocol {
	switch strings.ToUpper(strings.NewReplacer("-", "", "_", "", "+", "", " ", "", "/", "").Replace(name)) {
	case "", "JSONRPC", "JSONRPC2", "JSONRPC2.0":
		return a2a.TransportProtocolJSONRPC
	case "HTTPJSON", "REST":
		return a2a.TransportProtocolHTTPJSON
	case "GRPC":
		return a2a.TransportProtocolGRPC
	}
	return a2a.TransportProtocol(name)
}

// ParseKeys returns the public keys in a JSON Web Key Set, which must have one.
func ParseKeys(jwks []byte) (keys []crypto.PublicKey, err error) {
	var set jwkset.JWKSMarshal
	if err := json.Unmarshal(bytes.TrimPrefix(jwks, []byte("\ufeff")), &set, jsonv1.DefaultOptionsV1()); err != nil || len(set.Keys) == 0 {
		return nil, errors.New(`write it as a JSON Web Key Set, {"keys": [...]}, with at least one key`)
	}
	for i, written := range set.Keys {
		key, err := jwkset.NewJWKFromMarshal(written, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{})
		if err != nil {
			return nil, fmt.Errorf("mend key %d: %w", i+1, err)
		}
		keys = append(keys, key.Key())
	}
	return keys, nil
}

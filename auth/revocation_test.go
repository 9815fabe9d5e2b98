package auth_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/certs"
)

// BenchmarkIdentify measures what each call pays for its certificate, by how many others are revoked.
func BenchmarkIdentify(b *testing.B) {
	ca, err := certs.NewAuthority("hub")
	require.NoError(b, err)
	alice, err := ca.Issue(certs.Request{Identity: "spiffe://hub/alice"})
	require.NoError(b, err)
	state := &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{alice.Cert, ca.Cert}}}
	for _, count := range []int{0, 1, 10_000} {
		a := auth.NewAuthenticator(b.Context(), slog.New(slog.DiscardHandler))
		a.Update(auth.NewClients([]*auth.Client{{Identity: "spiffe://hub/alice", CAs: []*x509.Certificate{ca.Cert}}}), nil)
		revoked := make([]auth.Revocation, count)
		for i := range revoked {
			revoked[i].Key = fmt.Sprintf("%064x", i)
		}
		a.Revoke(revoked...)
		b.Run(fmt.Sprint(count, " revoked"), func(b *testing.B) {
			for b.Loop() {
				if _, fault := a.Identify(state); fault != nil {
					b.Fatal(fault)
				}
			}
		})
	}
}

// Package certs issues certificates and builds the TLS settings of the gateway
// and its agents. Nothing here consults the system's trust store.
package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"time"
)

// How long new certificates last.
const (
	AuthorityLifetime = 10 * 365 * 24 * time.Hour
	LeafLifetime      = 365 * 24 * time.Hour

	// backdating lets a machine whose clock is behind use a new certificate.
	backdating = time.Hour
)

// A Pair is a certificate and its private key.
type Pair struct {
	Cert *x509.Certificate
	Key  crypto.Signer
}

// TLS returns the pair as crypto/tls wants it.
func (p Pair) TLS() tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{p.Cert.Raw}, PrivateKey: p.Key, Leaf: p.Cert}
}

// An Authority signs certificates.
type Authority struct{ Pair }

// NewKey returns a P-256 key, which every TLS and JWT library takes.
func NewKey() (crypto.Signer, error) { return ecdsa.GenerateKey(elliptic.P256(), rand.Reader) }

// NewAuthority makes a self-signed CA that can sign leaves only.
func NewAuthority(name string) (Authority, error) {
	pair, err := sign(nil, &x509.Certificate{
		Subject:        pkix.Name{CommonName: name, OrganizationalUnit: []string{"UAI Gateway CA"}},
		NotAfter:       time.Now().Add(AuthorityLifetime),
		KeyUsage:       x509.KeyUsageCertSign,
		IsCA:           true,
		MaxPathLenZero: true,
	})
	return Authority{pair}, err
}

// LoadAuthority reads a CA's certificate and key from PEM files.
func LoadAuthority(certFile, keyFile string) (Authority, error) {
	loaded, err := LoadKeyPair(certFile, keyFile)
	if err != nil {
		return Authority{}, err
	}
	key, ok := loaded.PrivateKey.(crypto.Signer)
	if !ok || !loaded.Leaf.IsCA {
		return Authority{}, fmt.Errorf("%s is not a CA's certificate", certFile)
	}
	return Authority{Pair{loaded.Leaf, key}}, nil
}

var dnsName = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

// IsDNSName reports whether text has the form of one DNS name, with no wildcard.
func IsDNSName(text string) bool { return dnsName.MatchString(text) }

// A Request describes a certificate to issue.
type Request struct {
	Name     string // for people; it identifies nobody
	Identity string // a URI

	// Hosts are the DNS names and IP addresses of a server. Without any, the
	// certificate serves only a client, so no agent can pose as the gateway.
	Hosts []string

	NotAfter time.Time // zero for LeafLifetime from now
}

// Issue makes a key and signs a certificate for it.
func (a Authority) Issue(r Request) (Pair, error) {
	identity, err := url.Parse(r.Identity)
	if err != nil || !identity.IsAbs() {
		return Pair{}, fmt.Errorf("the identity %q is not a URI", r.Identity)
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: r.Name},
		NotAfter:    r.NotAfter,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		URIs:        []*url.URL{identity},
	}
	if r.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(LeafLifetime)
	}
	if len(r.Hosts) > 0 {
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range r.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(&a.Pair, template)
}

// sign makes the certificate its own signer if there is no other.
func sign(signer *Pair, template *x509.Certificate) (Pair, error) {
	key, err := NewKey()
	if err != nil {
		return Pair{}, err
	}
	if signer == nil {
		signer = &Pair{template, key}
	}
	template.NotBefore = time.Now().Add(-backdating)
	template.BasicConstraintsValid = true
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Cert, key.Public(), signer.Key)
	if err != nil {
		return Pair{}, fmt.Errorf("signing a certificate for %s: %w", template.Subject.CommonName, err)
	}
	cert, err := x509.ParseCertificate(der)
	return Pair{cert, key}, err
}

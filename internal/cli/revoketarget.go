package cli

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/uaigateway/uai-gateway/auth"
)

const maxCertificateFile = 1 << 20

// A revokeTarget is what the argument of "revoke" names: certificates, or else a serial.
type revokeTarget struct {
	certificates []*x509.Certificate
	serial       auth.Serial
	reading      string // tells the user how the argument was understood
}

// readRevokeTarget takes the argument for a file if there is one of that name.
func readRevokeTarget(cmd *cobra.Command, argument string) (revokeTarget, error) {
	name := argument
	switch info, statErr := os.Stat(argument); {
	case argument == "-":
		name = "standard input"
	case statErr != nil:
		serial, err := auth.ParseSerial(argument)
		if err != nil {
			return revokeTarget{}, invalid{fmt.Errorf("%.200q is neither a file (%w) nor a serial (%w)", argument, errors.Unwrap(statErr), err)}
		}
		return revokeTarget{serial: serial, reading: fmt.Sprintf("Read as the hexadecimal serial %s.", serial)}, nil
	case info.IsDir():
		return revokeTarget{}, invalid{fmt.Errorf("%s is a folder: name a certificate's file, such as %s", argument, filepath.Join(argument, "cert.pem"))}
	}
	data, err := readFile(cmd, argument, maxCertificateFile+1)
	if err != nil {
		return revokeTarget{}, err
	}
	found, err := decodeCertificates(data)
	if err != nil {
		return revokeTarget{}, invalid{fmt.Errorf("%s: %w", name, err)}
	}
	reading := fmt.Sprintf("Read %s as the certificate of %q.", name, found[0].Subject)
	if len(found) > 1 {
		reading = fmt.Sprintf("Read %s as a chain of %d certificates.", name, len(found))
	}
	return revokeTarget{certificates: found, reading: reading}, nil
}

// decodeCertificates returns those of a file in DER or PEM, which are at least one. It passes
// over whatever else a PEM file holds, such as a private key.
func decodeCertificates(data []byte) ([]*x509.Certificate, error) {
	if len(data) > maxCertificateFile {
		return nil, errors.New("it is too large for a certificate")
	}
	if found, err := x509.ParseCertificates(data); err == nil && len(found) > 0 {
		return found, nil
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	var found []*x509.Certificate
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("a certificate in it is damaged: %w", err)
		}
		found = append(found, cert)
	}
	switch {
	case len(found) < bytes.Count(text, []byte("BEGIN CERTIFICATE-")): // pem.Decode skips what it cannot read
		return nil, errors.New("a certificate in it is damaged: its PEM is cut off, indented or otherwise changed")
	case len(found) > 0:
		return found, nil
	case bytes.Contains(text, []byte("PRIVATE KEY-")):
		return nil, errors.New("it holds a private key and no certificate: name that key's certificate, such as the cert.pem beside it")
	}
	return nil, errors.New("it holds no certificate in PEM or DER; from PKCS #7 or #12, first extract one with openssl")
}

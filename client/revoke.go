package client

import (
	"context"
	"crypto/x509"
	"time"

	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// A Revocation is a certificate that a gateway refuses for good.
type Revocation struct {
	Serial string    `json:"serial"`          // in hexadecimal, with "@" and its CA if it is short
	Key    string    `json:"key,omitempty"`   // if set, the SHA-256 hash of a public key whose certificates are all refused
	Agent  string    `json:"agent,omitempty"` // whose certificate it was, if the gateway could tell
	By     string    `json:"by"`
	Time   time.Time `json:"time"`
}

// Revoked is what a revocation has done. The connections are those of the replica that
// has answered.
type Revoked struct {
	Revocation
	Already   bool          `json:"already"` // it was revoked before, and Revocation is of then
	Cut       []Connections `json:"cut"`
	Remaining []Connections `json:"remaining"` // of the same agent, with other certificates
}

// Connections counts those that one agent or peer has open with one certificate.
type Connections struct {
	Agent  string `json:"agent"`
	Serial string `json:"serial"`
	Count  int    `json:"count"`
}

// RevokeCertificate has the gateway refuse every certificate with this one's public key. The
// CAs of its chain may come with it, in any order. It cannot be undone, and needs the scope
// uai:admin.
func (c *Client) RevokeCertificate(ctx context.Context, chain ...*x509.Certificate) (Revoked, error) {
	request := new(pb.RevokeRequest)
	for _, cert := range chain {
		request.Certificates = append(request.Certificates, cert.Raw)
	}
	return c.revoke(ctx, request)
}

// RevokeSerial is [Client.RevokeCertificate] for the one certificate with a serial, which is in
// hexadecimal as in the audit log. Other certificates with the same key go on working.
func (c *Client) RevokeSerial(ctx context.Context, serial string) (Revoked, error) {
	return c.revoke(ctx, &pb.RevokeRequest{Serial: serial})
}

func (c *Client) revoke(ctx context.Context, request *pb.RevokeRequest) (Revoked, error) {
	response, err := call(ctx, c, services.Revoke, request)
	if err != nil {
		return Revoked{}, err
	}
	return Revoked{
		Revocation: toRevocation(response.GetRevocation()), Already: response.GetAlready(),
		Cut: toConnections(response.GetCut()), Remaining: toConnections(response.GetRemaining()),
	}, nil
}

// Revocations returns all that is revoked, oldest first. It needs the scope uai:admin.
func (c *Client) Revocations(ctx context.Context) ([]Revocation, error) {
	response, err := call(ctx, c, services.ListRevocations, &pb.ListRevocationsRequest{})
	var revocations []Revocation
	for _, r := range response.GetRevocations() {
		revocations = append(revocations, toRevocation(r))
	}
	return revocations, err
}

func toRevocation(r *pb.Revocation) Revocation {
	return Revocation{Serial: r.GetSerial(), Key: r.GetKey(), Agent: r.GetAgent(), By: r.GetBy(), Time: r.GetTime().AsTime()}
}

func toConnections(list []*pb.Connections) []Connections {
	converted := make([]Connections, len(list))
	for i, c := range list {
		converted[i] = Connections{Agent: c.GetAgent(), Serial: c.GetSerial(), Count: int(c.GetCount())}
	}
	return converted
}

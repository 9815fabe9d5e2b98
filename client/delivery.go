package client

import (
	"encoding/json"
	"time"

	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Delivery is a message for this agent. The same one can come again, and then
// has the same sender and envelope ID.
type Delivery struct {
	// Message is valid, and the gateway has verified its sender.
	Message *uai.Message

	// Envelope holds the sender's own bytes, and any parts.
	Envelope provenance.Envelope

	Accepted time.Time // by the gateway
	Refusals int       // so far
}

// Err returns the [*uai.Error] that the message reports, or nil if it is not a
// canonical error.
func (d *Delivery) Err() error {
	if reported, err := uai.ReadError(d.Message); err == nil {
		return reported
	}
	return nil
}

// Undelivered reports whether this is the gateway's notice that something this
// agent sent has become a dead letter, and which envelope that was.
func (d *Delivery) Undelivered() (dead provenance.Undelivered, ok bool) {
	ok = d.Message.Sender == uai.Gateway && json.Unmarshal(d.Envelope.Metadata, &dead) == nil
	return dead, ok
}

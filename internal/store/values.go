package store

import (
	"context"
	"fmt"

	"github.com/uaigateway/uai-gateway/uai"
)

// UptimeKey is that of the record of when a gateway was up. It goes with the store's mail, and
// so it is the one value that an import does not keep.
const UptimeKey = "uptime"

// CardStampKey is that of the record of when an agent's card last changed. It is deleted when the agent leaves its ID.
func CardStampKey(agent uai.ID) string { return fmt.Sprintf("card/%d/", uint64(agent)) }

// Values is the part of a store that keeps small records by key, such as revoked
// certificates. They are few, each has less than 64 KiB, and none but a [CardStampKey] is ever deleted.
type Values interface {
	// SetValue adds or replaces one. The value must not be empty.
	SetValue(ctx context.Context, key string, value []byte) error

	// Values returns those whose keys have a prefix, by their whole keys.
	Values(prefix string) (map[string][]byte, error)
}

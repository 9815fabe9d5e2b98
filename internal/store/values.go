package store

import "context"

// UptimeKey is that of the record of when a gateway was up. It goes with the store's mail, and
// so it is the one value that an import does not keep.
const UptimeKey = "uptime"

// Values is the part of a store that keeps small records by key, such as revoked
// certificates. They are few, each has less than 64 KiB, and none is ever deleted.
type Values interface {
	// SetValue adds or replaces one. The value must not be empty.
	SetValue(ctx context.Context, key string, value []byte) error

	// Values returns those whose keys have a prefix, by their whole keys.
	Values(prefix string) (map[string][]byte, error)
}

package pebble

import (
	"bytes"
	"context"
)

func valueKey(name string) []byte { return append(key(tableValue), name...) }

// SetValue implements store.Store.
func (s *Store) SetValue(ctx context.Context, name string, value []byte) error {
	return s.put(ctx, valueKey(name), value)
}

// Values implements store.Store.
func (s *Store) Values(prefix string) (map[string][]byte, error) {
	values := map[string][]byte{}
	return values, s.view(func(e *engine) error {
		return scanRange(e.db, valueKey(prefix), key(tableValue+1), func(name, value *fields) bool {
			if !bytes.HasPrefix(name.rest, []byte(prefix)) {
				return false
			}
			values[string(name.rest)] = bytes.Clone(value.rest)
			return true
		})
	})
}

package jetstream

import (
	"context"
	"strings"
)

// SetValue implements store.Store.
func (s *Store) SetValue(ctx context.Context, name string, value []byte) error {
	return s.await(ctx, 0, 1, func(t *txn, _ int) { t.setValue(&keyedValue{name, value}) })
}

func (t *txn) setValue(v *keyedValue) { t.putSized(key(kindValue, hash(v.Key)), v, len(v.Value)) }

// Values implements store.Store.
func (s *Store) Values(prefix string) (map[string][]byte, error) {
	values := map[string][]byte{}
	s.look(func(v *view) {
		for name, value := range v.values {
			if strings.HasPrefix(name, prefix) {
				values[name] = value
			}
		}
	})
	return values, s.down()
}

// WatchValues implements store.Store.
func (s *Store) WatchValues(changed func(string)) { s.valueChanged.Store(&changed) }

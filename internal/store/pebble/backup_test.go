package pebble

import (
	"testing"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/storetest"
)

func TestBackupContract(t *testing.T) {
	t.Parallel()
	place := func(t *testing.T) storetest.Place {
		o := options(t.TempDir(), nil)
		o.Limits = store.Limits{Mailbox: 1, Share: 1, Task: 1, Tasks: 1, Deduplication: storetest.Roomy.Deduplication}
		return storetest.Place{Import: o.Import, Open: func(limits store.Limits) (store.Store, error) {
			o.Limits = limits
			return Open(o)
		}}
	}
	storetest.RunBackups(t, place, place)
}

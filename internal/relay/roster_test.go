package relay

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestSeatsThatTheStoreTellsOfAreCopiedTogether(t *testing.T) {
	t.Parallel()
	var r roster
	r.seats.Store(&map[uai.ID]store.Seat{1: {Name: "ours"}, 2: {Name: "later", Tenure: 1}})
	r.stale.Store(new(make(chan struct{})))
	before := r.seats.Load()
	for id := range uai.ID(3) {
		r.hear(id+1, store.Seat{Name: "theirs"})
	}
	assert.Same(t, before, r.seats.Load())
	assert.Equal(t, map[uai.ID]store.Seat{1: {Name: "theirs"}, 2: {Name: "later", Tenure: 1}, 3: {Name: "theirs"}}, r.all())

	r.hear(4, store.Seat{Name: "theirs"})
	r.set(map[uai.ID]store.Seat{4: {Name: "ours"}})
	assert.Equal(t, "theirs", r.all()[4].Name)
}

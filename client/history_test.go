package client

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyTheLatestHistoriesAreKept(t *testing.T) {
	h := newHistories(nil, 100)
	kept := func() []string { return slices.Sorted(maps.Keys(h.byTask)) }
	h.keep(&history{task: "a", size: 40})
	h.keep(&history{task: "b", size: 40})
	h.keep(h.take("a"))
	h.keep(&history{task: "c", size: 40})
	assert.Equal(t, []string{"a", "c"}, kept())
	h.keep(&history{task: "huge", size: 500})
	assert.Equal(t, []string{"huge"}, kept())
	h.take("huge")
	assert.Zero(t, h.size)
}

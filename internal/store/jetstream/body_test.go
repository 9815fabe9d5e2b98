package jetstream

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/natstest"
)

func TestAChunkThatComesAfterItsBodyWasDeletedIsPurged(t *testing.T) {
	t.Parallel()
	r := join(t, newOptions(t, natstest.Start(t, 1, "")))
	l, err := r.upload(t.Context(), []byte("body"))
	require.NoError(t, err)
	require.NoError(t, r.deleteBodies([]string{l.shared})) // as another does once it has ended this session
	_, err = r.write(t.Context(), change{key: key(kindChunk, l.shared, 1), data: []byte("late")})
	require.NoError(t, err)
	r.letGo(0, []letter{l})
	eventually(t, func() bool { return slices.Equal(r.kinds(), []string{kindBeat, kindMember}) })
}

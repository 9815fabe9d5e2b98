package relay_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/relay"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

func TestEveryCallerIsToldThatMemoryIsShortAndOnlyAnOperatorHowShort(t *testing.T) {
	w := newWorld(t)
	w.start(names{9001: "alice"})
	inspect := func(scopes ...string) *pb.Memory {
		found, fault := w.Inspect(auth.Local(&auth.Client{Name: "caller", Grants: auth.NewScopes(scopes...)}), &pb.InspectRequest{Rooms: true})
		require.Nil(t, fault)
		return found.GetRooms().GetMemory()
	}
	assert.False(t, inspect().GetShort())

	var err error
	for i := 0; err == nil && i < 10; i++ {
		err = w.Memory.Account(strconv.Itoa(i)).Reservation().Admit(t.Context(), 700<<20, time.Nanosecond)
	}
	require.ErrorIs(t, err, memory.ErrBusy)
	assert.EqualValues(t, 1, w.RoomRefusals()[relay.MemoryRoom])

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() { _ = w.Memory.Account("bob").Reservation().Wait(ctx, 700<<20) }()
	require.Eventually(t, func() bool { return inspect(auth.ScopeAdmin).GetWaiting() == 1 }, time.Minute, time.Millisecond)
	assert.True(t, inspect().GetShort())
	assert.Equal(t, []uint64{0, 1 << 30}, []uint64{inspect().GetSize(), inspect(auth.ScopeAdmin).GetSize()})
}

package memory_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/memory"
)

const mib = 1 << 20

// Of 192 MiB, large work has 96 and one account 48. Small work is up to 3 MiB, and has 24.
func newBudget() *memory.Budget { return memory.New(192 * mib) }

func hold(t *testing.T, b *memory.Budget, name string, size int) *memory.Reservation {
	t.Helper()
	r := b.Account(name).Reservation()
	require.True(t, r.TryGrow(size), "%s could not have %d bytes", name, size)
	return r
}

func couldHave(b *memory.Budget, name string, size int) bool {
	r := b.Account(name).Reservation()
	defer r.Release()
	return r.TryGrow(size)
}

// wait returns a channel that has the reservation once it is granted.
func wait(t *testing.T, b *memory.Budget, name string, size int) <-chan *memory.Reservation {
	granted := make(chan *memory.Reservation, 1)
	go func() {
		r := b.Account(name).Reservation()
		if r.Wait(t.Context(), size) == nil {
			granted <- r
		}
	}()
	synctest.Wait()
	return granted
}

func TestAnAccountGetsHalfOfWhatTheOthersLeave(t *testing.T) {
	b := newBudget()
	for name, want := range []int{12, 6, 3} {
		count := 0
		for b.Account(fmt.Sprint(name)).Reservation().TryGrow(4 * mib) {
			count++
		}
		assert.Equal(t, want, count)
	}
	assert.EqualValues(t, 84*mib, b.Usage().Used)
}

func TestWorkLargerThanTheBudgetRunsAsHalfOfIt(t *testing.T) {
	b := newBudget()
	r := hold(t, b, "alice", 500*mib)
	assert.True(t, r.TryGrow(600*mib))
	assert.EqualValues(t, 48*mib, b.Usage().Used)
	assert.False(t, couldHave(b, "alice", 4*mib))
	assert.True(t, couldHave(b, "bob", 500*mib))
}

func TestSmallWorkPassesWhileLargeWorkWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		hold(t, b, "alice", 48*mib)
		hold(t, b, "bob", 48*mib)
		assert.Empty(t, wait(t, b, "carol", 4*mib))
		for range 4 {
			hold(t, b, "alice", 3*mib)
		}
		assert.False(t, couldHave(b, "alice", 3*mib), "she has half of the room for small work")
		assert.True(t, couldHave(b, "alice", memory.Tiny))
		assert.True(t, couldHave(b, "dave", 3*mib))
	})
}

func TestWhoHoldsNothingGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		first, second := hold(t, b, "alice", 24*mib), hold(t, b, "alice", 24*mib)
		hold(t, b, "bob", 26*mib)
		alices, carols := wait(t, b, "alice", 4*mib), wait(t, b, "carol", 48*mib)
		assert.False(t, couldHave(b, "dave", 4*mib), "that would fit, but carol came before")

		first.Release()
		synctest.Wait()
		assert.Empty(t, alices, "that would fit, but carol holds nothing")
		assert.Empty(t, carols)

		second.Release()
		synctest.Wait()
		assert.Len(t, carols, 1)
		assert.Len(t, alices, 1)
	})
}

func TestAnAccountAtItsLimitHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		r := hold(t, b, "alice", 48*mib)
		alices := wait(t, b, "alice", 32*mib)
		assert.True(t, couldHave(b, "bob", 48*mib))
		assert.True(t, r.Progress(1), "a slow transfer that delays only its own account may go on")

		r.Shrink(16 * mib)
		synctest.Wait()
		assert.Len(t, alices, 1)
	})
}

func TestATransferMustHurryWhileTheBudgetIsExhausted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		r := hold(t, b, "alice", 48*mib)
		hold(t, b, "bob", 48*mib)
		wait(t, b, "carol", 4*mib)
		assert.False(t, r.Progress(3*mib))
		assert.True(t, r.Progress(mib))
		assert.False(t, r.Progress(mib))
	})
}

func TestARequestIsRefusedAfterItsTimeoutOrBehindTooMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := newBudget(), time.Now()
		hold(t, b, "alice", 48*mib)
		hold(t, b, "bob", 48*mib)
		for range 96 {
			wait(t, b, "alice", 4*mib)
		}
		require.ErrorIs(t, b.Account("alice").Reservation().Admit(t.Context(), 4*mib, time.Minute), memory.ErrBusy)
		assert.Zero(t, time.Since(began))
		require.ErrorIs(t, b.Account("carol").Reservation().Admit(t.Context(), 4*mib, time.Minute), memory.ErrBusy)
		assert.Equal(t, time.Minute, time.Since(began))
		assert.Equal(t, memory.Usage{Size: 192 * mib, Used: 96 * mib, Waiting: 96, Refused: 2}, b.Usage())
	})
}

func TestARequestKeepsItsPlaceWhileItsAccountsQueueMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		var requests sync.WaitGroup
		for range 10 {
			requests.Go(func() {
				r := b.Account("alice").Reservation()
				defer r.Release()
				assert.NoError(t, r.Admit(t.Context(), 48*mib, time.Minute)) //nolint:testifylint // on another goroutine
				time.Sleep(50 * time.Second)
			})
		}
		requests.Wait()
	})
}

func TestALargerBudgetServesThoseWhoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		hold(t, b, "alice", 48*mib)
		alices := wait(t, b, "alice", 48*mib)
		b.Resize(384 * mib)
		synctest.Wait()
		assert.Len(t, alices, 1)
	})
}

func TestAnyMixOfWorkEndsWithinTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget()
		var workers sync.WaitGroup
		for seed := range uint64(40) {
			workers.Go(func() {
				random, r := rand.New(rand.NewPCG(seed, 0)), b.Account(fmt.Sprint(seed%5)).Reservation() //nolint:gosec // seeded
				defer r.Release()
				for range 100 {
					size := random.IntN(1 << (14 + random.IntN(14)))
					switch random.IntN(6) {
					case 4:
						r.Split(size).Release()
					case 5:
						assert.NoError(t, r.WaitToDecode(t.Context(), size)) //nolint:testifylint // on another goroutine
						time.Sleep(time.Second)
						r.Release()
					case 0:
						r.TryGrow(size)
					case 1:
						r.Shrink(size)
					case 2:
						assert.NoError(t, r.Wait(t.Context(), size)) //nolint:testifylint // on another goroutine
						assert.GreaterOrEqual(t, r.Size(), size)
					case 3:
						ctx, cancel := context.WithTimeout(t.Context(), time.Second)
						_ = r.Wait(ctx, size) // either outcome must leave the books right
						cancel()
					}
					assert.LessOrEqual(t, b.Usage().Used, int64(144*mib), "all but the pool of deliveries")
					time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
				}
			})
		}
		workers.Wait()
		assert.Equal(t, memory.Usage{Size: 192 * mib}, b.Usage())
	})
}

func TestASplitPartOutlastsTheRest(t *testing.T) {
	b := newBudget()
	r := hold(t, b, "alice", 30*mib)
	part := r.Split(10 * mib)
	assert.EqualValues(t, 30*mib, b.Usage().Used)
	r.Release()
	assert.EqualValues(t, 10*mib, b.Usage().Used)
	part.Release()
	assert.Zero(t, b.Usage().Used)
}

func TestWorkThatHoldsAllOfItsPartCanStillDecode(t *testing.T) {
	b := newBudget()
	r := hold(t, b, "alice", 48*mib)
	require.NoError(t, r.WaitToDecode(t.Context(), 100*mib))
	assert.EqualValues(t, 60*mib, b.Usage().Used)
	r.Release()
	assert.Zero(t, b.Usage().Used)
}

func TestAWatchAbortsOnlyWorkThatKeepsSomebodyWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, aborted := newBudget(), make(chan memory.Waiters, 3)
		r := hold(t, b, "alice", 48*mib)
		for _, whom := range []memory.Waiters{memory.OtherAccounts, memory.AnyAccount} {
			defer r.Watch(time.Minute, whom, func() { aborted <- whom })()
		}
		r.Watch(time.Minute, memory.AnyAccount, func() { t.Error("it was stopped") })()
		time.Sleep(time.Hour)
		assert.Empty(t, aborted)

		wait(t, b, "alice", 4*mib)
		time.Sleep(time.Hour)
		require.Len(t, aborted, 1)
		assert.Equal(t, memory.AnyAccount, <-aborted)

		hold(t, b, "bob", 48*mib)
		wait(t, b, "carol", 4*mib)
		assert.Equal(t, memory.OtherAccounts, <-aborted)
	})
}

func TestWorkThatRunsShortBeginsAgainOnceThereIsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, attempts := newBudget(), 0
		time.AfterFunc(time.Minute, hold(t, b, "alice", 40*mib).Release)
		r := b.Account("alice").Reservation()
		require.NoError(t, r.Run(t.Context(), func(m *memory.Meter) error {
			attempts++
			for range 20 {
				if err := m.Take(mib); err != nil {
					return err
				}
			}
			m.Give(5 * mib)
			return nil
		}))
		assert.Equal(t, 2, attempts)
		assert.EqualValues(t, 15*mib, b.Usage().Used)
	})
}

func TestAnAgentsCallsAndDeliveriesTogetherLeaveRoomForOthers(t *testing.T) {
	b := newBudget()
	for _, name := range []string{"alice", "bob"} {
		assert.True(t, b.Account(name).Reservation().TryGrow(500*mib), name)
		assert.True(t, b.Account(name).Deliveries().Reservation().TryGrow(500*mib), name)
	}
	assert.EqualValues(t, 144*mib, b.Usage().Used)
}

func TestTheDefaultFollowsGOMEMLIMIT(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(96 * mib))
	assert.EqualValues(t, 32*mib, memory.DefaultSize())
}

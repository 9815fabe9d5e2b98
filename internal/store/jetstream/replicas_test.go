package jetstream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	js "github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/natstest"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/storetest"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

const alice, bob, carol uai.ID = 1, 2, 3

var (
	toBob      = store.Queue{Sender: alice, Receiver: bob}
	everything = store.Page{Count: 1 << 20, Size: 1 << 30}
)

// A replica is a store that closes with its test.
type replica struct {
	*Store
	t     *testing.T
	close func()
}

func join(t *testing.T, o Options) *replica {
	t.Helper()
	s, err := Open(t.Context(), o)
	require.NoError(t, err)
	r := &replica{s, t, sync.OnceFunc(func() { assert.NoError(t, s.Close()) })}
	t.Cleanup(r.close)
	return r
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 30*time.Second, 5*time.Millisecond)
}

func (r *replica) put(entries ...store.Entry) []store.Result {
	results, err := r.Append(r.t.Context(), entries)
	require.NoError(r.t, err)
	return results
}

// current has the replica see all that was written so far.
func (r *replica) current() *replica {
	require.NoError(r.t, r.Sync(r.t.Context()))
	require.NoError(r.t, r.catchUp(r.t.Context(), 0))
	return r
}

// take holds up to count pieces of bob's mail, as a relay does.
func (r *replica) take(instance string, count int) []store.Mail {
	standing := r.Standing(toBob, instance)
	mail, err := r.Read(store.Range{Queue: toBob, Free: true, Page: store.Page{Count: count, Size: everything.Size}})
	if len(mail) == 0 || standing.Closed || err != nil {
		return nil
	}
	claim := store.Claim{Queue: toBob, Turn: standing.Turn, Seqs: map[string][]uint64{}}
	for _, m := range mail {
		claim.Seqs[instance] = append(claim.Seqs[instance], m.Seq)
	}
	if got, err := r.Hold([]store.Claim{claim}); !assert.NoError(r.t, err) || !got[0] {
		return nil
	}
	return mail
}

func (r *replica) settle(fate store.Fate, mail ...store.Mail) {
	var settlements []store.Settlement
	for _, m := range mail {
		settlements = append(settlements, store.Settlement{Ref: m.Ref, Fate: fate})
	}
	r.Settle(settlements)
}

func numbered(count int) (entries []store.Entry, bodies []string) {
	for n := range count {
		bodies = append(bodies, fmt.Sprintf("%04d", n))
		entries = append(entries, storetest.Entry(alice, bodies[n], bodies[n], bob))
	}
	return entries, bodies
}

func TestReplicas(t *testing.T) {
	t.Parallel()
	c := natstest.Start(t, 3, "")
	for name, test := range map[string]func(t *testing.T, a, b *replica){
		"racing resends": racingResends, "racing steps": racingSteps, "racing takes": racingTakes, "holds": holds, "silence": silence,
		"leftovers": leftovers, "a long absence": aLongAbsence, "lists": lists, "seats": racingSeats, "a bad write": aBadWrite,
		"a resend amid appends": aResendAmidAppends, "a new stream": aNewStream(1), "a new stream that is further on": aNewStream(1 << 20),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := newOptions(t, c)
			test(t, join(t, o), join(t, o))
		})
	}
}

func racingResends(t *testing.T, a, b *replica) {
	entries, want := numbered(3000) // more than a batch
	var stored, unknown atomic.Int32
	var senders sync.WaitGroup
	for r, size := range map[*replica]int{a: 100, b: 1500} {
		senders.Go(func() {
			for some := range slices.Chunk(entries, size) {
				results, err := r.Append(t.Context(), some)
				for try := 0; try < 5 && errors.Is(err, store.ErrUnavailable); try++ { // it has lost every race for too long
					unknown.Add(int32(len(some)))
					results, err = r.Append(t.Context(), some)
				}
				require.NoError(t, err)
				stored.Add(int32(len(slices.DeleteFunc(results, func(result store.Result) bool { return result == store.Duplicate }))))
			}
		})
	}
	senders.Wait()
	assert.LessOrEqual(t, int(stored.Load()), len(want))
	assert.GreaterOrEqual(t, int(stored.Load()+unknown.Load()), len(want))
	assert.Equal(t, want, storetest.Bodies(t, a.current(), toBob))
	assert.Equal(t, []store.Result{store.Conflict}, b.put(storetest.Entry(alice, want[0], "other", bob)))
}

// The other replica gets in ahead of each attempt, which hides that the resend is what is refused.
func aResendAmidAppends(t *testing.T, a, b *replica) {
	const most = 10
	others, _ := numbered(most)
	resend := storetest.Entry(alice, "once", "once", bob)
	a.put(resend)
	var result store.Result
	attempts := 0
	require.NoError(t, b.await(t.Context(), uint64(alice), 1, func(x *txn, _ int) {
		if result = x.append(&resend, &resend.Copies[0], letter{}); result == store.Stored && attempts < most {
			a.put(others[attempts])
			attempts++
		}
	}))
	assert.Equal(t, store.Duplicate, result)
	assert.Less(t, attempts, most)
}

func racingSteps(t *testing.T, a, b *replica) {
	for i := range 20 {
		name := fmt.Sprint(i)
		a.put(storetest.Open(name, "c", ""))
		var racing sync.WaitGroup
		racing.Go(func() { b.put(storetest.Say(name, task.ByAgent, uai.ActReport, "r", "")) })
		racing.Go(func() { a.put(storetest.Say(name, task.ByCaller, uai.ActDeny, "d", name)) })
		racing.Wait()
		ended, err := b.Task(t.Context(), storetest.TaskID(name))
		require.NoError(t, err)
		assert.Len(t, storetest.Log(t, b, ended), 2)
		assert.Equal(t, ended.State == provenance.Canceled, slices.Contains(storetest.Bodies(t, a, toBob), name))
	}
}

func racingTakes(t *testing.T, a, b *replica) {
	entries, want := numbered(1000)
	for some := range slices.Chunk(entries, 33) {
		a.put(some...)
	}
	b.current()
	var count atomic.Int32
	var taken [2][]string
	var takers sync.WaitGroup
	for i, r := range []*replica{a, b} {
		takers.Go(func() {
			for int(count.Load()) < len(want) && !t.Failed() {
				mail := r.take("", 10)
				for _, m := range mail {
					taken[i] = append(taken[i], string(m.Body))
				}
				r.settle(store.Removed, mail...)
				count.Add(int32(len(mail)))
				assert.NoError(t, r.Sync(t.Context()))
			}
		})
	}
	takers.Wait()
	assert.Equal(t, want, slices.Sorted(slices.Values(slices.Concat(taken[:]...))))
	for _, each := range taken {
		assert.True(t, slices.IsSorted(each))
		assert.NotEmpty(t, each, "one has starved the other")
	}
}

func holds(t *testing.T, a, b *replica) {
	entries, _ := numbered(4)
	for i := range entries {
		entries[i].Deadline = time.Unix(1, 0)
	}
	a.put(entries...)
	before := b.current().Standing(toBob, "")
	held := a.take("one", 2)
	require.Len(t, held, 2)
	got, err := b.Hold([]store.Claim{{Queue: toBob, Turn: before.Turn, Seqs: map[string][]uint64{"": {held[1].Seq + 1}}}})
	require.NoError(t, err)
	assert.Equal(t, []bool{false}, got)
	assert.Equal(t, []bool{false, true, false}, []bool{a.Standing(toBob, "one").Closed, b.Standing(toBob, "one").Closed, b.Standing(toBob, "two").Closed})
	overdue, err := b.Overdue(time.Now(), nil, 9)
	require.NoError(t, err)
	assert.Len(t, overdue[alice], 2)

	b.settle(store.Buried, held...)
	assert.Len(t, storetest.Bodies(t, b.current(), toBob), 4)
	b.Settle([]store.Settlement{{Ref: held[0].Ref, Fate: store.Buried, Forced: true}})
	assert.Len(t, storetest.Bodies(t, b.current(), toBob), 3)
	assert.NotEqual(t, before.Dead, a.current().Standing(toBob, "").Dead)

	a.Settle([]store.Settlement{{Ref: held[1].Ref, Fate: store.Postponed, Refusals: 1, NotBefore: time.Unix(9, 0)}})
	a.current()
	waiting := b.current().Standing(toBob, "one").Waiting
	require.Len(t, waiting, 1)
	assert.Equal(t, []any{held[1].Seq, 1}, []any{waiting[0].Seq, waiting[0].Refusals})
	assert.Len(t, b.take("one", 9), 2)
	b.close()
	assert.Len(t, a.current().take("one", 9), 2)
}

// silence stops one replica from hearing or saying anything, and then lets it go on.
func silence(t *testing.T, a, b *replica) {
	a.put(storetest.Entry(alice, "", "held", bob))
	require.Len(t, a.take("", 1), 1)
	sign := store.Sign{Agent: bob}
	a.Show(sign, true)
	var leaders atomic.Int32
	led := make(chan *replica, 9)
	ctx, stop := context.WithCancel(t.Context())
	var leading sync.WaitGroup
	defer leading.Wait()
	defer stop()
	for _, r := range []*replica{a, b} {
		leading.Go(func() {
			r.Lead(ctx, "role", func(ctx context.Context) {
				assert.EqualValues(t, 1, leaders.Add(1))
				led <- r
				<-ctx.Done()
				leaders.Add(-1)
			})
		})
		if r == a {
			require.Same(t, a, <-led)
		}
	}
	a.current()
	assert.Equal(t, []bool{false, true}, []bool{a.Elsewhere(sign), b.current().Elsewhere(sign)})
	assert.Empty(t, b.take("", 1))

	session := a.session()
	a.self.mu.Lock()
	assert.Same(t, b, <-led)
	assert.False(t, b.Elsewhere(sign))
	assert.Len(t, b.take("", 1), 1)
	a.self.mu.Unlock()

	eventually(t, func() bool { return b.Elsewhere(sign) && a.Err() == nil })
	assert.NotEqual(t, session, a.session())
	assert.Empty(t, a.current().take("", 1))
	assert.Empty(t, led)
}

// kinds returns those of which the stream has a record.
func (r *replica) kinds() []string {
	info, err := r.reads.Info(r.t.Context(), js.WithSubjectFilter(">"))
	require.NoError(r.t, err)
	kinds := map[string]bool{}
	for subject := range info.State.Subjects {
		m, err := r.get(r.t.Context(), strings.TrimPrefix(subject, r.prefix+"."))
		require.NoError(r.t, err)
		if kind, _ := splitKey(m.key); len(m.data) > 0 {
			kinds[kind] = true
		}
	}
	return slices.Sorted(maps.Keys(kinds))
}

func leftovers(t *testing.T, a, b *replica) {
	limits, large := storetest.Roomy, strings.Repeat("x", 1<<20)
	limits.Deduplication = time.Millisecond
	a.SetLimits(limits)
	group := storetest.Entry(alice, "key", large, bob, carol)
	group.Deadline = time.Now()
	a.put(group, group, storetest.Open("t", "c", large), storetest.Say("t", task.ByAgent, uai.ActReport, "k", large))
	_, err := a.upload(t.Context(), []byte(large)) // as if it had crashed in an append
	require.NoError(t, err)
	a.Show(store.Sign{Agent: bob}, true)
	a.close()

	for receiver, fate := range map[uai.ID]store.Fate{bob: store.Removed, carol: store.Buried} {
		mail, err := b.current().Read(store.Range{Queue: store.Queue{Sender: alice, Receiver: receiver}, Page: everything})
		require.NoError(t, err)
		b.settle(fate, mail...)
	}
	dead, err := b.current().DeadLetters(0, everything)
	require.NoError(t, err)
	_, err = b.Drop(t.Context(), []uint64{dead[0].ID})
	require.NoError(t, err)
	require.NoError(t, b.DropTasks(t.Context(), []string{storetest.TaskID("t")}))
	eventually(t, func() bool { return slices.Equal(b.kinds(), []string{kindBeat, kindMember, kindPlace, kindTail}) })
}

// aLongAbsence has a replica miss a deletion for good.
func aLongAbsence(t *testing.T, a, b *replica) {
	require.NoError(t, a.Register(t.Context(), bob, []byte("card")))
	a.put(storetest.Entry(alice, "", "mail", bob))
	b.current()
	require.NoError(t, a.reads.Purge(t.Context(), js.WithPurgeSubject(a.subject(key(kindCard, bob)))))
	eventually(t, func() bool {
		b.follower.current.Store(0)
		signal(b.follower.restart)
		card, _ := b.About(bob)
		return card == nil
	})
	eventually(t, func() bool { return len(b.take("", 1)) == 1 })
}

func lists(t *testing.T, a, b *replica) {
	old, next := map[uai.ID]string{alice: "alice"}, map[uai.ID]string{alice: "alice", bob: store.Seat{Name: "bob"}.Holder()}
	b.List("old", old)
	b.current()
	a.List("next", next)
	require.NoError(t, a.SetSeats(t.Context(), map[uai.ID]store.Seat{bob: {Name: "bob"}}))
	a.current()
	b.List("newer", old)
	assert.True(t, b.current().Spared(bob), "another lists it")
	a.close()
	assert.False(t, b.current().Spared(bob))
	b.List("old", old)
	assert.True(t, b.current().Spared(bob), "the settings are older")
	b.List("next", next)
	b.List("old", old)
	assert.False(t, b.current().Spared(bob), "it has seen the agent go")
}

func racingSeats(t *testing.T, a, b *replica) {
	for _, turn := range []struct {
		by         *replica
		seat, want store.Seat
	}{
		{a, store.Seat{Name: "east."}, store.Seat{Name: "east."}},
		{b, store.Seat{Name: "east.bob"}, store.Seat{Name: "east.bob"}},
		{a, store.Seat{Name: "other"}, store.Seat{Name: "east.bob"}},
		{a, store.Seat{Name: "ben", Tenure: 1}, store.Seat{Name: "ben", Tenure: 1}},
		{b, store.Seat{Name: "east.bob", Leaving: true}, store.Seat{Name: "ben", Tenure: 1}},
		{b, store.Seat{Tenure: 1}, store.Seat{Name: "ben", Tenure: 1}},
	} {
		require.NoError(t, turn.by.SetSeats(t.Context(), map[uai.ID]store.Seat{bob: turn.seat}))
		seats, err := turn.by.current().Seats()
		require.NoError(t, err)
		assert.Equal(t, turn.want, seats[bob])
	}
}

func aBadWrite(t *testing.T, a, b *replica) {
	_, err := b.write(t.Context(), change{key: taskKey(storetest.TaskID("damaged")), data: []byte("\x01?")})
	require.NoError(t, err)
	var writers sync.WaitGroup
	for i := range 5 {
		writers.Go(func() { assert.ErrorIs(t, a.Register(t.Context(), alice, make([]byte, minPayload)), store.ErrNoRoom) })
		writers.Go(func() { a.put(storetest.Entry(alice, fmt.Sprint(i), "good", bob)) })
		writers.Go(func() {
			_, err := a.Append(t.Context(), []store.Entry{storetest.Open("damaged", "c", "")})
			assert.ErrorIs(t, err, store.ErrUnavailable)
		})
	}
	writers.Wait()
	assert.Len(t, storetest.Bodies(t, a, toBob), 5)
}

func aNewStream(first uint64) func(t *testing.T, a, b *replica) {
	return func(t *testing.T, a, b *replica) {
		entries, _ := numbered(100)
		b.put(entries...)
		b.close()
		require.NoError(t, a.api.DeleteStream(t.Context(), a.prefix))
		config := streamConfig(a.prefix, 3)
		config.FirstSeq = first
		_, err := a.api.CreateStream(t.Context(), config)
		require.NoError(t, err)
		eventually(t, func() bool { return strings.Contains(fmt.Sprint(a.Err()), "restart the gateway") })
		_, err = a.Append(t.Context(), entries)
		require.ErrorIs(t, err, store.ErrUnavailable)
	}
}

package pebble

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/faults/history"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/testkit/storetest"
	"github.com/uaigateway/uai-gateway/uai"
)

var (
	seed   = flag.Uint64("seed", 1, "of the power cuts, disk failures and damages")
	rounds = flag.Int("rounds", 2, "how many times as many of those to try as the least")
)

// A trial is a store's history over many lives, each of which ends in a power cut.
type trial struct {
	t       *testing.T
	senders [3]sender
	tasks   int

	recording sync.Mutex
	events    []history.Event
}

type sender struct {
	next int // the first number that has no receipt
	try  int64
}

// A life is one opening of the store. What it answers after the cut, nobody has heard.
type life struct {
	*trial
	*Store
	power context.Context
}

func (l life) record(events ...history.Event) (heard bool) {
	l.recording.Lock()
	defer l.recording.Unlock()
	heard = l.power.Err() == nil
	if heard {
		l.events = append(l.events, events...)
	}
	return heard
}

var receivers = []uai.ID{20, 21}

// send appends a sender's next few entries, beginning with some that have a receipt already.
// Each copy's tail is new with each try, as a hop record is.
func (l life) send(index int, random *rand.Rand) {
	s, from := &l.senders[index], uai.ID(10+index)
	first, end := max(0, s.next-random.IntN(3)), s.next+1+random.IntN(4)
	var entries []store.Entry
	var events []history.Event
	for n := first; n < end; n++ {
		id, to, size := fmt.Sprint(n), receivers[n%2:][:1], 50
		if n%5 == 0 {
			to = receivers
		}
		if n%7 == 0 {
			size = 2 * history.Large
		}
		body := id + " " + strings.Repeat(fmt.Sprint(n%10), size)
		e := storetest.Entry(from, id, body, to...)
		s.try++
		for i := range e.Copies {
			e.Copies[i].Tail = appendNumbers(nil, uint64(s.try))
			events = append(events, history.Event{
				Kind: history.Sent, By: from, Copy: history.Copy{From: from, To: to[i], ID: id}, Try: s.try, Digest: uint64(crc32.ChecksumIEEE(e.Body)),
			})
		}
		entries = append(entries, e)
	}
	if !l.record(events...) {
		return
	}
	results, err := l.Append(l.power, entries)
	if err != nil {
		return
	}
	for i, result := range results {
		events[i].Kind, events[i].Duplicate = history.Receipt, result == store.Duplicate
		if result > store.Duplicate {
			events[i].Kind, events[i].Why = history.Refused, fmt.Sprint("result ", result)
		}
	}
	if l.record(events...) {
		s.next = end
	}
}

// receive acknowledges a page of each queue, and returns how much mail that was.
func (l life) receive() (count int) {
	for i := range l.senders {
		for _, to := range receivers {
			q := store.Queue{Sender: uai.ID(10 + i), Receiver: to}
			mail, _ := l.Read(store.Range{Queue: q, Page: store.Page{Count: 2, Size: 1 << 20}}) // it may be unavailable
			for _, m := range mail {
				body, tail := m.Body[:len(m.Body)-8], m.Body[len(m.Body)-8:]
				id, _, _ := strings.Cut(string(body), " ")
				c := history.Copy{From: q.Sender, To: to, ID: id}
				l.record(
					history.Event{Kind: history.Delivered, By: to, Copy: c, Digest: uint64(crc32.ChecksumIEEE(body)), Hops: binary.BigEndian.Uint64(tail)},
					history.Event{Kind: history.Acked, By: to, Copy: c},
				)
				count++
				if l.power.Err() == nil {
					l.Settle([]store.Settlement{{Ref: m.Ref}})
				}
			}
		}
	}
	_ = l.Sync(l.power) // likewise
	return count
}

// work takes the next task through its steps, of which an earlier life may have stored some.
func (l life) work() {
	name := fmt.Sprint(l.tasks)
	for _, e := range []store.Entry{
		storetest.Open(name, "context", "do it"),
		storetest.Say(name, task.ByAgent, uai.ActAssert, "1", "working"), storetest.Say(name, task.ByAgent, uai.ActReport, "2", "done"),
	} {
		results, err := l.Append(l.power, []store.Entry{e})
		if err != nil {
			return
		}
		event := history.Event{Kind: history.Refused, Task: e.Task.ID, Why: fmt.Sprint("a step has the result ", results[0])}
		if results[0] <= store.Duplicate {
			event.Kind, event.Number, event.State = history.Status, e.Task.After.Events, e.Task.After.State
		}
		if !l.record(event) {
			return
		}
	}
	l.tasks++
}

// live runs the store until the power goes at some write, which may be one of its recovery.
// Before that, writes may fail for a while. It returns what is left on the disk.
func (tr *trial) live(disk *vfs.MemFS, random *rand.Rand, failure error) *vfs.MemFS {
	cutAt := 1 + random.Int64N(400)
	failFrom := random.Int64N(cutAt)
	failTo := failFrom + 1 + random.Int64N(3)
	crash := vfs.CrashCloneCfg{UnsyncedDataPercent: 25 * random.IntN(5), RNG: rand.New(rand.NewPCG(random.Uint64(), 0))}
	power, cut := context.WithCancel(tr.t.Context())
	defer cut()
	var writes atomic.Int64
	left := make(chan *vfs.MemFS, 1)
	o := options("store", errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() != errorfs.OpIsWrite {
			return nil
		}
		switch n := writes.Add(1); {
		case n == cutAt:
			tr.recording.Lock()
			cut()
			tr.recording.Unlock()
			left <- disk.CrashClone(crash)
		case n >= failFrom && n < failTo:
			return failure
		}
		return nil
	})))
	s, err := Open(o)
	for tries := 0; err != nil && failure != nil && tries < 3; tries++ {
		s, err = Open(o)
	}
	require.NoError(tr.t, err)
	l := life{tr, s, power}
	var working sync.WaitGroup
	repeat := func(step func()) {
		working.Go(func() {
			for power.Err() == nil {
				step()
				if s.Err() != nil {
					assert.Eventually(tr.t, func() bool { return s.Err() == nil }, 30*time.Second, 5*time.Millisecond)
				}
			}
		})
	}
	for i := range tr.senders {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		repeat(func() { l.send(i, own) })
	}
	repeat(func() { l.receive() })
	repeat(l.work)
	working.Wait()
	_ = s.Close() // it may have failed, and its disk is thrown away
	return <-left
}

func TestPowerCutsAndDiskFailuresBreakNoPromise(t *testing.T) {
	t.Parallel()
	for name, failure := range map[string]error{"power": nil, "failing": syscall.EIO, "full": syscall.ENOSPC} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tr, disk, lives, least := &trial{t: t}, vfs.NewCrashableMem(), 0, 3**rounds
			if failure == nil { // no time goes by in waiting for the store to open again
				least *= 4
			}
			random := rand.New(rand.NewPCG(*seed, uint64(len(name))))
			for ; lives < least || min(tr.tasks, tr.senders[0].next/10) < 5; lives++ {
				disk = tr.live(disk, random, failure)
				if o := options("store", disk); !assert.NoError(t, checkWitness(o)) {
					require.NoError(t, dropWitness(o)) // so that the history shows what is lost
				}
			}

			last := life{tr, open(t, options("store", disk)), t.Context()}
			defer closing(t, last.Store)
			for last.receive() > 0 {
				require.NoError(t, last.Err())
			}
			last.work()
			for n := range tr.tasks {
				kept, err := last.Task(t.Context(), storetest.TaskID(fmt.Sprint(n)))
				if err == nil {
					assert.Equal(t, []string{"submitted: do it", "working: working", "completed: done"}, storetest.Log(t, last.Store, kept))
					last.record(history.Event{Kind: history.Audited, Task: kept.ID, Number: kept.Events, State: kept.State})
				}
			}
			for _, v := range history.Examples(history.Check(tr.events)) {
				t.Errorf("violation: %s, with -seed %d", v, *seed)
			}
			var counts history.Counts
			for i := range tr.events {
				counts.Add(&tr.events[i])
			}
			t.Logf("%d power cuts, %d messages, %d resends, %d tasks", lives, counts.Messages, counts.Resends, counts.Tasks)
			assert.Positive(t, min(counts.Messages/40, counts.Resends, counts.Tasks), "too little traffic")
		})
	}
}

func TestAPowerCutAtAnyWriteOfAStartLeavesTheStoreWhole(t *testing.T) {
	t.Parallel()
	disk := vfs.NewCrashableMem()
	s := open(t, options("store", disk))
	mustPut(t, s, "mail")
	crashed := disk.CrashClone(vfs.CrashCloneCfg{}) // its log was not closed
	closing(t, s)
	cutAtEachWriteOfAStart(t, disk)
	cutAtEachWriteOfAStart(t, crashed)
}

func cutAtEachWriteOfAStart(t *testing.T, disk *vfs.MemFS) {
	var cutting sync.Mutex
	var left []*vfs.MemFS
	crash := vfs.CrashCloneCfg{UnsyncedDataPercent: 50, RNG: rand.New(rand.NewPCG(*seed, 0))}
	closing(t, open(t, options("store", errorfs.Wrap(disk, errorfs.InjectorFunc(func(op errorfs.Op) error {
		cutting.Lock()
		defer cutting.Unlock()
		for i := 0; i < 2**rounds && op.Kind.ReadOrWrite() == errorfs.OpIsWrite; i++ {
			left = append(left, disk.CrashClone(crash))
		}
		return nil
	})))))
	require.NotEmpty(t, left)
	for _, disk := range left {
		bodies, err := readAll(disk)
		require.NoError(t, err)
		require.Equal(t, []string{"mail"}, bodies)
	}
}

package bridge

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/memory"
)

// A stream is a server's events on their way through an inbound, in fake time.
type stream struct {
	budget *memory.Budget
	server *io.PipeWriter
	sizes  chan int // of the events
	ended  chan error
}

func startStream(t *testing.T, timeout time.Duration) *stream {
	body, server := io.Pipe()
	s := &stream{memory.New(64 << 20), server, make(chan int), make(chan error, 1)}
	b := &bridge{Options: Options{Memory: s.budget.Account("remote"), MaxTaskSize: 64 << 20, Stall: 30 * time.Second}}
	in := b.newInbound(t.Context(), timeout)
	context.AfterFunc(in.ctx, func() { _ = body.CloseWithError(context.Canceled) })
	go func() {
		defer in.close()
		for r, err := range resultsIn(body, "text/event-stream", in) {
			if err != nil {
				s.ended <- err
				return
			}
			s.sizes <- len(r.result.Raw())
		}
	}()
	return s
}

// write returns once the bridge has done all that it can with the text.
func (s *stream) write(text string) {
	go func() { _, _ = io.WriteString(s.server, text) }() // it fails once the call is over
	synctest.Wait()
}

func (s *stream) used() int64 {
	synctest.Wait()
	return s.budget.Usage().Used
}

// hog takes all the memory for large work.
func hog(t *testing.T, budget *memory.Budget) (release func()) {
	first, second := budget.Account("first").Reservation(), budget.Account("second").Reservation()
	require.True(t, first.TryGrow(1<<30) && second.TryGrow(1<<30))
	return func() {
		first.Release()
		second.Release()
	}
}

var pastFirstPiece = `data: {"a":"` + strings.Repeat("1", 2*firstPiece)

const endOfEvent = "\"}\n\n"

func TestOnlyALargeEventHoldsMemoryAndOnlyUntilItIsPassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startStream(t, 0)
		s.write(": " + pastFirstPiece + "\n\ndata: {\"a\":")
		time.Sleep(time.Hour)
		assert.Zero(t, s.used(), "a slow stream")
		s.write("2}\n\n")
		assert.Zero(t, s.used(), "a small event")
		<-s.sizes

		s.write(pastFirstPiece)
		unknown := s.used()
		s.write(endOfEvent)
		assert.Greater(t, unknown, s.used())
		assert.GreaterOrEqual(t, s.used(), int64(3*2*firstPiece))
		assert.Equal(t, 2*firstPiece+len(`{"a":""}`), <-s.sizes)
		time.Sleep(time.Hour)
		assert.Zero(t, s.used(), "an idle stream")
		assert.Empty(t, s.ended)
	})
}

func TestAServerThatStallsInALargeEventGivesItsMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startStream(t, 0)
		s.write(pastFirstPiece)
		require.Positive(t, s.used())
		err := <-s.ended
		assert.True(t, isDown(err))
		require.ErrorIs(t, err, errStalled)
		assert.Zero(t, s.used())
	})
}

func TestAServerMayTrickleOnlyWhileNobodyWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startStream(t, 0)
		trickle := func() {
			for range 10 {
				time.Sleep(10 * time.Second)
				s.write(strings.Repeat("1", 8<<10))
			}
		}
		s.write(pastFirstPiece)
		trickle()
		require.Empty(t, s.ended)

		require.True(t, s.budget.Account("first").Reservation().TryGrow(1<<30))
		served := make(chan error, 1)
		go func() { served <- s.budget.Account("second").Reservation().Wait(t.Context(), 4<<20) }()
		trickle()
		require.Len(t, s.ended, 1)
		assert.NoError(t, <-served)
	})
}

func TestAWaitForMemoryIsNotTheServersSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startStream(t, time.Minute)
		release := hog(t, s.budget)
		s.write(pastFirstPiece + endOfEvent)
		time.Sleep(time.Hour)
		require.Empty(t, s.ended)
		release()
		assert.Equal(t, 2*firstPiece+len(`{"a":""}`), <-s.sizes)
		assert.ErrorIs(t, <-s.ended, context.DeadlineExceeded, "the rest of its time still counts")
	})
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAReservationCoversAReplyOfTinyValues(t *testing.T) {
	for layout, value := range map[string]string{
		`"metadata": {"a": [%s 0]}`:                    `{"":{"":{"":{}}}},`,
		`"metadata": {"b": [%s 0]}`:                    `1,`,
		`"history": [%s 0]`:                            `0,`,
		`"artifacts": [{"parts":[%s`:                   `"",`,
		`"history": [%s {}]`:                           `{},`,
		`"artifacts": [{"artifactId": "a"} %s]`:        `,{"artifactId":"a"}`,
		`"artifacts": [{"artifactId":"a","parts":[%s`:  `{"text":""},`,
		`"artifacts": [{"artifactId":"b", "parts":[%s`: `{"data":1,"metadata":{"":1}},`,
	} {
		if strings.HasSuffix(layout, "%s") {
			layout += `{"text":""}]}]`
		}
		in, before := testInbound(t, 4<<20), liveBytes()
		r, err := firstResult(fmt.Sprintf(`{"task": {"status": "working", `+layout+`}}`, strings.Repeat(value, 10_000)), in)
		require.NoError(t, err)
		event, err := r.event()
		require.NoError(t, err)
		shown := namedArtifacts(event.(*snapshot).Task, unnamedID)
		assert.LessOrEqual(t, liveBytes()-before, in.cost, layout)
		runtime.KeepAlive([]any{r, event, shown})
	}
}

package replies

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"iter"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/uaigateway/uai-gateway/internal/bridge/a2a/cards"
	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/memory"
)

// A stream is a server's events on their way through a Receiver, in fake time.
type stream struct {
	budget *memory.Budget
	server *io.PipeWriter
	sizes  chan int // of the events
	ended  chan error
}

func startStream(t *testing.T, timeout time.Duration) *stream {
	body, server := io.Pipe()
	s := &stream{memory.New(64 << 20), server, make(chan int), make(chan error, 1)}
	in := NewReceiver(t.Context(), &upstream.Options{Memory: s.budget.Account("remote"), MaxTaskSize: 64 << 20, Stall: 30 * time.Second}, 0, timeout)
	context.AfterFunc(in.Ctx, func() { _ = body.CloseWithError(context.Canceled) })
	go func() {
		defer in.Close()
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
		assert.True(t, upstream.IsDown(err))
		require.ErrorIs(t, err, ErrStalled)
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

func TestEarlierRepliesArePassedOnBeforeAWaitForMemory(t *testing.T) {
	for name, reply := range map[string]string{
		"within the first piece": `{"a":"` + strings.Repeat("1", firstPiece*3/4) + `"}`,
		"past the first piece":   `{"a":"` + strings.Repeat("1", 2*firstPiece) + `"}`,
		"of many values":         `{"a":[` + strings.Repeat("1,", 1000) + `1]}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			budget := memory.New(memory.LeastSize)
			hog(t, budget)
			for _, other := range []string{"first", "second"} {
				require.NoError(t, budget.Account(other).Reservation().WaitToDecode(t.Context(), 1<<30))
			}
			in := NewReceiver(t.Context(), &upstream.Options{Memory: budget.Account("remote"), MaxTaskSize: 64 << 20, Stall: time.Hour}, 16<<20, 0)
			defer in.Close()
			in.BeforeWait(time.Time{}, in.Leave) // without the pause, the wait would never end
			_, err := firstResult(reply, in)
			assert.ErrorIs(t, err, ErrIdle, name)
		})
	}
}

func TestRepliesWaitForALimitedTimeBehindAFloodOfKeepAlives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in, paused := testReceiver(t, 4<<20), false
		body := &streamBody{in: in}
		body.ahead.WriteString(strings.Repeat(": ping\n", 100))
		read := func() {
			in.BeforeWait(time.Time{}, func() { paused = true })
			_, err := body.Read(make([]byte, 7))
			require.NoError(t, err)
		}
		read()
		assert.False(t, paused)
		time.Sleep(longestBurst)
		read()
		assert.True(t, paused)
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
		in, before := testReceiver(t, 4<<20), liveBytes()
		r, err := firstResult(fmt.Sprintf(`{"task": {"status": "working", `+layout+`}}`, strings.Repeat(value, 10_000)), in)
		require.NoError(t, err)
		event, err := r.Event()
		require.NoError(t, err)
		shown := NamedArtifacts(event.(*Snapshot).Task, UnnamedID)
		assert.LessOrEqual(t, liveBytes()-before, in.cost, layout)
		runtime.KeepAlive([]any{r, event, shown})
	}
}

// testReceiver returns one that has no budget.
func testReceiver(t *testing.T, maxReply int) *Receiver {
	in := NewReceiver(t.Context(), &upstream.Options{Stall: time.Hour}, 0, 0)
	in.maxReply = maxReply
	t.Cleanup(in.Close)
	return in
}

// resultsIn reads a response with a body.
func resultsIn(body io.Reader, contentType string, in *Receiver) iter.Seq2[Reply, error] {
	closer, closes := body.(io.ReadCloser)
	if !closes {
		closer = io.NopCloser(body)
	}
	response := &http.Response{Header: http.Header{"Content-Type": {contentType}}, Body: closer, ContentLength: -1}
	return func(yield func(Reply, error) bool) {
		if err := FromJSON(response, in, cards.Endpoint{}, func(r Reply) bool { return yield(r, nil) }); err != nil {
			yield(Reply{}, err)
		}
	}
}

func firstResult(body string, in *Receiver) (r Reply, err error) {
	r, err = nextResult(&splitter{body: bufio.NewReaderSize(strings.NewReader(body), pieceSize), in: in, isSSE: in.IsStream}, in)
	r.reader = new(a2aconv.Reader)
	return r, err
}

// With work for each line that grew with the lines before, this would take hours.
func TestAnEventOfManyEmptyLinesIsReadOnce(t *testing.T) {
	r, err := firstResult("data: {\n"+strings.Repeat("data:\n", 1<<20)+"data: }\n\n", testReceiver(t, 8<<20))
	require.NoError(t, err)
	assert.Len(t, r.result.Raw(), 1<<20+len("{\n }"))
}

func TestValuesAreCountedBeforeAnErrorIsDecoded(t *testing.T) {
	_, err := firstResult(fmt.Sprintf(`{"error": {"details": [%s{}]}}`, strings.Repeat("{},", maxValues)), testReceiver(t, 8<<20))
	assert.ErrorContains(t, err, "values")
}

func TestValuesAreCountedBeforeAGRPCReplyIsDecoded(t *testing.T) {
	field := func(number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	const artifacts, parts = 4, 4
	task := GRPCMethod{Reply: new(a2apb.Task).ProtoReflect().Type()}
	_, err := testReceiver(t, 4<<20).readProto(field(artifacts, bytes.Repeat(field(parts, nil), maxValues)), newReader(cards.Endpoint{}), task)
	assert.ErrorContains(t, err, "Ask for less")
}

// Package replies reads the responses of an A2A server, in any binding and version, as package a2aconv's types.
//
// A [Receiver] reserves memory for each reply before it is read. [FromJSON] and [FromGRPC] cut a response
// into replies, and turn the server's errors into those of package upstream.
package replies

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/uaigateway/uai-gateway/internal/bridge/upstream"
	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/memory"
)

// MaxUnreserved is how much memory a job may hold without a reservation.
const MaxUnreserved = 1 << 20

const (
	// firstPiece is how much of a reply is read before anything is reserved for it. So a
	// stream holds nothing while it is idle or slow, and most replies have a known size by then.
	firstPiece = 256 << 10

	blockSize = 256 << 10 // the size of each later block, while the reply's size is not known

	// maxValues bounds the JSON values in a reply, and so the memory that it takes once it is decoded.
	maxValues = 1 << 20

	// BytesPerValue is what a JSON value takes at most, as a field of its document and then as a part.
	BytesPerValue = 256
)

// ErrStalled ends a call whose server has made no progress with a large reply or request.
var ErrStalled = errors.New("it has stalled in the middle of a large reply")

// A Receiver reads the replies of one call, one at a time, and holds a reservation for each until the next. To rule out
// deadlock it waits for memory only while it holds none, or for the memory of decoding. One goroutine uses it.
type Receiver struct {
	maxReply, maxEnvelope int
	stall                 time.Duration
	memory                *memory.Reservation

	Ctx   context.Context // of the call
	abort context.CancelCauseFunc

	// The call's timeout, if it has one. It does not run during a wait for memory.
	timeout  *time.Timer
	deadline time.Time

	// The reply that is being read.
	expected int      // its size, or 0 if that is not known
	blocks   [][]byte // all but the last are full
	size     int
	stalled  *time.Timer // runs from the reservation until the last byte

	cost int // what is reserved for the reply that was read

	idle       *time.Timer // or nil
	cancelIdle context.CancelFunc

	// These are set from [Receiver.Keep] until the next reply begins.
	kept   *memory.Reservation
	onNext func()

	// These are set from [Receiver.BeforeWait] until onPause is called.
	pauseAt    time.Time
	onPause    func()
	burstBegan time.Time // at the first call of BeforeWait since the last pause

	IsStream bool         // the response is a stream, and not a single reply
	lastRead atomic.Int64 // when bytes of an HTTP body last came, in Unix nanoseconds; any goroutine may read it

	HasStarlettePings bool // its keep-alives are those of the library that a2a-python streams with
}

// Keep lets the caller hold on to the current reply while it waits to see whether more comes. If the reply is large, onNext
// is called as the next one begins, and must let go of it.
func (in *Receiver) Keep(onNext func()) {
	if in.IsLarge() {
		in.kept, in.onNext = in.memory.Detach(), onNext
	}
}

func (in *Receiver) releaseKept() {
	if in.kept != nil {
		in.kept.Release()
		in.kept, in.onNext = nil, nil
	}
}

// Silence returns how long no byte of an HTTP body has come, or 0 if none ever has.
func (in *Receiver) Silence() time.Duration {
	if last := in.lastRead.Load(); last != 0 {
		return time.Since(time.Unix(0, last))
	}
	return 0
}

// WasLeft reports whether the bridge has left the stream between two replies, since it expects no more.
func (in *Receiver) WasLeft() bool { return errors.Is(context.Cause(in.Ctx), ErrIdle) && in.size == 0 }

// expect says that the reply has at most this size, unless that is negative.
func (in *Receiver) expect(size int64) { in.expected = int(min(max(size, 0), int64(in.maxReply)+1)) }

// NewReceiver returns a Receiver for one call, which must be made with its Ctx. A timeout of 0 is none. maxEnvelope is the
// gateway's limit on an envelope. The caller must close it.
func NewReceiver(ctx context.Context, o *upstream.Options, maxEnvelope int, timeout time.Duration) *Receiver {
	maxReply := o.MaxTaskSize/3*4 + 1<<20 // allows for base64, and for what stands around the content
	in := &Receiver{maxReply: maxReply, maxEnvelope: maxEnvelope, stall: o.Stall, memory: o.Memory.Reservation()}
	in.Ctx, in.abort = context.WithCancelCause(ctx)
	if timeout > 0 {
		in.deadline = time.Now().Add(timeout)
		in.timeout = time.AfterFunc(timeout, func() { in.abort(context.DeadlineExceeded) })
	}
	return in
}

// Close ends the call, and releases all its memory.
func (in *Receiver) Close() {
	if in.timeout != nil {
		in.timeout.Stop()
	}
	in.abort(nil)
	in.StopIdleTimer()
	in.release()
	in.releaseKept()
}

// release forgets the reply, and gives its memory back.
func (in *Receiver) release() {
	in.stopStallTimer()
	in.expected, in.blocks, in.size, in.cost = 0, nil, 0, 0
	in.memory.Release()
}

func (in *Receiver) stopStallTimer() {
	if in.stalled != nil {
		in.stalled.Stop()
		in.stalled = nil
	}
}

// costOf returns the most memory that a reply of some size takes, beside its decoded values. The bridge has up to three
// copies while it decodes, and two while it passes the content on. That goes an envelope at a time, of which the client,
// gRPC, the core and the store have one copy each.
func (in *Receiver) costOf(size int) int { return max(3*size, 2*size+4*min(size, in.maxEnvelope)) }

// await waits for memory, with the call's timeout paused.
func (in *Receiver) await(wait func(context.Context, int) error, size int) error {
	paused := size > memory.Tiny && in.timeout != nil && in.timeout.Stop()
	if paused {
		left := time.Until(in.deadline)
		defer func() {
			in.deadline = time.Now().Add(left)
			in.timeout.Reset(left)
		}()
	}
	if err := wait(in.Ctx, size); err != nil {
		return upstream.Outage{Err: err}
	}
	return nil
}

// Write adds to the reply. Past the first piece it waits for memory for the whole reply, or for the largest allowed
// reply if the size is not known.
func (in *Receiver) Write(piece []byte) (int, error) {
	if in.onNext != nil {
		in.onNext()
		in.releaseKept()
	}
	size := in.size + len(piece)
	switch {
	case max(size, in.expected) > in.maxReply:
		return 0, upstream.ReplyTooLarge(in.maxReply)
	case size <= firstPiece && in.blocks == nil:
		in.blocks = [][]byte{bytes.Clone(piece)}
	case size <= firstPiece:
		in.blocks[0] = append(in.blocks[0], piece...)
	default:
		if err := in.reserveRest(); err != nil {
			return 0, err
		}
		in.add(piece)
		fastEnough := in.memory.Progress(len(piece))
		if fastEnough {
			in.stalled.Reset(in.stall)
		}
	}
	in.size = size
	return len(piece), nil
}

func (in *Receiver) reserveRest() error {
	if in.stalled != nil {
		return nil
	}
	in.pause()
	in.StopIdleTimer() // the stall timer takes over
	if err := in.await(in.memory.Wait, in.costOf(cmp.Or(in.expected, in.maxReply))); err != nil {
		return err
	}
	in.stalled = time.AfterFunc(in.stall, func() { in.abort(ErrStalled) })
	in.blocks = [][]byte{append(make([]byte, 0, max(in.expected, firstPiece)), bytes.Join(in.blocks, nil)...)}
	return nil
}

func (in *Receiver) add(piece []byte) {
	for len(piece) > 0 {
		last := &in.blocks[len(in.blocks)-1]
		n := min(len(piece), cap(*last)-len(*last))
		*last, piece = append(*last, piece[:n]...), piece[n:]
		if len(piece) > 0 {
			in.blocks = append(in.blocks, make([]byte, 0, blockSize))
		}
	}
}

// finish returns the reply that was written, and holds just the memory that it needs.
func (in *Receiver) finish() ([]byte, error) {
	in.stopStallTimer()
	blocks := in.blocks
	in.blocks, in.cost = nil, in.costOf(in.size)
	granted := in.memory.TryGrow(in.cost)
	if !granted {
		in.pause()
	}
	if err := in.await(in.memory.Wait, in.cost); err != nil { // waits only for a reply within firstPiece, which has nothing reserved yet
		return nil, err
	}
	in.memory.Shrink(in.cost)
	if len(blocks) == 1 {
		return blocks[0], nil
	}
	return bytes.Join(blocks, nil), nil
}

// readSized reads a reply of a known size.
func (in *Receiver) readSized(body io.Reader, size int64) ([]byte, error) {
	in.expect(size)
	read, err := io.CopyBuffer(in, io.LimitReader(body, size), make([]byte, min(16<<10, size+1)))
	if err == nil && read < size {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, in.readError(err)
	}
	return in.finish()
}

// readError returns the error of a reply that has not come whole.
func (in *Receiver) readError(err error) error {
	if _, known := errors.AsType[*upstream.Failure](err); known || upstream.IsDown(err) {
		return err
	}
	if in.Ctx.Err() != nil {
		err = context.Cause(in.Ctx)
	}
	return upstream.Outage{Err: err}
}

// admitValues reserves memory for decoding a reply's values, and for so many bytes more. It refuses too many values.
func (in *Receiver) admitValues(values, bytes int) error {
	if values > maxValues {
		return &upstream.Failure{Advice: fmt.Sprintf("Ask for less at once: a reply of the agent's server has over %d values.", maxValues)}
	}
	bytes += values * BytesPerValue
	in.cost += bytes
	if bytes > memory.Tiny { // it may have to wait
		in.pause()
	}
	return in.await(in.memory.WaitToDecode, bytes)
}

// IsLarge reports whether the current reply is too large to keep once its memory is released.
func (in *Receiver) IsLarge() bool { return in.cost > MaxUnreserved }

// MidReply reports whether a reply has begun to arrive and has not been released.
func (in *Receiver) MidReply() bool { return in.size > 0 }

// ErrIdle is the cause when the bridge leaves a stream from which it expects no more.
var ErrIdle = errors.New("the stream has nothing more to say")

// LeaveAfter ends the call unless an event comes within a time.
func (in *Receiver) LeaveAfter(wait time.Duration) {
	in.LeaveIf(wait, func(context.Context) bool { return true })
}

// LeaveWhenQuiet is [Receiver.LeaveAfter] for a stream that also counts as alive while it sends anything at all, up to a limit.
func (in *Receiver) LeaveWhenQuiet(quiet, limit time.Duration) {
	end := time.Now().Add(limit)
	in.LeaveIf(quiet, func(ctx context.Context) bool {
		for silence := in.Silence(); silence > 0 && silence < quiet && time.Now().Before(end); silence = in.Silence() {
			if !chans.Sleep(ctx, quiet-silence) {
				return false
			}
		}
		return true
	})
}

// LeaveIf calls isOver on another goroutine unless an event comes within a time, and ends the call if that reports true.
// The next event ends isOver's context.
func (in *Receiver) LeaveIf(wait time.Duration, isOver func(context.Context) bool) {
	in.StopIdleTimer()
	ctx, cancel := context.WithCancel(in.Ctx)
	in.cancelIdle = cancel
	in.idle = time.AfterFunc(wait, func() {
		if isOver(ctx) {
			in.Leave()
		}
	})
}

// StopIdleTimer undoes [Receiver.LeaveIf]. Call it when an event has come.
func (in *Receiver) StopIdleTimer() {
	if in.idle != nil {
		in.idle.Stop()
		in.cancelIdle()
		in.idle = nil
	}
}

// Leave ends the call with ErrIdle.
func (in *Receiver) Leave() { in.abort(ErrIdle) }

package bridge

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/uaigateway/uai-gateway/internal/memory"
)

const (
	// firstPiece is how much of a reply is read before anything is reserved for it. So a
	// stream holds nothing while it is idle or slow, and most replies have a known size by then.
	firstPiece = 256 << 10

	blockSize = 256 << 10 // of the rest, while its size is not known

	// maxValues bounds what a reply takes once it is decoded.
	maxValues = 1 << 20

	// bytesPerValue is what a JSON value takes at most, as a field of its document and then as a part.
	bytesPerValue = 256
)

var errStalled = errors.New("it has stalled in the middle of a large reply")

// An inbound takes in the replies of one call, one at a time, and holds the memory of each
// until it is released. It waits for memory only while it holds none, and for the memory of
// decoding, which is safe. One goroutine uses it.
type inbound struct {
	maxReply, maxEnvelope int
	stall                 time.Duration
	memory                *memory.Reservation

	ctx   context.Context // of the call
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

	idle idleTimer
	kept keptReply

	isStream bool         // the response is one, and not a single reply
	lastRead atomic.Int64 // when bytes of an HTTP body last came, in Unix nanoseconds; any goroutine may read it

	hasStarlettePings bool // its keep-alives are those of the library that a2a-python streams with
}

// A keptReply is one whose memory outlasts its turn, until the next reply begins.
type keptReply struct {
	memory *memory.Reservation
	giveUp func()
}

// keep is for a consumer that holds on to the reply at hand while it waits to see whether more
// comes. If the reply is large, giveUp is called as the next one begins, and must let go of it.
func (in *inbound) keep(giveUp func()) {
	if in.cost > maxAside {
		in.kept = keptReply{in.memory.Detach(), giveUp}
	}
}

func (in *inbound) releaseKept() {
	if in.kept.memory != nil {
		in.kept.memory.Release()
		in.kept = keptReply{}
	}
}

// silence returns how long no byte of an HTTP body has come, or 0 if none ever has.
func (in *inbound) silence() time.Duration {
	if last := in.lastRead.Load(); last != 0 {
		return time.Since(time.Unix(0, last))
	}
	return 0
}

// wasLeft reports whether the bridge has left the stream between two replies, since it expects no more.
func (in *inbound) wasLeft() bool { return errors.Is(context.Cause(in.ctx), errIdle) && in.size == 0 }

// expect says that the reply has at most this size, unless that is negative.
func (in *inbound) expect(size int64) { in.expected = int(min(max(size, 0), int64(in.maxReply)+1)) }

// newInbound returns one for a call that may take so long, or with 0 any time. The call
// must be made with its ctx, and the caller owes a call of close.
func (b *bridge) newInbound(ctx context.Context, timeout time.Duration) *inbound {
	in := &inbound{maxReply: b.maxReply(), maxEnvelope: int(b.maxEnvelope.Load()), stall: b.Stall, memory: b.Memory.Reservation()}
	in.ctx, in.abort = context.WithCancelCause(ctx)
	if timeout > 0 {
		in.deadline = time.Now().Add(timeout)
		in.timeout = time.AfterFunc(timeout, func() { in.abort(context.DeadlineExceeded) })
	}
	return in
}

func (in *inbound) close() {
	if in.timeout != nil {
		in.timeout.Stop()
	}
	in.abort(nil)
	in.idle.stop()
	in.release()
	in.releaseKept()
}

// release forgets the reply, and gives its memory back.
func (in *inbound) release() {
	in.stopStallTimer()
	in.expected, in.blocks, in.size, in.cost = 0, nil, 0, 0
	in.memory.Release()
}

func (in *inbound) stopStallTimer() {
	if in.stalled != nil {
		in.stalled.Stop()
		in.stalled = nil
	}
}

// costOf returns the most that is live of a reply of a size, beside its decoded values. The
// bridge has up to three copies while it decodes, and two while it passes the content on. That
// goes an envelope at a time, and the client, gRPC, the relay and the store then have four.
func (in *inbound) costOf(size int) int { return max(3*size, 2*size+4*min(size, in.maxEnvelope)) }

// await runs a wait for memory, which does not count as the server's time.
func (in *inbound) await(wait func(context.Context, int) error, size int) error {
	if size > memory.Tiny && in.timeout != nil && in.timeout.Stop() {
		left := time.Until(in.deadline)
		defer func() {
			in.deadline = time.Now().Add(left)
			in.timeout.Reset(left)
		}()
	}
	if err := wait(in.ctx, size); err != nil {
		return outage{error: err}
	}
	return nil
}

// Write adds to the reply. Past the first piece it waits for the memory of the whole,
// which for a reply of unknown size is that of the largest.
func (in *inbound) Write(piece []byte) (int, error) {
	if in.kept.giveUp != nil {
		in.kept.giveUp()
		in.releaseKept()
	}
	size := in.size + len(piece)
	switch {
	case max(size, in.expected) > in.maxReply:
		return 0, replyTooLarge(in.maxReply)
	case size <= firstPiece && in.blocks == nil:
		in.blocks = [][]byte{bytes.Clone(piece)}
	case size <= firstPiece:
		in.blocks[0] = append(in.blocks[0], piece...)
	default:
		if err := in.reserveRest(); err != nil {
			return 0, err
		}
		in.add(piece)
		if in.memory.Progress(len(piece)) {
			in.stalled.Reset(in.stall)
		}
	}
	in.size = size
	return len(piece), nil
}

func (in *inbound) reserveRest() error {
	if in.stalled != nil {
		return nil
	}
	in.idle.stop() // the stall timer takes over
	whole := in.expected
	if whole == 0 {
		whole = in.maxReply
	}
	if err := in.await(in.memory.Wait, in.costOf(whole)); err != nil {
		return err
	}
	in.stalled = time.AfterFunc(in.stall, func() { in.abort(errStalled) })
	in.blocks = [][]byte{append(make([]byte, 0, max(in.expected, firstPiece)), bytes.Join(in.blocks, nil)...)}
	return nil
}

func (in *inbound) add(piece []byte) {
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
func (in *inbound) finish() ([]byte, error) {
	in.stopStallTimer()
	blocks := in.blocks
	in.blocks, in.cost = nil, in.costOf(in.size)
	if err := in.await(in.memory.Wait, in.cost); err != nil { // which waits only for a first piece
		return nil, err
	}
	in.memory.Shrink(in.cost)
	if len(blocks) == 1 {
		return blocks[0], nil
	}
	return bytes.Join(blocks, nil), nil
}

// readSized reads a reply of a known size.
func (in *inbound) readSized(body io.Reader, size int64) ([]byte, error) {
	in.expect(size)
	read, err := io.CopyBuffer(in, io.LimitReader(body, size), make([]byte, min(16<<10, size+1)))
	if err == nil && read < size {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return nil, in.broken(err)
	}
	return in.finish()
}

// broken returns the error of a reply that has not come whole.
func (in *inbound) broken(err error) error {
	if _, known := errors.AsType[*failure](err); known || isDown(err) {
		return err
	}
	if in.ctx.Err() != nil {
		err = context.Cause(in.ctx)
	}
	return outage{error: err}
}

// admitValues must pass the values of a reply before anything decodes them. Beside
// those, decoding takes so many bytes more than the reply's size accounts for.
func (in *inbound) admitValues(values, bytes int) error {
	if values > maxValues {
		return &failure{sentence: fmt.Sprintf("Ask for less at once: a reply of the agent's server has over %d values.", maxValues)}
	}
	bytes += values * bytesPerValue
	in.cost += bytes
	return in.await(in.memory.WaitToDecode, bytes)
}

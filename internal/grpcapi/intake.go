package grpcapi

import (
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/internal/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// An intake gathers a stream's envelopes while earlier ones wait for the disk,
// so that many small frames share one fsync. When it is full, the stream's
// reader waits, and flow control holds the sender back.
type intake struct {
	start func()

	mu        sync.Mutex
	changed   sync.Cond
	envelopes []*pb.Envelope
	size      int
	closed    error // why the stream is to end
}

// newIntake calls start once there is something to take. A stream that only receives
// needs no goroutine for that until it ends.
func newIntake(start func()) *intake {
	in := &intake{start: sync.OnceFunc(start)}
	in.changed.L = &in.mu
	return in
}

// put drops envelopes once the intake is closed. They get no receipt, so their
// sender sends them again.
func (in *intake) put(envelopes []*pb.Envelope) {
	if len(envelopes) == 0 {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.closed == nil && (in.size >= wire.FrameSize || len(in.envelopes) >= wire.FrameItems) {
		in.changed.Wait()
	}
	if in.closed != nil {
		return
	}
	for _, encoded := range envelopes {
		in.envelopes = append(in.envelopes, encoded)
		in.size += proto.Size(encoded)
	}
	in.start()
	in.changed.Broadcast()
}

// take waits for envelopes and returns them all. Once the intake is closed and
// empty, it returns the reason.
func (in *intake) take() ([]*pb.Envelope, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.envelopes) == 0 {
		if in.closed != nil {
			return nil, in.closed
		}
		in.changed.Wait()
	}
	taken := in.envelopes
	in.envelopes, in.size = nil, 0
	in.changed.Broadcast()
	return taken, nil
}

// close keeps the first reason that it is given.
func (in *intake) close(reason error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed == nil {
		in.closed = reason
	}
	in.start()
	in.changed.Broadcast()
}

// drop forgets the envelopes that wait.
func (in *intake) drop() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.envelopes, in.size = nil, 0
}

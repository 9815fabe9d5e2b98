package grpcapi

import (
	"context"
	"sync"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/admission"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/transport/listener"
	"github.com/uaigateway/uai-gateway/provenance"
)

// maxBatch is the most envelopes that are submitted at once, and as many as an intake holds of ordinary frames.
// It bounds the work of rechecking the tokens of a batch, which is done before each call of Accept.
const maxBatch = 2 * wire.FrameItems

// accept submits envelopes until the intake is closed, and then ends the stream.
func (s *session) accept(ctx context.Context) {
	pacing, stop := context.WithCancel(s.server.closing)
	defer stop()
	defer context.AfterFunc(ctx, stop)()
	for ctx.Err() == nil {
		envelopes, done, closed := s.intake.take()
		if closed != nil {
			if s.receiver != nil && ctx.Err() == nil {
				if fault := s.receiver.Leave(ctx); fault != nil {
					closed = wire.Status(fault)
				}
			}
			s.end(closed)
		}
		for len(envelopes) > 0 && ctx.Err() == nil {
			allowed := listener.CallOf(ctx).Pace(pacing, s.lease.Caller().Client, min(len(envelopes), maxBatch))
			if allowed == 0 { // what is unanswered is sent again, and keeps its order
				s.leave()
				s.intake.drop()
				break
			}
			s.submit(ctx, envelopes[:allowed])
			envelopes = envelopes[allowed:]
		}
		done()
	}
}

func (s *session) submit(ctx context.Context, envelopes []wire.Sent) {
	submissions := make([]admission.Submission, len(envelopes))
	for len(submissions) > 0 && ctx.Err() == nil {
		// Unanswered, these are sent again with a new token, and keep their order.
		caller, fault := s.lease.Check(ctx)
		if fault != nil {
			s.endUnauthenticated(fault)
			return
		}
		if changed := s.authenticate(ctx, caller, envelopes, submissions); changed {
			continue
		}
		receipts := s.server.Core.Admission.Accept(ctx, submissions)
		envelopes, submissions = envelopes[len(receipts):], submissions[len(receipts):]
		if ctx.Err() == nil {
			s.sendReceipts(receipts)
		}
	}
}

// authenticate fills in each submission that has no caller or an outdated one, and reports
// whether there was any. A wait for an issuer's keys, or for the agent to read its
// receipts, can outdate the submissions that were checked before it.
func (s *session) authenticate(ctx context.Context, caller *auth.Caller, envelopes []wire.Sent, submissions []admission.Submission) (changed bool) {
	fresh := caller
	for i := range submissions {
		switch submission := &submissions[i]; {
		case submission.Caller == fresh, submission.Refusal != nil:
		case submission.Caller != nil && submission.Caller.Fresh():
			fresh = submission.Caller
		default:
			*submission, changed = s.server.submission(ctx, caller, envelopes[i]), true
		}
	}
	return changed
}

func (s *session) sendReceipts(receipts []provenance.Receipt) {
	for len(receipts) > 0 {
		frame := wire.NewResponse(len(receipts), 0)
		for ; len(receipts) > 0 && frame.Added() < wire.FrameSize; receipts = receipts[1:] {
			if err := frame.AddReceipt(&receipts[0]); err != nil {
				s.end(err)
				return
			}
		}
		s.write(frame, s.call.account.Reservation())
	}
}

// An intake gathers a stream's envelopes while earlier ones wait for the disk,
// so that many small frames share one fsync. When it is full, the stream's
// reader waits, and flow control holds the sender back.
type intake struct {
	start func()

	mu        sync.Mutex
	changed   sync.Cond
	envelopes []wire.Sent
	size      int
	releases  []func() // each releases the memory of one of the frames that the envelopes came in
	closed    error    // why the stream is to end
}

// newIntake returns an intake that calls start once there is something to take. A stream that only receives
// needs no goroutine for that until it ends.
func newIntake(start func()) *intake {
	in := &intake{start: sync.OnceFunc(start)}
	in.changed.L = &in.mu
	return in
}

// put adds envelopes, and waits while the intake is full. A closed intake drops them: they get no receipt,
// so their sender sends them again. The function release is called once they are dropped or done with.
func (in *intake) put(envelopes []wire.Sent, release func()) {
	if len(envelopes) == 0 {
		release()
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.closed == nil && (in.size >= wire.FrameSize || len(in.envelopes) >= wire.FrameItems) {
		in.changed.Wait()
	}
	if in.closed != nil {
		release()
		return
	}
	in.releases = append(in.releases, release)
	in.envelopes = append(in.envelopes, envelopes...)
	for _, sent := range envelopes {
		in.size += sent.Size()
	}
	in.start()
	in.changed.Broadcast()
}

// take waits for envelopes and returns them all, with a function to call when they are
// done with. Once the intake is closed and empty, it returns the reason.
func (in *intake) take() (envelopes []wire.Sent, done func(), closed error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.envelopes) == 0 {
		if in.closed != nil {
			return nil, func() {}, in.closed
		}
		in.changed.Wait()
	}
	envelopes, done = in.empty()
	in.changed.Broadcast()
	return envelopes, done, nil
}

// empty removes the envelopes that wait. The caller holds the lock.
func (in *intake) empty() (envelopes []wire.Sent, done func()) {
	envelopes, releases := in.envelopes, in.releases
	in.envelopes, in.size, in.releases = nil, 0, nil
	return envelopes, func() {
		for _, release := range releases {
			release()
		}
	}
}

// close makes the intake take no more envelopes. It keeps the first reason that it is given, for take to return.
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
	_, done := in.empty()
	done()
}

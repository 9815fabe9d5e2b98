package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/internal/chans"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// leaveTimeout is how long the last acknowledgements may take.
const leaveTimeout = 5 * time.Second

// A receiver works through the deliveries of one stream.
type receiver struct {
	client *Client
	stream *stream
	handle Handler
	turns  *turns
	taking sync.Mutex
	inbox  *inbox
	broken bool // the stream has not ended in good order; may be read once run has returned

	answered chan struct{}
	mu       sync.Mutex
	answers  *pb.ConnectRequest // not sent yet; may be nil
	revoked  bool               // the stream's credit is revoked for good, so answers grant no more
}

// An arrival is a delivery whose message is not read yet, nor its envelope verified.
type arrival struct {
	*Delivery
	tag      uint64
	fault    error                // why its envelope could not be decoded in full, or nil
	verifier *provenance.Verifier // for the hop keys that held when it came
	number   uint64               // in the order of its inbox
}

var errGoingAway = errors.New("the gateway is stopping")

// run handles the stream's deliveries, and returns why it ended. Deliveries that no handler began go back to the mailbox
// with the stream's end, and count as no refusal. When the certificate is renewed it lets the running handlers finish,
// calls moving, and leaves. When wanted ends before ctx, it stays until the turns have finished too.
func (r *receiver) run(ctx, wanted context.Context, handlers int, moving func()) error {
	handling, abort := context.WithCancelCause(ctx) // the handlers run under this
	defer abort(nil)
	staying, stop := context.WithCancelCause(handling) // ends when the stream is to be left
	defer stop(nil)
	taking, pause := context.WithCancel(staying) // ends when no more handlers are to begin
	defer pause()
	defer context.AfterFunc(wanted, func() {
		pause()
		r.revoke()
	})()
	defer context.AfterFunc(r.stream.connection.current, func() {
		if wanted.Err() == nil {
			stop(errMoved)
		}
	})()
	answering, finish := context.WithCancel(r.stream.ctx)

	var reading, writing, working sync.WaitGroup
	reading.Go(func() { abort(r.read(stop)) })
	writing.Go(func() { r.write(answering) })
	for range handlers {
		working.Go(func() { r.work(taking, staying, handling) })
	}
	working.Wait()
	if errors.Is(context.Cause(staying), errMoved) && handling.Err() == nil {
		moving()
	}

	defer time.AfterFunc(leaveTimeout, r.stream.cancel).Stop()
	finish()
	writing.Wait()
	r.flush()
	r.stream.queue.CloseSend()
	reading.Wait()
	return context.Cause(staying)
}

func (r *receiver) read(stop context.CancelCauseFunc) error {
	for {
		frame, err := r.stream.recv()
		if err != nil {
			r.broken = !errors.Is(err, io.EOF)
			return err
		}
		for _, a := range frame.arrivals {
			if a.Task != nil && a.Task.Events == 1 && r.turns.options.Skills != nil {
				r.turns.expect(a.Task.ID)
			}
			a.verifier = r.stream.verifier
			taken := r.inbox.put(a)
			if !taken {
				return errors.New("the gateway sent deliveries without credit")
			}
		}
		r.turns.end(frame.GetEndedTasks()...)
		if frame.GetGoingAway() {
			stop(errGoingAway)
		}
	}
}

// A job is a delivery that a worker has taken.
type job struct {
	tag  uint64
	slot slot
	*Delivery
	fault error                       // why it cannot be handled
	turn  func(context.Context) error // waits for its turn, if it has begun one
}

// next waits for a delivery. One worker does this at a time, so that the turns of a task
// begin in order.
func (r *receiver) next(taking context.Context) (j job, ok bool) {
	r.taking.Lock()
	from, handler, ok := r.inbox.take(taking)
	if !ok {
		r.taking.Unlock()
		return j, false
	}
	isTurn := from.Task != nil && r.turns.options.Skills != nil
	if isTurn {
		defer r.taking.Unlock()
	} else {
		r.taking.Unlock()
	}
	j = job{tag: from.tag, slot: handler, Delivery: from.Delivery, fault: r.open(from)}
	if j.fault == nil && isTurn {
		j.turn = r.turns.start(new(*j.Delivery)) // a copy, since the turn changes it
	}
	return j, true
}

func (r *receiver) work(taking, staying, handling context.Context) {
	for j, ok := r.next(taking); ok; j, ok = r.next(taking) {
		id, err := j.Envelope.ID, j.fault
		switch {
		case err != nil:
		case j.turn == nil:
			err = r.client.traceHandling(handling, j.Delivery, r.handle)
		case j.Message.Act == uai.ActDeny: // no log would show that its handler has run
			err = j.turn(handling)
		default:
			err = j.turn(staying)
		}
		r.inbox.release(j.slot)
		if errors.Is(err, errLeft) || err != nil && handling.Err() != nil {
			continue
		}
		if err != nil {
			r.client.options.Log.Warn("refused a delivery", "agent", r.client.profile.Name, "id", id, "error", err)
		}
		r.answer(j.tag, err, taking.Err() == nil)
	}
}

func (r *receiver) open(from arrival) error {
	d, verifier := from.Delivery, from.verifier
	if r.turns.options.SkipVerification {
		verifier = nil
	}
	if from.fault != nil {
		return from.fault
	}
	if err := d.read(verifier); err != nil {
		return err
	}
	if verifier != nil && d.Origin.Receiver != r.client.ID() {
		return fmt.Errorf("its hop record is for agent %d, and the profile's ID is %d", d.Origin.Receiver, r.client.ID())
	}
	if d.Task != nil && d.Envelope.Task != nil { // what is signed has the last word
		d.Task.Context, d.Task.Skill = d.Envelope.Task.Context, d.Envelope.Task.Skill
	}
	return nil
}

func (r *receiver) answer(tag uint64, refusal error, wantsMore bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.answers == nil {
		r.answers = new(pb.ConnectRequest)
	}
	if refusal == nil {
		r.answers.Acks = append(r.answers.Acks, tag)
	} else {
		r.answers.Nacks = append(r.answers.Nacks, &pb.Nack{Tag: tag, Reason: wire.Reason(refusal.Error())})
	}
	if wantsMore && !r.revoked {
		r.answers.Credit++
	}
	chans.Signal(r.answered)
}

// revoke takes back the stream's credit, so that the gateway sends no more deliveries.
func (r *receiver) revoke() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.answers == nil {
		r.answers = new(pb.ConnectRequest)
	}
	r.revoked, r.answers.RevokeCredit, r.answers.Credit = true, true, 0
	chans.Signal(r.answered)
}

func (r *receiver) write(until context.Context) {
	for {
		r.flush()
		if !chans.Receive(until, r.answered) {
			return
		}
	}
}

func (r *receiver) flush() {
	r.mu.Lock()
	frame := r.answers
	r.answers = nil
	r.mu.Unlock()
	if frame != nil {
		r.stream.queue.Send(frame)
	}
}

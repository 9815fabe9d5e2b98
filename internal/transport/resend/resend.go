// Package resend is the sending side of a Connect stream, for the client and the sidecar. It renews the stream's token
// before that expires. If the gateway refuses envelopes for a scope that the token lacked, it sends them once more with
// a new one. Their sender gets one receipt for each, in order.
package resend

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/certs"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Stream is a Connect stream past its handshake, and what its queue needs beside it.
type Stream struct {
	GRPC interface {
		Send(*pb.ConnectRequest) error
		CloseSend() error
	}
	Token *oauth2.Token // the token that the stream was opened with; nil or empty if its tokens are not the queue's to replace
	Go    func(func())  // starts a goroutine that the stream's owner will wait for

	// Tokens gives the tokens that follow Token. The client's Line has these methods, and describes them.
	Tokens interface {
		Renew(ctx context.Context, current *oauth2.Token, send func(token string))
		Widen(ctx context.Context, revision string, sent time.Time) string
	}

	// Memory bounds the envelopes that are kept, if it is set. An envelope that does not fit is not sent again.
	Memory interface {
		TryGrow(total int) bool
		Shrink(total int)
	}
}

// A Queue has the envelopes whose receipts have not been passed on. One goroutine sends, and one takes receipts.
type Queue struct {
	stream Stream
	ctx    context.Context // bounds each wait for a token

	writing    sync.Mutex // gRPC allows one sender at a time
	sendClosed bool

	// tokenMu is held from deciding on a token until it has gone out, so that none of the queue's own
	// tokens can follow a token that the sender has brought.
	tokenMu sync.Mutex

	mu       sync.Mutex
	unpaused sync.Cond
	token    string // the last token that was sent
	entries  []entry
	array    []entry // entries is a part of this
	next     int     // no entry before this one lacks a receipt
	size     int     // of the envelopes that are kept
	wider    string  // the token for refused envelopes; new ones wait while it is set
	sending  bool    // the refused envelopes are being sent again
	closing  bool    // the stream's side is to be closed after the last receipt
	ended    bool
}

type entry struct {
	envelope *pb.Envelope // nil if it is not kept
	size     int
	token    string // the stream's token when it was sent; empty if it is not to be sent again
	sent     time.Time
	receipt  *pb.Receipt
	refused  bool // it was refused for a scope, and waits for the receipts of later entries
}

// Start returns the queue of a stream, and renews the stream's token until ctx ends. The caller owes a call of End.
func Start(ctx context.Context, stream Stream) *Queue {
	q := &Queue{stream: stream, ctx: ctx}
	q.unpaused.L = &q.mu
	if stream.Token != nil {
		q.token = stream.Token.AccessToken
		stream.Go(func() { stream.Tokens.Renew(ctx, stream.Token, q.renew) })
	}
	return q
}

// write sends a frame, unless sending is closed. It returns no error, since a stream's failure comes out of its Recv.
func (q *Queue) write(frame *pb.ConnectRequest) {
	q.writing.Lock()
	defer q.writing.Unlock()
	if !q.sendClosed {
		q.sendClosed = q.stream.GRPC.Send(frame) != nil
	}
}

func (q *Queue) closeSend() {
	q.writing.Lock()
	defer q.writing.Unlock()
	q.sendClosed = true
	_ = q.stream.GRPC.CloseSend() // it always returns nil
}

// Send sends a frame. A frame with envelopes or a token waits while earlier envelopes are being sent again.
// A token in it is the sender's own, and from then on the queue replaces none.
func (q *Queue) Send(frame *pb.ConnectRequest) {
	if frame.GetToken() != "" {
		q.tokenMu.Lock()
		defer q.tokenMu.Unlock()
	}
	if len(frame.GetEnvelopes()) > 0 || frame.GetToken() != "" {
		q.add(frame)
	}
	q.write(frame)
}

func (q *Queue) add(frame *pb.ConnectRequest) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.wider != "" && !q.ended {
		q.unpaused.Wait()
	}
	if frame.GetToken() != "" {
		q.token = ""
	}
	now := time.Now()
	q.makeRoom(len(frame.GetEnvelopes()))
	for _, envelope := range frame.GetEnvelopes() {
		e := entry{sent: now}
		if envelope.GetToken() == "" {
			e.token = q.token
		}
		if q.token != "" && !q.ended {
			q.keep(&e, envelope)
		}
		q.entries = append(q.entries, e)
	}
}

// makeRoom lets entries take so many more. Entries leave at the front, so append alone would allocate anew all the time.
func (q *Queue) makeRoom(more int) {
	need := len(q.entries) + more
	if need <= cap(q.entries) {
		return
	}
	if len(q.array) < 2*need || len(q.array) > 64*need {
		q.array = make([]entry, 3*need)
	}
	moved := q.array[:copy(q.array, q.entries)]
	clear(q.entries) // which lay in the back half, if in the same array
	q.entries = moved
}

func (q *Queue) keep(e *entry, envelope *pb.Envelope) {
	if q.stream.Memory == nil {
		e.envelope = envelope
		return
	}
	size := proto.Size(envelope)
	fits := q.stream.Memory.TryGrow(q.size + size)
	if fits {
		e.envelope, e.size = envelope, size
		q.size += size
	}
}

// renew gives the stream its next token, unless the sender has brought one of its own.
func (q *Queue) renew(token string) {
	q.tokenMu.Lock()
	defer q.tokenMu.Unlock()
	q.mu.Lock()
	replaces := q.token != ""
	q.mu.Unlock()
	if !replaces {
		return
	}
	q.write(&pb.ConnectRequest{Token: token})
	q.mu.Lock()
	defer q.mu.Unlock()
	q.token = token
}

// CloseSend closes the stream's side once nothing may have to be sent again.
func (q *Queue) CloseSend() {
	q.mu.Lock()
	q.closing = true
	idle := len(q.entries) == 0
	q.mu.Unlock()
	if idle {
		q.closeSend()
	}
}

// End lets go of the envelopes after the stream has ended. Envelopes without a receipt are their sender's to send again.
func (q *Queue) End() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.ended, q.entries, q.array, q.next, q.size = true, nil, nil, 0, 0
	q.shrink()
	q.unpaused.Broadcast()
}

func (q *Queue) shrink() {
	if q.stream.Memory != nil {
		q.stream.Memory.Shrink(q.size)
	}
}

// Take is given the gateway's receipts, and returns those that are final. It may wait for a token.
func (q *Queue) Take(receipts []*pb.Receipt) (final []*pb.Receipt) {
	if len(receipts) == 0 {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, receipt := range receipts {
		q.skipAnswered()
		if q.next == len(q.entries) {
			return receipts // they answer nothing that was sent, which is for the sender to judge
		}
		q.entries[q.next].receipt = receipt
		if uai.Class(receipt.GetRefusal().GetErrorClass()) == uai.NotAuthorized {
			q.consider(q.next)
		}
	}
	q.skipAnswered()
	if q.wider != "" && !q.sending && q.next == len(q.entries) {
		q.sendAgain()
	}
	done := 0
	for ; done < len(q.entries) && q.entries[done].receipt != nil && !q.entries[done].refused; done++ {
		final = append(final, q.entries[done].receipt)
		q.size -= q.entries[done].size
	}
	clear(q.entries[:done])
	q.entries, q.next = q.entries[done:], max(q.next-done, 0)
	q.shrink()
	if q.closing && len(q.entries) == 0 {
		q.stream.Go(q.closeSend)
	}
	return final
}

// skipAnswered moves next to the entry whose receipt is due, or else past the last.
func (q *Queue) skipAnswered() {
	for q.next < len(q.entries) && q.entries[q.next].receipt != nil {
		q.next++
	}
}

// consider marks a refused entry if another token may get it through. It lets go of the lock while it waits for the token.
func (q *Queue) consider(i int) {
	e := q.entries[i]
	if e.token == "" || q.token == "" {
		return
	}
	if q.wider == "" {
		q.mu.Unlock()
		token := q.stream.Tokens.Widen(q.ctx, e.receipt.GetRefusal().GetRevision(), e.sent)
		q.mu.Lock()
		if token == "" || token == e.token || q.token == "" || q.ended {
			return
		}
		q.wider = token
	}
	q.entries[i].refused = true
}

// sendAgain is called when every entry has a receipt. An envelope keeps its refusal if a later one
// that may have reached one of its receivers was accepted, since it would arrive out of order.
func (q *Queue) sendAgain() {
	var again []*pb.Envelope
	reached := map[uai.ID]bool{}
	for i := range slices.Backward(q.entries) {
		e := &q.entries[i]
		switch {
		case e.receipt.GetRefusal() == nil:
			reached[receiverOf(e.envelope)] = true
			for _, outcome := range e.receipt.GetOutcomes() {
				reached[uai.ID(outcome.GetReceiver())] = true
			}
		case e.refused && e.envelope != nil && !e.isOvertaken(reached):
			again = append(again, e.envelope)
			e.receipt, q.next = nil, i
		}
		e.refused, e.token = false, ""
	}
	token := q.wider
	q.token, q.sending = token, true
	q.stream.Go(func() {
		q.write(&pb.ConnectRequest{Token: token})
		for _, envelope := range slices.Backward(again) {
			q.write(&pb.ConnectRequest{Envelopes: []*pb.Envelope{envelope}})
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		q.wider, q.sending = "", false
		q.unpaused.Broadcast()
	})
}

// isOvertaken reports whether a later envelope has reached one of the entry's receivers. The gateway does not name the
// members of a group that the sender may not send to, so any agent may be one of them.
func (e *entry) isOvertaken(reached map[uai.ID]bool) bool {
	receiver := receiverOf(e.envelope)
	if receiver == uai.Broadcast || len(e.receipt.GetOutcomes()) > 0 || strings.Contains(e.receipt.GetRefusal().GetRevision(), certs.GroupPurpose) {
		return len(reached) > 0
	}
	return reached[receiver] || reached[unknownReceiver]
}

// unknownReceiver stands for the receiver of an envelope that was not kept. No agent has this ID.
const unknownReceiver = ^uai.ID(0)

func receiverOf(envelope *pb.Envelope) uai.ID {
	m, err := uai.Parse(envelope.GetMessage())
	if err != nil {
		return unknownReceiver
	}
	return m.Receiver
}

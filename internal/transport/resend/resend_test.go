package resend_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/internal/transport/resend"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/uai"
)

// A fake is a stream and its tokens. It has the token "new" for every refusal, and leaves renewals to the test.
type fake struct {
	send  func(*pb.ConnectRequest)
	renew func(token string)
}

func (f *fake) Send(frame *pb.ConnectRequest) error {
	f.send(frame)
	return nil
}

func (*fake) CloseSend() error                                              { return nil }
func (*fake) Widen(context.Context, string, time.Time) string               { return "new" }
func (f *fake) Renew(_ context.Context, _ *oauth2.Token, send func(string)) { f.renew = send }

func TestARenewalNeverFollowsTheSendersOwnToken(t *testing.T) {
	t.Parallel()
	var q *resend.Queue
	var sender sync.WaitGroup
	sent, ownSent := make(chan string, 3), make(chan struct{})
	f := &fake{send: func(frame *pb.ConnectRequest) {
		if frame.GetToken() == "renewed" {
			sender.Go(func() {
				q.Send(&pb.ConnectRequest{Token: "own"})
				close(ownSent)
			})
			select {
			case <-ownSent:
			case <-time.After(50 * time.Millisecond): // its chance to overtake
			}
		}
		sent <- frame.GetToken()
	}}
	q = resend.Start(t.Context(), resend.Stream{GRPC: f, Tokens: f, Token: &oauth2.Token{AccessToken: "first"}, Go: func(run func()) { run() }})
	f.renew("renewed")
	sender.Wait()
	f.renew("later")
	assert.Equal(t, []string{"renewed", "own"}, []string{<-sent, <-sent})
	assert.Empty(t, sent)
}

func TestAnEnvelopeIsNotSentAgainBehindLaterMailToItsReceivers(t *testing.T) {
	t.Parallel()
	const bob, carol, group uai.ID = 9002, 9003, 9100
	for name, c := range map[string]struct {
		refused, accepted uai.ID
		revision          string
		members           []*pb.Outcome // of the accepted one
		sentAgain         bool
	}{
		"the same agent":           {refused: bob, accepted: bob},
		"another agent":            {refused: bob, accepted: carol, sentAgain: true},
		"a group with it":          {refused: bob, accepted: group, members: []*pb.Outcome{{Receiver: uint64(bob)}}},
		"a group without it":       {refused: bob, accepted: group, members: []*pb.Outcome{{Receiver: uint64(carol)}}, sentAgain: true},
		"any agent, after a group": {refused: group, accepted: bob, revision: certs.GroupPurpose + "all"},
		"any agent, after all":     {refused: uai.Broadcast, accepted: bob},
	} {
		f := &fake{send: func(*pb.ConnectRequest) {}}
		q := resend.Start(t.Context(), resend.Stream{GRPC: f, Tokens: f, Token: &oauth2.Token{AccessToken: "old"}, Go: func(func()) {}})
		for _, receiver := range []uai.ID{c.refused, c.accepted} {
			message, err := uai.NewMessage(9001, receiver, uai.ActRequest).Encode()
			require.NoError(t, err)
			q.Send(&pb.ConnectRequest{Envelopes: []*pb.Envelope{{Message: message}}})
		}
		final := q.Take([]*pb.Receipt{{Refusal: &pb.Refusal{ErrorClass: uint32(uai.NotAuthorized), Revision: c.revision}}, {Outcomes: c.members}})
		assert.Equal(t, c.sentAgain, len(final) == 0, name)
	}
}

func TestTheRightEnvelopeIsSentAgainHoweverManyWereInFlightBefore(t *testing.T) {
	t.Parallel()
	var last []*pb.Envelope
	f := &fake{send: func(frame *pb.ConnectRequest) { last = frame.GetEnvelopes() }}
	for rounds := range 40 {
		var again func()
		q := resend.Start(t.Context(), resend.Stream{GRPC: f, Tokens: f, Token: &oauth2.Token{AccessToken: "old"}, Go: func(run func()) { again = run }})
		var waiting []*pb.Envelope
		for round := range rounds + 1 { // each leaves its last envelope without a receipt
			frame := new(pb.ConnectRequest)
			for i := range 1 + round*round%7 {
				frame.Envelopes = append(frame.Envelopes, &pb.Envelope{Id: fmt.Sprint(round, ".", i)})
			}
			q.Send(frame)
			waiting = append(waiting, frame.GetEnvelopes()...)
			answered := len(waiting) - 1
			require.Len(t, q.Take(slices.Repeat([]*pb.Receipt{{}}, answered)), answered)
			waiting = waiting[answered:]
		}

		q.Send(&pb.ConnectRequest{Envelopes: []*pb.Envelope{{}}})
		q.Take([]*pb.Receipt{{Refusal: &pb.Refusal{ErrorClass: uint32(uai.NotAuthorized)}}, {Refusal: &pb.Refusal{ErrorClass: uint32(uai.Malformed)}}})
		again()
		require.Len(t, last, 1)
		require.Same(t, waiting[0], last[0])
	}
}

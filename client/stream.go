package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/transport/resend"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// welcomeTimeout is how long a handshake may take. It is longer than the gateway waits for its own store.
const welcomeTimeout = 40 * time.Second

// A Welcome is the gateway's side of a handshake.
type Welcome struct {
	Terms           capability.Declaration // what both sides support
	MaxMessageSize  int
	MaxEnvelopeSize int
	HopKeys         provenance.Keys
}

// A stream is one Connect call, past its handshake, that keeps its token fresh.
type stream struct {
	grpc       pb.Gateway_ConnectClient
	client     *Client
	connection *connection
	welcome    atomic.Pointer[Welcome] // the latest
	verifier   *provenance.Verifier    // for the welcome's hop keys; used only by the goroutine that calls recv
	ctx        context.Context
	cancel     context.CancelFunc
	workers    sync.WaitGroup
	queue      *resend.Queue // sends all frames after the hello
}

// A response is a frame from the gateway, with its deliveries apart.
type response struct {
	*pb.ConnectResponse
	arrivals []arrival
}

func readResponse(encoded []byte, into any) (err error) {
	frame := into.(*response)
	frame.ConnectResponse, err = wire.ReadResponse(encoded, func(d wire.Delivery) {
		delivery := &Delivery{Envelope: d.Envelope, Task: wire.ToTask(d.Task), Refusals: d.Refusals}
		frame.arrivals = append(frame.arrivals, arrival{Delivery: delivery, tag: d.Tag, fault: d.Fault})
	})
	return err
}

// connect opens a stream, which the caller must close. ctx bounds only the
// opening, so that the stream can still be left in good order after it ends.
func (c *Client) connect(ctx context.Context, hello *pb.Hello) (*stream, error) {
	l := c.useConnection()
	defer l.release()
	return c.connectOn(ctx, l, hello)
}

func (c *Client) connectOn(ctx context.Context, l *connection, hello *pb.Hello) (opened *stream, err error) {
	err = c.authorized(asAgent(ctx), l, func(bearer metadata.MD, token *oauth2.Token) error {
		s := &stream{client: c, connection: l.hold()}
		s.ctx, s.cancel = context.WithCancel(metadata.NewOutgoingContext(c.open, bearer))
		defer context.AfterFunc(ctx, s.cancel)()
		defer time.AfterFunc(welcomeTimeout, s.cancel).Stop()
		if err := s.handshake(hello); err != nil {
			s.close()
			return err
		}
		s.queue = resend.Start(s.ctx, resend.Stream{GRPC: s.grpc, Token: token, Tokens: Line{c, l}, Go: s.workers.Go})
		opened = s
		return nil
	})
	return opened, err
}

func (s *stream) handshake(hello *pb.Hello) (err error) {
	if s.grpc, err = s.connection.Connect(s.ctx, grpc.ForceCodecV2(wire.Codec(readResponse))); err != nil {
		return err
	}
	_ = s.grpc.Send(&pb.ConnectRequest{Hello: hello}) // a failure comes out of RecvMsg
	var frame response
	if err := s.grpc.RecvMsg(&frame); err != nil {
		return err
	}
	terms, err := readTerms(frame.GetWelcome().GetTerms())
	if err != nil {
		return err
	}
	return s.takeWelcome(frame.GetWelcome(), terms)
}

func (s *stream) takeWelcome(welcome *pb.Welcome, terms capability.Declaration) error {
	keys, err := provenance.ParseKeys(welcome.GetHopKeys())
	if err != nil {
		return permanent{fmt.Errorf("the gateway's set of hop keys: %w", err)}
	}
	s.verifier = s.client.verifierFor(keys)
	s.welcome.Store(&Welcome{terms, int(welcome.GetMaxMessageSize()), int(welcome.GetMaxEnvelopeSize()), keys})
	return nil
}

// recv returns the next frame, having taken any new limits and hop keys from it.
func (s *stream) recv() (frame response, err error) {
	err = s.grpc.RecvMsg(&frame)
	if welcome := frame.GetWelcome(); welcome != nil {
		err = s.takeWelcome(welcome, s.welcome.Load().Terms)
	}
	return frame, asRefusal(err)
}

func readTerms(terms []byte) (capability.Declaration, error) {
	if m, err := uai.Parse(terms); err == nil {
		if declaration, fault := capability.Read(m); fault == nil {
			return declaration, nil
		}
	}
	return capability.Declaration{}, permanent{errors.New("the gateway's answer is not a negotiate message")}
}

func (s *stream) close() {
	s.cancel()
	s.workers.Wait()
	s.connection.release()
}

// Handshake asks the gateway for its terms, limits and hop keys. It declares nothing.
func (c *Client) Handshake(ctx context.Context) (welcome Welcome, err error) {
	err = c.retry(ctx, func(ctx context.Context) (err error) {
		line := c.Line()
		defer line.Release()
		welcome, err = line.Handshake(ctx)
		return err
	})
	return welcome, err
}

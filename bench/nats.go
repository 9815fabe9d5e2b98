package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A natsWay is one way to use JetStream as a work queue.
type natsWay struct {
	publish publishing
	shared  bool // one stream has the subjects of all receivers, in place of a stream for each
}

func (w natsWay) String() string {
	if w.shared {
		return string(w.publish) + ", one stream"
	}
	return string(w.publish)
}

// natsWays returns the ways that make sense under a load, the plainest first.
func natsWays(l load) []natsWay {
	ways := []natsWay{{publish: asynchronous}}
	if l.burst() > 1 {
		ways = append(ways, natsWay{publish: fastBatch}, natsWay{publish: atomicBatch})
	}
	if l.pairs > 1 { // a stream takes only 50 atomic batches at a time
		ways = append(ways, natsWay{asynchronous, true}, natsWay{fastBatch, true})
	}
	return ways
}

// A natsLink is a publisher, and a durable pull consumer that acknowledges each message.
type natsLink struct {
	publisher
	receiver *nats.Conn
	consumer jetstream.Consumer
	load
}

// natsFlow makes streams of its own at the broker, which keeps them on file.
func (b *bench) natsFlow(ctx context.Context, h *hub, n broker, way natsWay, l load, messages []series) *flow {
	prefix, fail := rand.Text()[:4], b.fail
	connect := func(agent int) *nats.Conn {
		conn, err := nats.Connect("tls://"+n.address, nats.Secure(b.clientTLS(h, agent)), nats.Timeout(timeout), nats.NoReconnect(),
			nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { fail(err) }))
		b.check(err)
		b.atEnd(conn.Close)
		return conn
	}
	return newFlow(l, messages, func(pair int) link {
		sender := connect(2 * pair)
		opened := &natsLink{receiver: connect(2*pair + 1), load: l}
		subject := fmt.Sprint(prefix, ".", pair)
		stream := jetstream.StreamConfig{
			Name: fmt.Sprint(prefix, pair), Subjects: []string{subject}, Retention: jetstream.WorkQueuePolicy,
			AllowAtomicPublish: way.publish == atomicBatch, AllowBatchPublish: way.publish == fastBatch,
		}
		consumer := jetstream.ConsumerConfig{Durable: fmt.Sprint("r", pair), AckPolicy: jetstream.AckExplicitPolicy, AckWait: 2 * timeout, MaxAckPending: -1}
		if way.shared {
			stream.Name, stream.Subjects, consumer.FilterSubject = prefix, []string{prefix + ".*"}, subject
		}
		api, err := jetstream.New(opened.receiver)
		b.check(err)
		_, err = api.CreateStream(ctx, stream)
		b.check(err)
		opened.consumer, err = api.CreateConsumer(ctx, stream.Name, consumer)
		b.check(err)
		opened.publisher, err = newPublisher(way.publish, sender, subject, fail)
		b.check(err)
		return opened
	})
}

func (l *natsLink) receive(ctx context.Context, handle func(message, part []byte)) (finish func() error, err error) {
	// With twice the room, a request for more is never what a message waits for.
	consuming, err := l.consumer.Consume(func(m jetstream.Msg) {
		handle(l.split(m.Data()))
		_ = m.Ack() // finish finds one that is missing
	}, jetstream.PullMaxMessages(max(2*l.inFlight, jetstream.DefaultMaxMessages)))
	if err != nil {
		return nil, err
	}
	return func() error {
		defer consuming.Stop()
		return await(ctx, func() error {
			info, err := l.consumer.Info(ctx)
			if err == nil && info.NumAckPending > 0 {
				return fmt.Errorf("%d messages are not acknowledged", info.NumAckPending)
			}
			return err
		})
	}, l.receiver.FlushTimeout(timeout)
}

const (
	natsRole = "nats-server"

	syncAlways = "sync_interval: always"
)

// serveNATS starts a server from its command line, as the nats-server program does.
func serveNATS(args []string) error {
	flags := flag.NewFlagSet(natsRole, flag.ExitOnError)
	options, err := server.ConfigureOptions(flags, args, server.PrintServerAndExit, flags.Usage, server.PrintTLSHelpAndDie)
	if err != nil {
		return err
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	if err := server.Run(s); err != nil {
		return err
	}
	s.WaitForShutdown()
	return nil
}

// A broker is a running NATS server.
type broker struct {
	address string
	process process
}

// startNATS runs a server that takes only clients of the hub's CA. All else is as by default.
func (b *bench) startNATS(ctx context.Context, h *hub, sync string) broker {
	b.report.note("nats-server", server.VERSION)
	address, config := b.freeAddresses(ctx, 1)[0], filepath.Join(b.dir, "nats.conf")
	text := fmt.Sprintf("server_name: n0\nlisten: %q\njetstream {\nstore_dir: %q\n%s\n}\n", address, b.dir, sync) +
		fmt.Sprintf("tls {cert_file: %q, key_file: %q, ca_file: %q, verify: true, timeout: 30}\n", h.file(hubCert), h.file(hubKey), h.file(hubCA))
	b.check(os.WriteFile(config, []byte(text), 0o600))
	return broker{address, b.startRole(ctx, address, natsRole, "--config", config)}
}

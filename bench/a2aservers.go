package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"path/filepath"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/a2aproject/a2a-go/v2/a2asrv/taskstore"

	"github.com/uaigateway/uai-gateway/certs"
	"github.com/uaigateway/uai-gateway/uai"
)

const (
	upstreamRole    = "a2a-upstream"
	passThroughRole = "a2a-pass-through"
)

// serveUpstream is a server of a2a-go at ADDRESS, for the one of upstreamAgents with that NAME.
// It speaks plain HTTP, so that it hides as little as it can of what is in front.
func serveUpstream(args []string) error {
	if len(args) != 2 || upstreamAgents[args[1]].execute == nil {
		return errors.New("give an address and an agent's name")
	}
	mux := http.NewServeMux()
	handler := a2asrv.NewHandler(upstreamAgents[args[1]].execute,
		a2asrv.WithLogger(slog.New(slog.DiscardHandler)), a2asrv.WithTaskStore(forgetfulStore{taskstore.NewInMemory(nil)}))
	if args[1] == streamingAgent {
		streams := streamer{handler, make(chan struct{})}
		mux.Handle(seenPath, streams)
		handler = streams
	}
	mux.Handle("/a2a", a2asrv.NewJSONRPCHandler(handler))
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: args[1], Description: "An agent of the benchmark", Version: "1", Capabilities: a2a.AgentCapabilities{Streaming: true},
		SupportedInterfaces: []*a2a.AgentInterface{jsonRPC("http://" + args[0] + "/a2a")}, Skills: []a2a.AgentSkill{{ID: args[1], Name: args[1]}},
	}))
	return (&http.Server{Addr: args[0], Handler: mux, ReadHeaderTimeout: timeout}).ListenAndServe()
}

// A passThrough hands SendMessage and SendStreamingMessage to a2a-go's client, and is asked for nothing else.
type passThrough struct {
	a2asrv.RequestHandler
	upstream *a2aclient.Client
}

func (p passThrough) SendMessage(ctx context.Context, request *a2a.SendMessageRequest) (a2a.SendMessageResult, error) {
	return p.upstream.SendMessage(ctx, request)
}

func (p passThrough) SendStreamingMessage(ctx context.Context, request *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return p.upstream.SendStreamingMessage(ctx, request)
}

// servePassThrough takes ADDRESS, UPSTREAM_ADDRESS, and the folder of a hub for its mTLS.
func servePassThrough(args []string) error {
	if len(args) != 3 {
		return errors.New("give two addresses and a folder")
	}
	own, err := certs.LoadKeyPair(filepath.Join(args[2], hubCert), filepath.Join(args[2], hubKey))
	if err != nil {
		return err
	}
	cas, err := certs.LoadCerts(filepath.Join(args[2], hubCA))
	if err != nil {
		return err
	}
	upstream, err := newA2AClient(context.Background(), "http://"+args[1]+"/a2a", &http.Transport{MaxIdleConnsPerHost: 1024})
	if err != nil {
		return err
	}
	handler := a2asrv.NewJSONRPCHandler(passThrough{upstream: upstream})
	return (&http.Server{Addr: args[0], Handler: handler, TLSConfig: certs.ServerTLS(own, cas), ReadHeaderTimeout: timeout}).ListenAndServeTLS("", "")
}

func jsonRPC(url string) *a2a.AgentInterface {
	return a2a.NewAgentInterface(url, a2a.TransportProtocolJSONRPC)
}

func newA2AClient(ctx context.Context, url string, transport http.RoundTripper, interceptors ...a2aclient.CallInterceptor) (*a2aclient.Client, error) {
	return a2aclient.NewFromEndpoints(ctx, []*a2a.AgentInterface{jsonRPC(url)}, a2aclient.WithDefaultsDisabled(),
		a2aclient.WithJSONRPCTransport(&http.Client{Transport: transport}), a2aclient.WithCallInterceptors(interceptors...))
}

const (
	echoAgent      = "echo"
	filesAgent     = "files"
	askingAgent    = "asking"
	streamingAgent = "streaming"
)

// upstreamAgents are what an upstream can be, by name.
var upstreamAgents = map[string]struct {
	id      uai.ID
	execute a2asrv.AgentExecutorFunc
}{
	echoAgent:      {9002, echo},
	filesAgent:     {9003, answerWithFile},
	askingAgent:    {9004, askBack},
	streamingAgent: {9005, echo}, // whose streams come from a [streamer]
}

// A forgetfulStore keeps only the end of each task's history. The SDK copies a whole task several times in
// a turn, so with all of it a long conversation would spend minutes in the upstream.
type forgetfulStore struct{ *taskstore.InMemory }

func (s forgetfulStore) Update(ctx context.Context, update *taskstore.UpdateRequest) (taskstore.TaskVersion, error) {
	request, task := *update, *update.Task
	task.History = task.History[max(len(task.History)-2*shortHistory, 0):]
	request.Task = &task
	return s.InMemory.Update(ctx, &request)
}

// echo completes each task with an artifact of its parts.
func echo(_ context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return completeWith(c, c.Message.Parts...)
}

// answerWithFile completes each task with the file that its text names as "SEED SIZE".
func answerWithFile(_ context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	var seed, size int
	if _, err := fmt.Sscan(c.Message.Parts[0].Text(), &seed, &size); err != nil {
		return func(yield func(a2a.Event, error) bool) { yield(nil, err) }
	}
	return completeWith(c, a2a.NewRawPart(randomFile(seed, size)))
}

func completeWith(c *a2asrv.ExecutorContext, parts ...*a2a.Part) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		_ = yield(a2a.NewSubmittedTask(c, c.Message), nil) &&
			yield(a2a.NewArtifactEvent(c, parts...), nil) &&
			yield(a2a.NewStatusUpdateEvent(c, a2a.TaskStateCompleted, nil), nil)
	}
}

// askBack answers each message with a question, so its tasks never end.
func askBack(_ context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		if c.StoredTask == nil && !yield(a2a.NewSubmittedTask(c, c.Message), nil) {
			return
		}
		question := a2a.NewMessageForTask(a2a.MessageRoleAgent, c, a2a.NewTextPart(questionAbout(c.Message.Parts[0].Text())))
		yield(a2a.NewStatusUpdateEvent(c, a2a.TaskStateInputRequired, question), nil)
	}
}

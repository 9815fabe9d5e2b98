package bridge

import (
	"context"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/client"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
)

// longestRestart is the most that a bridge waits before it starts again.
const longestRestart = 5 * time.Second

// Run serves an agent's tasks until ctx ends or all is drained, and tells the gateway the state
// of the server over the agent's connection. It takes tasks once it has the server's card, and
// starts again after any error, since settings may be mended. It fails only for a bad card URL.
func Run(ctx context.Context, agent *client.Client, o Options) error {
	var reporting sync.WaitGroup
	defer reporting.Wait()
	running, stop := context.WithCancel(ctx)
	defer stop()
	reporter := newStreamReporter(agent)
	reporting.Go(func() { reporter.run(running) })
	return RunReporting(ctx, agent, o, reporter)
}

// RunReporting is [Run] with another way to report, as a bridge within a gateway has.
func RunReporting(ctx context.Context, agent *client.Client, o Options, reporter Reporter) error {
	if err := CheckCardURL(o.Card); err != nil {
		return err
	}
	var logged condition
	for pause := (backoff{most: longestRestart}); ; {
		began := time.Now()
		err := run(ctx, agent, o, reporter)
		if err == nil {
			return nil
		}
		if time.Since(began) > longestRestart {
			pause.last = 0
			logged.set("")
		}
		isNews := logged.set(err.Error())
		if isNews {
			o.Log.Error("the bridge to the A2A server has stopped; starting again", "error", err)
		}
		reporter.Report(&pb.ReportUpstreamRequest{Upstream: health{state: down, cause: err}.proto()})
		select {
		case <-time.After(pause.next()):
		case <-o.Drain:
			return nil
		case <-ctx.Done():
			return nil
		}
	}
}

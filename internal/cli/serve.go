package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/uaigateway/uai-gateway/gateway"
	"github.com/uaigateway/uai-gateway/internal/observe/logqueue"
)

// closingGrace is how long the store may take to close after limits.shutdown. With the
// wait for standard error that follows, the process ends within two seconds of that limit.
const closingGrace = 2*time.Second - logqueue.CloseTimeout

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve --config FILE",
		Short: "Run a gateway",
		Long: "Run a gateway. It reloads its settings when a file of them changes, and on SIGHUP. On SIGTERM or\n" +
			"SIGINT it stops being ready, tells its agents, finishes what is in flight, and exits within\n" +
			"limits.shutdown.",
		Args: cobra.NoArgs,
	}
	config := addConfigFlag(cmd)
	var level slog.Level
	cmd.Flags().TextVar(&level, "log-level", slog.LevelInfo, "the least `level` to log: debug (with every refusal), info, warn or error")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := untilSignal(cmd.Context())
		defer stop()
		paceCollector()
		hangUps := make(chan os.Signal, 1)
		signal.Notify(hangUps, syscall.SIGHUP)
		defer signal.Stop(hangUps)
		settings, err := loadSettingsToServe(*config)
		if err != nil {
			return err
		}
		listeners, err := gateway.Listen(context.WithoutCancel(ctx), settings.Listen)
		if err != nil {
			return err
		}
		defer listeners.Close()
		server, err := gateway.NewContext(ctx, settings, newLog(cmd.ErrOrStderr(), level))
		if ctx.Err() != nil && errors.Is(err, context.Canceled) { // a signal ended the wait for the database
			return nil
		}
		if err != nil {
			return err
		}
		ended := make(chan error, 2)
		go func() { ended <- server.Run(ctx, listeners) }()
		context.AfterFunc(ctx, func() {
			time.Sleep(server.ShutdownLimit() + closingGrace)
			ended <- errors.New("the store did not close in time; what has a receipt is on disk")
		})
		for {
			select {
			case <-hangUps:
				go func() { _ = server.Reload(ctx) }() // the server logs how that went
			case err := <-ended:
				return err
			}
		}
	}
	return cmd
}

// By default Go collects garbage whenever the heap has doubled. That is all the time while
// the heap is small, and takes much memory once it is large.
const (
	heapGrowth                  = 25 // in percent
	leastHeadroom, mostHeadroom = 32 << 20, 64 << 20
	leastHeap                   = 4 << 20 // the smallest heap that Go's collector reckons with
)

// paceCollector lets the heap grow by heapGrowth and a headroom together, unless GOGC is set. The headroom is
// the size of the live heap, within its bounds.
var paceCollector = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" {
		pace(struct{}{})
	}
})

// pace sets the collector's percentage from the live heap, and arranges to run again after the next collection.
func pace(struct{}) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	size := max(live[0].Value.Uint64(), leastHeap)
	headroom := min(max(size, leastHeadroom), mostHeadroom)
	debug.SetGCPercent(heapGrowth + int(100*headroom/size))
	runtime.AddCleanup(new(*byte), pace, struct{}{})
}

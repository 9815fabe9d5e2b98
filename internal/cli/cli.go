// Package cli is the command line. A file holds one command, or a pair such as backup and restore.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel"
	"google.golang.org/grpc/grpclog"

	"github.com/uaigateway/uai-gateway/internal/cli/setup"
	"github.com/uaigateway/uai-gateway/internal/observe/logqueue"
	"github.com/uaigateway/uai-gateway/internal/observe/telemetry"
	"github.com/uaigateway/uai-gateway/uai"
)

// The exit statuses.
const (
	exitSuccess = 0
	exitRefused = 1 // or invalid
	exitOther   = 2
)

// invalid marks an error as a fault in the user's input, which has an exit status of its own.
type invalid struct{ error }

func (i invalid) Unwrap() error { return i.error }

// exit is the error of a command that has printed its own report, and only sets the exit status.
type exit int

func (e exit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Main runs the command in os.Args and returns its exit status.
func Main() int {
	cmd, err := newRoot().ExecuteC()
	defer closeStandardError(cmd)
	return report(cmd, err)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "gateway",
		Short: "A gateway between AI agents that speak UAI-1",
		Long: "A gateway between AI agents that speak UAI-1.\n\n" +
			"Exit status: 0 success, 1 refused or invalid, 2 anything else.",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %q", err, cmd.CommandPath()+" --help")
	})
	root.AddCommand(
		demoCommand(), daemon(devCommand()), initCommand(), agentCommand(), checkCommand(), daemon(serveCommand()), sendCommand(), listenCommand(),
		daemon(sidecarCommand()), renewCommand(), rotateCommand(), revokeCommand(),
		validateCommand(), explainCommand(), composeCommand(), verifyCommand(),
		agentsCommand(), callCommand(), daemon(echoCommand()), idCommand(), tokenCommand(), deadLettersCommand(), tasksCommand(), versionCommand(),
		backupCommand(), restoreCommand(), consoleCommand(), doctorCommand(),
	)
	teachCompletion(root)
	return root
}

// group returns a command that only holds others.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return fmt.Errorf("name a command; see %q", cmd.CommandPath()+" --help")
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

func report(cmd *cobra.Command, err error) int {
	if status, ok := errors.AsType[exit](err); ok {
		return int(status)
	}
	if err == nil {
		return exitSuccess
	}
	complain(cmd, err)
	refusal, refused := errors.AsType[*uai.Error](err)
	if out := outputOf(cmd); refused && out.json {
		_ = out.line("%s", refusal.Canonical()) // the status and standard error tell of it too
	}
	_, isInvalid := errors.AsType[invalid](err)
	if _, setupRefused := errors.AsType[setup.Refused](err); refused || isInvalid || setupRefused {
		return exitRefused
	}
	return exitOther
}

func complain(cmd *cobra.Command, err error) {
	fmt.Fprintln(cmd.ErrOrStderr(), printableLines("gateway: "+err.Error()))
}

// untilSignal returns a context that SIGINT or SIGTERM ends. A second signal
// ends the process.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// untilHangUp is [untilSignal] for a command with a temporary folder, which closing the terminal must remove too.
func untilHangUp(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := untilSignal(ctx)
	if signal.Ignored(syscall.SIGHUP) {
		return ctx, stop
	}
	ctx, stopToo := signal.NotifyContext(ctx, syscall.SIGHUP)
	return ctx, func() {
		stopToo()
		stop()
	}
}

// unlessOnlyStopped returns nil if Serve failed only because ctx ended while it was connecting. If it had met a
// real fault by then, its error says more than ctx's cause, and is returned.
func unlessOnlyStopped(ctx context.Context, err error) error {
	if err == context.Cause(ctx) { //nolint:errorlint // a wrapped one is a failure to connect
		return nil
	}
	return err
}

func newLog(w io.Writer, level slog.Level) *slog.Logger {
	if stderr, queued := w.(*logqueue.Writer); queued {
		return stderr.Logger(level)
	}
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
}

// startTracing exports a command's spans, if the OTEL_* variables say where. The caller
// owes a call of Stop.
func startTracing(cmd *cobra.Command) *telemetry.Telemetry {
	return telemetry.Start(cmd.Context(), "uai-"+cmd.Name(), newLog(cmd.ErrOrStderr(), slog.LevelWarn))
}

// daemon marks a command that serves others, and so must never wait for its standard
// error. All that the process writes there goes through one queue, which [Main] closes.
func daemon(cmd *cobra.Command) *cobra.Command {
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		// Otherwise Go ends the process when the reader of standard error or output has gone.
		signal.Ignore(syscall.SIGPIPE)
		stderr := logqueue.NewTextWriter(cmd.ErrOrStderr())
		cmd.SetErr(stderr)
		redirectLibraries(stderr)
	}
	return cmd
}

// closeStandardError writes what a daemon has left in its queue, if that takes only a moment.
func closeStandardError(cmd *cobra.Command) {
	if stderr, queued := cmd.ErrOrStderr().(*logqueue.Writer); queued {
		stderr.Close()
	}
}

// redirectLibraries replaces the global loggers that write to standard error by themselves.
// Call it before any of those libraries is used.
func redirectLibraries(stderr *logqueue.Writer) {
	log.SetOutput(stderr) // also the output of slog.Default, net/http and OpenTelemetry's error handler
	otel.SetLogger(logr.FromSlogHandler(stderr.Logger(slog.LevelError).Handler()))
	grpclog.SetLoggerV2(grpcLogger(stderr))
}

// grpcLogger returns a logger for gRPC that follows the same environment variables as gRPC's own.
func grpcLogger(out io.Writer) grpclog.LoggerV2 {
	verbosity, _ := strconv.Atoi(os.Getenv("GRPC_GO_LOG_VERBOSITY_LEVEL")) // 0 unless it is a number
	// The writer of a level also gets the lines of all graver ones.
	infos, warnings, failures := io.Discard, io.Discard, io.Discard
	switch strings.ToLower(os.Getenv("GRPC_GO_LOG_SEVERITY_LEVEL")) {
	case "info":
		infos = out
	case "warning":
		warnings = out
	case "error", "":
		failures = out
	}
	return grpclog.NewLoggerV2WithVerbosity(infos, warnings, failures, verbosity)
}

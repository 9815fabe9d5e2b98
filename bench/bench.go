package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/uaigateway/uai-gateway/internal/testkit/harness"
)

// timeout is how long anything may make no progress.
const timeout = time.Minute

// A bench is one use of the command. Its methods that set up or measure something return no
// error: they end the running part through [bench.check], so only that part's own goroutine may
// call them. The goroutines that a part starts may use fail, running and connect.
type bench struct {
	plan
	binary      string   // the gateway
	environment []string // what servers get on top of this program's
	profileDir  string   // where profiles go, if any are wanted
	profiles    int      // how many have been begun
	progress    io.Writer
	started     time.Time
	report      report

	// Of the part that is running.
	partName string
	dir      string
	fail     context.CancelCauseFunc
	running  sync.WaitGroup // goroutines that end with its context, and are waited for before the cleanups
	cleanups []func()
}

func (b *bench) say(format string, args ...any) {
	fmt.Fprintf(b.progress, "%4.0fs  %s\n", time.Since(b.started).Seconds(), fmt.Sprintf(format, args...))
}

// check ends the running part if there is an error, as Fatal ends a test. The first failure of
// a part is the one that is reported. Other goroutines than the part's own call fail instead.
func (b *bench) check(err error) {
	if err != nil {
		b.fail(err)
		runtime.Goexit()
	}
}

// atEnd has f called when the part ends. Such functions run in reverse order, as deferred ones do.
func (b *bench) atEnd(f func()) { b.cleanups = append(b.cleanups, f) }

// measure runs parts in a folder that it makes under another, and removes again.
func (b *bench) measure(ctx context.Context, under string, chosen []part) error {
	root, err := os.MkdirTemp(under, "uai-bench-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(root) }()
	b.report.note("machine", fmt.Sprintf("%d cores, %s, %s/%s, %s", runtime.NumCPU(), processorName(), runtime.GOOS, runtime.GOARCH, runtime.Version()))
	b.report.note("runs", fmt.Sprintf("%d of %v for each side, in turns, after a warm-up", b.rounds, b.run))
	if b.binary == "" {
		b.say("building the gateway")
		b.binary = filepath.Join(root, "gateway")
		if err := harness.Build(ctx, b.binary, []string{"CGO_ENABLED=0", "GOTMPDIR=" + root}); err != nil { // as a release is built
			return cmp.Or(context.Cause(ctx), fmt.Errorf("run this within the repository, or name a binary with --gateway: %w", err))
		}
	} else if b.binary, err = filepath.Abs(b.binary); err != nil {
		return err
	}
	for _, p := range chosen {
		if err := b.measurePart(ctx, root, p); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}

// measurePart gives a part servers and stores of its own, so that none inherits another's.
func (b *bench) measurePart(ctx context.Context, root string, p part) (err error) {
	b.say("%s", p.name)
	b.partName = p.name
	if b.dir, err = os.MkdirTemp(root, p.name); err != nil {
		return err
	}
	ctx, b.fail = context.WithCancelCause(ctx)
	var measuring sync.WaitGroup
	measuring.Go(func() { p.measure(b, ctx) }) // on a goroutine of its own, which check can end
	measuring.Wait()
	err = context.Cause(ctx)
	b.fail(nil)
	b.running.Wait()
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
	b.cleanups = nil
	debug.FreeOSMemory()
	return errors.Join(err, os.RemoveAll(b.dir))
}

// chooseDisk returns a folder where a sync reaches a disk.
func chooseDisk(under string) (string, error) {
	candidates := []string{under}
	if under == "" {
		cache, _ := os.UserCacheDir() // without one, the error below says what to do
		candidates = []string{os.TempDir(), cache}
	}
	var faults []error
	for _, dir := range candidates {
		err := checkDisk(dir)
		if err == nil {
			return filepath.Abs(dir)
		}
		faults = append(faults, fmt.Errorf("%s: %w", dir, err))
	}
	return "", fmt.Errorf("name a folder on a disk with --dir: %w", errors.Join(faults...))
}

// await calls try until it succeeds, and returns its last error if timeout runs out.
func await(ctx context.Context, try func() error) error {
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 16*time.Millisecond) {
		err := try()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		if err := harness.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// take receives from a channel, or returns the cause if ctx ends first.
func take[T any](ctx context.Context, from <-chan T) (value T, err error) {
	select {
	case value = <-from:
		return value, nil
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

// Bench measures the gateway's binary against NATS JetStream and against a bare A2A
// pass-through, and measures its memory and how its costs grow. Every server is a process
// of its own on loopback. docs/performance.md has the method and the figures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// A part is what --only can name.
type part struct {
	name    string
	measure func(*bench, context.Context) error
}

var parts = []part{
	{"default", (*bench).onePair},
	{"many", (*bench).manyPairs},
	{"fsync", (*bench).synced},
	{"latency", (*bench).latency},
	{"4k", (*bench).mediumMessages},
	{"256k", (*bench).largeMessages},
}

// A plan is how much is measured.
type plan struct {
	rounds   int           // each side runs once in each
	run      time.Duration // for how long a run starts new work
	inFlight int           // small messages, of a lone sender
	pairs    int           // of senders and receivers, where there are many
	callers  int           // of an A2A agent
	agents   int
	backlog  int
	tasks    int
}

var fullPlan = plan{rounds: 7, run: 2 * time.Second, inFlight: 4000, pairs: 100, callers: 32, agents: 5000, backlog: 1_000_000, tasks: 10_000}

// roles are the servers that this program becomes when its first argument names one.
var roles = map[string]func(args []string) error{natsRole: serveNATS}

func main() {
	var err error
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		err = roles[os.Args[1]](os.Args[2:])
	} else {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
		err = command(ctx, fullPlan, os.Args[1:], os.Stdout, os.Stderr)
		stop()
	}
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
}

// command fails only if something could not be measured. A missed target is a result.
func command(ctx context.Context, p plan, args []string, stdout, stderr io.Writer) error {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	quick := flags.Bool("quick", false, "make fewer and shorter runs, at the same sizes")
	asJSON := flags.Bool("json", false, "print one JSON object")
	only := flags.String("only", "", "run only these `parts`, with commas between: "+partNames())
	binary := flags.String("gateway", "", "measure the binary at this `path`, and build none")
	dir := flags.String("dir", "", "keep the stores under this `folder`, which must be on a disk (default: the temporary folder, or else the user's cache)")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("%q is no flag: name parts with --only", flags.Arg(0))
	}
	if *quick {
		p.rounds, p.run = 3, p.run*3/10
	}
	chosen, err := chooseParts(*only)
	if err != nil {
		return err
	}
	b := &bench{plan: p, binary: *binary, progress: stderr, started: time.Now()}
	if err := b.measure(ctx, *dir, chosen); err != nil {
		return err
	}
	if *asJSON {
		return b.report.writeJSON(stdout)
	}
	return b.report.writeText(stdout)
}

func partNames() string {
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	return strings.Join(names, ", ")
}

func chooseParts(only string) (chosen []part, err error) {
	if only == "" {
		return parts, nil
	}
	for name := range strings.SplitSeq(only, ",") {
		i := slices.IndexFunc(parts, func(p part) bool { return p.name == strings.TrimSpace(name) })
		if i < 0 {
			return nil, fmt.Errorf("there is no part %q: choose among %s", name, partNames())
		}
		chosen = append(chosen, parts[i])
	}
	return chosen, nil
}

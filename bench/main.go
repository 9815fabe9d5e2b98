// Bench measures the gateway's binary against NATS JetStream and against a bare A2A
// pass-through, and measures its memory and how its costs grow. Every server is a process
// of its own on loopback. docs/performance.md has the method and the figures.
package main

import (
	"cmp"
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
	measure func(*bench, context.Context)
}

var parts = slices.Concat(quickParts, longParts)

var quickParts = []part{
	{"default", (*bench).onePair},
	{"many", (*bench).manyPairs},
	{"fsync", (*bench).synced},
	{"latency", (*bench).latency},
	{"parts-4k", (*bench).mediumParts},
	{"parts-256k", (*bench).largeParts},
	{"256k", (*bench).largeMessages},
	{"a2a", (*bench).a2aCalls},
	{"stream", (*bench).streams},
	{"lone", (*bench).loneCalls},
	{"idle", (*bench).idle},
	{agentsPart, (*bench).manyAgents},
	{"backlog", (*bench).backlogs},
	{"tasks", (*bench).storedTasks},
	{"cluster", (*bench).clusterInGo},
	{"cluster-a2a", (*bench).clusterOverA2A},
}

// longParts take their time from their sizes, and not from their runs, so --quick leaves them out unless they are named.
var longParts = []part{
	{"replica", (*bench).replicaStart},
	{"replies", (*bench).largeReplies},
	{"uploads", (*bench).uploadsOverA2A},
	{"uploads-grpc", (*bench).uploadsOverGRPC},
	{"reads", (*bench).largeReads},
	{"chunks", (*bench).chunkedReads},
	{"turns-go", (*bench).turnsInGo},
	{"turns-a2a", (*bench).turnsOverA2A},
	{"settings", (*bench).agentsInOneFile},
	{"settings-dir", (*bench).agentsInAFolder},
}

// A plan is how much is measured.
type plan struct {
	rounds       int           // each side runs once in each
	run          time.Duration // for how long a run starts new work
	rest         time.Duration // before memory is read
	inFlight     int           // small messages, of a lone sender
	pairs        int           // of senders and receivers, where there are many
	callers      int           // of an A2A agent
	answerChunks int           // of a streamed answer
	agents       int
	backlog      int
	tasks        int
	restored     int // tasks that a replica starts on
	listed       int // agents in the settings, of which none connects
	turns        int // of the longer conversation

	replies, uploads, reads burst
	chunks                  burst   // whose size is a number of chunks
	memoryGuard             float64 // the resident bytes at which a gateway under a burst is stopped
}

// A burst is large jobs that all begin at once.
type burst struct{ jobs, size int }

// A lone sender posts a quarter of its messages in flight at once, and an atomic batch of
// JetStream has at most 1,000.
const minInFlight, maxInFlight = 4, 4000

var fullPlan = plan{
	rounds: 7, run: 2 * time.Second, rest: 2 * time.Second, inFlight: maxInFlight, pairs: 100, callers: 32, agents: 5000, backlog: 1_000_000, tasks: 5000,
	restored: 200_000, listed: 50_000, turns: 2000, answerChunks: 500,
	replies: burst{64, 14 * mebibyte}, uploads: burst{50, 15 * mebibyte}, reads: burst{8, 45 * mebibyte}, chunks: burst{10, 79_000}, memoryGuard: 4096 * mebibyte,
}

// roles are what this program becomes when its first argument names one.
var roles = map[string]func(args []string) error{
	natsRole: serveNATS, upstreamRole: serveUpstream, passThroughRole: servePassThrough,
	"serve": runGateway, "sidecar": runGateway, "restore": runGateway,
}

func main() {
	var err error
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		err = roles[os.Args[1]](os.Args[2:])
	} else {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // or a reader that leaves would end it before it has cleaned up
		err = command(ctx, fullPlan, os.Args[1:], os.Stdout, os.Stderr)
		stop()
	}
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
}

// command fails only if something could not be measured, or some work was not completed. A
// missed target is a result.
func command(ctx context.Context, p plan, args []string, stdout, stderr io.Writer) error {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	quick := flags.Bool("quick", false, "make fewer and shorter runs, at the same sizes, and leave out the long parts unless --only names them")
	asJSON := flags.Bool("json", false, "print one JSON object")
	only := flags.String("only", "", "run only these `parts`, with commas between: "+partNames())
	export := flags.Bool("otlp", false, "have each gateway export its traces and metrics, to a collector in this process; for metrics alone, also set OTEL_TRACES_EXPORTER=none")
	binary := flags.String("gateway", "", "measure the binary at this `path`, and build none")
	profileDir := flags.String("profile", "", "write profiles of each gateway and of the clients into this `folder`, as PART.gateway.N.cpu and .heap, and PART.clients-of-SIDE.N.cpu for each round; the gateway is then the one linked into this program, so its memory is not that of a release")
	rounds := flags.Int("rounds", 0, "how many `times` each side runs (default 7, or 3 with --quick)")
	dir := flags.String("dir", "", "keep the stores under this `folder`, which must be on a disk; under root PostgreSQL runs as nobody, and uses /tmp if it cannot reach the folder (default: the temporary folder, or else the user's cache)")
	flags.IntVar(&p.inFlight, "in-flight", p.inFlight, "how many small `messages` a lone sender has in flight; large ones are fewer in proportion")
	flags.IntVar(&p.turns, "turns", p.turns, "how many `turns` the longer conversation has; the shorter has a tenth")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("%q is no flag: name parts with --only", flags.Arg(0))
	}
	if p.inFlight < minInFlight || p.inFlight > maxInFlight {
		return fmt.Errorf("give --in-flight a number from %d to %d", minInFlight, maxInFlight)
	}
	if p.turns < minTurns {
		return fmt.Errorf("give --turns a number of at least %d", minTurns)
	}
	byDefault := parts
	if *quick {
		byDefault = quickParts
		p.rounds, p.run = 3, p.run*3/10
	}
	if *rounds < 0 {
		return errors.New("give --rounds a number of at least 1")
	}
	p.rounds = cmp.Or(*rounds, p.rounds)
	if *profileDir != "" && *binary != "" {
		return errors.New("--profile runs the gateway that is linked into this program: leave out --gateway")
	}
	chosen, err := chooseParts(*only, byDefault)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(chosen, func(p part) bool { return p.name == agentsPart }) {
		if err := checkOpenFiles(p.agents); err != nil {
			return err
		}
	}
	disk, err := chooseDisk(*dir)
	if err != nil {
		return err
	}
	if err := os.Setenv("TMPDIR", disk); err != nil { // where pgtest keeps its servers
		return err
	}
	b := &bench{plan: p, binary: *binary, progress: stderr, started: time.Now()}
	if *profileDir != "" {
		if err := b.profileInto(*profileDir); err != nil {
			return err
		}
	}
	measure := b.measure
	if *export {
		measure = b.measureExporting
	}
	if err := measure(ctx, disk, chosen); err != nil {
		if len(b.report.figures) > 0 {
			_ = b.report.writeText(stderr) // what was measured until then
		}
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

func chooseParts(only string, byDefault []part) (chosen []part, err error) {
	if only == "" {
		return byDefault, nil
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

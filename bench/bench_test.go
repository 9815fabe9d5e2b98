//go:build linux

package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/testkit/paralleltest"
	"github.com/uaigateway/uai-gateway/internal/testkit/pgtest"
)

// TestMain lets the test's binary be each server, and the gateway too.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		main()
		return
	}
	paralleltest.Widen()
	os.Exit(m.Run())
}

var tinyPlan = plan{
	rounds: 2, run: time.Millisecond, inFlight: 8, pairs: 2, callers: 2, agents: 20, backlog: 100, tasks: 10, restored: 10, listed: 5, turns: minTurns, answerChunks: 5,
	replies: burst{2, 1000}, uploads: burst{2, 1000}, reads: burst{2, 3000}, chunks: burst{2, 20}, memoryGuard: fullPlan.memoryGuard,
}

// tiny returns a bench whose folder must be empty again, and unused, when the test ends.
func tiny(t *testing.T, progress io.Writer) (b *bench, dir string) {
	self, err := os.Executable()
	require.NoError(t, err)
	dir = t.TempDir()
	t.Cleanup(func() {
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, left)
		commands, err := filepath.Glob("/proc/[0-9]*/cmdline")
		require.NoError(t, err)
		for _, file := range commands {
			command, _ := os.ReadFile(file) // the process may have ended
			assert.NotContains(t, string(command), dir)
		}
	})
	return &bench{plan: tinyPlan, binary: self, progress: progress}, dir
}

func TestEachPartGivesItsKeys(t *testing.T) {
	t.Parallel()
	keys := map[string][]string{
		"default":     {"vs_jetstream_default", "vs_jetstream_default_min", "default_gateway_p99_us", "default_jetstream_server_cpu_us"},
		"many":        {"vs_jetstream_default_many"},
		"fsync":       {"vs_jetstream_fsync", "vs_jetstream_fsync_async"},
		"latency":     {"latency_vs_jetstream_fsync"},
		"parts-4k":    {"parts_4k_vs_jetstream"},
		"parts-256k":  {"parts_256k_vs_jetstream"},
		"stream":      {"stream_vs_a2a_passthrough", "stored_kb_per_streamed_answer", "stream_gateway_behind_cpu_us"},
		"256k":        {"vs_jetstream_default_256k"},
		"a2a":         {"vs_a2a_passthrough", "a2a_passthrough_behind_cpu_us"},
		"idle":        {"idle_rss_mb", "sidecar_idle_rss_mb"},
		"agents":      {"kb_per_connection", "growth_agents_message", "growth_agents_search", "growth_agents_page"},
		"backlog":     {"backlog_rss_mb", "growth_backlog_store", "growth_backlog_deliver"},
		"tasks":       {"growth_tasks_message", "growth_tasks_search", "growth_tasks_page"},
		"cluster":     {"cluster_messages_gateway_per_second", "cluster_tasks_gateway_behind_cpu_us"},
		"cluster-a2a": {"cluster_a2a_gateway_p99_us", "cluster_stream_gateway_per_second"},
		"lone":        {"lone_call_added_us", "lone_call_slow_sync_added_us", "first_chunk_added_us"},
		"replica":     {"replica_small_start_ms", "replica_large_rss_mb"},

		"replies":      {"replies_peak_mib", "replies_completed", "replies_small_served"},
		"uploads":      {"uploads_peak_mib", "uploads_retries"},
		"uploads-grpc": {"uploads_grpc_peak_mib", "uploads_grpc_small_failed"},
		"reads":        {"reads_peak_mib", "reads_peak_before_mib"},
		"chunks":       {"chunks_peak_mib", "chunks_small_slowest_ms"},
		"turns-go":     {"growth_turns_go", "growth_turns_go_clients"},
		"turns-a2a":    {"growth_turns_a2a", "growth_turns_a2a_large_cpu_us"},
		"settings":     {"settings_start_cpu_s", "settings_reload_cpu_s", "settings_peak_mib"},
		"settings-dir": {"settings_dir_start_peak_mib", "settings_dir_reload_cpu_s", "settings_dir_idle_cpu_percent"},
	}
	for _, p := range parts {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			if strings.HasPrefix(p.name, "cluster") || p.name == "replica" {
				pgtest.Need(t)
			}
			b, dir := tiny(t, io.Discard)
			require.NoError(t, b.measure(t.Context(), dir, []part{p}))
			var printed bytes.Buffer
			require.NoError(t, b.report.writeJSON(&printed))
			var object map[string]any
			require.NoError(t, json.Unmarshal(printed.Bytes(), &object))
			require.NotEmpty(t, keys[p.name])
			for _, key := range keys[p.name] {
				assert.IsType(t, 0.0, object[key], key)
			}
		})
	}
}

// A faulty link does something to what is posted.
type faulty struct {
	link
	change func(burst [][]byte) [][]byte
}

func (f faulty) post(ctx context.Context, burst [][]byte) error {
	return f.link.post(ctx, f.change(burst))
}

func TestARunFailsUnlessEachMessageArrivesOnce(t *testing.T) {
	t.Parallel()
	b, dir := tiny(t, io.Discard)
	faults := []struct {
		want   string
		change func([][]byte) [][]byte
	}{
		{"message 0 is missing: 1 arrived in its place", func(m [][]byte) [][]byte { return m[1:] }},
		{"messages are missing", func(m [][]byte) [][]byte { return m[:1] }},
		{"message 0 arrived twice", func(m [][]byte) [][]byte { return slices.Insert(m, 0, m[0]) }},
		{"message 1 arrived with other bytes", func(m [][]byte) [][]byte { return [][]byte{m[0], append(m[1], ' ')} }},
	}
	require.NoError(t, b.measure(t.Context(), dir, []part{{"faults", func(b *bench, ctx context.Context) {
		l := load{pairs: len(faults), size: smallSize, inFlight: 8}
		h := b.startHub(ctx, 2*l.pairs)
		all := b.gatewayFlow(h, h, l, b.pairSeries(l))
		for i, fault := range faults {
			f := &flow{load: l, lanes: all.lanes[i : i+1], stall: timeout}
			f.lanes[0].link = (faulty{f.lanes[0].link, fault.change})
			if fault.want == "messages are missing" {
				f.stall = 100 * time.Millisecond // nothing follows the last message to show that it is lost
			}
			_, err := f.run(ctx, 0)
			assert.ErrorContains(t, err, fault.want)
		}
	}}}))
}

func TestAMessageIsNotIntactWithAnotherPart(t *testing.T) {
	t.Parallel()
	l := load{size: smallSize, partSize: 4 << 10}
	s := new(bench).newSeries(agentID(0), agentID(1), l)
	message, part := l.split(s.message(0))
	require.Len(t, part, l.partSize)
	for _, other := range [][]byte{nil, part[1:], s.part(1), s.part(partCycle / l.partSize)} {
		require.ErrorContains(t, (&lane{series: s}).checkOff(message, other), "other bytes")
	}
	require.NoError(t, (&lane{series: s}).checkOff(message, part))
}

func TestProfilesAreWrittenOfTheGatewayAndOfEachSidesClients(t *testing.T) {
	t.Parallel()
	b, dir := tiny(t, io.Discard)
	b.rounds = 1
	profiles := t.TempDir()
	require.NoError(t, b.profileInto(profiles))
	require.NoError(t, b.measure(t.Context(), dir, []part{{"a2a", (*bench).a2aCalls}}))
	for _, name := range []string{"gateway.1.cpu", "gateway.1.heap", "clients-of-gateway.2.cpu", "clients-of-passthrough.3.cpu"} {
		profile, err := os.ReadFile(filepath.Join(profiles, "a2a."+name))
		require.NoError(t, err)
		assert.NotEmpty(t, profile, name)
	}
}

// A tripwire calls a function when some progress is written.
type tripwire struct {
	text string
	trip func()
}

func (w tripwire) Write(p []byte) (int, error) {
	if bytes.Contains(p, []byte(w.text)) {
		w.trip()
	}
	return len(p), nil
}

func TestAnInterruptLeavesNoProcessOrFile(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	b, dir := tiny(t, tripwire{"1/2 gateway", interrupt})
	require.ErrorIs(t, b.measure(ctx, dir, parts), context.Canceled)
}

func TestAServerThatEndsIsReportedWithItsLog(t *testing.T) {
	t.Parallel()
	b, dir := tiny(t, io.Discard)
	err := b.measure(t.Context(), dir, []part{{"broken", func(b *bench, ctx context.Context) {
		b.startHub(ctx, 0, "{name: odd, colour: red}")
	}}})
	require.ErrorContains(t, err, "serve ended early")
	require.ErrorContains(t, err, "colour")
}

func TestWhatCannotBeMeasuredIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	huge := plan{inFlight: maxInFlight, agents: 1 << 30, turns: minTurns}
	require.ErrorContains(t, command(t.Context(), huge, nil, io.Discard, io.Discard), "ulimit -n")
	require.ErrorContains(t, command(t.Context(), huge, []string{"--only", "idle,fast"}, io.Discard, io.Discard), `no part "fast"`)
	require.ErrorContains(t, command(t.Context(), huge, []string{"--in-flight", "0"}, io.Discard, io.Discard), "from 4 to 4000")
	require.ErrorContains(t, command(t.Context(), huge, []string{"--turns", "0"}, io.Discard, io.Discard), "at least 10")
	require.ErrorContains(t, command(t.Context(), huge, []string{"--profile", t.TempDir(), "--gateway", "other"}, io.Discard, io.Discard), "leave out --gateway")
	require.ErrorContains(t, command(t.Context(), tinyPlan, []string{"--dir", filepath.Join(t.TempDir(), "none")}, io.Discard, io.Discard), "--dir")
}

func TestTheTextJudgesMediansByTheirTargets(t *testing.T) {
	t.Parallel()
	var r report
	r.add("vs_jetstream_default", 9, 1, 2)
	r.add("vs_jetstream_fsync", 20, 9)
	r.add("idle_rss_mb", 40.5)
	r.add("backlog_rss_mb", 256)
	var text strings.Builder
	require.NoError(t, r.writeText(&text))
	assert.Contains(t, strings.Join(strings.Fields(text.String()), " "), ""+
		"vs_jetstream_default 2 (1 to 9) meets its target of at least 2 "+
		"vs_jetstream_fsync 14.5 (9 to 20) MISSES its target of at least 15 "+
		"idle_rss_mb 40.5 MISSES its target of at most 40 "+
		"backlog_rss_mb 256 meets its target of at most 256")
}

package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// A target is a bound on a figure.
type target struct {
	key     string
	atLeast bool
	bound   float64
}

var targets = []target{
	{"vs_jetstream_default", true, 2},
	{"vs_jetstream_default_many", true, 1.8},
	{"vs_jetstream_fsync", true, 15},
	{"latency_vs_jetstream_fsync", false, 1.4},
	{"parts_4k_vs_jetstream", true, 1},
	{"parts_256k_vs_jetstream", true, 0.6},
	{"vs_a2a_passthrough", true, 0.65},
	{"stream_vs_a2a_passthrough", true, 0.65},
	{"stored_kb_per_streamed_answer", false, 40},
	{"idle_rss_mb", false, 40},
	{"kb_per_connection", false, 100},
	{"backlog_rss_mb", false, 256},
	{"replies_peak_mib", false, 1024},
	{"uploads_peak_mib", false, 1024},
	{"uploads_grpc_peak_mib", false, 1024},
	{"reads_peak_mib", false, 1024},
	{"chunks_peak_mib", false, 1024},
	{"settings_reload_cpu_s", false, 1.8},
	{"settings_peak_mib", false, 307},
	{"settings_dir_reload_cpu_s", false, 1.8},
	{"settings_dir_peak_mib", false, 307},
	{"growth_turns_go", false, 1.5},
	{"growth_turns_go_clients", false, 1.5},
	{"growth_turns_a2a", false, 1.5},
	{"growth_turns_a2a_clients", false, 1.5},
}

func (t target) judge(value float64) string {
	verdict, side := "MISSES", "most"
	if t.atLeast {
		side = "least"
	}
	if t.atLeast && value >= t.bound || !t.atLeast && value <= t.bound {
		verdict = "meets"
	}
	return fmt.Sprintf("%s its target of at %s %v", verdict, side, t.bound)
}

// A figure is what each run gave for a key, in ascending order.
type figure struct {
	key    string
	values []float64
}

func (f figure) median() float64 {
	return (f.values[(len(f.values)-1)/2] + f.values[len(f.values)/2]) / 2
}

func (f figure) String() string {
	text := f.key + "\t" + readable(f.median()) + "\t"
	if len(f.values) > 1 {
		text += fmt.Sprintf("(%s to %s)", readable(f.values[0]), readable(f.values[len(f.values)-1]))
	}
	return text
}

// readable keeps at least three digits.
func readable(v float64) string {
	if math.Abs(v) >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

// A report is the figures, and notes on how they came about.
type report struct {
	figures []figure
	notes   []note
}

type note struct{ key, text string }

func (r *report) add(key string, values ...float64) {
	r.figures = append(r.figures, figure{key, slices.Sorted(slices.Values(values))})
}

func (r *report) note(key, text string) {
	if n := (note{key, text}); !slices.Contains(r.notes, n) {
		r.notes = append(r.notes, n)
	}
}

// writeJSON gives each median under its key, and its range under KEY_min and KEY_max.
func (r *report) writeJSON(w io.Writer) error {
	notes := map[string]string{}
	for _, n := range r.notes {
		notes[n.key] = n.text
	}
	object := map[string]any{"notes": notes}
	for _, f := range r.figures {
		object[f.key] = f.median()
		if len(f.values) > 1 {
			object[f.key+"_min"], object[f.key+"_max"] = f.values[0], f.values[len(f.values)-1]
		}
	}
	return json.MarshalEncode(jsontext.NewEncoder(w), object, json.Deterministic(true))
}

// writeText ends with the figures that have targets.
func (r *report) writeText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, n := range r.notes {
		fmt.Fprintf(table, "%s\t%s\n", n.key, n.text)
	}
	fmt.Fprintln(table, "\nMedians, with their range. CPU time is for each message, call or chunk, and MB and kB are decimal.")
	var judged []string
	for _, f := range r.figures {
		if i := slices.IndexFunc(targets, func(t target) bool { return t.key == f.key }); i >= 0 {
			judged = append(judged, f.String()+"\t"+targets[i].judge(f.median()))
		} else {
			fmt.Fprintln(table, f)
		}
	}
	fmt.Fprintln(table)
	for _, line := range judged {
		fmt.Fprintln(table, line)
	}
	return table.Flush()
}

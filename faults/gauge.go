//go:build linux

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
)

// The measures of a sample, each with how much it may rise beyond a tenth and be flat.
// Memory and disk go up and down by the store's memtables and logs, which have 16 MiB each.
var measures = [...]struct {
	name  string
	slack float64
}{{"memory in MiB", 8}, {"goroutines", 3}, {"open files", 3}, {"disk in MiB", 16}}

type sample [len(measures)]float64

func (s sample) String() string {
	var parts []string
	for i, m := range measures {
		parts = append(parts, fmt.Sprintf("%s %.0f", m.name, s[i]))
	}
	return strings.Join(parts, ", ")
}

// A gauge measures a Go process from outside.
type gauge struct {
	process    *process
	dir        string
	goroutines atomic.Int64
	counted    int64 // in the list that is coming in
}

// newGauge has the runtime of a process that is yet to start list its goroutines every 3 seconds.
func newGauge(p *process, dir string) *gauge {
	g, read := &gauge{process: p, dir: dir}, p.read
	p.env = append(p.env, "GODEBUG=schedtrace=3000,scheddetail=1")
	p.read = func(line string) bool { return read(line) && !g.count(line) }
	return g
}

// count reports whether a line is the runtime's.
func (g *gauge) count(line string) bool {
	if strings.HasPrefix(line, "SCHED ") {
		g.goroutines.Store(g.counted)
		g.counted = 0
		return true
	}
	const dead = " status=6("
	if strings.HasPrefix(line, "  G") && !strings.Contains(line, dead) {
		g.counted++
	}
	return strings.HasPrefix(line, "  ")
}

func (g *gauge) sample() (sample, error) {
	proc := fmt.Sprint("/proc/", g.process.cmd.Process.Pid)
	var size, resident int
	text, err := os.ReadFile(proc + "/statm")
	if err == nil {
		_, err = fmt.Sscan(string(text), &size, &resident)
	}
	files, filesErr := os.ReadDir(proc + "/fd")
	disk, diskErr := diskUse(g.dir)
	const mib = 1 << 20
	return sample{float64(resident*os.Getpagesize()) / mib, float64(g.goroutines.Load()), float64(len(files)), float64(disk) / mib}, errors.Join(err, filesErr, diskErr)
}

func diskUse(dir string) (bytes int64, err error) {
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			bytes += info.Sys().(*syscall.Stat_t).Blocks * 512
		} else if !errors.Is(err, fs.ErrNotExist) {
			return 0, err
		}
	}
	return bytes, err
}

// A trend is the mean of a measure in each third of a soak. The first is for warming up.
type trend struct {
	name  string
	slack float64
	means [3]float64
}

func trends(samples []sample) (all []trend) {
	for i, m := range measures {
		t := trend{name: m.name, slack: m.slack}
		for third := range t.means {
			some := samples[third*len(samples)/3 : (third+1)*len(samples)/3]
			for _, s := range some {
				t.means[third] += s[i] / float64(len(some))
			}
		}
		all = append(all, t)
	}
	return all
}

func (t trend) flat() bool { return t.means[1] > 0 && t.means[2] <= 1.1*t.means[1]+t.slack }

func (t trend) String() string { return fmt.Sprintf("%s, by thirds: %.1f", t.name, t.means) }

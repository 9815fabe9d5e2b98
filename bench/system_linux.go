package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func checkDisk(dir string) error {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return err
	}
	if kind := uint32(fs.Type); kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC {
		return errors.New("it is in memory, where a sync costs nothing")
	}
	return nil
}

// openFileLimit returns how many files a Go program can have open, which raises its own limit.
func openFileLimit() (uint64, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return limit.Cur, err
}

// cpuTime returns what all threads of a process have used, in user and kernel mode. The
// clock is that of clock_getcpuclockid(3), since /proc counts in steps of 10 ms.
func cpuTime(pid int) (time.Duration, error) {
	const scheduled = 2
	var t unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|scheduled), &t)
	return time.Duration(t.Nano()), err
}

// childrenTime returns the CPU time of the children that a process's first thread has started.
func childrenTime(pid int) (sum time.Duration) {
	if p, err := procfs.NewProc(pid); err == nil { // if the process is gone, cpuTime says so
		stat, _ := p.Stat()
		sum = time.Duration(stat.CUTime+stat.CSTime) * 10 * time.Millisecond // of the children that have ended
	}
	running, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for field := range strings.FieldsSeq(string(running)) {
		child, _ := strconv.Atoi(field)
		used, _ := cpuTime(child) // it may have just ended
		sum += used
	}
	return sum
}

// blockThread waits in a system call, as a sync does. Go's own timers can be a millisecond late.
func blockThread(d time.Duration) {
	left := unix.NsecToTimespec(d.Nanoseconds())
	for interrupted := true; interrupted; {
		interrupted = errors.Is(unix.Nanosleep(&left, &left), unix.EINTR)
	}
}

func processorName() string {
	text, _ := os.ReadFile("/proc/cpuinfo") // the name is only a note in the report
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

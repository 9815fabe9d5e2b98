package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/testkit/harness"
)

// A process is the ID of a server that runs until its part ends.
type process int

// command returns a server's command, with more variables in its environment.
func (b *bench) command(ctx context.Context, environment []string, program string, args ...string) *exec.Cmd {
	cmd := harness.Command(ctx, program, args...)
	cmd.Env = slices.Concat(os.Environ(), b.environment, environment)
	return cmd
}

// start runs a server. If it ends before ctx, the part fails with the end of its log.
func (b *bench) start(ctx context.Context, cmd *exec.Cmd) process {
	log, err := os.CreateTemp(b.dir, "log")
	b.check(err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	b.check(cmd.Start())
	b.running.Go(func() {
		_ = cmd.Wait() // its state is in the message
		if ctx.Err() == nil {
			text, _ := os.ReadFile(log.Name())
			b.fail(fmt.Errorf("%s %s ended early (%s):\n%s", filepath.Base(cmd.Path), cmd.Args[1], cmd.ProcessState, text[max(0, len(text)-2000):]))
		}
	})
	return process(cmd.Process.Pid)
}

// startRole runs this program as one of its roles, and waits until that listens.
func (b *bench) startRole(ctx context.Context, address string, args ...string) process {
	self, err := os.Executable()
	b.check(err)
	p := b.start(ctx, b.command(ctx, nil, self, args...))
	b.check(await(ctx, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}))
	return p
}

// freeAddresses returns loopback addresses with ports below those that the system hands
// out, so that no outgoing connection takes one before its server has started. Each is an odd port. A listener on the
// port before it keeps other benchmarks away until ctx ends, and the tests' gateways use lower ports.
func (b *bench) freeAddresses(ctx context.Context, n int) (addresses []string) {
	for range 1000 {
		port := 25000 + 2*rand.N(2500) //nolint:gosec // not a secret
		claim, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			continue
		}
		context.AfterFunc(ctx, func() { _ = claim.Close() })
		probe, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port+1))
		if err != nil {
			continue
		}
		addresses = append(addresses, probe.Addr().String())
		_ = probe.Close()
		if len(addresses) == n {
			return addresses
		}
	}
	b.check(errors.New("no ports are free on 127.0.0.1"))
	return nil
}

// cpuOf returns the CPU time that some processes have used together.
func (b *bench) cpuOf(processes ...process) (sum time.Duration) {
	for _, p := range processes {
		used, err := cpuTime(int(p))
		if err != nil {
			b.check(fmt.Errorf("the CPU time of process %d: %w", p, err))
		}
		sum += used
	}
	return sum
}

// cpuWithChildren is cpuOf with the processes' children, running or ended. PostgreSQL works in those.
func (b *bench) cpuWithChildren(processes ...process) time.Duration {
	sum := b.cpuOf(processes...)
	for _, p := range processes {
		sum += childrenTime(int(p))
	}
	return sum
}

// settle gives servers up to two seconds for work that a run has left, such as a compaction,
// so that it counts as their CPU time and slows no run of the other side. It returns their
// CPU time by then.
func (b *bench) settle(ctx context.Context, servers ...process) time.Duration {
	const step = 25 * time.Millisecond
	used := b.cpuOf(servers...)
	for deadline := time.Now().Add(2 * time.Second); time.Now().Before(deadline); {
		before := used
		b.check(harness.Sleep(ctx, step))
		used = b.cpuOf(servers...)
		if used-before < step/10 {
			break
		}
	}
	return used
}

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

func (b *bench) agentsInOneFile(ctx context.Context) error {
	h, err := b.newHub(ctx, b.listed)
	if err != nil {
		return err
	}
	return b.startAndReload(ctx, "settings", h, func(n int) error {
		return h.edit("\nagents:\n", "\nagents:\n  - "+agentEntry(n)+"\n")
	})
}

func (b *bench) agentsInAFolder(ctx context.Context) error {
	h, err := b.newHub(ctx, 0)
	if err != nil {
		return err
	}
	dir := h.file("listed")
	if err := errors.Join(os.Mkdir(dir, 0o700), h.edit("\nagents:\n", "\nagents_dir: listed\nagents:\n")); err != nil {
		return err
	}
	add := func(n int) error {
		return os.WriteFile(filepath.Join(dir, agentName(n)+".yaml"), []byte(agentEntry(n)+"\n"), 0o600)
	}
	for n := range b.listed {
		if err := add(n); err != nil {
			return err
		}
	}
	return b.startAndReload(ctx, "settings_dir", h, add)
}

// startAndReload starts a gateway on an empty store, and adds one agent to its settings in each round.
func (b *bench) startAndReload(ctx context.Context, key string, h *hub, add func(n int) error) error {
	if err := b.serve(ctx, h); err != nil {
		return err
	}
	started, err := settle(ctx, h.process)
	if err != nil {
		return err
	}
	_, startPeak, err := memory(int(h.process))
	if err != nil {
		return err
	}
	b.report.note("settings_load", fmt.Sprintf("%d agents are listed, and each reload is for one more", b.listed))
	b.report.add(key+"_start_cpu_s", started.Seconds())
	b.report.add(key+"_start_peak_mib", startPeak/mebibyte)

	idle, err := cpuDuring(h.process, func() error { return sleep(ctx, b.rest) })
	if err != nil {
		return err
	}
	b.report.add(key+"_idle_cpu_percent", 100*idle.Seconds()/max(b.rest, time.Millisecond).Seconds())

	var reloads []float64
	for round := range b.rounds {
		used, err := cpuDuring(h.process, func() error { return b.admit(ctx, h, b.listed+round, add) })
		if err != nil {
			return err
		}
		b.say("  %d/%d a reload took %.2f s of CPU", round+1, b.rounds, used.Seconds())
		reloads = append(reloads, used.Seconds())
	}
	b.report.add(key+"_reload_cpu_s", reloads...)
	_, peak, err := memory(int(h.process))
	b.report.add(key+"_peak_mib", peak/mebibyte)
	return err
}

// admit adds an agent, and returns once the gateway has reloaded by itself and gives that a token.
// It waits by the audit log, since handshakes that are refused would count as the reload's CPU time.
func (b *bench) admit(ctx context.Context, h *hub, n int, add func(n int) error) error {
	if err := add(n); err != nil {
		return err
	}
	err := await(ctx, func() error {
		log, err := os.ReadFile(h.file("data/audit.log"))
		if err == nil && !bytes.Contains(log, fmt.Appendf(nil, "with ID %d", agentID(n))) {
			return fmt.Errorf("no reload has brought %s", agentName(n))
		}
		return err
	})
	if err != nil {
		return err
	}
	c, err := b.client(h, n)
	if err != nil {
		return err
	}
	if _, err := c.Token(ctx); err != nil {
		return err
	}
	_, err = settle(ctx, h.process)
	return err
}

func cpuDuring(p process, work func() error) (time.Duration, error) {
	before, err := cpuOf(p)
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := cpuOf(p)
	return after - before, err
}

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
)

// profileInto has this program be the gateway, and has profiles written into a folder, which it makes.
func (b *bench) profileInto(dir string) (err error) {
	b.profileDir = dir
	b.binary, err = os.Executable()
	b.report.note("profiles", dir+"; the gateway ran within the bench's binary, so its memory is not that of a release")
	return errors.Join(err, os.MkdirAll(dir, 0o750))
}

// profilePrefix returns how the names of a new profile's files begin: with the folder of --profile,
// the running part, what is profiled, and a number that tells it from others of its kind.
func (b *bench) profilePrefix(what string) string {
	b.profiles++
	return filepath.Join(b.profileDir, fmt.Sprintf("%s.%s.%d", b.partName, what, b.profiles))
}

// startCPUProfile profiles this process into PREFIX.cpu, until stop is called.
func startCPUProfile(prefix string) (stop func() error, err error) {
	file, err := os.Create(prefix + ".cpu") //nolint:gosec // in the folder of --profile
	if err != nil {
		return nil, err
	}
	if err := pprof.StartCPUProfile(file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() error {
		pprof.StopCPUProfile()
		return file.Close()
	}, nil
}

// writeHeapProfile writes this process's allocations so far, and what is live of them, into PREFIX.heap.
func writeHeapProfile(prefix string) error {
	file, err := os.Create(prefix + ".heap") //nolint:gosec // in the folder of --profile
	if err != nil {
		return err
	}
	return errors.Join(pprof.Lookup("allocs").WriteTo(file, 0), file.Close())
}

// profileClients profiles this process under --profile, until stop is called. Each run has its own
// file, so that our clients can be seen apart from those of the other side.
func (b *bench) profileClients(s *side) (stop func()) {
	if b.profileDir == "" {
		return func() {}
	}
	stopProfile, err := startCPUProfile(b.profilePrefix("clients-of-" + s.name))
	b.check(err)
	return func() { b.check(stopProfile()) }
}

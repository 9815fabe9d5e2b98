package pebble

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// formatVersion is the format that records.go describes. It stands in a plain
// file, so that a newer store is refused before Pebble has touched it.
const (
	formatVersion = 1
	formatFile    = "FORMAT"
)

// checkFormat reports whether dir has held a store, and fails if that is not
// one that this version can read.
func checkFormat(disk vfs.FS, dir string) (exists bool, err error) {
	name := disk.PathJoin(dir, formatFile)
	f, err := disk.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	text, err := io.ReadAll(io.LimitReader(f, 64))
	if err := errors.Join(err, f.Close()); err != nil {
		return false, err
	}
	switch version, _ := strconv.Atoi(strings.TrimSpace(string(text))); {
	case version < 1:
		return false, fmt.Errorf("%s does not hold a format version: the store is damaged", name)
	case version > formatVersion:
		return false, fmt.Errorf("it has format %d, and this gateway reads up to format %d: run a newer gateway", version, formatVersion)
	}
	return true, nil
}

func writeFormat(disk vfs.FS, dir string) error {
	name := disk.PathJoin(dir, formatFile)
	f, err := disk.Create(name+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(f, formatVersion)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := disk.Rename(name+".new", name); err != nil {
		return err
	}
	return syncDir(disk, dir)
}

// makeDir makes a folder that only its owner can read, durably.
func makeDir(disk vfs.FS, dir string) error {
	if _, err := disk.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := disk.PathDir(dir)
	if parent != dir {
		if err := makeDir(disk, parent); err != nil {
			return err
		}
	}
	if err := disk.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return syncDir(disk, parent)
}

func syncDir(disk vfs.FS, dir string) error {
	d, err := disk.OpenDir(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

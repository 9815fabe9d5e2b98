package pebble

import (
	"bufio"
	"errors"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A bufferingFS gives each new table a buffer.
type bufferingFS struct{ vfs.FS }

func (b bufferingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := b.FS.Create(name, category)
	if err != nil || filepath.Ext(name) != ".sst" {
		return f, err
	}
	return &bufferedTable{f, bufio.NewWriterSize(f, tableBuffer)}, nil
}

const tableBuffer = 128 << 10

// A bufferedTable is written in large pieces. Pebble's own buffer has 4 KiB, so it would make two system calls for most blocks.
type bufferedTable struct {
	vfs.File
	buffer *bufio.Writer
}

func (t *bufferedTable) Write(p []byte) (int, error) { return t.buffer.Write(p) }

func (t *bufferedTable) Sync() error     { return errors.Join(t.buffer.Flush(), t.File.Sync()) }
func (t *bufferedTable) SyncData() error { return errors.Join(t.buffer.Flush(), t.File.SyncData()) }
func (t *bufferedTable) Close() error    { return errors.Join(t.buffer.Flush(), t.File.Close()) }

func (t *bufferedTable) SyncTo(length int64) (fullSync bool, err error) {
	if err := t.buffer.Flush(); err != nil {
		return false, err
	}
	return t.File.SyncTo(length)
}

package pebble

import (
	"bufio"
	"errors"
	"path/filepath"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A tunedFS makes Pebble's writes cheaper for the system: it pads logs and buffers tables.
type tunedFS struct{ vfs.FS }

func (t tunedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := t.FS.Create(name, category)
	if err != nil {
		return nil, err
	}
	switch filepath.Ext(name) {
	case ".log":
		return &paddedLog{File: f}, nil
	case ".sst":
		return &bufferedTable{f, bufio.NewWriterSize(f, tableBuffer)}, nil
	}
	return f, nil
}

// ReuseForWrite is called only for logs.
func (t tunedFS) ReuseForWrite(oldname, newname string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := t.FS.ReuseForWrite(oldname, newname, category)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &paddedLog{File: f, size: info.Size()}, nil
}

const (
	paddingSize = 128 << 10
	smallWrite  = 8 << 10 // after a larger one, the zeros would be used up before they had paid off
)

// padding is never written to.
var padding [paddingSize]byte

// A paddedLog has zeros ahead of its small writes, which Pebble reads as the log's end. A sync of a file that has grown must
// write the file's size too, which takes a second trip to the disk. Pebble avoids that by using old logs again, but
// it has none of full size until some tens of MiB have been written since it was opened.
type paddedLog struct {
	vfs.File
	written, synced, size int64
}

func (l *paddedLog) Write(p []byte) (int, error) {
	n, err := l.File.Write(p)
	l.written += int64(n)
	return n, err
}

func (l *paddedLog) SyncData() error {
	if l.written > l.size && l.written-l.synced <= smallWrite {
		_, _ = l.WriteAt(padding[:], l.written) // the log is whole without it, as it must be on a full disk
		l.size = l.written + paddingSize
	}
	l.synced = l.written
	return l.File.SyncData()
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

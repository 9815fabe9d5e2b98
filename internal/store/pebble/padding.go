package pebble

import (
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A sync of a file that has grown must write the file's size too, which takes a second trip to the disk. Pebble avoids
// that by using old logs again, but it has none of full size until some tens of MiB have been written since it was opened.
// So small writes to a log go into zeros that were written ahead, which Pebble reads as the log's end.

const (
	paddingSize = 128 << 10
	smallWrite  = 8 << 10 // after a larger one, the zeros would be used up before they had paid off
)

// padding is never written to.
var padding [paddingSize]byte

// A paddingFS pads the logs that Pebble writes.
type paddingFS struct{ vfs.FS }

func (p paddingFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := p.FS.Create(name, category)
	if err != nil || !strings.HasSuffix(name, ".log") {
		return f, err
	}
	return &paddedLog{File: f}, nil
}

func (p paddingFS) ReuseForWrite(oldname, newname string, category vfs.DiskWriteCategory) (vfs.File, error) {
	f, err := p.FS.ReuseForWrite(oldname, newname, category)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &paddedLog{File: f, size: info.Size()}, nil
}

// A paddedLog is written from its start, by one goroutine.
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

package main

import (
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// syncDelay is what a cloud's network disk adds to a sync.
const syncDelay = 2 * time.Millisecond

// A slowDisk is a file system for the embedded store, on which each sync of a file takes syncDelay longer.
type slowDisk struct{ vfs.FS }

func (d slowDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return slowed(d.FS.Create(name, category))
}

func (d slowDisk) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return slowed(d.FS.OpenReadWrite(name, category, options...))
}

func (d slowDisk) ReuseForWrite(oldName, newName string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return slowed(d.FS.ReuseForWrite(oldName, newName, category))
}

func (d slowDisk) OpenDir(name string) (vfs.File, error) { return slowed(d.FS.OpenDir(name)) }

func (d slowDisk) Unwrap() vfs.FS { return d.FS }

func slowed(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return slowFile{file}, nil
}

// A slowFile leaves SyncTo as it is, since that only starts the writing and waits for no disk.
type slowFile struct{ vfs.File }

func (f slowFile) Sync() error {
	blockThread(syncDelay)
	return f.File.Sync()
}

func (f slowFile) SyncData() error {
	blockThread(syncDelay)
	return f.File.SyncData()
}

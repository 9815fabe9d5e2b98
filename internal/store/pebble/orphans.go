package pebble

import (
	"errors"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// dropOrphans deletes the tables that the manifest does not name: the work of a
// compaction that ran out of room. Pebble would too, but only after it has
// opened, for which it needs that room.
func dropOrphans(o Options) (err error) {
	lock, err := pebble.LockDirectory(o.Dir, o.FS)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	names, err := o.FS.List(o.Dir)
	if err != nil {
		return err
	}
	// A power cut must not bring back a manifest that names what is deleted here.
	if err := syncManifests(o, names); err != nil {
		return err
	}
	live, err := liveTables(o, lock)
	for _, name := range names {
		if err == nil && strings.HasSuffix(name, ".sst") && !live[name] {
			err = o.FS.Remove(o.FS.PathJoin(o.Dir, name))
		}
	}
	return err
}

func syncManifests(o Options, names []string) error {
	for _, name := range names {
		if !strings.HasPrefix(name, "MANIFEST-") {
			continue
		}
		f, err := o.FS.OpenReadWrite(o.FS.PathJoin(o.Dir, name), vfs.WriteCategoryUnspecified)
		if err == nil {
			err = errors.Join(f.Sync(), f.Close())
		}
		if err != nil {
			return err
		}
	}
	return syncDir(o.FS, o.Dir)
}

func liveTables(o Options, lock *pebble.Lock) (map[string]bool, error) {
	options := pebbleOptions(newFuse(o.FS), o.Log)
	options.ReadOnly, options.Lock = true, lock
	db, err := pebble.Open(o.Dir, options)
	if err != nil {
		return nil, err
	}
	levels, err := db.SSTables()
	live := map[string]bool{}
	for _, level := range levels {
		for _, table := range level {
			live[table.BackingSSTNum.String()+".sst"] = true
		}
	}
	return live, errors.Join(err, db.Close())
}

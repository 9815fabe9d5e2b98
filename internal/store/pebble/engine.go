package pebble

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// An engine is one opening of the database. After a failure it is thrown away
// whole, with what it holds in memory, and the next one reads the disk anew.
type engine struct {
	db         *pebble.DB
	fuse       *fuse
	background sync.WaitGroup
	recent     taskCache
	handoff    handoff
	snapshots  sync.Map // the set of the *pebble.Snapshots that exports have open

	// Owned by the writer.
	limits        store.Limits
	seq           uint64
	origin        string // is written for the first time together with the next sequence number
	usage         map[store.Queue]store.MailUse
	registrations registrationTable

	mailboxes       *store.Mailboxes // usage, added up by mailbox
	periods         []uint64         // the starts of tableSeen's periods, oldest first
	resized         time.Time        // when the de-duplication window last changed
	partitionStates map[partition]*partitionState
	sums            map[string]int64          // a cache of the counters in the database, by their keys
	floors          map[store.TaskRoom][]byte // for some rooms, where a search of tableSpent can start
	space           space
	witnessed       *progress // what witnessFile is known to say

	// Buffers that each txn leaves empty.
	batch     *pebble.Batch
	unindexed []byte // for each key of tableSeen that is not yet in txn.written: its length, the key and its value
	run       []byte
	seenRun   seenRun
}

func newEngine(o Options) *engine {
	return &engine{
		limits: o.Limits, fuse: newFuse(bufferingFS{o.FS}), registrations: registrationTable{}, usage: map[store.Queue]store.MailUse{}, mailboxes: store.NewMailboxes(o.Limits),
		partitionStates: map[partition]*partitionState{}, sums: map[string]int64{}, floors: map[store.TaskRoom][]byte{},
		handoff: handoff{queues: map[store.Queue]*newest{}},
	}
}

func openEngine(o Options) (*engine, error) {
	e, err := tryOpen(o)
	if isDiskFull(err) {
		if dropErr := dropOrphans(o); dropErr != nil {
			return nil, errors.Join(err, dropErr)
		}
		return tryOpen(o)
	}
	return e, err
}

func tryOpen(o Options) (*engine, error) {
	version, err := checkFormat(o.FS, o.Dir)
	if err == nil {
		err = makeDir(o.FS, o.Dir)
	}
	if err == nil && version > 0 {
		err = checkWitness(o)
	}
	if err != nil {
		return nil, err
	}
	e := newEngine(o)
	options := pebbleOptions(e.fuse, o.Log)
	// Whichever half of a store is missing, it must not come up empty.
	options.ErrorIfNotExists, options.ErrorIfNotPristine = version > 0, version == 0
	if e.db, err = pebble.Open(o.Dir, options); err != nil {
		return nil, cmp.Or(e.fuse.err(), explainOpen(err))
	}
	err = cmp.Or(e.fuse.err(), e.load())
	if err == nil && version < formatVersion {
		err = dropWitness(o)
		if err == nil {
			err = writeFormat(o.FS, o.Dir, strconv.Itoa(formatVersion))
		}
	}
	if err != nil {
		return nil, errors.Join(err, e.db.Close())
	}
	return e, nil
}

// openReadOnly opens the database for a look that changes no file. It takes the folder's lock itself if lock is nil.
func openReadOnly(o Options, lock *pebble.Lock) (*pebble.DB, error) {
	options := pebbleOptions(newFuse(o.FS), o.Log)
	options.ReadOnly, options.Lock = true, lock
	return pebble.Open(o.Dir, options)
}

// IsOpen reports whether another process has the store in a folder open.
func IsOpen(dir string) bool {
	lock, err := pebble.LockDirectory(dir, vfs.Default)
	if err == nil {
		_ = lock.Close() // the end of the process would release it too
	}
	return errors.Is(err, syscall.EAGAIN)
}

func explainOpen(err error) error {
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return errors.New("another gateway has it open: stop that one, or choose another store.dir")
	case errors.Is(err, pebble.ErrDBDoesNotExist):
		return fmt.Errorf("it has a %s file but no database: the store is damaged", formatFile)
	case errors.Is(err, pebble.ErrDBNotPristine):
		return fmt.Errorf("it has a database but no %s file: the store is damaged, or is another program's", formatFile)
	}
	return err
}

func pebbleOptions(disk *fuse, log *slog.Logger) *pebble.Options {
	o := &pebble.Options{
		FS:                    disk,
		FormatMajorVersion:    pebble.FormatValueSeparation, // part of the format
		Logger:                logger{log},
		CacheSize:             64 << 20, // memtables count against it
		MemTableSize:          16 << 20,
		L0CompactionThreshold: 8, // twice the default, since most mail is gone if its compaction comes a little later
		L0StopWritesThreshold: 48,
		EventListener: &pebble.EventListener{
			// Left alone, Pebble would try the failed work again at once and for ever.
			BackgroundError: disk.blow,
			// Pebble's default answer to this is to end the process.
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				if disk.err() == nil { // once the fuse has blown, Pebble only misses the writes that the fuse threw away
					log.Error("the store is damaged", "file", info.Path, "error", info.Details.Error())
				}
			},
		},
	}
	// Nearly every look-up in tableSeen is for a key that is not there, which a Bloom filter answers without a read.
	o.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	return o
}

func (e *engine) load() error {
	defer e.sumMailboxes()
	err := scan(e.db, tableSeq, func(_, value *fields) bool {
		e.seq = value.number()
		e.origin = string(value.rest)
		return true
	})
	registrationsErr := scan(e.db, tableRegistration, func(key, value *fields) bool {
		e.registrations[uai.ID(key.number())] = value.registrationRecord()
		return true
	})
	usageErr := scan(e.db, tableUsage, func(key, value *fields) bool {
		e.usage[key.queue()] = store.MailUse{Mail: int64(value.number()), Dead: int64(value.number())}
		return true
	})
	return errors.Join(err, e.loadPeriods(), e.countOpenTasks(), registrationsErr, usageErr)
}

// sumMailboxes adds up the queues anew, as it must after a change of the registrations or the limits.
func (e *engine) sumMailboxes() {
	e.mailboxes = store.NewMailboxes(e.limits)
	for q, use := range e.usage {
		e.mailboxes.Count(q, e.registrations[q.Sender].Peer(), store.MailUse{}, use)
	}
}

// adopt puts limits in force, between two batches.
func (e *engine) adopt(limits store.Limits) {
	if limits.Deduplication != e.limits.Deduplication {
		e.resized = time.Now()
	}
	if limits != e.limits {
		e.limits = limits
		e.sumMailboxes()
	}
}

func (e *engine) close() error {
	e.space.stop()
	e.background.Wait()
	for snapshot := range e.snapshots.Range {
		_ = snapshot.(*pebble.Snapshot).Close() // it fails only by a panic
	}
	return errors.Join(e.db.Close(), e.fuse.err())
}

type logger struct{ log *slog.Logger }

func (l logger) Infof(format string, args ...any) {
	l.log.Debug("pebble", "detail", fmt.Sprintf(format, args...))
}

func (l logger) Errorf(format string, args ...any) {
	l.log.Error("pebble", "detail", fmt.Sprintf(format, args...))
}

// Fatalf panics. Pebble calls it only for its own broken invariants, since the fuse hides disk failures from it.
func (logger) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

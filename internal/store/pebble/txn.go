package pebble

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
)

// A txn is one batch in the making. It reads its own writes, and keeps its first
// error for commit. It changes the engine's memory as it goes, so an engine
// whose commit has failed is of no further use. Its exported methods implement [store.Ledger].
type txn struct {
	*engine
	now      time.Time
	err      error
	touched  map[store.Queue]bool // true if the queue gained mail
	changed  []*task.Task
	tasks    map[string]*task.Task // the tasks that the txn has written, by ID; nil if deleted
	replaced map[string]*task.Task // those tasks as they were before the txn; nil if new
	added    map[string]int64      // what the txn has added to each of the engine's sums
	start    uint64                // the engine's seq when the txn began

	newEvents          []newEvent                  // for the cache
	longLogsGone       []string                    // the IDs of the tasks whose logs it has deleted as ranges
	newlySpent         map[store.TaskRoom][][]byte // the keys that it has set in tableSpent, in order
	evictions, evicted int64                       // how many tasks the txn has evicted, and their bytes

	// Reads go to written first, and then to an iterator. The keys of one lane
	// mostly ascend, and then a seek costs a fraction of a Get.
	written map[string][]byte // nil for a deleted key
	lanes   map[lane]*pebble.Iterator

	offered     map[store.Queue]*newest // for the handoff
	handoffRoom int64                   // how many more bytes may be offered

	growing store.Ref // the last piece of the run that is growing
	runs    map[store.Ref]*storedRun
	lastRun *storedRun
	mail    *pebble.Iterator // over the runs of one queue
	bounded store.Queue      // that queue
	ranges  *pebble.Iterator

	key, value []byte // scratch
}

// A lane is a range of keys that has an iterator of its own: a table, or one period of tableSeen.
type lane struct {
	table  byte
	period uint64
}

func newTxn(e *engine, o Options) *txn {
	if e.batch == nil {
		e.batch = e.db.NewBatch(pebble.WithMaxRetainedSizeBytes(fullBatch))
	}
	t := &txn{
		engine: e, start: e.seq, offered: map[store.Queue]*newest{},
		touched: map[store.Queue]bool{}, written: map[string][]byte{}, lanes: map[lane]*pebble.Iterator{}, runs: map[store.Ref]*storedRun{},
		tasks: map[string]*task.Task{}, replaced: map[string]*task.Task{}, added: map[string]int64{}, newlySpent: map[store.TaskRoom][][]byte{},
	}
	t.refresh(o)
	return t
}

// refresh brings the txn's time up to date, with all that depends on it.
func (t *txn) refresh(o Options) {
	t.now, t.handoffRoom = time.Now(), t.handoff.room()
	t.rotatePeriods()
	t.checkSpace(o, t.now)
}

func (t *txn) fail(err error) { t.err = cmp.Or(t.err, err) }

// get calls read with the key's value, which is valid until the next read of
// that table, and reports whether there was one.
func (t *txn) get(key []byte, read func(*fields)) bool {
	value, overwritten := t.written[string(key)]
	if !overwritten {
		value = t.seek(key)
	}
	if value == nil {
		return false
	}
	f := fields{rest: value}
	read(&f)
	t.fail(f.err)
	return true
}

func (t *txn) seek(key []byte) (value []byte) {
	l := lane{table: key[0]}
	if l.table == tableSeen {
		l.period = binary.BigEndian.Uint64(key[1:])
	}
	it, err := t.lanes[l], error(nil)
	if it == nil {
		if it, err = t.db.NewIter(nil); err != nil {
			t.fail(err)
			return nil
		}
		t.lanes[l] = it
	}
	if it.SeekPrefixGE(key) { // a key's prefix is all of it
		value, err = it.ValueAndErr()
	}
	t.fail(cmp.Or(err, it.Error()))
	return value
}

// within returns an iterator over a range of what was stored before this txn, or nil.
func (t *txn) within(from, to []byte) *pebble.Iterator {
	if t.ranges != nil {
		t.ranges.SetBounds(from, to)
	} else if it, err := t.db.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to}); err != nil {
		t.fail(err)
	} else {
		t.ranges = it
	}
	return t.ranges
}

// edge returns the key and value at one end of a range stored before this txn, or nil if it is empty. They are valid
// until the next call. seek is the iterator's First or Last.
func (t *txn) edge(from, to []byte, seek func(*pebble.Iterator) bool) (key, value []byte) {
	if it := t.within(from, to); it != nil {
		var err error
		if seek(it) {
			key = it.Key()
			value, err = it.ValueAndErr()
		}
		t.fail(cmp.Or(err, it.Error()))
	}
	return key, value
}

// put writes a key that this txn does not read afterwards.
func (t *txn) put(key, value []byte) { t.fail(t.batch.Set(key, value, nil)) }

// set writes a key that this txn may read afterwards, and so keeps the value in memory.
func (t *txn) set(key, value []byte) {
	t.put(key, value)
	t.written[string(key)] = value
}

// delete removes a key. It gives Pebble the size of the value, so that compactions reclaim the space.
func (t *txn) delete(key []byte, size int) {
	t.space.freed = true
	t.written[string(key)] = nil
	t.fail(t.batch.DeleteSized(key, uint32(size), nil))
}

func (t *txn) next() uint64 {
	t.seq++
	return t.seq
}

// account changes what a queue holds.
func (t *txn) account(q store.Queue, mail, dead int64) {
	before, change := t.usage[q], store.MailUse{Mail: mail, Dead: dead}
	t.usage[q] = before.Plus(change)
	t.mailboxes.Count(q, t.registrations[q.Sender].Peer(), before, change)
	t.touched[q] = t.touched[q] || mail > 0
}

func (t *txn) commit() error {
	t.saveRuns()
	t.writeTasks()
	t.saveSums()
	t.endSeenRun()
	if t.ranges != nil {
		t.fail(t.ranges.Close())
	}
	for _, it := range t.lanes {
		t.fail(it.Close())
	}
	for q := range t.touched {
		if u := t.usage[q]; u == (store.MailUse{}) {
			delete(t.usage, q)
			t.fail(t.batch.Delete(queueKey(tableUsage, q), nil))
		} else {
			t.put(queueKey(tableUsage, q), appendNumbers(t.value[:0], uint64(u.Mail), uint64(u.Dead)))
		}
	}
	if t.seq != t.start {
		t.put(key(tableSeq), append(appendNumbers(t.value[:0], t.seq), t.origin...))
	}
	t.fail(t.fuse.err())
	if t.err == nil && !t.batch.Empty() {
		t.fail(t.batch.Commit(pebble.Sync))
	}
	t.batch.Reset()
	t.unindexed = t.unindexed[:0]
	return cmp.Or(t.fuse.err(), t.err)
}

// Each message of a task changes a few sums, such as how many tasks are in a state. The
// writer remembers those, and a batch writes each of them once.

const maxSums = 8192

// add changes the sum that is kept under a key, and returns it.
func (t *txn) add(at []byte, change int64) int64 {
	sum, known := t.sums[string(at)]
	if !known {
		t.get(at, func(value *fields) { sum = int64(value.number()) })
	}
	if !known || change != 0 {
		key := string(at)
		t.sums[key], t.added[key] = sum+change, t.added[key]+change
	}
	return sum + change
}

func (t *txn) saveSums() {
	for at, change := range t.added {
		switch sum := t.sums[at]; {
		case change == 0:
		case sum == 0:
			t.delete([]byte(at), 8)
		default:
			t.put([]byte(at), appendNumbers(t.value[:0], uint64(sum)))
		}
	}
	if len(t.sums) > maxSums {
		clear(t.sums)
	}
}

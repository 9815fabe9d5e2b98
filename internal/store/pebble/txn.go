package pebble

import (
	"cmp"
	"errors"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// A txn is one batch in the making. It reads its own writes, and keeps its first
// error for commit. It changes the engine's memory as it goes, so an engine
// whose commit has failed is of no further use.
type txn struct {
	*engine
	limits  store.Limits
	batch   *pebble.Batch
	now     time.Time
	err     error
	touched map[store.Queue]bool // true if the queue gained mail

	key, value []byte // scratch
}

func newTxn(e *engine, o Options) *txn {
	t := &txn{engine: e, limits: o.Limits, batch: e.db.NewIndexedBatch(), now: time.Now(), touched: map[store.Queue]bool{}}
	t.rotatePeriods()
	e.checkSpace(o, t.now)
	return t
}

func (t *txn) fail(err error) { t.err = cmp.Or(t.err, err) }

// get calls read with the key's value, which is valid only during the call, and
// reports whether there was one.
func (t *txn) get(key []byte, read func(*fields)) bool {
	value, closer, err := t.batch.Get(key)
	if err != nil {
		if !errors.Is(err, pebble.ErrNotFound) {
			t.fail(err)
		}
		return false
	}
	f := fields{rest: value}
	read(&f)
	t.fail(cmp.Or(f.err, closer.Close()))
	return true
}

func (t *txn) set(key, value []byte) { t.fail(t.batch.Set(key, value, nil)) }

// delete tells Pebble how much it frees, so that compactions come for it.
func (t *txn) delete(key []byte, size int) {
	t.space.freed += int64(size)
	t.fail(t.batch.DeleteSized(key, uint32(size), nil))
}

func (t *txn) next() uint64 {
	t.seq++
	return t.seq
}

// account changes what a queue holds.
func (t *txn) account(q store.Queue, mail, dead int64) {
	u := t.usage[q]
	t.usage[q] = usage{u.mail + mail, u.dead + dead}
	t.mailboxes[q.Receiver] += mail
	t.touched[q] = t.touched[q] || mail > 0
}

func (t *txn) commit() error {
	for q := range t.touched {
		if u := t.usage[q]; u == (usage{}) {
			delete(t.usage, q)
			t.fail(t.batch.Delete(queueKey(tableUsage, q), nil))
		} else {
			t.set(queueKey(tableUsage, q), appendNumbers(t.value[:0], uint64(u.mail), uint64(u.dead)))
		}
	}
	if len(t.touched) > 0 {
		t.set(key(tableSeq), appendNumbers(t.value[:0], t.seq))
	}
	if t.fail(t.fuse.err()); t.err == nil && !t.batch.Empty() {
		t.fail(t.batch.Commit(pebble.Sync))
	}
	return cmp.Or(t.fuse.err(), t.err, t.batch.Close())
}

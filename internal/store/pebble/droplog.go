package pebble

import (
	"cmp"

	"github.com/uaigateway/uai-gateway/internal/task"
)

// longLog is the number of events from which a log is deleted as a range. A few ranges cost the
// writer far less than so many keys, but each slows reads a little until it is compacted.
const longLog = 1024

// deleteLog deletes a task's events and their keys of resends, and lets go of their bodies.
func (t *txn) deleteLog(k *task.Task) {
	if _, inThisBatch := t.written[string(taskKey(tableEvent, k.ID, k.Events))]; k.Events >= longLog && !inThisBatch {
		t.deleteLongLog(k.ID)
		return
	}
	for n := range k.Events {
		at := taskKey(tableEvent, k.ID, n+1)
		t.get(at, func(value *fields) {
			size, e := len(value.rest), value.eventRecord()
			t.delete(at, size)
			t.delete(stepKey(k.ID, e.Role, e.key), seenDigest)
			t.release(&e.record)
		})
	}
}

func (t *txn) deleteLongLog(id string) {
	end := func(table byte) []byte { return append(taskKey(table, id), 0xff) }
	it := t.within(taskKey(tableEvent, id), end(tableEvent))
	if it == nil {
		return
	}
	for more := it.First(); more && t.err == nil; more = it.Next() {
		var value fields
		value.rest, value.err = it.ValueAndErr()
		e := value.eventRecord()
		t.fail(value.err)
		t.release(&e.record)
	}
	t.fail(cmp.Or(it.Error(), t.batch.DeleteRange(taskKey(tableEvent, id), end(tableEvent), nil), t.batch.DeleteRange(taskKey(tableStep, id), end(tableStep), nil)))
	t.space.freed, t.longLogsGone = true, append(t.longLogsGone, id)
}

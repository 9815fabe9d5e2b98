package jetstream

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// A batch takes no further step after these. A server allows 1,000 messages by default, and
// one step writes fewer than 30.
const (
	fullBatch     = 960
	fullBatchSize = 4 << 20
)

// A txn is one batch in the making, and reads its own writes. It waits for nothing: a
// record that it has not been given is guessed not to exist. If it then writes that, the
// stream checks the guess. Otherwise the record is fetched, and the txn is made again.
type txn struct {
	view     *view
	known    map[string]stored
	segments *segmentCache
	session  string
	limits   *store.Limits
	noRoom   bool
	now      time.Time

	records  map[string]*staged
	written  int
	size     int
	doubtful bool // it has refused something that a more recent view might allow
	err      error

	ends      map[store.Queue]*ends
	mailboxes map[uai.ID]int64 // bytes of mail, by receiver
	pools     map[store.Pool]store.MailUse
	taskUse   map[store.TaskRoom]store.TaskUse // on top of the view's

	evicted     map[string]bool // by the ID of a task
	evictedSize int64
	victims     []string // those of the step at hand
}

// A staged record is one that a txn has read or written.
type staged struct {
	record  record  // nil if there is none
	version *uint64 // that it was read at, or nil
	guessed bool
	written bool
	ttl     time.Duration
	moved   func(*view) uint64 // its version in a view, if it was read from one
}

func (s *Store) newTxn(v *view, known map[string]stored) *txn {
	return &txn{
		view: v, known: known, segments: &s.segments, session: s.session(), limits: s.limits.Load(), noRoom: s.full.Load(), now: time.Now(),
		records: map[string]*staged{}, ends: map[store.Queue]*ends{}, mailboxes: map[uai.ID]int64{}, pools: map[store.Pool]store.MailUse{},
		taskUse: map[store.TaskRoom]store.TaskUse{}, evicted: map[string]bool{},
	}
}

func (t *txn) fail(err error) { t.err = cmp.Or(t.err, err) }

// full takes how many messages there is room for. It also bounds what a txn reads.
func (t *txn) full(room int) bool {
	return t.written >= room || len(t.records) >= 4*fullBatch || t.size >= fullBatchSize
}

// load returns a record as the stream's leader has it, or nil. Whoever changes it must put it.
func load[T any, P recordOf[T]](t *txn, key string) P {
	if t.records[key] == nil {
		found, known := t.known[key]
		r, err := decode[T, P](found.data)
		t.fail(err)
		if t.records[key] = (&staged{version: &found.version, guessed: !known}); r != nil {
			t.records[key].record = r
		}
	}
	r, _ := t.records[key].record.(P)
	return r
}

// fromView makes a later write of a key depend on the version that the view has.
func (t *txn) fromView(key string, version func(*view) uint64) {
	if t.records[key] == nil {
		t.records[key] = &staged{version: new(version(t.view)), moved: version}
	}
}

// put writes a record as it is when the txn ends, or deletes it if that is nil. It replaces
// any version, unless the txn has read one.
func (t *txn) put(key string, r record) *staged {
	s := cmp.Or(t.records[key], new(staged))
	if !s.written {
		t.written++
	}
	t.records[key], s.record, s.written = s, r, true
	return s
}

// unknown returns the keys of the guesses that the stream would not check, or of all.
func (t *txn) unknown(all bool) (keys []string) {
	for key, s := range t.records {
		if s.guessed && (all || !s.written) {
			keys = append(keys, key)
		}
	}
	return keys
}

// overtaken reports whether a view explains why the stream has refused the txn.
func (t *txn) overtaken(v *view) bool {
	for _, s := range t.records {
		if s.written && s.moved != nil && s.moved(v) != *s.version {
			return true
		}
	}
	return false
}

func inView(key string) bool { return strings.HasPrefix(key, "state.") }

// changes are in the order of their keys. So data comes before state, which tells of it,
// and a task comes last.
func (t *txn) changes() (changes []change) {
	for _, key := range slices.Sorted(maps.Keys(t.records)) {
		s := t.records[key]
		if !s.written {
			continue
		}
		c := change{key: key}
		if s.record == nil {
			c = deletion(key)
		} else if c.data = encode(s.record); s.ttl != 0 {
			c.ttl = strconv.Itoa(int(s.ttl/time.Second) + 2)
		}
		c.version = s.version
		changes = append(changes, c)
	}
	return changes
}

func deletion(key string) change {
	if inView(key) {
		return change{key: key, ttl: strconv.Itoa(deletionSeconds)}
	}
	return change{key: key, ttl: "1"}
}

// putSized is put for a record that may be large.
func (t *txn) putSized(key string, r record, size int) {
	t.put(key, r)
	t.size += size
}

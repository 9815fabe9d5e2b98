package jetstream

import (
	"bytes"
	"cmp"
	"math"

	"github.com/RaduBerinde/btreemap"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A taskIndex is what a view has of tasks: enough to find them, and to count their room.
type taskIndex struct {
	byHash map[string]*summary
	byID   *btreemap.BTreeMap[string, struct{}]
	idle   *btreemap.BTreeMap[position, struct{}] // open and then final ones, oldest first
	lists  *btreemap.BTreeMap[position, *summary] // by scope, latest first
	owing  map[string]struct{}
	held   map[parties]int64
	counts store.TaskCounts
}

type summary struct {
	id      string
	version uint64
	updated int64
	state   provenance.TaskState
	scopes  [2]scope // of all its owner's with its agent, and of those in its context
	parties parties
	held    int64
}

type scope [16]byte

// parties are a task's agent and owner, as receiver and sender.
type parties struct {
	store.Queue
	tenures
	peer string // in place of the owner
}

func partiesOf(t *task.Task) parties {
	if t.Peer != "" {
		return parties{store.Queue{Receiver: t.Agent, Sender: uai.Gateway}, tenures{t.Tenure, 0}, t.Peer}
	}
	return parties{store.Queue{Receiver: t.Agent, Sender: t.Owner.Agent}, tenures{t.Tenure, t.Owner.Tenure}, ""}
}

type position struct {
	scope scope
	time  int64
	id    string
}

func (a position) compare(b position) int {
	return cmp.Or(bytes.Compare(a.scope[:], b.scope[:]), cmp.Compare(a.time, b.time), cmp.Compare(a.id, b.id))
}

func idleScope(final bool) (s scope) {
	if final {
		s[0] = 1
	}
	return s
}

func newTaskIndex() taskIndex {
	return taskIndex{
		byHash: map[string]*summary{}, byID: btreemap.New[string, struct{}](treeDegree, cmp.Compare[string]),
		idle: btreemap.New[position, struct{}](treeDegree, position.compare), lists: btreemap.New[position, *summary](treeDegree, position.compare),
		owing: map[string]struct{}{}, held: map[parties]int64{},
	}
}

// set takes nil for a task that is deleted.
func (x *taskIndex) set(hash string, version uint64, t *task.Task) {
	if old := x.byHash[hash]; old != nil {
		delete(x.byHash, hash)
		delete(x.owing, old.id)
		x.counts.Add(old.state, -1)
		x.byID.Delete(old.id)
		x.idle.Delete(position{idleScope(old.state.Final()), old.updated, old.id})
		for _, s := range old.scopes {
			x.lists.Delete(position{s, -old.updated, old.id})
		}
		if x.held[old.parties] -= old.held; x.held[old.parties] == 0 {
			delete(x.held, old.parties)
		}
	}
	if t == nil {
		return
	}
	s := &summary{t.ID, version, nanos(t.Updated), t.State, [2]scope{
		scope(t.Owner.Scope(t.Agent, t.Tenure, "")), scope(t.Owner.Scope(t.Agent, t.Tenure, t.Context)),
	}, partiesOf(t), store.Held(t)}
	if x.byHash[hash] = s; t.Owes() {
		x.owing[s.id] = struct{}{}
	}
	x.counts.Add(s.state, 1)
	x.byID.ReplaceOrInsert(s.id, struct{}{})
	x.idle.ReplaceOrInsert(position{idleScope(s.state.Final()), s.updated, s.id}, struct{}{})
	for _, each := range s.scopes {
		x.lists.ReplaceOrInsert(position{each, -s.updated, s.id}, s)
	}
	if s.held != 0 {
		x.held[s.parties] += s.held
	}
}

// list returns the IDs of a page of tasks, and how many there are in all.
func (x *taskIndex) list(f *store.TaskFilter, count int) (ids []string, total int) {
	within := scope(f.Owner.Scope(f.Agent, f.Tenure, f.Context))
	after := position{within, -nanos(f.AfterUpdated), f.AfterID}
	for at, s := range x.lists.Ascend(btreemap.GE(position{scope: within, time: math.MinInt64}), btreemap.LT(position{scope: within, time: 1 - nanos(f.Since)})) {
		if f.State != 0 && f.State != s.state {
			continue
		}
		if total++; len(ids) < count && (f.AfterID == "" || at.compare(after) > 0) {
			ids = append(ids, s.id)
		}
		if f.Uncounted && len(ids) == count {
			break
		}
	}
	return ids, total
}

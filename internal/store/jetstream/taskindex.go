package jetstream

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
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
	auth   map[string]agentTenure // of the tasks that have AskedForAuth
	rooms  map[store.TaskRoom]store.TaskUse
	spent  *btreemap.BTreeMap[position, *summary] // by room, oldest first
	counts store.TaskCounts
}

type agentTenure struct {
	agent  uai.ID
	tenure uint64
}

type summary struct {
	id      string
	version uint64
	updated int64
	state   provenance.TaskState
	scopes  [2]scope // of all its owner's with its agent, and of those in its context
	room    store.TaskRoom
	use     store.TaskUse
}

type scope [16]byte

func roomScope(room store.TaskRoom) scope {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %q", room.Agent, room.Owner, room.Tenures, room.Peer))
	return scope(sum[:])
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
		auth: map[string]agentTenure{}, owing: map[string]struct{}{}, rooms: map[store.TaskRoom]store.TaskUse{}, spent: btreemap.New[position, *summary](treeDegree, position.compare),
	}
}

// set takes nil for a task that is deleted.
func (x *taskIndex) set(hash string, version uint64, t *task.Task) {
	if old := x.byHash[hash]; old != nil {
		delete(x.byHash, hash)
		delete(x.owing, old.id)
		delete(x.auth, old.id)
		x.counts.Add(old.state, -1)
		x.byID.Delete(old.id)
		x.idle.Delete(position{idleScope(old.state.Final()), old.updated, old.id})
		for _, s := range old.scopes {
			x.lists.Delete(position{s, -old.updated, old.id})
		}
		x.rooms[old.room] = x.rooms[old.room].Plus(old.use, -1)
		if x.rooms[old.room].Held == 0 {
			delete(x.rooms, old.room)
		}
		if old.use.Spent > 0 {
			x.spent.Delete(position{roomScope(old.room), old.updated, old.id})
		}
	}
	if t == nil {
		return
	}
	s := &summary{t.ID, version, nanos(t.Updated), t.State, [2]scope{
		scope(t.Owner.Scope(t.Agent, t.Tenure, "")), scope(t.Owner.Scope(t.Agent, t.Tenure, t.Context)),
	}, store.RoomOf(t), store.UseOf(t)}
	if x.byHash[hash] = s; t.Owes() {
		x.owing[s.id] = struct{}{}
	}
	if t.AskedForAuth {
		x.auth[s.id] = agentTenure{t.Agent, t.Tenure}
	}
	x.counts.Add(s.state, 1)
	x.byID.ReplaceOrInsert(s.id, struct{}{})
	x.idle.ReplaceOrInsert(position{idleScope(s.state.Final()), s.updated, s.id}, struct{}{})
	for _, each := range s.scopes {
		x.lists.ReplaceOrInsert(position{each, -s.updated, s.id}, s)
	}
	if s.use.Held != 0 {
		x.rooms[s.room] = x.rooms[s.room].Plus(s.use, 1)
	}
	if s.use.Spent > 0 {
		x.spent.ReplaceOrInsert(position{roomScope(s.room), s.updated, s.id}, s)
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

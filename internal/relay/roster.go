package relay

import (
	"cmp"
	"context"
	"maps"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/audit"
	"github.com/uaigateway/uai-gateway/internal/directory"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// A roster has the store's seats follow the settings. An agent is served only while
// it has its seat, and gets that only when nothing is left of the one before.
type roster struct {
	seats atomic.Pointer[map[uai.ID]store.Seat] // replaced whole
	stale atomic.Pointer[chan struct{}]         // closed when they are

	setting  sync.Mutex            // held while they are
	reseated func(map[uai.ID]bool) // is told before a seat that was another's can be used

	// The store tells of one seat at a time, and a copy of all for each would be too slow.
	hearing sync.Mutex
	heard   map[uai.ID]store.Seat
	behind  atomic.Bool // some that it has told of are not among the seats yet

	mu      sync.Mutex             // held for each change that this replica makes
	settled *version               // the last for which no earlier one is in use
	checked *map[uai.ID]store.Seat // the seats that were last held against that, or nil if any is spared
	removal *removal               // of all who are leaving, or nil
}

func (r *roster) all() map[uai.ID]store.Seat {
	if r.behind.Load() {
		r.set(nil)
	}
	return *r.seats.Load()
}

func (r *roster) leaving(id uai.ID) bool { return r.all()[id].Leaving }

// hear takes a seat that the store has told of. Whoever next looks at the seats finds it.
func (r *roster) hear(id uai.ID, seat store.Seat) {
	r.hearing.Lock()
	defer r.hearing.Unlock()
	if r.heard == nil {
		r.heard = map[uai.ID]store.Seat{}
	}
	r.heard[id] = seat
	r.behind.Store(true)
}

// set passes over a seat that another replica has overtaken. Of two agents that were
// given one seat, it keeps the one that the store has told of.
func (r *roster) set(changes map[uai.ID]store.Seat) {
	r.setting.Lock()
	defer r.setting.Unlock()
	r.hearing.Lock()
	heard := r.heard
	r.heard = nil
	r.hearing.Unlock()
	if len(heard)+len(changes) == 0 {
		return
	}
	seats := maps.Clone(*r.seats.Load())
	for id, seat := range heard {
		if !seats[id].Follows(seat) {
			seats[id] = seat
		}
	}
	for id, seat := range changes {
		if seat.Follows(seats[id]) || seat.Leaving && !seats[id].Follows(seat) {
			seats[id] = seat
		}
	}
	if heirs := heirsOf(*r.seats.Load(), seats); len(heirs) > 0 {
		r.reseated(heirs)
	}
	r.seats.Store(&seats)
	close(*r.stale.Swap(new(make(chan struct{}))))
	r.hearing.Lock()
	defer r.hearing.Unlock()
	r.behind.Store(r.heard != nil)
}

func heirsOf(before, after map[uai.ID]store.Seat) map[uai.ID]bool {
	heirs := map[uai.ID]bool{}
	for id, seat := range after {
		if seat.Tenure > 0 && seat.Name != "" && (before[id].Name == "" || before[id].Tenure != seat.Tenure) {
			heirs[id] = true
		}
	}
	return heirs
}

// Tenure returns how many agents have had an ID and been removed.
func (r *Relay) Tenure(id uai.ID) uint64 { return r.roster.all()[id].Tenure }

// changed returns what is closed at the next change of the seats.
func (r *roster) changed() <-chan struct{} { return *r.stale.Load() }

// tenure returns an agent's, or the refusal for one that has no seat yet.
func (r *roster) tenure(agent *directory.Agent) (uint64, *uai.Error) {
	seat := r.all()[agent.ID]
	if seat.Leaving || seat.Name != agent.Name {
		return 0, uai.Errorf(uai.Busy, "Try again in a moment: the gateway is still applying new settings for %s.", agent.Name)
	}
	return seat.Tenure, nil
}

// ownerOf returns whose a caller's tasks are. It refuses an agent that these rules
// do not have, however recently it was authenticated.
func (v *version) ownerOf(caller *auth.Caller) (owner task.Owner, fault *uai.Error) {
	owner = task.Owner{Agent: caller.ID, User: caller.User}
	if caller.ID == uai.UnknownParty {
		return owner, nil
	}
	agent := v.edition.Agent(caller.ID)
	if agent == nil || agent.Name != caller.Name {
		return owner, removed(caller.ID, caller.Name)
	}
	if owner.Tenure, fault = v.roster.tenure(agent); fault != nil {
		fault.To = caller.ID
	}
	return owner, fault
}

func removed(id uai.ID, name string) *uai.Error {
	fault := uai.Errorf(uai.NotAuthorized, "Have the operator admit the agent %s again: the settings no longer take this one.", name)
	fault.To = id
	return fault
}

// loadRoster takes up the store's seats. What was stored before there were any
// belongs to the agent that has the ID now.
func (r *Relay) loadRoster(agents []*directory.Agent) error {
	r.roster.reseated = r.Activity.Forget
	r.roster.seats.Store(&map[uai.ID]store.Seat{})
	r.roster.stale.Store(new(make(chan struct{})))
	r.Store.WatchAgents(r.agentChanged)
	seats, err := r.Store.Seats()
	if err != nil {
		return err
	}
	for _, agent := range agents {
		if seats[agent.ID] == (store.Seat{Leaving: true}) {
			delete(seats, agent.ID)
		}
	}
	r.roster.set(seats)
	return nil
}

// unseat starts the removal of those whom this version lacks. No earlier version may
// be in use.
func (v *version) unseat() {
	v.roster.mu.Lock()
	defer v.roster.mu.Unlock()
	v.roster.settled = v
	v.checkSeats()
}

// checkSeats is unseat under the roster's lock.
func (v *version) checkSeats() {
	v.roster.checked = v.roster.seats.Load()
	v.list()
	leaving := map[uai.ID]store.Seat{}
	for id, seat := range v.roster.all() {
		lacks := !seat.Leaving && seat.Name != "" && !v.keeps(id, seat)
		if lacks && v.spares(id, seat) {
			v.roster.checked = nil
		} else if lacks || seat.Leaving && v.roster.removal == nil {
			seat.Leaving, seat.Name = true, cmp.Or(seat.Name, decimal(uint64(id)))
			leaving[id] = seat
		}
	}
	if len(leaving) == 0 {
		return
	}
	v.roster.set(leaving)
	v.roster.removal = new(removal)
	for id, seat := range leaving {
		v.mailbox(id).evict(seat.Name)
		log, event := v.Log, audit.Event{Kind: audit.Removed, Agent: seat.Name, ID: decimal(uint64(id)), Why: "the settings no longer have this name with this ID"}
		if n := v.peerOf(id); n != nil && strings.HasPrefix(seat.Name, n.NameOf("")) {
			log, event.Agent, event.To, event.Why = v.logOf(n.Name), audit.PeerName(n.Name), seat.Name, "the peer exports this ID under another name"
		}
		log.Info("an agent is removed: its mail becomes dead letters, and its tasks fail", "agent", seat.Name, "id", id)
		v.Audit.Record(event)
	}
}

// seatNewcomers gives agents the seats that are vacant. It needs the roster's lock.
func (r *Relay) seatNewcomers(ctx context.Context, agents []*directory.Agent) error {
	taken := map[uai.ID]store.Seat{}
	for _, agent := range agents {
		peer, foreign := directory.PeerIn(agent.Name)
		if foreign && !r.serves(peer) {
			continue
		}
		if seat := r.roster.all()[agent.ID]; !seat.Leaving && (seat.Name == "" || seat.Name == peer+"." && peer != agent.Name) {
			taken[agent.ID] = store.Seat{Name: agent.Name, Tenure: seat.Tenure}
		}
	}
	return r.setSeats(ctx, taken)
}

func (r *Relay) setSeats(ctx context.Context, seats map[uai.ID]store.Seat) error {
	if len(seats) == 0 {
		return nil
	}
	err := r.Store.SetSeats(ctx, seats)
	if err == nil {
		r.roster.set(seats)
	}
	return err
}

// sweepRoster works until the seats are as the settings say.
func (r *Relay) sweepRoster(ctx context.Context) (err error) {
	r.roster.mu.Lock()
	if v := r.roster.settled; v == r.current.Load() && r.roster.checked != r.roster.seats.Load() {
		v.checkSeats()
	}
	r.roster.mu.Unlock()
	for more := true; more; {
		more, err = r.advanceRoster(ctx)
	}
	return err
}

// advanceRoster does one batch of that work, and reports whether to go on.
func (r *Relay) advanceRoster(ctx context.Context) (more bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	r.roster.mu.Lock()
	defer r.roster.mu.Unlock()
	if err := r.seatNewcomers(ctx, r.current.Load().edition.From("")); err != nil || r.roster.removal == nil {
		return false, err
	}
	err = r.remove(ctx, r.roster.removal)
	return err == nil, err
}

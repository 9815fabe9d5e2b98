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

	mu      sync.Mutex // held for each change
	removal *removal   // of all who are leaving, or nil
}

func (r *roster) all() map[uai.ID]store.Seat { return *r.seats.Load() }

func (r *roster) leaving(id uai.ID) bool { return r.all()[id].Leaving }

func (r *roster) set(changes map[uai.ID]store.Seat) {
	seats := maps.Clone(r.all())
	maps.Copy(seats, changes)
	r.seats.Store(&seats)
	close(*r.stale.Swap(new(make(chan struct{}))))
}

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
	seats, err := r.Store.Seats()
	if err != nil {
		return err
	}
	for _, agent := range agents {
		if seats[agent.ID] == (store.Seat{Leaving: true}) {
			delete(seats, agent.ID)
		}
	}
	r.roster.seats.Store(&seats)
	r.roster.stale.Store(new(make(chan struct{})))
	return nil
}

// unseat starts the removal of those whom this version lacks. No earlier version may
// be in use.
func (v *version) unseat() {
	v.roster.mu.Lock()
	defer v.roster.mu.Unlock()
	leaving := map[uai.ID]store.Seat{}
	for id, seat := range v.roster.all() {
		if seat.Leaving && v.roster.removal == nil || !seat.Leaving && seat.Name != "" && !v.keeps(id, seat) {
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
		peer, _ := directory.PeerIn(agent.Name)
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

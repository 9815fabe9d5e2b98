package gateway

import (
	"maps"
	"slices"
	"sync"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file lets the store's record of who has each ID decide between files in agents_dir. A start
// has no entries in force to go by, and must not serve what the gateway before it had refused.

// settleWithSeats loads the settings of a start again, now that the store is open.
func (s *Server) settleWithSeats(first *version) (*version, error) {
	if len(first.faults) == 0 {
		return first, nil
	}
	seats, err := s.store.Seats()
	if err != nil {
		return nil, err
	}
	s.lastSeats = seats
	// The store was opened under these texts. If a file has changed since, a reload follows.
	drafts := make(map[string][]byte, len(first.sources))
	for name, source := range first.sources {
		drafts[name] = source.text
	}
	l := &loader{serving: true, drafts: drafts, seen: maps.Clone(first.seen), seats: s.seatsOnDemand()}
	settings, err := l.load(first.at.File())
	if err != nil {
		return nil, err
	}
	return l.loadOtherSecrets(settings)
}

// seatsOnDemand returns what reads the seats at most once. While the store is unavailable, that
// gives those which were read last, since no reload may wait for the store.
func (s *Server) seatsOnDemand() func() map[uai.ID]store.Seat {
	return sync.OnceValue(func() map[uai.ID]store.Seat {
		if seats, err := s.store.Seats(); err == nil {
			s.lastSeats = seats
		}
		return s.lastSeats
	})
}

// seatOf returns the seat of an agent's ID, which is vacant if the loader has no store.
func (l *loader) seatOf(a *Agent) store.Seat {
	if l.seats == nil {
		return store.Seat{}
	}
	return l.seats()[uai.ID(a.ID)]
}

// onlySeated returns the file whose entry has both the name and the identity of its ID's seat. It
// returns nil if none has, or several.
func (d *agentsDir) onlySeated(files []*agentFile) *agentFile {
	seated := slices.DeleteFunc(slices.Clone(files), func(f *agentFile) bool {
		a := &f.next.agent
		seat := d.seatOf(a)
		return seat.Name != a.Name || seat.Identity != a.identity()
	})
	if len(seated) != 1 {
		return nil
	}
	return seated[0]
}

// guardSeats gives a fault to each file that would take over a seat by its name alone, while a file
// at fault has no entry in force. That file may be the seat's agent's, whose mail would then go to
// another certificate.
func (d *agentsDir) guardSeats(files []*agentFile) {
	unserved := slices.IndexFunc(files, func(f *agentFile) bool { return f.served() == nil })
	if unserved < 0 {
		return
	}
	for _, f := range files {
		if f.fault != nil || f.kept != nil && f.kept.agent.ID == f.next.agent.ID {
			continue
		}
		a := &f.next.agent
		seat := d.seatOf(a)
		if seat.Name == a.Name && seat.Identity != "" && seat.Identity != a.identity() {
			f.fault = a.at.Key("id").Errorf("this ID belongs to %s with the identity %s, whose file may be %s: mend or remove that file first",
				seat.Name, seat.Identity, files[unserved].name)
		}
	}
}

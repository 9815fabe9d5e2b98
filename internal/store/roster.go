package store

import (
	"context"
	"strings"

	"github.com/uaigateway/uai-gateway/uai"
)

// A Roster is the part of a store that knows whose its contents are, so that an
// agent inherits nothing from an earlier one with its ID.
type Roster interface {
	// Seats returns each ID's seat. An ID that has something stored and was never
	// given a seat has a vacant one, which is Leaving.
	Seats() (map[uai.ID]Seat, error)

	// SetSeats replaces some. Where that raises the tenure, the ID's card, declaration
	// and keys of resends are forgotten in the same step, and its dead letters
	// become orphans. It must have no mail left by then, in either direction. A shared
	// store passes over a seat that does not follow the one that it has, and has mail that
	// comes too late as an orphan.
	SetSeats(ctx context.Context, seats map[uai.ID]Seat) error
}

// A Seat says who has an ID.
type Seat struct {
	Name    string // empty if it is vacant
	Tenure  uint64 // how many have left it
	Leaving bool   // its mail and tasks are being ended
}

// Follows reports whether the seat comes after another. In each tenure it is vacant,
// perhaps taken under a peer's name alone, then taken, then being left.
func (s Seat) Follows(other Seat) bool { return s.stage() > other.stage() }

func (s Seat) stage() uint64 {
	switch {
	case s.Leaving:
		return 4*s.Tenure + 3
	case strings.HasSuffix(s.Name, "."):
		return 4*s.Tenure + 1
	case s.Name != "":
		return 4*s.Tenure + 2
	}
	return 4 * s.Tenure
}

// Peer returns the name of the peer that the seat's agent is behind, or nothing.
func (s Seat) Peer() string {
	if peer, _, foreign := strings.Cut(s.Name, "."); foreign {
		return peer
	}
	return ""
}

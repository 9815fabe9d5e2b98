package memory

import (
	"context"
	"errors"
)

// ErrShort is returned by [Meter.Take], for the work to pass on to [Reservation.Run].
var ErrShort = errors.New("the work needs more memory than it can have without waiting")

// A Meter counts the memory of work that learns its size only as it goes, such as the reading of a task.
type Meter struct {
	reservation  *Reservation
	used, wanted int
}

// Take is called before each allocation.
func (m *Meter) Take(bytes int) error {
	if !m.reservation.TryGrow(m.used + bytes) {
		m.wanted = m.used + bytes
		return ErrShort
	}
	m.used += bytes
	return nil
}

// Give undoes a Take, once the bytes are garbage.
func (m *Meter) Give(bytes int) { m.used -= bytes }

// Run runs work, which must be safe to give up and begin again. If that fails with [ErrShort], Run
// waits for twice as much as it had asked for and begins again, so all attempts together cost about
// twice the last. It leaves the reservation at what the work has taken and not given back. The error
// is the work's, or the cause of ctx.
func (r *Reservation) Run(ctx context.Context, work func(*Meter) error) error {
	for {
		m := &Meter{reservation: r}
		err := work(m)
		if !errors.Is(err, ErrShort) {
			r.Shrink(m.used)
			return err
		}
		if err := r.Wait(ctx, 2*m.wanted); err != nil {
			return err
		}
	}
}

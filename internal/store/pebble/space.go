package pebble

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

const (
	// The store takes no new mail into the last maxReserve bytes of its disk, or
	// the last quarter of a small one. Acknowledgements need room too, and they
	// are what frees it.
	maxReserve = 256 << 20

	spaceInterval   = 100 * time.Millisecond
	reclaimInterval = 2 * time.Second
)

// space is what the writer knows of the room on the disk.
type space struct {
	room     int64 // above the reserve
	measured time.Time
	short    bool // mail was refused for lack of room
	warned   time.Time

	freed      bool // something was deleted since the last reclaim began
	reclaimed  time.Time
	reclaiming atomic.Bool
	cancel     context.CancelFunc
}

func (s *space) take(size int64) bool {
	if s.short = size > s.room; !s.short {
		s.room -= size
	}
	return !s.short
}

func (s *space) stop() {
	if s.cancel != nil {
		s.cancel()
	}
}

func (e *engine) checkSpace(o Options, now time.Time) {
	s := &e.space
	if now.Sub(s.measured) < spaceInterval {
		return
	}
	s.measured, s.room = now, math.MaxInt64
	if disk, err := o.FS.GetDiskUsage(o.Dir); err == nil && disk.TotalBytes > 0 {
		s.room = int64(min(disk.AvailBytes, math.MaxInt64)) - int64(min(maxReserve, disk.TotalBytes/4))
	}
	if s.short = s.short && s.room < maxReserve; s.short && now.Sub(s.warned) > time.Minute {
		o.Log.Warn("the disk is nearly full: senders are refused until mail is acknowledged or space is freed")
		s.warned = now
	}
	// Pebble gives space back as new writes push old ones down, so it must be
	// asked once those are refused.
	if !s.short || !s.freed || now.Sub(s.reclaimed) < reclaimInterval || s.reclaiming.Swap(true) {
		return
	}
	s.stop()
	ctx, cancel := context.WithCancel(e.fuse.blown)
	s.freed, s.reclaimed, s.cancel = false, now, cancel
	e.background.Go(func() {
		defer s.reclaiming.Store(false)
		// In one piece, this would need room for a second copy of a whole level.
		const inPieces = true
		if err := e.db.Compact(ctx, []byte{0}, []byte{math.MaxUint8}, inPieces); err != nil && ctx.Err() == nil {
			o.Log.Error("the store could not reclaim space", "error", err)
		}
	})
}

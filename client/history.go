package client

import (
	"container/list"
	"context"
	"slices"
	"sync"

	"github.com/uaigateway/uai-gateway/provenance"
)

// maxHistories is about how many bytes of logs one call of Serve keeps between turns.
const maxHistories = 256 << 20

// histories keeps the verified logs of the tasks that had the latest turns, so that the
// next turn reads only what is new. The latest is kept whatever its size. It is safe for
// concurrent use, by one turn of each task.
type histories struct {
	client *Client
	most   int

	mu     sync.Mutex
	byTask map[string]*list.Element
	byAge  list.List // of *history, the latest first
	size   int
}

type history struct {
	task string
	log  []*Event
	size int
}

func newHistories(c *Client, most int) *histories {
	return &histories{client: c, most: most, byTask: map[string]*list.Element{}}
}

// read returns a task with its whole log. The slice is the caller's, and its events are shared.
func (h *histories) read(ctx context.Context, id string) (*provenance.Task, []*Event, error) {
	known := h.take(id)
	t, continues, err := known.extend(ctx, h.client)
	if err == nil && !continues {
		known = &history{task: id}
		t, _, err = known.extend(ctx, h.client)
	}
	if err != nil {
		return nil, nil, err
	}
	if !t.State.Final() {
		h.keep(known)
	}
	return t, slices.Clone(known.log), nil
}

// extend adds the new events. It reads the last known one again, and reports whether that is
// the same: a gateway that was restored from a backup may have another log under the same ID.
func (h *history) extend(ctx context.Context, c *Client) (t *provenance.Task, continues bool, err error) {
	known := uint64(len(h.log))
	continues = known == 0
	t, err = c.readEvents(ctx, h.task, max(known, 1)-1, noLast, func(e *Event) {
		if e.Number == known {
			last := &h.log[known-1].Origin
			continues = e.Origin.Digest == last.Digest && e.Origin.Time.Equal(last.Time)
		} else if continues {
			h.log, h.size = append(h.log, e), h.size+e.footprint()
		}
	})
	return t, continues, err
}

// footprint estimates an event's memory, with its hop records and its parsed message.
func (e *Event) footprint() int {
	return 1<<10 + e.Envelope.Size() + e.Envelope.TraceContext().Size() + 4*len(e.Envelope.Message)
}

// take removes a task's log and returns it, or an empty one.
func (h *histories) take(id string) *history {
	h.mu.Lock()
	defer h.mu.Unlock()
	if at := h.byTask[id]; at != nil {
		return h.remove(at)
	}
	return &history{task: id}
}

func (h *histories) keep(latest *history) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.byAge.Len() > 0 && h.size+latest.size > h.most {
		h.remove(h.byAge.Back())
	}
	h.byTask[latest.task] = h.byAge.PushFront(latest)
	h.size += latest.size
}

func (h *histories) remove(at *list.Element) *history {
	removed := h.byAge.Remove(at).(*history)
	delete(h.byTask, removed.task)
	h.size -= removed.size
	return removed
}

package pebble

import (
	"sync"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
)

const (
	cachedTasks   = 2048
	maxCachedTask = 1 << 10 // bytes of [task.Task.Extras]; a task with more is not cached

	cachedEventBytes = 4 << 20 // of all tasks together
	maxCachedEvent   = 8 << 10
)

// A taskCache has tasks that were written lately, as they are on disk, and the ends of their logs. A task that is being
// worked on is read several times for each of its messages, and its caller waits to read each new event. A cache that
// is full begins anew.
type taskCache struct {
	mu         sync.Mutex
	tasks      map[string]*task.Task
	events     map[string][]store.Event // each without a gap
	eventBytes int                      // that were added to events since it began
}

// A newEvent is one that a batch has added to a task's log.
type newEvent struct {
	task string
	store.Event
	tooLarge bool // for the cache, so it has no body here
}

// get returns a cached task, which the caller must not change, or nil.
func (c *taskCache) get(id string) *task.Task {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.tasks[id]
}

// eventsOf returns a task's events after one number and up to a higher one, or nil unless it has them all. The caller must not change them.
func (c *taskCache) eventsOf(id string, after, last uint64) []store.Event {
	c.mu.Lock()
	defer c.mu.Unlock()
	events := c.events[id]
	if len(events) == 0 || after+1 < events[0].Number || last > events[len(events)-1].Number {
		return nil
	}
	before := events[0].Number - 1
	return events[after-before : last-before]
}

// update takes the events that a batch has added, and what it has made of tasks, with nil for one that is deleted.
func (c *taskCache) update(added []newEvent, written map[string]*task.Task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range added {
		c.addEvent(e)
	}
	for id, k := range written {
		if c.tasks == nil || len(c.tasks) == cachedTasks {
			c.tasks = map[string]*task.Task{}
		}
		c.tasks[id] = k
		if k == nil || k.Extras() > maxCachedTask {
			delete(c.tasks, id)
		}
		if k == nil || k.Packed > 0 {
			delete(c.events, id)
		}
	}
}

func (c *taskCache) addEvent(e newEvent) {
	if e.tooLarge {
		delete(c.events, e.task)
		return
	}
	if c.events == nil || c.eventBytes > cachedEventBytes {
		c.events, c.eventBytes = map[string][]store.Event{}, 0
	}
	events := c.events[e.task]
	if len(events) > 0 && events[len(events)-1].Number != e.Number-1 { // the task is a new one with the same ID
		events = nil
	}
	c.events[e.task], c.eventBytes = append(events, e.Event), c.eventBytes+len(e.Body)+store.Overhead
}

package pebble

import (
	"sync"

	"github.com/uaigateway/uai-gateway/internal/task"
)

// maxGivenMarks bounds the marks that wait for a writer whose disk hangs.
const maxGivenMarks = 1 << 16

// givenMarks are the calls of MarkGiven since the last batch. They ride with the next one,
// which upkeep begins if no write does, so they cost a call no fsync.
type givenMarks struct {
	mu    sync.Mutex
	marks []givenMark
}

type givenMark struct {
	task string
	to   task.Role
}

// MarkGiven implements store.Store.
func (s *Store) MarkGiven(id string, to task.Role) {
	g := &s.given
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.marks) < maxGivenMarks {
		g.marks = append(g.marks, givenMark{id, to})
	}
}

func (g *givenMarks) waiting() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.marks) > 0
}

func (g *givenMarks) take() (marks []givenMark) {
	g.mu.Lock()
	defer g.mu.Unlock()
	marks, g.marks = g.marks, nil
	return marks
}

func (t *txn) markGiven(marks []givenMark) {
	for _, mark := range marks {
		before := t.task(mark.task)
		if before == nil {
			continue
		}
		after := before.Clone()
		changed := after.Give(mark.to)
		if changed {
			t.replaceTask(before, after)
		}
	}
}

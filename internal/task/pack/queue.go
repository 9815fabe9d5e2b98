package pack

import (
	"sync"

	"github.com/uaigateway/uai-gateway/uai"
)

// A task that finds the queue full stays as large as it is.
const (
	maxQueued         = 8192
	maxQueuedPerAgent = 1024
)

// A queue has the tasks that wait for their next step. Agents take turns, and so do the tasks of each, so neither a long
// log nor a busy agent keeps the others waiting. It is safe for concurrent use, and its zero value is empty.
type queue struct {
	mu      sync.Mutex
	agents  []uai.ID // those that have tasks here, in the order of their turns
	byAgent map[uai.ID][]string
	has     map[string]bool
}

// add puts a task behind the others of its agent, unless it is there already.
func (q *queue) add(agent uai.ID, id string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.has[id] || len(q.has) >= maxQueued || len(q.byAgent[agent]) >= maxQueuedPerAgent {
		return
	}
	if q.has == nil {
		q.byAgent, q.has = map[uai.ID][]string{}, map[string]bool{}
	}
	if q.byAgent[agent] == nil {
		q.agents = append(q.agents, agent)
	}
	q.byAgent[agent], q.has[id] = append(q.byAgent[agent], id), true
}

// take removes the task whose turn it is.
func (q *queue) take() (id string, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.agents) == 0 {
		q.agents, q.byAgent, q.has = nil, nil, nil
		return "", false
	}
	agent := q.agents[0]
	ids := q.byAgent[agent]
	q.agents = q.agents[1:]
	delete(q.has, ids[0])
	delete(q.byAgent, agent)
	if len(ids) > 1 {
		q.agents, q.byAgent[agent] = append(q.agents, agent), ids[1:]
	}
	return ids[0], true
}

package relay

import (
	"slices"
	"time"
)

// This file keeps a new connection from overtaking the mail of one that has ended. The store
// shows that mail as held until its release is written. So a connection gets nothing from a
// queue that other replicas hold mail of, until each has answered a question put after it came.

// askInterval is how often a question is repeated, for a replica that has missed it or could not answer.
const askInterval = time.Second

// ask puts the connection's question. An answer to a repetition counts for it too.
func (t *take) ask() error {
	r := t.to
	if !t.now.Before(r.askAgain) {
		question, err := t.relay.Store.Ask(t.owner)
		if err != nil {
			return err
		}
		if r.askAgain = t.now.Add(askInterval); r.question == 0 {
			r.question = question
		}
	}
	t.retry(r.askAgain)
	return nil
}

// vouch answers the last question about the agent, unless mail is about to be given back.
func (m *mailbox) vouch() {
	question := m.relay.Store.Asked(m.owner)
	if question <= m.vouched.Load() {
		return
	}
	m.mu.Lock() // so the store has been told of every connection that was detached
	defer m.mu.Unlock()
	if !m.losingOne() {
		m.vouched.Store(question)
		m.relay.Store.Vouch(m.owner, question)
	}
}

// losingOne reports whether a connection has ended and still has deliveries. It needs mu.
func (m *mailbox) losingOne() bool {
	return slices.ContainsFunc(m.receivers, func(r *Receiver) bool {
		select {
		case <-r.over:
			return len(r.out) > 0
		default:
			return false
		}
	})
}

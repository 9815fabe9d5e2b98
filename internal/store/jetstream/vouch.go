package jetstream

import (
	"context"

	"github.com/uaigateway/uai-gateway/uai"
)

// This file lets a replica learn that another still holds what the stream says. A question's
// number is its place in the stream, so an answer that names it came later, whatever the clocks say.

// Ask implements store.Store.
func (s *Store) Ask(agent uai.ID) (question uint64, err error) {
	ctx, cancel := context.WithTimeout(s.open, patience)
	defer cancel()
	err = s.ask(func() (err error) {
		question, err = s.write(ctx, change{key: key(kindAsk, s.session(), agent), data: encode(new(value))})
		return err
	})
	return question, err
}

// Asked implements store.Store.
func (s *Store) Asked(agent uai.ID) (question uint64) {
	self := s.session()
	s.look(func(v *view) {
		for session := range v.members {
			if session != self {
				question = max(question, v.belongings[session][key(kindAsk, session, agent)])
			}
		}
	})
	return question
}

// Vouch implements store.Store. It goes through the lane of the agent's settlements.
func (s *Store) Vouch(agent uai.ID, question uint64) {
	s.owe(uint64(agent), 1, func(t *txn, _ int) { t.put(key(kindVouch, t.session, agent), new(vouch(question))) })
}

func (v *view) applyVouch(m stored) error {
	answered, err := decode[vouch](m.data)
	if answered == nil {
		delete(v.vouches, m.key)
	} else {
		v.vouches[m.key] = *answered
	}
	return err
}

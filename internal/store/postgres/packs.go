package postgres

import (
	"context"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// PackEvents implements store.Store.
func (s *Store) PackEvents(ctx context.Context, p store.Packing) error {
	id := p.Task.ID
	return s.await(ctx, &write{
		prepare: func(n *needs) { n.tasks[id] = nil },
		apply: func(t *txn) {
			applied := p.Apply(t)
			if !applied || len(p.Packs) == 0 {
				return
			}
			for _, pack := range p.Packs {
				t.queue(`WITH gone AS (DELETE FROM @.events WHERE task = $1 AND number BETWEEN $2 AND $3 RETURNING body)
					UPDATE @.bodies SET uses = uses - n FROM (SELECT body, count(*) FROM gone WHERE body <> 0 GROUP BY 1) AS u (released, n) WHERE id = released`,
					[]byte(id), bigint(pack.First), bigint(pack.Last))
				t.addPack(id, pack)
			}
			t.queue(`DELETE FROM @.bodies WHERE uses = 0`)
		},
	})
}

func (t *txn) addPack(id string, pack store.Pack) {
	p := piece{size: len(pack.Body), inline: pack.Body}
	t.queue(`INSERT INTO @.events VALUES ($1, $2, 0, 0, false, '', '', '', 0, $3, $4)`, []byte(id), bigint(pack.Last), p.append(nil), bigint(pack.First))
}

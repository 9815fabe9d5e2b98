package jetstream

import "github.com/uaigateway/uai-gateway/internal/store"

// Survey implements store.Store.
func (s *Store) Survey(look func([]store.Stock)) error {
	if err := s.down(); err != nil {
		return err
	}
	var stocks []store.Stock
	s.look(func(v *view) {
		for receiver, mailbox := range v.mailboxes {
			for sender, ends := range mailbox {
				q := store.Queue{Receiver: receiver, Sender: sender}
				if waiting, dead := ends.waiting(), ends.place.deadUnder(v.tenures(q)); waiting+dead > 0 {
					stocks = append(stocks, store.Stock{Queue: q, Bytes: waiting, DeadBytes: dead, Walk: (&reading{Store: s, q: q, ends: *ends}).walk})
				}
			}
		}
	})
	look(stocks)
	return nil
}

// walk fails if mail is settled before it gets there.
func (r *reading) walk(after uint64, visit func(store.Piece) bool) error {
	r.ahead = 0
	return r.ask(func() error {
		return r.letters(after, func(seq uint64, l *letter) (bool, error) {
			return visit(store.Piece{Seq: seq, Bytes: l.charge(), Accepted: l.accepted}), nil
		})
	})
}

// CountTasks implements store.Store.
func (s *Store) CountTasks() (counts store.TaskCounts, err error) {
	s.look(func(v *view) { counts = v.tasks.counts })
	return counts, s.down()
}

// Disk implements store.Store. The disks are the NATS servers', so it has no figures.
func (s *Store) Disk() store.Disk { return store.Disk{Full: s.full.Load()} }

package postgres

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// A body stands in each piece while all its copies together take at most maxInline bytes.
const maxInline = 8 << 10

// A resend is a row of the table of resends: an entry's key and digest, by which a later duplicate is recognized.
type resend struct {
	store.Queue
	key      string
	digest   store.ShortDigest
	accepted int64
}

func (r *resend) encode() []byte {
	b := make([]byte, 0, 2*binary.MaxVarintLen64+len(r.digest)+len(r.key))
	return append(append(appendNumbers(b, uint64(r.Receiver), uint64(r.Sender)), r.digest[:]...), r.key...)
}

func decodeResend(encoded []byte, accepted int64) (resend, error) {
	d := decoder{rest: encoded}
	r := resend{Queue: store.Queue{Receiver: uai.ID(d.number()), Sender: uai.ID(d.number())}, accepted: accepted}
	copy(r.digest[:], d.bytes(uint64(len(r.digest))))
	r.key = string(d.rest)
	return r, d.err
}

func hash(b []byte) uint64 {
	sum := sha256.Sum256(b)
	return binary.BigEndian.Uint64(sum[:])
}

// resendHash files a key under the generations of its queue's ends, so that the next agent with an ID does not find it.
func resendHash(q store.Queue, key string, receiver, sender store.Registration) int64 {
	var buffer [128]byte
	return int64(hash(append(appendNumbers(buffer[:0], uint64(q.Receiver), uint64(q.Sender), receiver.KeyGeneration(), sender.KeyGeneration()), key...)))
}

// Append implements store.Store.
func (s *Store) Append(ctx context.Context, entries []store.Entry) ([]store.Result, error) {
	var results []store.Result
	hashes := make([][]int64, len(entries))
	w := &write{
		prepare: func(n *needs) {
			for i := range entries {
				hashes[i] = s.prepareEntry(&entries[i], n)
			}
		},
		apply: func(t *txn) {
			results = store.AppendAll(entries, t, func(i int, results []store.Result) []store.Result { return t.append(&entries[i], hashes[i], results) })
		},
	}
	for i := range entries {
		w.size += len(entries[i].Body) + len(entries[i].Copies)*store.Overhead
	}
	if err := s.await(ctx, w); err != nil {
		return nil, err
	}
	return results, nil
}

// admittedRegistration returns the registration under which an entry was admitted.
func (s *Store) admittedRegistration(e *store.Entry, agent uai.ID) store.Registration {
	if e.Registrations != nil {
		return e.Registrations[agent]
	}
	return s.registrations.get(agent).Registration
}

// prepareEntry names the rows that an entry needs, and returns the hash of its key for each copy.
func (s *Store) prepareEntry(e *store.Entry, n *needs) (hashes []int64) {
	if e.From != nil {
		e.From.Accepted = timeOf(nanos(e.From.Accepted)) // a peer may give any year, and JSON holds only some
	}
	if step := e.Task; step != nil {
		n.tasks[step.ID], n.steps[stepOf(step.ID, step.Role, e.Key)] = nil, nil
		if step.Follows != "" {
			n.steps[stepOf(step.ID, step.Role, step.Follows)] = nil
		}
		if step.Opens != nil {
			n.remnants[store.TombstoneKey(step.ID)] = nil
		}
		return nil
	}
	hashes = make([]int64, len(e.Copies))
	sender := s.admittedRegistration(e, e.Sender)
	for i := 0; i < len(hashes) && e.Key != ""; i++ {
		receiver := e.Copies[i].Receiver
		hashes[i] = resendHash(store.Queue{Receiver: receiver, Sender: e.Sender}, e.Key, s.admittedRegistration(e, receiver), sender)
		n.resends[hashes[i]] = nil
	}
	return hashes
}

func (t *txn) readResends() {
	if len(t.resends) == 0 {
		return
	}
	var hash, accepted int64
	var encoded []byte
	hashes := slices.AppendSeq(make([]int64, 0, len(t.resends)), maps.Keys(t.resends))
	each(t.queue(`SELECT hash, accepted, resend FROM @.resends WHERE hash = ANY($1)`, hashes), []any{&hash, &accepted, &encoded}, func() error {
		r, err := decodeResend(encoded, accepted)
		t.resends[hash] = append(t.resends[hash], r)
		return err
	})
}

// recall returns the digest that a key was last stored with, or nil if that is not within the window.
func (t *txn) recall(hash int64, q store.Queue, key string) (digest []byte) {
	latest := nanos(t.now.Add(-t.limits.Deduplication))
	for i := range t.resends[hash] {
		if r := &t.resends[hash][i]; r.Queue == q && r.key == key && r.accepted > latest {
			digest, latest = r.digest[:], r.accepted
		}
	}
	return digest
}

// wasRemoved reports whether one of the agents has been removed since the entry was admitted.
func (t *txn) wasRemoved(e *store.Entry, agents ...uai.ID) bool {
	for i := 0; i < len(agents) && e.Registrations != nil; i++ {
		admitted, now := e.Registrations[agents[i]], t.registrations.get(agents[i])
		if now.Generation != admitted.Generation || now.Leaving && !admitted.Leaving {
			return true
		}
	}
	return false
}

// append adds the result for each of the entry's copies to results.
func (t *txn) append(e *store.Entry, hashes []int64, results []store.Result) []store.Result {
	if e.Task != nil {
		return append(results, t.step(e))
	}
	p, copies := t.newPiece(e.Body, len(e.Copies)), 0
	p.deadline = nanos(e.Deadline)
	for i, c := range e.Copies {
		q := store.Queue{Receiver: c.Receiver, Sender: e.Sender}
		p.tail = c.Tail
		result := e.Judge(t.recall(hashes[i], q, e.Key))
		if result == store.Stored && t.wasRemoved(e, q.Sender, q.Receiver) {
			result = store.Unregistered
		}
		if result == store.Stored {
			result = t.Room(q, p.charge())
		}
		results = append(results, result)
		if result != store.Stored {
			continue
		}
		t.enqueue(q, p)
		copies++
		if e.Key != "" {
			t.remember(hashes[i], resend{q, e.Key, store.ShortDigest(e.Digest[:]), p.accepted})
		}
	}
	t.share(&p, e.Body, copies)
	return results
}

func (t *txn) remember(hash int64, r resend) {
	t.resends[hash] = append(t.resends[hash], r)
	t.rows.resends.add(hash, r.accepted, r.encode())
}

// newPiece returns a piece for a body that will have a number of uses. If the body is too large to be inline, [txn.share] must store it.
func (t *txn) newPiece(body []byte, uses int) piece {
	p := piece{accepted: nanos(t.now), size: len(body), inline: body}
	if len(body)*uses > maxInline {
		p.shared, p.inline = t.newBodyID(), nil
	}
	return p
}

func (t *txn) newBodyID() uint64 {
	t.meta.Seq = max(t.meta.Seq+1, t.firstSeq)
	return t.meta.Seq
}

func (t *txn) share(p *piece, body []byte, uses int) {
	if p.shared != 0 && uses > 0 {
		t.rows.bodies.add(int64(p.shared), int64(uses), body)
	}
}

func (t *txn) HighWater(s store.Source) (store.Position, bool) { return t.marks.lookup(s) }

func (t *txn) SetHighWater(s store.Source, p store.Position) { t.marks.set(s, p) }

func (t *txn) Room(q store.Queue, charge int64) store.Result {
	t.sumMailbox(q.Receiver)
	return t.mailboxes.Room(q, t.peerOf(q.Sender), t.queues.get(q).MailUse, charge)
}

// Reserve implements store.Ledger. A server whose disk is full fails the transaction.
func (t *txn) Reserve(int64) bool { return true }

func (t *txn) peerOf(agent uai.ID) string { return t.registrations.get(agent).Peer() }

// sumMailbox adds up a receiver's queues, the first time that the transaction asks.
func (t *txn) sumMailbox(receiver uai.ID) {
	if t.summed[receiver] {
		return
	}
	t.summed[receiver] = true
	for sender := range t.senders[receiver] {
		q := store.Queue{Receiver: receiver, Sender: sender}
		t.mailboxes.Count(q, t.peerOf(sender), store.MailUse{}, t.queues.rows[q].MailUse)
	}
}

// account stores a queue's record, with a change of what it holds.
func (t *txn) account(q store.Queue, shared queue, mail, dead int64) {
	t.sumMailbox(q.Receiver)
	change := store.MailUse{Mail: mail, Dead: dead}
	t.mailboxes.Count(q, t.peerOf(q.Sender), shared.MailUse, change)
	shared.MailUse = shared.Plus(change)
	t.setQueue(q, shared)
}

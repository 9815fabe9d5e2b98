package jetstream

import (
	"context"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file holds and settles mail.

// turn also changes when a session ends, which gives back what that held.
func (v *view) turn(p *place) uint64 { return p.turn + v.departures }

// Standing implements store.Store.
func (s *Store) Standing(q store.Queue, instance string) *store.Standing {
	standing, session, tag := &store.Standing{Vouched: store.Undisputed}, s.session(), instanceTag(instance)
	var p *place
	s.look(func(v *view) {
		p = v.queue(q).place
		standing.Turn, standing.Dead = v.turn(p), p.dead
		for _, h := range p.out {
			if h.session != session {
				standing.Vouched = min(standing.Vouched, uint64(v.vouches[key(kindVouch, h.session, q.Receiver)]))
			}
		}
	})
	out := 0
	for _, h := range p.out {
		out += h.count
		standing.Closed = standing.Closed || out >= maxOut || tag != "" && h.instance == tag && h.session != session
	}
	for i := range p.refused {
		if r := &p.refused[i]; r.waits() && p.holder(r.from) == nil {
			standing.Waiting = append(standing.Waiting, p.mail(store.Ref{Queue: q, Seq: r.from}, r.accepted, r.deadline))
		}
	}
	return standing
}

// place returns a queue's for the txn to change.
func (t *txn) place(q store.Queue) *place {
	e := t.queue(q)
	if !e.own {
		e.own = true
		e.place.unshare()
		t.fromView(queueKey(kindPlace, q), func(v *view) uint64 { return v.ends(q).placeVersion })
		t.putSized(queueKey(kindPlace, q), e.place, 40*len(e.place.refused)+8*len(e.place.gone))
	}
	return e.place
}

// letter returns mail that is not gone and the numbers that it stands for, or nil.
func (t *txn) letter(ref store.Ref) (*letter, span) {
	e := t.queue(ref.Queue)
	if ref.Seq < firstSeq || e.place.gone.has(ref.Seq) {
		return nil, span{}
	}
	if e.segment == nil || e.number != ref.Seq>>indexBits {
		e.number = ref.Seq >> indexBits
		at := queueKey(kindMail, ref.Queue, e.number)
		if e.segment = t.segments.get(at); e.segment == nil {
			e.segment = load[segment](t, at)
		}
	}
	return e.segment.letter(ref.Seq)
}

// Hold implements store.Store.
func (s *Store) Hold(claims []store.Claim) ([]bool, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	if err := s.down(); err != nil {
		return nil, err
	}
	got := make([]bool, len(claims))
	err := s.await(context.Background(), uint64(claims[0].Receiver), len(claims), func(t *txn, i int) { got[i] = t.hold(&claims[i]) })
	if err == nil {
		return got, nil
	}
	var undone []store.Settlement // it may have taken effect all the same
	for _, c := range claims {
		for _, seqs := range c.Seqs {
			for _, seq := range seqs {
				undone = append(undone, store.Settlement{Ref: store.Ref{Queue: c.Queue, Seq: seq}, Fate: store.Returned})
			}
		}
	}
	s.Settle(undone)
	return nil, err
}

func (t *txn) hold(c *store.Claim) bool {
	p := t.queue(c.Queue).place
	if !t.view.members[t.session] {
		t.fail(errEnded)
	}
	free, mail := t.view.turn(p) == c.Turn, map[string][]span{}
	if !free {
		return false
	}
	for instance, seqs := range c.Seqs {
		for _, seq := range seqs { // all of them, to learn in one go which segments are needed
			l, numbers := t.letter(store.Ref{Queue: c.Queue, Seq: seq})
			free, mail[instance] = free && l != nil && p.holder(seq) == nil, append(mail[instance], numbers)
		}
	}
	if !free {
		return false
	}
	t.place(c.Queue).turn++
	for instance, all := range mail {
		tag := instanceTag(instance)
		for _, numbers := range all {
			p.hold(t.session, tag, numbers)
		}
	}
	return true
}

// Settle implements store.Store.
func (s *Store) Settle(settlements []store.Settlement) {
	for len(settlements) > 0 {
		receiver := settlements[0].Receiver
		count := slices.IndexFunc(settlements, func(other store.Settlement) bool { return other.Receiver != receiver })
		if count < 0 {
			count = len(settlements)
		}
		own := settlements[:count]
		s.owe(uint64(receiver), count, func(t *txn, i int) { t.settle(&own[i]) })
		settlements = settlements[count:]
	}
}

func (t *txn) settle(s *store.Settlement) {
	holder := t.queue(s.Queue).place.holder(s.Seq)
	if holder != nil && holder.session != t.session && !s.Forced {
		return
	}
	l, numbers := t.letter(s.Ref)
	if l == nil {
		return
	}
	p := t.place(s.Queue) // even if nothing changes, so that no batch which was given up on lands after this
	if p.release(numbers); holder == nil || s.Fate != store.Removed {
		p.turn++
	}
	switch s.Fate {
	case store.Returned:
		return
	case store.Postponed:
		p.setRefusal(refusal{numbers, s.Refusals, s.NotBefore, l.accepted, l.deadline, s.Unseen})
		return
	case store.Buried:
		t.bury(s, l)
	case store.Removed:
		t.use(l, -1)
	}
	if i, found := p.findRefusal(s.Seq); found {
		p.refused = slices.Delete(p.refused, i, i+1)
	}
	p.gone.add(numbers)
	p.removed += l.charge()
	if n := s.Seq >> indexBits; p.gone.skip(segmentSpan(n).from) > segmentSpan(n).to {
		t.put(queueKey(kindMail, s.Queue, n), nil)
		if slices.ContainsFunc(t.queue(s.Queue).segment.letters, func(l letter) bool { return !l.deadline.IsZero() }) {
			t.put(queueKey(kindDue, s.Queue, n), nil)
		}
	}
}

func (t *txn) bury(s *store.Settlement, l *letter) {
	t.addDead(&deadLetter{queue: s.Queue, died: t.now, refusals: s.Refusals, reason: s.Reason, orphan: t.view.late(s.Queue, l), letter: *l})
	notice := letter{accepted: t.now, size: len(s.Notice), inline: s.Notice}
	failure, told := s.Effects()
	if failure != nil {
		t.step(failure, notice)
	}
	for _, party := range told {
		if notice.admitted[0] = l.admitted[0]; party == s.Sender {
			notice.admitted[0] = l.admitted[1]
		}
		if q := (store.Queue{Receiver: party, Sender: uai.Gateway}); !t.view.late(q, &notice) {
			t.enqueue(q, notice)
		}
	}
}

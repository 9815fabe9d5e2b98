package jetstream

import (
	"cmp"
	"slices"
	"time"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// A Seq is its segment's number, from 1, and then its index there. A segment's last letter
// stands for the unused indexes too, so that neighbours in a queue join up as spans.
const (
	indexBits  = 10
	maxLetters = 1 << indexBits
	firstSeq   = maxLetters
)

// These keep a place within one message.
const (
	maxOut  = 8192  // deliveries
	maxGaps = 16384 // between mail that is gone, beyond which a deadline waits for its mail's turn
)

func segmentSpan(n uint64) span { return span{n << indexBits, (n+1)<<indexBits - 1} }

// letter returns the one with this Seq and the numbers that it stands for, or nil.
func (s *segment) letter(seq uint64) (*letter, span) {
	switch i := int(seq % maxLetters); {
	case s == nil || i >= len(s.letters):
		return nil, span{}
	case i == len(s.letters)-1:
		return &s.letters[i], span{seq, seq | (maxLetters - 1)}
	default:
		return &s.letters[i], span{seq, seq}
	}
}

// A place is the receiver's end of a queue: what has become of its mail.
type place struct {
	turn    uint64
	gone    spans
	removed int64 // the charges of all that is gone
	out     []holding
	refused []refusal // by Seq

	dead    int64 // the charges of the dead letters, under these tenures
	tenures tenures
}

func (p *place) code(c *coder) {
	number(c, &p.turn)
	p.gone.code(c)
	number(c, &p.removed)
	list(c, &p.out, (*holding).code)
	list(c, &p.refused, (*refusal).code)
	number(c, &p.dead)
	p.tenures.code(c)
}

// A holding is what one instance has through one session. It ends with that.
type holding struct {
	session, instance string
	count             int
	seqs              spans
}

func (h *holding) code(c *coder) {
	c.text(&h.session)
	c.text(&h.instance)
	number(c, &h.count)
	h.seqs.code(c)
}

// instanceTag is short whatever the name. Two that collide only take turns.
func instanceTag(name string) string {
	if name == "" {
		return ""
	}
	return hash(name)[:12]
}

// A refusal is mail that was postponed, and may be out again.
type refusal struct {
	span
	count                         int
	notBefore, accepted, deadline time.Time
	unseen                        bool
}

func (r *refusal) code(c *coder) {
	length := r.to - r.from
	number(c, &r.from)
	if number(c, &length); c.reading {
		r.to = r.from + length
	}
	number(c, &r.count)
	c.time(&r.notBefore)
	c.time(&r.accepted)
	c.time(&r.deadline)
	c.flag(&r.unseen)
}

// waits reports whether later mail may overtake it.
func (r *refusal) waits() bool { return !r.unseen && !r.notBefore.IsZero() }

// among returns the place without the holdings of sessions that have ended. It shares the
// rest with p.
func (p *place) among(members map[string]bool) *place {
	live := *p
	live.out = slices.DeleteFunc(slices.Clone(p.out), func(h holding) bool { return !members[h.session] })
	return &live
}

// unshare makes the result of among safe to change.
func (p *place) unshare() {
	p.gone, p.refused = slices.Clone(p.gone), slices.Clone(p.refused)
	for i := range p.out {
		p.out[i].seqs = slices.Clone(p.out[i].seqs)
	}
}

func (p *place) holder(seq uint64) *holding {
	for i := range p.out {
		if p.out[i].seqs.has(seq) {
			return &p.out[i]
		}
	}
	return nil
}

func (p *place) hold(session, instance string, mail span) {
	i := slices.IndexFunc(p.out, func(h holding) bool { return h.session == session && h.instance == instance })
	if i < 0 {
		i, p.out = len(p.out), append(p.out, holding{session: session, instance: instance})
	}
	p.out[i].seqs.add(mail)
	p.out[i].count++
}

func (p *place) release(mail span) {
	if h := p.holder(mail.from); h != nil {
		h.seqs.remove(mail)
		h.count--
		p.out = slices.DeleteFunc(p.out, func(h holding) bool { return len(h.seqs) == 0 })
	}
}

func (p *place) findRefusal(seq uint64) (index int, found bool) {
	return slices.BinarySearchFunc(p.refused, seq, func(r refusal, seq uint64) int { return cmp.Compare(r.from, seq) })
}

func (p *place) setRefusal(r refusal) {
	if i, found := p.findRefusal(r.from); found {
		p.refused[i] = r
	} else {
		p.refused = slices.Insert(p.refused, i, r)
	}
}

// next returns the first Seq from this one on that is not gone, and is free if it must be.
func (p *place) next(seq uint64, free bool) uint64 {
	for seq = max(seq, firstSeq); ; {
		before := seq
		if seq = p.gone.skip(seq); !free {
			return seq
		}
		for i := range p.out {
			seq = p.out[i].seqs.skip(seq)
		}
		if i, found := p.findRefusal(seq); found && p.refused[i].waits() {
			seq = p.refused[i].to + 1
		}
		if seq == before {
			return seq
		}
	}
}

// mail returns a letter as it stands, without its body.
func (p *place) mail(ref store.Ref, accepted, deadline time.Time) store.Mail {
	m := store.Mail{Ref: ref, Accepted: accepted, Deadline: deadline}
	if i, found := p.findRefusal(ref.Seq); found {
		m.Refusals, m.NotBefore, m.Unseen = p.refused[i].count, p.refused[i].notBefore, p.refused[i].unseen
	}
	return m
}

// deadUnder returns the charges of the dead letters that are no orphans.
func (p *place) deadUnder(now tenures) int64 {
	if p.tenures != now {
		return 0
	}
	return p.dead
}

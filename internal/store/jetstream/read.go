package jetstream

import (
	"cmp"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/RaduBerinde/btreemap"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// cacheSize is how many bytes each of a cache's two generations holds.
const cacheSize = 32 << 20

// A segmentCache has the segments that were last written or read. It spares the second
// and third reading of one, for holding its mail and for settling that.
type segmentCache struct {
	mu         sync.Mutex
	young, old map[string]*segment
	size       int // of young
}

func (c *segmentCache) get(key string) *segment {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.young[key], c.old[key])
}

func (c *segmentCache) add(key string, data []byte) (*segment, error) {
	s, err := decode[segment](data)
	if s == nil {
		return nil, cmp.Or(err, errGone)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.young == nil || c.size >= cacheSize {
		c.young, c.old, c.size = map[string]*segment{}, c.young, 0
	}
	c.young[key], c.size = s, c.size+cap(data)+256*(1+len(s.letters))
	return s, nil
}

// A reading goes through a queue as it stood at one time.
type reading struct {
	*Store
	q     store.Queue
	ends  queue
	now   tenures
	free  bool
	ahead int // how many segments to fetch beside the next one that is missing
}

func (s *Store) newReading(q store.Queue, free bool) *reading {
	r := &reading{Store: s, q: q, free: free}
	s.look(func(v *view) { r.ends, r.now = v.queue(q), v.tenures(q) })
	return r
}

// next returns the first Seq from this one on, or 0 if there is none.
func (r *reading) next(seq uint64) uint64 {
	if seq = r.ends.place.next(seq, r.free); seq>>indexBits > r.ends.tail.segments {
		return 0
	}
	return seq
}

func (r *reading) segment(n uint64) (*segment, error) {
	keys := []string{queueKey(kindMail, r.q, n)}
	if s := r.segments.get(keys[0]); s != nil {
		return s, nil
	}
	for seq := r.next(segmentSpan(n).to + 1); seq != 0 && len(keys) <= r.ahead; seq = r.next(segmentSpan(seq>>indexBits).to + 1) {
		keys = append(keys, queueKey(kindMail, r.q, seq>>indexBits))
	}
	r.ahead = min(2*r.ahead+1, atOnce-1)
	found, err := r.getAll(r.open, keys)
	if err != nil {
		return nil, err
	}
	for i := 1; i < len(keys); i++ {
		_, _ = r.segments.add(keys[i], found[i].data) // a fault shows when its turn comes
	}
	return r.segments.add(keys[0], found[0].data)
}

// letters visits those after a Seq, until visit says to stop or fails.
func (r *reading) letters(after uint64, visit func(seq uint64, l *letter) (more bool, err error)) (err error) {
	var s *segment
	var number uint64
	for seq, more := r.next(after+1), true; seq != 0 && more && err == nil; {
		if number != seq>>indexBits {
			if s, err = r.segment(seq >> indexBits); err != nil {
				return err
			}
			number = seq >> indexBits
		}
		l, numbers := s.letter(seq)
		if l == nil {
			numbers = segmentSpan(number)
		} else {
			more, err = visit(seq, l)
		}
		seq = r.next(numbers.to + 1)
	}
	return err
}

// Read implements store.Store.
func (s *Store) Read(want store.Range) ([]store.Mail, error) {
	mail, err := s.read(want)
	if errors.Is(err, errGone) && s.catchUp(s.open, 0) == nil { // another replica has just settled it
		return s.read(want)
	}
	return mail, err
}

func (s *Store) read(want store.Range) (mail []store.Mail, err error) {
	r, page := s.newReading(want.Queue, want.Free), want.Page
	err = s.ask(func() error {
		return r.letters(want.After, func(seq uint64, l *letter) (more bool, err error) {
			if !want.AcceptedBefore.IsZero() && !l.accepted.Before(want.AcceptedBefore) {
				return false, nil
			}
			if !page.Admits(l.size + len(l.tail)) {
				return false, nil
			}
			m := r.ends.place.mail(store.Ref{Queue: want.Queue, Seq: seq}, l.accepted, l.deadline)
			m.Orphan = l.admitted.endedBy(r.now)
			m.Body, err = s.content(l)
			mail = append(mail, m)
			return spend(&page, m.Body), err
		})
	})
	if err != nil {
		return nil, err
	}
	return mail, nil
}

// spend counts a body against a page, and reports whether that has room left.
func spend(page *store.Page, body []byte) bool {
	page.Count, page.Size = page.Count-1, page.Size-len(body)
	return page.Count > 0 && page.Size > 0
}

// Overdue implements store.Store.
func (s *Store) Overdue(by time.Time, after map[uai.ID]store.Due, count int) (map[uai.ID][]store.Due, error) {
	overdue := map[uai.ID][]store.Due{}
	s.look(func(v *view) {
		for from := (dueKey{}); ; {
			var next *dueKey
			for k := range v.due.Ascend(btreemap.GT(from), btreemap.Max[dueKey]()) {
				due := store.Due{Ref: store.Ref{Queue: store.Queue{Receiver: k.receiver, Sender: k.sender}, Seq: k.seq}, Deadline: moment(k.deadline)}
				last, p := after[k.sender], v.ends(due.Queue).place
				if passed := (dueKey{k.sender, nanos(last.Deadline), last.Receiver, last.Seq}); k.compare(passed) <= 0 {
					next = &passed
				} else if due.Deadline.After(by) || len(overdue[k.sender]) == count {
					next = &dueKey{k.sender, math.MaxInt64, math.MaxUint64, math.MaxUint64}
				} else if len(p.gone) < maxGaps && !p.gone.has(k.seq) && p.among(v.members).holder(k.seq) == nil {
					overdue[k.sender] = append(overdue[k.sender], due)
				}
				if next != nil {
					break
				}
			}
			if next == nil {
				return
			}
			from = *next
		}
	})
	return overdue, s.down()
}

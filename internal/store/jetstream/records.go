package jetstream

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file is format 2, with the records in place.go. A subject is the prefix, a kind and
// then the tokens named here. A replica has a view of the kinds under state, and asks the
// stream's leader for those under data. A backup writes a deletion with the token "end" there.
const (
	kindAgents   = "state.agents"   // session → agentList
	kindAsk      = "state.ask"      // session, agent → value, whose number in the stream is the question's
	kindBeat     = "state.beat"     // session → beat
	kindBody     = "state.body"     // ID → body
	kindCard     = "state.card"     // agent → value
	kindDeclared = "state.declared" // agent → declaration
	kindDue      = "state.due"      // receiver, sender, segment → deadlines
	kindList     = "state.list"     // hash of some settings → value, written when those are first seen
	kindMember   = "state.member"   // session → value
	kindPlace    = "state.place"    // receiver, sender → place
	kindRemnant  = "state.remnant"  // the hash in its key → remnant
	kindRole     = "state.role"     // hash of its name → value, which is a session
	kindSeat     = "state.seat"     // agent → seat
	kindSign     = "state.sign"     // session, agent, hash of the task and the peer → value
	kindTail     = "state.tail"     // receiver, sender → tail
	kindTask     = "state.task"     // hash of its ID → taskRecord
	kindValue    = "state.value"    // hash of its key → keyedValue
	kindVouch    = "state.vouch"    // session, agent → vouch

	kindChunk = "data.chunk" // body, number → its bytes, bare
	kindDead  = "data.dead"  // random → deadLetter, whose ID is its number in the stream
	kindEvent = "data.event" // hash of the task's ID, number → event
	kindMail  = "data.mail"  // receiver, sender, number → segment
	kindMark  = "data.mark"  // hash of the source → mark
	kindSeen  = "data.seen"  // hash of the queue, its tenures and the key → resend
	kindStep  = "data.step"  // hash of the task's ID, the role and the key → value, which is a digest
)

// key returns a subject without the prefix. No user's text may be among its tokens.
func key(kind string, tokens ...any) string {
	b := []byte(kind)
	for _, token := range tokens {
		if id, ok := token.(uai.ID); ok {
			token = uint64(id)
		}
		b = fmt.Append(append(b, '.'), token)
	}
	return string(b)
}

func queueKey(kind string, q store.Queue, tokens ...any) string {
	return key(kind, append([]any{q.Receiver, q.Sender}, tokens...)...)
}

// splitKey undoes key.
func splitKey(k string) (kind string, tokens []string) {
	if tokens = strings.Split(k, "."); len(tokens) < 3 {
		return "", nil
	}
	return tokens[0] + "." + tokens[1], tokens[2:]
}

// hash returns a token that stands for any text.
func hash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

func codeQueue(c *coder, q *store.Queue) {
	number(c, &q.Receiver)
	number(c, &q.Sender)
}

// tenures are those of a queue's receiver and sender.
type tenures [2]uint64

func (t *tenures) code(c *coder) {
	number(c, &t[0])
	number(c, &t[1])
}

// endedBy reports whether either is over at a time that has those of now.
func (t *tenures) endedBy(now tenures) bool { return t[0] < now[0] || t[1] < now[1] }

type value []byte

func (v *value) code(c *coder) { c.bytes((*[]byte)(v)) }

// A letter is one copy of an entry.
type letter struct {
	accepted, deadline time.Time
	size               int    // of the body
	shared             string // the body's ID, or empty if it is inline
	inline, tail       []byte
	admitted           tenures // of its queue
}

func (l *letter) code(c *coder) {
	c.time(&l.accepted)
	c.time(&l.deadline)
	number(c, &l.size)
	c.text(&l.shared)
	c.bytes(&l.inline)
	c.bytes(&l.tail)
	l.admitted.code(c)
}

// charge returns what the letter counts for against the limits.
func (l *letter) charge() int64 { return int64(l.size+len(l.tail)) + store.Overhead }

// A segment is the letters that one commit has added to a queue. It never changes.
type segment struct {
	letters []letter
	size    int // while it is being filled
}

func (s *segment) code(c *coder) { list(c, &s.letters, (*letter).code) }

// deadlines are those of a segment's letters, if any of them has one.
type deadlines []time.Time

func (d *deadlines) code(c *coder) { list(c, d, func(t *time.Time, c *coder) { c.time(t) }) }

// A tail is the senders' end of a queue.
type tail struct {
	segments uint64
	added    int64 // the charges of all the mail that there ever was
}

func (t *tail) code(c *coder) {
	number(c, &t.segments)
	number(c, &t.added)
}

// A body is kept in chunks for as long as it has uses, or a live session is storing it.
type body struct {
	uses    int
	session string
}

func (b *body) code(c *coder) {
	number(c, &b.uses)
	c.text(&b.session)
}

type deadLetter struct {
	queue    store.Queue
	tenures  tenures
	died     time.Time
	refusals int
	reason   string
	orphan   bool // it was one from the start
	letter
}

func (d *deadLetter) code(c *coder) {
	codeQueue(c, &d.queue)
	d.tenures.code(c)
	c.time(&d.died)
	number(c, &d.refusals)
	c.text(&d.reason)
	c.flag(&d.orphan)
	d.letter.code(c)
}

type resend struct {
	queue    store.Queue
	tenures  tenures
	key      string
	accepted time.Time
	digest   []byte
}

func (r *resend) code(c *coder) {
	codeQueue(c, &r.queue)
	r.tenures.code(c)
	c.text(&r.key)
	c.time(&r.accepted)
	c.bytes(&r.digest)
}

func (r *resend) subject() string {
	return key(kindSeen, hash(queueKey("", r.queue, r.tenures[0], r.tenures[1], r.key)))
}

type mark store.MarkRecord

func (m *mark) code(c *coder) {
	c.text(&m.Peer)
	codeQueue(c, &m.Queue)
	c.text(&m.Origin)
	number(c, &m.Seq)
	c.time(&m.Accepted)
}

func markKey(s store.Source) string { return key(kindMark, hash(queueKey("", s.Queue, s.Peer))) }

type taskRecord struct{ task.Task }

func (t *taskRecord) code(c *coder) {
	var text []byte
	if !c.reading {
		text, _ = json.Marshal(&t.Task) // its strings came in protobuf or JSON, so they are UTF-8
	}
	if c.bytes(&text); c.reading && json.Unmarshal(text, &t.Task) != nil {
		c.err = errDamaged
	}
}

func taskKey(id string) string { return key(kindTask, hash(id)) }

type event struct {
	task.Event
	key    string
	digest []byte
	letter
}

func (e *event) code(c *coder) {
	number(c, &e.Number)
	number(c, &e.Role)
	number(c, &e.State)
	c.time(&e.Time)
	c.flag(&e.News)
	c.text(&e.key)
	c.bytes(&e.digest)
	e.letter.code(c)
}

func eventKey(id string, n uint64) string { return key(kindEvent, hash(id), n) }

func stepKey(id string, role task.Role, k string) string {
	return key(kindStep, hash(fmt.Sprintf("%q %d %s", id, role, k)))
}

type seat struct {
	store.Seat
	version uint64 // not stored
}

func (s *seat) code(c *coder) {
	c.text(&s.Name)
	number(c, &s.Tenure)
	c.flag(&s.Leaving)
	if registration := s.Encode(); len(registration) > 0 || c.reading && len(c.b) > 0 { // format 1 has none
		c.bytes(&registration)
		var err error
		if s.Registration, err = store.DecodeRegistration(registration); err != nil {
			c.err = errDamaged
		}
	}
}

type keyedValue store.ValueRecord

func (v *keyedValue) code(c *coder) {
	c.text(&v.Key)
	c.bytes(&v.Value)
}

type declaration store.Declaration

func (d *declaration) code(c *coder) {
	number(c, &d.MaxEnvelope)
	c.bytes(&d.Capabilities)
}

// A beat says that a session lives.
type beat struct {
	stuck int // unless it is 0, one more than the lane that keeps losing to others
}

func (b *beat) code(c *coder) { number(c, &b.stuck) }

// A vouch is the last question about an agent that a session has answered.
type vouch uint64

func (v *vouch) code(c *coder) { number(c, v) }

// An agentList has a hash of each ID and holder in a replica's settings, in order.
type agentList []uint64

func (a *agentList) code(c *coder) { list(c, a, func(n *uint64, c *coder) { number(c, n) }) }

package jetstream

import (
	"cmp"
	"maps"
	"strconv"

	"github.com/RaduBerinde/btreemap"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

const treeDegree = 16

// A view is the records under state, as far as a replica has followed the stream. It can
// be behind, and it misses a version that was replaced before it got there. That does no
// harm to a write, which the stream refuses if it builds on an old version.
type view struct {
	version uint64 // of the last message

	mailboxes map[uai.ID]map[uai.ID]*queue // by receiver and sender
	due       *btreemap.BTreeMap[dueKey, struct{}]
	dueBy     map[string][]dueKey // by the key of their record
	unused    map[string]string   // bodies without a use, and who is storing them
	tasks     taskIndex
	remnants  map[string]*remnant // by key

	remnantSizes map[store.RoomID]int64

	seats    map[uai.ID]seat
	cards    map[uai.ID][]byte
	declared map[uai.ID]store.Declaration
	values   map[string][]byte

	members    map[string]bool // the live sessions
	departures uint64
	belongings map[string]map[string]uint64 // by session and key, the versions of its beat, agents, signs, asks and vouches
	vouches    map[string]vouch             // by key
	agents     map[string]agentList         // by session
	lists      map[string]uint64            // versions, by hash
	roles      map[string]role              // by hash
}

// A queue is the two ends of one. The place is shared, and never changes.
type queue struct {
	tail                      tail
	place                     *place
	tailVersion, placeVersion uint64
}

func (q *queue) waiting() int64 { return max(q.tail.added-q.place.removed, 0) }

type role struct {
	session string
	version uint64
}

type dueKey struct {
	sender   uai.ID
	deadline int64
	receiver uai.ID
	seq      uint64
}

func (a dueKey) compare(b dueKey) int {
	return cmp.Or(cmp.Compare(a.sender, b.sender), cmp.Compare(a.deadline, b.deadline), cmp.Compare(a.receiver, b.receiver), cmp.Compare(a.seq, b.seq))
}

func newView() *view {
	return &view{
		mailboxes: map[uai.ID]map[uai.ID]*queue{}, due: btreemap.New[dueKey, struct{}](treeDegree, dueKey.compare), dueBy: map[string][]dueKey{},
		unused: map[string]string{}, tasks: newTaskIndex(), remnants: map[string]*remnant{}, remnantSizes: map[store.RoomID]int64{},
		seats: map[uai.ID]seat{}, cards: map[uai.ID][]byte{}, declared: map[uai.ID]store.Declaration{}, values: map[string][]byte{},
		members: map[string]bool{}, belongings: map[string]map[string]uint64{}, vouches: map[string]vouch{},
		agents: map[string]agentList{}, lists: map[string]uint64{}, roles: map[string]role{},
	}
}

// ends returns a queue as it is stored.
func (v *view) ends(q store.Queue) *queue {
	if found := v.mailboxes[q.Receiver][q.Sender]; found != nil {
		return found
	}
	return &queue{place: new(place)}
}

// queue returns a copy, whose place has only the holdings of live sessions.
func (v *view) queue(q store.Queue) queue {
	found := *v.ends(q)
	found.place = found.place.among(v.members)
	return found
}

// queues visits those that hold mail.
func (v *view) queues(yield func(store.Queue, *queue) bool) {
	for receiver, mailbox := range v.mailboxes {
		for sender, q := range mailbox {
			if q.waiting() > 0 && !yield(store.Queue{Receiver: receiver, Sender: sender}, q) {
				return
			}
		}
	}
}

func (v *view) tenures(q store.Queue) tenures {
	return tenures{v.seats[q.Receiver].Tenure, v.seats[q.Sender].Tenure}
}

func keyTenures(seats map[uai.ID]seat, q store.Queue) tenures {
	return tenures{seats[q.Receiver].KeyTenure(), seats[q.Sender].KeyTenure()}
}

// late reports whether a letter has outlasted an agent at either end of its queue. No batch
// depends on a seat, so one that passes this as it is written may fail it as it is read.
func (v *view) late(q store.Queue, l *letter) bool { return l.admitted.endedBy(v.tenures(q)) }

// news is what a replica's watchers are told of a message.
type news struct {
	queues []store.Queue
	agents []uai.ID
	seat   *store.Seat // of the one agent
	values []string    // keys
	task   *task.Task
	stuck  int // as in beat, for another session
}

func numberIn(tokens []string, i int) uint64 {
	if i >= len(tokens) {
		return 0
	}
	n, _ := strconv.ParseUint(tokens[i], 10, 64) // nothing has the number 0
	return n
}

func (v *view) apply(m stored, self string) (n news, err error) {
	v.version = m.version
	kind, tokens := splitKey(m.key)
	switch kind {
	case kindTail, kindPlace, kindDue:
		err = v.applyMail(kind, tokens, m, &n)
	case kindSeat, kindCard, kindDeclared:
		err = v.applyAgent(kind, uai.ID(numberIn(tokens, 0)), m, &n)
	case kindMember, kindBeat, kindAgents, kindSign, kindAsk, kindVouch:
		err = v.applySession(kind, tokens, m, self, &n)
	case kindTask:
		var t *taskRecord
		if t, err = decode[taskRecord](m.data); t != nil {
			n.task = &t.Task
		}
		v.tasks.set(tokens[0], m.version, n.task)
	case kindRemnant:
		var r *remnant
		r, err = decode[remnant](m.data)
		v.setRemnant(m.key, r)
	case kindBody:
		var b *body
		if b, err = decode[body](m.data); b != nil && b.uses == 0 {
			v.unused[tokens[0]] = b.session
		} else {
			delete(v.unused, tokens[0])
		}
	case kindValue:
		var kept *keyedValue
		if kept, err = decode[keyedValue](m.data); kept != nil {
			v.values[kept.Key], n.values = kept.Value, []string{kept.Key}
		} else {
			maps.DeleteFunc(v.values, func(name string, _ []byte) bool { return key(kindValue, hash(name)) == m.key })
		}
	case kindList:
		v.lists[tokens[0]] = m.version
	case kindRole:
		var session *value
		session, err = decode[value](m.data)
		v.roles[tokens[0]] = role{string(*cmp.Or(session, new(value))), m.version}
	}
	return n, err
}

func (v *view) applyMail(kind string, tokens []string, m stored, n *news) error {
	q := queueIn(tokens)
	if kind == kindDue {
		return v.applyDue(q, numberIn(tokens, 2), m)
	}
	if v.mailboxes[q.Receiver] == nil {
		v.mailboxes[q.Receiver] = map[uai.ID]*queue{}
	}
	ends := v.ends(q)
	v.mailboxes[q.Receiver][q.Sender] = ends
	if kind == kindTail {
		t, err := decode[tail](m.data)
		if t == nil {
			return cmp.Or(err, errDamaged)
		}
		ends.tail, ends.tailVersion = *t, m.version
	} else {
		p, err := decode[place](m.data)
		if p == nil {
			return cmp.Or(err, errDamaged)
		}
		ends.place, ends.placeVersion = p, m.version
	}
	if ends.waiting() > 0 {
		n.queues = []store.Queue{q}
	}
	return nil
}

func (v *view) applyDue(q store.Queue, segment uint64, m stored) error {
	for _, k := range v.dueBy[m.key] {
		v.due.Delete(k)
	}
	delete(v.dueBy, m.key)
	times, err := decode[deadlines](m.data)
	for i, deadline := range *cmp.Or(times, new(deadlines)) {
		if !deadline.IsZero() {
			k := dueKey{q.Sender, nanos(deadline), q.Receiver, segment<<indexBits + uint64(i)}
			v.due.ReplaceOrInsert(k, struct{}{})
			v.dueBy[m.key] = append(v.dueBy[m.key], k)
		}
	}
	return err
}

func (v *view) applyAgent(kind string, agent uai.ID, m stored, n *news) (err error) {
	n.agents = []uai.ID{agent}
	switch kind {
	case kindSeat:
		var s *seat
		if s, err = decode[seat](m.data); s != nil {
			v.seats[agent], n.seat = seat{s.Seat, m.version}, &s.Seat
		}
	case kindCard:
		var card *value
		if card, err = decode[value](m.data); card != nil {
			v.cards[agent] = append([]byte{}, *card...)
		} else {
			delete(v.cards, agent)
		}
	case kindDeclared:
		var d *declaration
		if d, err = decode[declaration](m.data); d != nil {
			v.declared[agent] = store.Declaration(*d)
		} else {
			delete(v.declared, agent)
		}
	}
	return err
}

func (v *view) applySession(kind string, tokens []string, m stored, self string, n *news) (err error) {
	session, deleted := tokens[0], len(m.data) == 0
	switch {
	case kind == kindMember && deleted:
		v.depart(session, n)
		return nil
	case kind == kindMember:
		v.members[session] = true
		return nil
	case deleted:
		if delete(v.belongings[session], m.key); len(v.belongings[session]) == 0 {
			delete(v.belongings, session)
			delete(v.agents, session)
		}
	case v.belongings[session] == nil:
		v.belongings[session] = map[string]uint64{m.key: m.version}
	default:
		v.belongings[session][m.key] = m.version
	}
	switch kind {
	case kindBeat:
		var b *beat
		if b, err = decode[beat](m.data); b != nil && session != self {
			n.stuck = b.stuck
		}
	case kindAgents:
		var agents *agentList
		if agents, err = decode[agentList](m.data); agents != nil {
			v.agents[session] = *agents
		}
	case kindAsk, kindVouch:
		if session != self && !deleted {
			n.agents = []uai.ID{uai.ID(numberIn(tokens, 1))}
		}
		if kind == kindVouch {
			err = v.applyVouch(m)
		}
	case kindSign:
		if session != self && isPresence(m.key) {
			n.agents = []uai.ID{uai.ID(numberIn(tokens, 1))}
		}
	}
	return err
}

// depart ends a session, and with it whatever that held or showed.
func (v *view) depart(session string, n *news) {
	if !v.members[session] {
		return
	}
	delete(v.members, session)
	v.departures++
	for q, ends := range v.queues {
		if len(ends.place.out) > 0 {
			n.queues = append(n.queues, q)
		}
	}
	for k := range v.belongings[session] {
		if kind, tokens := splitKey(k); kind == kindSign && isPresence(k) {
			n.agents = append(n.agents, uai.ID(numberIn(tokens, 1)))
		}
	}
}

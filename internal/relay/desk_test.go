package relay_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/auth"
	"github.com/uaigateway/uai-gateway/internal/relay"
	pb "github.com/uaigateway/uai-gateway/proto/uai/gateway/v1"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// unit stands for 16 MiB in the limits on the bytes that are out.
const unit = 64 << 10

// A desk is bob's mailbox with the default limits on retries, on a clock that the test moves.
// Callers are named "agent" or "agent/user", and mail by its envelope's ID.
type desk struct {
	*world
	now   time.Time
	log   bytes.Buffer
	tasks map[string]string // their IDs, by that of their first message
}

var callers = map[string]uai.ID{"alice": alice, "carol": 9003, "dave": 9004, "erin": 9005}

func newDesk(t *testing.T) *desk {
	d := &desk{world: newWorld(t), now: time.Now(), tasks: map[string]string{}}
	agents := names{bob: "bob"}
	for name, id := range callers {
		agents[id] = name
	}
	d.start(agents)
	rules := d.rules(agents)
	rules.Limits.Refusals, rules.Limits.RetryMin, rules.Limits.RetryMax, rules.Limits.Retention = 10, time.Second, 5*time.Minute, 7*24*time.Hour
	require.NoError(t, d.Reload(t.Context(), rules))
	d.Log = slog.New(slog.NewTextHandler(&d.log, nil))
	d.Rig(bob, func() time.Time { return d.now }, unit)
	return d
}

func caller(name string) *auth.Caller {
	agent, user, _ := strings.Cut(name, "/")
	return as(callers[agent], agent, user)
}

// series returns the IDs prefix0, prefix1 and so on.
func series(prefix string, count int) (ids []string) {
	for i := range count {
		ids = append(ids, fmt.Sprint(prefix, i))
	}
	return ids
}

// post sends mail with a part of a size, in the task if there is one.
func (d *desk) post(from string, act uai.ID, task *provenance.TaskRef, size int, ids ...string) {
	d.t.Helper()
	var sendings []relay.Sending
	for _, id := range ids {
		message, err := uai.NewMessage(caller(from).ID, bob, act).Encode()
		require.NoError(d.t, err)
		parts := []provenance.Part{provenance.TextPart(strings.Repeat("x", size))}
		sendings = append(sendings, relay.Sending{Caller: caller(from), Envelope: provenance.Envelope{ID: id, Message: message, Task: task, Parts: parts}})
	}
	for len(sendings) > 0 {
		for _, receipt := range d.send(sendings...) {
			require.Nil(d.t, receipt.Refusal)
			if receipt.Task != nil {
				d.tasks[receipt.ID] = receipt.Task.ID
			}
			sendings = sendings[1:]
		}
	}
}

func (d *desk) letters(from string, ids ...string) { d.post(from, uai.ActRequest, nil, 1, ids...) }

func (d *desk) opens(from string, ids ...string) {
	d.post(from, uai.ActRequest, new(provenance.TaskRef), 1, ids...)
}

func (d *desk) continues(from, task, id string) {
	d.post(from, uai.ActRequest, &provenance.TaskRef{ID: d.tasks[task]}, 1, id)
}

func (d *desk) cancels(from, task, id string) {
	d.post(from, uai.ActDeny, &provenance.TaskRef{ID: d.tasks[task]}, 1, id)
}

// A worker is a connection of bob that gives credit and answers only when it is told to.
type worker struct {
	*relay.Receiver
	desk *desk
	held map[string]uint64 // tags
}

func (d *desk) connect(credit uint32, hello relay.Hello) *worker {
	hello.Receive = true
	_, r, fault := d.Handshake(d.t.Context(), as(bob, "bob", ""), hello)
	require.Nil(d.t, fault)
	r.Answer(nil, nil, credit)
	return &worker{r, d, map[string]uint64{}}
}

// within returns what is delivered while the clock moves on by a time, or to the first delivery if soon is set.
func (w *worker) within(span time.Duration, soon bool) (ids []string) {
	for end := w.desk.now.Add(span); ; {
		deliveries, retryAt := w.Poll()
		for _, d := range deliveries {
			id := idOf(w.desk.t, d)
			w.held[id], ids = d.GetTag(), append(ids, id)
		}
		if soon && len(ids) > 0 {
			return ids
		}
		if retryAt.IsZero() || retryAt.After(end) {
			w.desk.now = end
			return ids
		}
		w.desk.now = retryAt
	}
}

// gets returns what is delivered in the next half second.
func (w *worker) gets() []string { return w.within(500*time.Millisecond, false) }

// finishes acknowledges deliveries, and gives their credit back.
func (w *worker) finishes(ids ...string) {
	for _, id := range ids {
		require.Contains(w.desk.t, w.held, id)
		w.Answer([]uint64{w.held[id]}, nil, 1)
		delete(w.held, id)
	}
}

// holds returns the unanswered deliveries whose IDs have a prefix.
func (w *worker) holds(prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.held)), func(id string) bool { return !strings.HasPrefix(id, prefix) })
}

// idOf reads an envelope that may have been passed on as its stored bytes.
func idOf(t *testing.T, d *pb.Delivery) string {
	encoded, err := proto.Marshal(d.GetEnvelope())
	require.NoError(t, err)
	var e pb.Envelope
	require.NoError(t, proto.Unmarshal(encoded, &e))
	return e.GetId()
}

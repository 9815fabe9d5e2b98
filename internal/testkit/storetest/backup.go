package storetest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/backup"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/uai"
)

// RunBackups tests exports from the locations that from makes, and imports into those that
// to makes. Each call must give a new one. They may be of different engines.
func RunBackups(t *testing.T, from, to func(*testing.T) Location) {
	for name, test := range map[string]func(*subject, Location){
		"all is there": allIsThere, "goes on": goesOn, "under traffic": underTraffic, "nothing": nothing,
		"needs an empty store": needsAnEmptyStore, "broken off": brokenOff, "unused body": unusedBody,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, target := from(t), to(t) // either may skip the test, so nothing is open yet
			s := openAt(t, source)
			require.NotPanics(t, func() { test(s, target) })
			require.NoError(t, s.Close())
		})
	}
}

func openAt(t *testing.T, at Location) *subject { return &subject{must(at.Open(Roomy)), t, at} }

const erin uai.ID = 5

var (
	largeBody = strings.Repeat("0123456789", 150_000)
	someDay   = time.Unix(2_000_000_000, 7)
)

// Registered has a value in each field.
var Registered = store.Details{
	Identity: "spiffe://east/gateway", Suspended: true, Revision: 4, Since: 5, Purged: 1, FirstPeer: "est", Remote: store.Remote{Fingerprint: "f", Generation: 6},
	Before: [2]store.Former{{Identity: "b", KeyGeneration: 7}, {Identity: "a"}}, Returned: store.Former{Identity: "r", KeyGeneration: 1},
}

// Fill gives an empty store some of all that a store can hold.
func Fill(t *testing.T, into store.Store) {
	s, ctx := &subject{Store: into, t: t}, t.Context()
	deadLetter := func(q store.Queue, reason string) {
		s.settle(store.Settlement{Ref: s.first(q).Ref, Disposition: store.DeadLettered, Refusals: 10, Reason: reason, Notice: []byte("notice")})
	}
	aliceToErin := store.Queue{Sender: alice, Receiver: erin}
	require.NoError(t, s.SetRegistrations(ctx, map[uai.ID]store.Registration{
		alice: {Name: "alice"}, bob: {Name: "bob"}, carol: {Name: "carol"}, dave: {Name: "dave", Leaving: true}, erin: {Name: "erin"}, 6: {Generation: 2},
	}))
	dated := Entry(alice, "dated", "dead", bob)
	dated.Deadline = someDay
	s.append(dated, Entry(alice, "to the last erin", "orphan", erin))
	deadLetter(aliceToBob, "why \xff")
	deadLetter(aliceToErin, "removed")
	require.NoError(t, s.SetRegistrations(ctx, map[uai.ID]store.Registration{erin: {Name: "eve", Generation: 1, Details: Registered}}))
	require.NoError(t, s.SetValue(ctx, "key", []byte("value")))

	group := Entry(alice, "group", largeBody, bob, carol, erin)
	group.Copies[0].Tail, group.Copies[2].Tail, group.Deadline = []byte(" for bob"), []byte(" for eve"), someDay.Add(time.Second)
	s.append(Entry(alice, "a\xff", "postponed", bob), group, Entry(alice, "", "last", bob), Entry(carol, "taken", "gone", bob))
	deadLetter(aliceToErin, "refused")
	s.settle(
		store.Settlement{Ref: s.first(aliceToBob).Ref, Disposition: store.Postponed, Refusals: 2, NotBefore: someDay},
		store.Settlement{Ref: s.first(store.Queue{Sender: carol, Receiver: bob}).Ref})

	opening := Open("open", "context", largeBody[:20_000])
	opening.Task.Tail, opening.Copies[0].Tail = []byte(" logged"), []byte(" mailed")
	opening.Task.Webhook = &task.Webhook{ID: "w", URL: "https://hooks.example", Token: "t", Scheme: "s", Credentials: "c"}
	s.append(opening, Say("open", task.ByAgent, uai.ActQuery, "k", "which?"))
	s.append(Open("done", "other", "do it"), Say("done", task.ByAgent, uai.ActReport, "k", "done"))
	s.update("open", func(k *task.Task) { k.Note, k.PreviousNote, k.Webhooks[0].Told = []byte("note"), []byte("previous"), 1 })
	streamed := Streamed("packed", 8)
	streamed[0].Copies = nil
	s.append(streamed...)
	s.pack(Packing(t, s, s.task("packed"), task.Span{First: 2, Last: 4}, task.Span{First: 6, Last: 7}))
	evicted := Open("evicted", "gone", "")
	evicted.Copies = nil
	s.append(evicted, Say("evicted", task.ByAgent, uai.ActReport, "k", ""))
	s.note("evicted", "linked")
	require.NoError(t, s.EvictTasks(ctx, []string{TaskID("evicted")}))
	s.give(task.ByCaller, "done")
	passing := Open("passing", "context", "through")
	passing.Copies, passing.Task.Opens.Transit, passing.Task.Opens.Minted = nil, true, &task.Generations{Owner: 3}
	s.append(passing, forwarded(dave, 7))
	require.NoError(t, s.Register(ctx, bob, []byte("card")))
	require.NoError(t, s.Declare(ctx, bob, store.Declaration{Capabilities: []byte("declared"), MaxEnvelope: 4096}))
}

// Describe returns all that a store shows of itself, in an order of its own, but for the
// numbers that it chooses.
func Describe(t *testing.T, of store.Store) (lines []string) {
	s := &subject{Store: of, t: t}
	say := func(what ...any) { lines = append(lines, strings.TrimSpace(fmt.Sprintln(what...))) }
	at := func(when time.Time) string { return when.UTC().Format(time.RFC3339Nano) }
	brief := func(body []byte) string { return fmt.Sprintf("%.12q %d %.8x", body, len(body), sha256.Sum256(body)) }
	cards, declarations, values := must(s.Cards()), must(s.Declarations()), must(s.Values(""))
	owing, overdue := must(s.OwingTasks()), must(s.Overdue(someDay.AddDate(1, 0, 0), nil, 1000))
	say("seats", must(s.Registrations()), "values", values, "cards", cards, "declarations", declarations, "owing", slices.Sorted(slices.Values(owing)))
	say("rooms", must(s.TaskRooms()))
	for _, key := range []store.RemnantKey{store.TombstoneKey(TaskID("evicted")), contextNoteKey("gone")} {
		if left := s.remnant(key); left != nil {
			say("remnant", key, at(left.Ended), left.Value)
		}
	}
	for _, q := range must(s.Queues()) {
		for i, m := range s.read(store.Range{Queue: q, Page: everything}) {
			due := slices.ContainsFunc(overdue[q.Sender], func(d store.Due) bool { return d.Ref == m.Ref })
			say("mail", q, i, brief(m.Body), at(m.Accepted), at(m.Deadline), due, m.Refusals, at(m.NotBefore))
		}
	}
	for i, d := range s.dead() {
		say("dead letter", i, d.Queue, brief(d.Body), at(d.Accepted), at(d.Died), d.Refusals, brief([]byte(d.Reason)), d.Orphan)
	}
	for _, k := range must(s.AllTasks("", 1000)) {
		_, total, listErr := s.ListTasks(t.Context(), store.TaskFilter{Owner: k.Owner, Agent: k.Agent, Generation: k.Generation, State: k.State}, 9)
		_, inContext, contextErr := s.ListTasks(t.Context(), store.TaskFilter{Owner: k.Owner, Agent: k.Agent, Generation: k.Generation, Context: k.Context}, 9)
		idle, idleErr := s.IdleTasks(k.State.Final(), k.Updated.Add(time.Second), 1000)
		require.NoError(t, errors.Join(listErr, contextErr, idleErr))
		say("task", k.ID, k.Context, k.Owner, k.Agent, k.State, at(k.Updated), k.Events, k.Status, k.Packed, k.Size, k.Note, k.PreviousNote, k.Webhooks)
		say("task", k.ID, "is listed", total, inContext, slices.Contains(idle, k.ID))
		if k.Transit {
			say("task", k.ID, "is in transit", k.Minted)
			continue
		}
		for _, e := range must(s.Events(k.ID, 0, k.Events, everything)) {
			if e.First != 0 {
				say("task", k.ID, "pack", e.First, e.Number, brief(e.Body))
				continue
			}
			say("task", k.ID, "event", e.Number, e.Role, e.State, at(e.Time), e.News, brief(e.Body))
		}
	}
	slices.Sort(lines)
	return lines
}

// backUp goes by way of a file, which holds the records to their rules.
func (s *subject) backUp() []byte {
	var file bytes.Buffer
	require.NoError(s.t, backup.Write(s.t.Context(), &file, backup.Header{}, s))
	return file.Bytes()
}

func (s *subject) records(file []byte) iter.Seq2[store.Record, error] {
	return must(backup.NewReader(bytes.NewReader(file))).Records()
}

// restore returns the restored store, which closes with the test.
func (s *subject) restore(file []byte, to Location) *subject {
	require.NoError(s.t, to.Import(s.t.Context(), s.records(file)))
	restored := openAt(s.t, to)
	s.t.Cleanup(restored.close)
	return restored
}

func (s *subject) close() { require.NoError(s.t, s.Close()) }

func allIsThere(s *subject, to Location) {
	Fill(s.t, s)
	file := s.backUp()
	assert.Less(s.t, len(file), len(largeBody)+100_000, "a body is in the backup once")
	restored := s.restore(file, to)
	assert.Equal(s.t, Describe(s.t, s), Describe(s.t, restored))
	assert.InDelta(s.t, len(file), len(restored.backUp()), 50_000, "and in the restored store")
}

func goesOn(from *subject, to Location) {
	Fill(from.t, from)
	s := from.restore(from.backUp(), to)
	origin := s.Origin()
	s.reopen(Roomy)
	assert.Equal(s.t, origin, s.Origin())
	assert.NotEqual(s.t, from.Origin(), origin)
	assert.Equal(s.t, []store.Result{store.Duplicate, store.Stored}, s.append(forwarded(dave, 7), forwarded(dave, 8)))
	s.expect(store.Duplicate, Entry(carol, "taken", "gone", bob))
	s.expect(store.Duplicate, Entry(alice, "a\xff", "postponed", bob))
	s.expect(store.Duplicate, Entry(alice, "group", largeBody, erin))
	s.expect(store.Conflict, Entry(alice, "dated", "other", bob))
	s.expect(store.Stored, Entry(alice, "to the last erin", "orphan", erin))
	s.expect(store.Duplicate, Say("open", task.ByAgent, uai.ActQuery, "k", "which?"))
	s.expect(store.Conflict, Say("done", task.ByAgent, uai.ActReport, "k", "other"))
	s.expect(store.Stored, Say("open", task.ByCaller, uai.ActAssert, "answer", "this"))
	assert.Equal(s.t, []string{"input-required: which?", "working: this"}, Log(s.t, s, s.task("open"))[1:])

	// A shared body lasts as long as its last user.
	dead := s.dead()
	s.settle(store.Settlement{Ref: s.first(store.Queue{Sender: alice, Receiver: carol}).Ref})
	for _, m := range s.read(store.Range{Queue: aliceToBob, Page: store.Page{Count: 2, Size: everything.Size}}) {
		s.settle(store.Settlement{Ref: m.Ref})
	}
	assert.Equal(s.t, []uint64{dead[0].ID, dead[2].ID}, s.replay(dead[0].ID, dead[1].ID, dead[2].ID))
	assert.True(s.t, slices.Equal([]string{"orphan", largeBody + " for eve"}, Bodies(s.t, s, store.Queue{Sender: alice, Receiver: erin})))
	mail := s.read(store.Range{Queue: aliceToBob, Page: everything})
	require.Len(s.t, mail, 5)
	assert.Equal(s.t, []string{"last", "do it", "this", "dead"}, []string{string(mail[0].Body), string(mail[2].Body), string(mail[3].Body), string(mail[4].Body)})
	assert.True(s.t, someDay.Equal(mail[4].Deadline))
	s.settle(store.Settlement{Ref: mail[0].Ref, Disposition: store.DeadLettered})
	dead = s.dead()
	assert.Equal(s.t, []bool{true, false}, []bool{dead[0].Orphan, dead[1].Orphan})

	// What was restored counts against the limits.
	tight := Roomy
	tight.Share, tight.Tasks = 20_000, 20_000+2*store.EndReserve
	s.reopen(tight)
	s.expect(store.ShareFull, Entry(alice, "", "more", bob))
	s.expect(store.TasksFull, Open("another", "context", "more"))
}

type exporter func(visit func(store.Record) error) error

func (e exporter) Export(_ context.Context, visit func(store.Record) error) error { return e(visit) }

// underTraffic sends mail and makes a dead letter after each record of an export's start.
func underTraffic(s *subject, to Location) {
	const before = 300
	entry := func(n int) store.Entry { return Entry(alice, fmt.Sprint(n), fmt.Sprintf("%04d%04000d", n, 0), bob) }
	var entries []store.Entry
	for n := range before {
		entries = append(entries, entry(n))
	}
	s.append(entries...)
	var file bytes.Buffer
	sent := before
	require.NoError(s.t, backup.Write(s.t.Context(), &file, backup.Header{}, exporter(func(visit func(store.Record) error) error {
		return s.Export(s.t.Context(), func(r store.Record) error {
			if sent < before+10 {
				s.expect(store.Stored, entry(sent))
				s.settle(store.Settlement{Ref: s.read(store.Range{Queue: aliceToBob, Page: everything})[before-11].Ref, Disposition: store.DeadLettered})
				sent++
			}
			return visit(r)
		})
	})))
	restored := s.restore(file.Bytes(), to)
	kept := Bodies(s.t, restored, aliceToBob)
	assert.True(s.t, slices.IsSorted(kept))
	for _, d := range restored.dead() {
		kept = append(kept, string(d.Body))
	}
	for n := range sent {
		e := entry(n)
		e.ResendOnly = true
		if n < before || restored.append(e)[0] == store.Duplicate {
			require.True(s.t, slices.Contains(kept, string(e.Body)), "entry %d is lost", n)
		}
	}

	stop := errors.New("stop")
	require.ErrorIs(s.t, s.Export(s.t.Context(), func(store.Record) error { return stop }), stop)
}

func nothing(s *subject, to Location) {
	restored := s.restore(s.backUp(), to)
	assert.Equal(s.t, Describe(s.t, s), Describe(s.t, restored))
	restored.expect(store.Stored, Entry(alice, "k", "body", bob))
}

func needsAnEmptyStore(s *subject, to Location) {
	Fill(s.t, s)
	unasked := func(func(store.Record, error) bool) { s.t.Error("a record was asked for") }
	used := openAt(s.t, to)
	require.ErrorIs(s.t, to.Import(s.t.Context(), unasked), store.ErrInUse)
	refused := func() {
		want := Describe(s.t, used)
		used.close()
		require.ErrorIs(s.t, to.Import(s.t.Context(), unasked), store.ErrNotEmpty)
		used = openAt(s.t, to)
		assert.Equal(s.t, want, Describe(s.t, used))
	}
	used.append(Entry(alice, "", "mail", bob))
	refused()
	used.settle(store.Settlement{Ref: used.first(aliceToBob).Ref, Disposition: store.DeadLettered})
	refused()
	must(used.Drop(s.t.Context(), []uint64{used.dead()[0].ID}))
	opening := Open("a", "context", "body")
	opening.Copies = nil
	used.append(opening, Say("a", task.ByAgent, uai.ActReport, "k", "done"))
	refused()
	used.drop("a")

	// What a gateway stores by being started is no obstacle, and only its values stay.
	require.NoError(s.t, used.SetValue(s.t.Context(), "kept", []byte("value")))
	require.NoError(s.t, used.SetValue(s.t.Context(), store.UptimeKey, []byte("not kept")))
	require.NoError(s.t, used.SetRegistrations(s.t.Context(), map[uai.ID]store.Registration{alice: {Name: "other", Generation: 3}, 9: {Name: "nine"}}))
	require.NoError(s.t, used.Register(s.t.Context(), 9, []byte("card")))
	want := Describe(s.t, used)
	used.close()
	bad := errors.New("a bad file")
	require.ErrorIs(s.t, to.Import(s.t.Context(), func(yield func(store.Record, error) bool) { yield(nil, bad) }), bad)
	used = openAt(s.t, to)
	assert.Equal(s.t, want, Describe(s.t, used))
	used.close()
	restored := s.restore(s.backUp(), to)
	require.NoError(s.t, s.SetValue(s.t.Context(), "kept", []byte("value")))
	assert.Equal(s.t, Describe(s.t, s), Describe(s.t, restored))
}

func brokenOff(s *subject, to Location) {
	Fill(s.t, s)
	file, broken := s.backUp(), errors.New("broken off")
	require.ErrorIs(s.t, to.Import(s.t.Context(), func(yield func(store.Record, error) bool) {
		for r, err := range s.records(file) {
			if !yield(r, err) {
				return
			}
		}
		if yield(store.MailRecord{Queue: aliceToBob, Content: store.Content{Inline: []byte("left over")}, Accepted: someDay}, nil) {
			yield(nil, broken)
		}
	}), broken)
	_, err := to.Open(Roomy)
	require.ErrorIs(s.t, err, store.ErrIncomplete)
	restored := s.restore(file, to)
	assert.Equal(s.t, Describe(s.t, s), Describe(s.t, restored))
}

func unusedBody(s *subject, to Location) {
	require.NoError(s.t, to.Import(s.t.Context(), func(yield func(store.Record, error) bool) {
		yield(store.BodyRecord{ID: 1<<64 - 1, Body: []byte(largeBody)}, nil)
	}))
	restored := openAt(s.t, to)
	defer restored.close()
	assert.Less(s.t, len(restored.backUp()), 1000)
}

// Package storetest is the test suite that every store must pass.
package storetest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/uai"
)

// A Location is where one store is kept. Open opens that same store each time that it is called.
type Location struct {
	Open   func(store.Limits) (store.Store, error)
	Import store.Importer // under limits that next to nothing fits, but with Roomy's window
}

// Roomy are limits that no test reaches by accident.
var Roomy = store.Limits{Mailbox: 1 << 30, Share: 1 << 29, Task: 1 << 26, Tasks: 1 << 30, Remnants: 1 << 30, Deduplication: time.Hour}

// Run tests the stores at the locations that newLocation makes, a new one for each test.
func Run(t *testing.T, newLocation func(*testing.T) Location) {
	for name, test := range map[string]func(*subject){
		"order": order, "pages": pages, "admitted pages": admittedPages, "deduplication": deduplication, "window": window, "quotas": quotas,
		"postponing": postponing, "dead letters": deadLetters, "shared bodies": sharedBodies,
		"tails": tails, "deadlines": deadlines, "declarations": declarations, "concurrent resends": concurrentResends,
		"task steps": taskSteps, "task race": taskRace, "steps that follow others": stepsThatFollow, "task failures": taskFailures, "task limits": taskLimits, "task lists": taskLists,
		"a shorter note makes no room": aShorterNoteMakesNoRoom,
		"task webhooks":                taskWebhooks, "auth tasks": authTasks, "cards": cards, "registrations": registrations, "later limits": laterLimits,
		"marks": marks, "marks pass nothing": marksPassNothing, "transit": transit, "pools": pools,
		"eviction": eviction, "eviction spares": evictionSpares, "eviction window": evictionWindow, "remnants": remnants, "remnant limit": remnantLimit, "evicted resend": evictedResend, "rooms add up": roomsAddUp,
		"packs": packs, "survey": survey, "task counts": taskCounts, "values": values, "registration details": registrationDetails,
		"claims": claims, "largest IDs": largestIDs, "purges": purgesNeedALeavingAgent, "notices abroad": noticesAbroad, "locks and flags": locksAndFlags,
	} {
		t.Run(name, func(t *testing.T) {
			s := openAt(t, newLocation(t))
			require.NotPanics(t, func() { test(s) })
			require.NoError(t, s.Close())
		})
	}
}

// must returns the result of a call that should not fail. If it did, the panic fails the test.
func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

// A subject is the store under test, with shorthands that fail the test on an error.
type subject struct {
	store.Store
	t  *testing.T
	at Location
}

const alice, bob, carol, dave uai.ID = 1, 2, 3, 4

var (
	aliceToBob = store.Queue{Sender: alice, Receiver: bob}
	everything = store.Page{Count: 1 << 20, Size: 1 << 30}
)

// Entry returns an entry whose digest is its body's.
func Entry(sender uai.ID, key, body string, receivers ...uai.ID) store.Entry {
	e := store.Entry{Sender: sender, Key: key, Body: []byte(body), Digest: sha256.Sum256([]byte(body))}
	for _, receiver := range receivers {
		e.Copies = append(e.Copies, store.Copy{Receiver: receiver})
	}
	return e
}

// Bodies returns the bodies of all the mail in a queue.
func Bodies(t *testing.T, s store.Store, q store.Queue) (bodies []string) {
	t.Helper()
	mail, err := s.Read(store.Range{Queue: q, Page: everything})
	require.NoError(t, err)
	for _, m := range mail {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

func (s *subject) reopen(limits store.Limits) {
	require.NoError(s.t, s.Close())
	s.Store = must(s.at.Open(limits))
}

func (s *subject) append(entries ...store.Entry) []store.Result {
	results, err := s.Append(s.t.Context(), entries)
	require.NoError(s.t, err)
	return results
}

func (s *subject) expect(want store.Result, e store.Entry) {
	s.t.Helper()
	require.Equal(s.t, []store.Result{want}, s.append(e))
}

func (s *subject) read(r store.Range) []store.Mail { return must(s.Read(r)) }

func (s *subject) first(q store.Queue) store.Mail {
	mail := s.read(store.Range{Queue: q, Page: store.Page{Count: 1}})
	require.Len(s.t, mail, 1)
	return mail[0]
}

func (s *subject) settle(settlements ...store.Settlement) {
	s.Settle(settlements)
	require.NoError(s.t, s.Sync(s.t.Context()))
}

func (s *subject) dead() []store.DeadLetter { return must(s.DeadLetters(0, everything)) }

// replay returns the IDs of those dead letters that are mail again.
func (s *subject) replay(ids ...uint64) []uint64 { return must(s.Replay(s.t.Context(), ids)) }

func order(s *subject) {
	arrived := make(chan store.Queue, 8)
	s.Watch(store.Watcher{Mail: func(q store.Queue) { arrived <- q }})
	s.append(Entry(alice, "z", "1", bob), Entry(alice, "a", "2", bob))
	assert.Equal(s.t, aliceToBob, <-arrived)
	s.append(Entry(carol, "", "other", bob))
	last := s.read(store.Range{Queue: aliceToBob, Page: everything})[1]
	s.settle(store.Settlement{Ref: last.Ref})

	s.reopen(Roomy)
	s.append(Entry(alice, "", "3", bob))
	assert.Equal(s.t, []string{"1", "3"}, Bodies(s.t, s, aliceToBob))
	assert.Len(s.t, s.read(store.Range{Queue: aliceToBob, After: last.Seq, Page: everything}), 1, "a number was used again")

	carolToBob := store.Queue{Sender: carol, Receiver: bob}
	assert.ElementsMatch(s.t, []store.Queue{aliceToBob, carolToBob}, must(s.Queues()))
	s.settle(store.Settlement{Ref: s.first(carolToBob).Ref})
	assert.Equal(s.t, []store.Queue{aliceToBob}, must(s.Queues()))
}

func pages(s *subject) {
	s.append(Entry(alice, "", "aaaa", bob), Entry(alice, "", "bbbb", bob), Entry(alice, "", "cccc", bob))
	for page, want := range map[*store.Page]int{{Count: 2, Size: 99}: 2, {Count: 9, Size: 1}: 1, {Count: 9, Size: 5}: 2, {Count: 9, Size: 99}: 3} {
		assert.Len(s.t, s.read(store.Range{Queue: aliceToBob, Page: *page}), want, "%+v", page)
	}
	accepted := s.first(aliceToBob).Accepted
	assert.WithinDuration(s.t, time.Now(), accepted, time.Hour)
	assert.Empty(s.t, s.read(store.Range{Queue: aliceToBob, Page: everything, AcceptedBefore: accepted}))
	assert.Len(s.t, s.read(store.Range{Queue: aliceToBob, Page: everything, AcceptedBefore: accepted.Add(time.Hour)}), 3)
}

func deduplication(s *subject) {
	first := Entry(alice, "k", "body", bob)
	assert.Equal(s.t, []store.Result{store.Stored, store.Duplicate}, s.append(first, first))
	s.settle(store.Settlement{Ref: s.first(aliceToBob).Ref})
	s.reopen(Roomy)
	s.expect(store.Duplicate, first)
	s.expect(store.Conflict, Entry(alice, "k", "other body", bob))
	for entry, want := range map[[2]string]store.Result{{"k", "body"}: store.Duplicate, {"k", "other"}: store.New, {"other", "body"}: store.New} {
		e := Entry(alice, entry[0], entry[1], bob)
		e.ResendOnly = true
		s.expect(want, e)
	}
	assert.Empty(s.t, Bodies(s.t, s, aliceToBob))

	s.expect(store.Stored, Entry(carol, "k", "body", bob))
	assert.Equal(s.t, []store.Result{store.Duplicate, store.Stored}, s.append(Entry(alice, "k", "body", bob, carol)))
	s.expect(store.Stored, Entry(alice, "", "no key", bob))
	s.expect(store.Stored, Entry(alice, "", "no key", bob))
}

func window(s *subject) {
	const length = 200 * time.Millisecond
	s.reopen(store.Limits{Mailbox: Roomy.Mailbox, Share: Roomy.Share, Deduplication: length})
	// A resend counts as new exactly when the copy before it is a window old,
	// wherever in the store's own periods the two fall.
	for i := 0; len(Bodies(s.t, s, aliceToBob)) < 4; i++ {
		require.Less(s.t, i, 5000, "the key is never forgotten")
		s.append(Entry(carol, fmt.Sprint(i), "keeps periods going", dave))
		if i > 5 {
			s.append(Entry(alice, "k", "body", bob))
		}
		time.Sleep(length / 20)
	}
	mail := s.read(store.Range{Queue: aliceToBob, Page: everything})
	for i := 1; i < len(mail); i++ {
		assert.GreaterOrEqual(s.t, mail[i].Accepted.Sub(mail[i-1].Accepted), length)
	}
}

func quotas(s *subject) {
	const copySize = 4 + store.Overhead
	limits := store.Limits{Mailbox: 3 * copySize, Share: 2 * copySize, Deduplication: time.Hour}
	s.reopen(limits)
	s.expect(store.TooLarge, Entry(alice, "", string(make([]byte, 2*copySize)), bob))
	assert.Equal(s.t, []store.Result{store.Stored, store.Stored, store.ShareFull},
		s.append(Entry(alice, "1", "mail", bob), Entry(alice, "2", "mail", bob), Entry(alice, "3", "mail", bob)))
	s.expect(store.Duplicate, Entry(alice, "2", "mail", bob))
	s.expect(store.Stored, Entry(carol, "", "mail", bob))
	s.reopen(limits)
	assert.Equal(s.t, []store.Result{store.MailboxFull, store.Stored}, s.append(Entry(carol, "", "mail", bob, dave)))

	// Settling twice frees the room once.
	removal := store.Settlement{Ref: s.first(aliceToBob).Ref}
	s.settle(removal, removal)
	s.settle(removal)
	s.expect(store.Stored, Entry(alice, "3", "mail", bob))
	s.expect(store.ShareFull, Entry(alice, "4", "mail", bob))

	// A dead letter takes its sender's room and nobody else's, and its notice needs none.
	s.settle(store.Settlement{Ref: s.first(aliceToBob).Ref, Disposition: store.DeadLettered, Notice: make([]byte, 9*copySize)})
	assert.Len(s.t, Bodies(s.t, s, store.Queue{Sender: uai.Gateway, Receiver: alice}), 1)
	s.expect(store.ShareFull, Entry(alice, "4", "mail", bob))
	s.expect(store.Stored, Entry(carol, "", "mail", bob))
	s.settle(store.Settlement{Ref: s.first(store.Queue{Sender: carol, Receiver: bob}).Ref})
	must(s.Drop(s.t.Context(), []uint64{s.dead()[0].ID}))
	s.expect(store.Stored, Entry(alice, "4", "mail", bob))
}

func postponing(s *subject) {
	s.append(Entry(alice, "", "body", bob))
	want := s.first(aliceToBob)
	assert.Zero(s.t, want.NotBefore)
	want.Refusals, want.NotBefore = 3, time.Unix(2_000_000_000, 5)
	postponement := store.Settlement{Ref: want.Ref, Disposition: store.Postponed, Refusals: want.Refusals, NotBefore: want.NotBefore}
	s.Settle([]store.Settlement{postponement})
	s.reopen(Roomy)
	assert.Equal(s.t, want, s.first(aliceToBob))
	s.settle(store.Settlement{Ref: want.Ref}, postponement)
	assert.Empty(s.t, Bodies(s.t, s, aliceToBob))
}

func deadLetters(s *subject) {
	s.append(Entry(alice, "", "1", bob), Entry(alice, "", "2", bob), Entry(alice, "", "3", bob))
	mail := s.read(store.Range{Queue: aliceToBob, Page: everything})
	deadLetter := store.Settlement{Ref: mail[0].Ref, Disposition: store.DeadLettered, Refusals: 10, Reason: "why", Notice: []byte("notice")}
	s.settle(deadLetter, deadLetter, store.Settlement{Ref: mail[1].Ref, Disposition: store.DeadLettered})
	s.reopen(Roomy)
	assert.Equal(s.t, []string{"notice"}, Bodies(s.t, s, store.Queue{Sender: uai.Gateway, Receiver: alice}))

	dead := s.dead()
	require.Len(s.t, dead, 2)
	assert.Equal(s.t, store.DeadLetter{
		ID: dead[0].ID, Queue: aliceToBob, Body: []byte("1"), Accepted: mail[0].Accepted, Died: dead[0].Died, Refusals: 10, Reason: "why",
	}, dead[0])
	assert.Equal(s.t, dead[1:], must(s.DeadLetters(dead[0].ID, everything)))

	assert.Equal(s.t, []uint64{dead[0].ID}, s.replay(dead[0].ID, dead[0].ID, 1<<60))
	dropped := must(s.Drop(s.t.Context(), []uint64{dead[0].ID, dead[1].ID}))
	assert.Equal(s.t, []uint64{dead[1].ID}, dropped)
	assert.Empty(s.t, s.dead())
	assert.Equal(s.t, []string{"3", "1"}, Bodies(s.t, s, aliceToBob))
	assert.Zero(s.t, s.read(store.Range{Queue: aliceToBob, Page: everything})[1].Refusals)
}

func sharedBodies(s *subject) {
	large := bytes.Repeat([]byte("0123456789"), 100_000)
	s.append(Entry(alice, "", string(large), bob, carol, dave))
	toCarol, toDave := store.Queue{Sender: alice, Receiver: carol}, store.Queue{Sender: alice, Receiver: dave}
	s.settle(store.Settlement{Ref: s.first(aliceToBob).Ref}, store.Settlement{Ref: s.first(toCarol).Ref, Disposition: store.DeadLettered})
	assert.True(s.t, bytes.Equal(large, s.first(toDave).Body))
	s.settle(store.Settlement{Ref: s.first(toDave).Ref})
	s.reopen(Roomy)
	s.replay(s.dead()[0].ID)
	assert.True(s.t, bytes.Equal(large, s.first(toCarol).Body))
}

func tails(s *subject) {
	for _, body := range []string{"small", strings.Repeat("large", 100_000)} {
		limit := int64(len(body+"for bob") + store.Overhead)
		s.reopen(store.Limits{Mailbox: limit, Share: limit, Deduplication: time.Hour})
		assert.Equal(s.t, []store.Result{store.Stored, store.Stored, store.TooLarge}, s.append(store.Entry{
			Sender: alice, Body: []byte(body),
			Copies: []store.Copy{{Receiver: bob, Tail: []byte("for bob")}, {Receiver: carol}, {Receiver: dave, Tail: []byte("for dave")}},
		}))
		toCarol := s.first(store.Queue{Sender: alice, Receiver: carol})
		assert.Len(s.t, toCarol.Body, len(body))
		toBob := s.first(aliceToBob).Ref
		s.settle(store.Settlement{Ref: toCarol.Ref}, store.Settlement{Ref: toBob, Disposition: store.Postponed}, store.Settlement{Ref: toBob, Disposition: store.DeadLettered})
		s.replay(s.dead()[0].ID)
		assert.True(s.t, bytes.Equal([]byte(body+"for bob"), s.first(aliceToBob).Body))
		s.settle(store.Settlement{Ref: s.first(aliceToBob).Ref})
	}
}

func deadlines(s *subject) {
	start := time.Unix(2_000_000_000, 0)
	for _, deadline := range []time.Time{start.Add(2), {}, start, start, start.Add(3), start.AddDate(7000, 0, 0)} {
		e := Entry(alice, "", "body", bob)
		e.Deadline = deadline
		s.expect(store.Stored, e)
	}
	s.expect(store.Stored, store.Entry{Sender: carol, Copies: []store.Copy{{Receiver: bob}}, Deadline: start.Add(2)})
	s.reopen(Roomy)
	overdue := func() (refs []store.Ref) {
		for after := map[uai.ID]store.Due{}; ; refs = append(refs, after[alice].Ref) {
			page := must(s.Overdue(start.Add(2), after, 1))
			require.Len(s.t, page[carol], 1, "each sender has its turn")
			if len(page[alice]) == 0 {
				return refs
			}
			require.Len(s.t, page[alice], 1)
			after[alice] = page[alice][0]
		}
	}
	mail := s.read(store.Range{Queue: aliceToBob, Page: everything})
	assert.Equal(s.t, []time.Time{start.Add(2), {}}, []time.Time{mail[0].Deadline, mail[1].Deadline})
	assert.ElementsMatch(s.t, []store.Ref{mail[0].Ref, mail[2].Ref, mail[3].Ref}, overdue())

	s.settle(store.Settlement{Ref: mail[0].Ref, Disposition: store.Postponed}, store.Settlement{Ref: mail[2].Ref}, store.Settlement{Ref: mail[3].Ref, Disposition: store.DeadLettered})
	assert.Equal(s.t, []store.Ref{mail[0].Ref}, overdue())
	s.replay(s.dead()[0].ID)
	assert.Len(s.t, overdue(), 2)
}

func declarations(s *subject) {
	want := map[uai.ID]store.Declaration{alice: {Capabilities: []byte("new"), MaxEnvelope: 7}, bob: {Capabilities: []byte("b")}}
	require.NoError(s.t, s.Declare(s.t.Context(), alice, store.Declaration{Capabilities: []byte("old")}))
	for agent, d := range want {
		require.NoError(s.t, s.Declare(s.t.Context(), agent, d))
	}
	s.reopen(Roomy)
	assert.Equal(s.t, want, must(s.Declarations()))
	require.NoError(s.t, s.Register(s.t.Context(), bob, []byte("card")))
	card, declared, err := s.About(bob)
	require.NoError(s.t, err)
	assert.Equal(s.t, []any{"card", want[bob]}, []any{string(card), *declared})
}

func concurrentResends(s *subject) {
	var want []string
	for i := range 50 {
		want = append(want, fmt.Sprint(i))
	}
	var senders sync.WaitGroup
	for range 8 {
		senders.Go(func() {
			for _, body := range want {
				_, err := s.Append(s.t.Context(), []store.Entry{Entry(alice, body, body, bob)})
				assert.NoError(s.t, err)
			}
		})
	}
	senders.Wait()
	assert.Equal(s.t, want, Bodies(s.t, s, aliceToBob))
}

package pack

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/internal/admission/signer"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

var (
	ownKey     = provenance.NewSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize)))
	otherKey   = provenance.NewSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, ed25519.SeedSize)))
	everything = store.Page{Count: 1 << 20, Size: 1 << 30}
	trace      = uai.NewTraceID()
)

// chunk returns the envelope of an agent's nth chunk.
func chunk(t testing.TB, n int, texts ...string) *provenance.Envelope {
	var parts []provenance.Part
	for _, text := range texts {
		parts = append(parts, provenance.TextPart(text))
	}
	parts = provenance.Artifact{ID: "answer", Append: true}.Of(parts...)
	m := capability.StandFor(uai.NewMessage(9002, 9001, uai.ActAssert), "", parts)
	m.Provenance.Trace = trace
	message, err := m.Encode()
	require.NoError(t, err)
	return &provenance.Envelope{ID: fmt.Sprint("chunk-", n), Message: message, Parts: parts, Task: &provenance.TaskRef{ID: "task", Context: "context"}}
}

// pass has a gateway add its hop to each envelope, under one signature.
func pass(key *provenance.Signer, envelopes ...*provenance.Envelope) {
	hops := make([]provenance.Hop, len(envelopes))
	for i, e := range envelopes {
		hops[i].Record = provenance.Record{Gateway: "hub", Time: time.Now(), Digest: e.Digest(), Sender: 9002, SenderName: "bob", Scopes: []string{"uai:receive"}, Receiver: 9001}
		if len(e.Hops) > 0 {
			hops[i].Previous = e.Hops[len(e.Hops)-1].Link()
		}
	}
	key.Sign(hops)
	for i, e := range envelopes {
		e.Hops = append(e.Hops, hops[i])
	}
}

// chunks returns the envelopes of an answer, with so many under each signature.
func chunks(t testing.TB, count, batch int) (envelopes []*provenance.Envelope) {
	for n := range count {
		envelopes = append(envelopes, chunk(t, n, fmt.Sprint("word", n)))
	}
	for together := range slices.Chunk(envelopes, batch) {
		pass(ownKey, together...)
	}
	return envelopes
}

// A fakeLog has the rows of one log.
type fakeLog []store.Event

func logOf(t testing.TB, envelopes []*provenance.Envelope) (log fakeLog) {
	for i, e := range envelopes {
		body, err := wire.MarshalEnvelope(e)
		require.NoError(t, err)
		event := task.Event{Number: uint64(i + 1), Role: task.ByAgent, State: provenance.Working, News: i%3 == 0, Time: time.Unix(0, time.Now().UnixNano())}
		log = append(log, store.Event{Event: event, Body: wire.AppendHops(body, e.Hops)})
	}
	return log
}

func (l fakeLog) Events(_ string, after, last uint64, page store.Page) (rows []store.Event, _ error) {
	for _, row := range l {
		if row.Number <= after {
			continue
		}
		if len(rows) == page.Count || !page.Admits(len(row.Body)) {
			break
		}
		rows = append(rows, row)
		if row.Number >= last {
			break
		}
	}
	return rows, nil
}

// packed returns the log after one step over all of it, and the spans of its packs.
func (l fakeLog) packed() (rows fakeLog, spans []string, err error) {
	step, err := newBuilder(ownKey).packing(new(task.Task), l, false)
	next := uint64(0)
	for _, p := range step.Packs {
		rows = append(append(rows, l[next:p.First-1]...), store.Event{Event: task.Event{Number: p.Last}, First: p.First, Body: p.Body})
		spans, next = append(spans, fmt.Sprint(p.First, "-", p.Last)), p.Last
	}
	return append(rows, l[next:]...), spans, err
}

// requireSame checks that events verify, and differ from the originals in no more than their last proof.
func requireSame(t *testing.T, want, got []store.Event) {
	t.Helper()
	require.Len(t, got, len(want))
	verifier := provenance.NewVerifier(provenance.Keys{ownKey.Key(), otherKey.Key()})
	for i := range want {
		e, err := wire.ReadEnvelope(got[i].Body)
		require.NoError(t, err)
		_, err = verifier.Verify(&e)
		require.NoError(t, err)
		wantBody, wantHop, _ := wire.CutLastHop(want[i].Body)
		gotBody, gotHop, _ := wire.CutLastHop(got[i].Body)
		require.Equal(t, []any{want[i].Event, wantBody, wantHop.Record}, []any{got[i].Event, gotBody, gotHop.Record})
	}
}

func TestAnyRangeOfAPackedLogReadsAsBefore(t *testing.T) {
	log := logOf(t, chunks(t, 300, 7))
	packed, spans, err := log.packed()
	require.NoError(t, err)
	require.Equal(t, []string{"1-128", "129-256", "257-300"}, spans)
	assert.Less(t, len(packed[0].Body), 128*45)
	for _, span := range [][2]uint64{{0, 300}, {0, 1}, {127, 128}, {127, 129}, {128, 129}, {5, 290}, {299, 300}} {
		got, err := Read(packed, "", span[0], span[1], everything)
		require.NoError(t, err)
		requireSame(t, log[span[0]:span[1]], got)
	}
}

func TestAPageBoundsWhatIsUnpacked(t *testing.T) {
	log := logOf(t, chunks(t, 300, 128))
	packed, _, _ := log.packed()
	admitting := func(left int) store.Page {
		return store.Page{Count: 1000, Size: 1 << 30, Admit: func(size int) bool {
			left -= size
			return left >= 0
		}}
	}
	for want, page := range map[int]store.Page{
		10: {Count: 10, Size: 1 << 30}, 1: {Count: 1000, Size: 1}, 0: admitting(30_000), 128: admitting(30_000 + 128*len(log[0].Body)),
	} {
		got, err := Read(packed, "", 0, 300, page)
		require.NoError(t, err)
		requireSame(t, log[:want], got)
	}
}

func TestOnlyAnAgentsSmallEventsUnderThePresentKeyArePacked(t *testing.T) {
	var envelopes []*provenance.Envelope
	for n := range 100 {
		e, key := chunk(t, n, "some", "", "words"), ownKey
		switch {
		case n == 10:
			e = chunk(t, n, strings.Repeat("x", maxEventSize))
		case n >= 20 && n < 25:
			key = otherKey
		case n >= 25 && n < 30:
			pass(otherKey, e) // a peer's hop
		case n == 30:
			e.Parts[1].Data = []byte("not what the message names")
		case n >= 33:
			e = chunk(t, n, strings.Repeat("x", 2500))
		}
		pass(key, e)
		envelopes = append(envelopes, e)
	}
	log := logOf(t, envelopes)
	log[3].Role = task.ByCaller
	packed, spans, err := log.packed()
	require.NoError(t, err)
	require.Len(t, spans, 4)
	assert.Equal(t, []string{"5-10", "12-20"}, spans[:2])
	assert.Regexp(t, "^26-.*-100$", strings.Join(spans[2:], " "), "a run ends at its size")
	got, err := Read(packed, "", 0, 100, everything)
	require.NoError(t, err)
	requireSame(t, log, got)
}

func TestWhatWasChangedInTheStoreGetsNoSignature(t *testing.T) {
	for name, change := range map[string]func(*provenance.Envelope){
		"the envelope": func(e *provenance.Envelope) { e.ID = "other" },
		"the record":   func(e *provenance.Envelope) { e.Hops[0].Time = time.Unix(1, 0) },
		"both": func(e *provenance.Envelope) {
			e.ID = "other"
			e.Hops[0].Digest = e.Digest()
		},
	} {
		envelopes := chunks(t, 140, 9)
		change(envelopes[70])
		_, spans, err := logOf(t, envelopes).packed()
		require.ErrorIs(t, err, errNotAsSigned, name)
		assert.Equal(t, []string{"129-140"}, spans, name)
	}
}

func TestAChangedPackGivesNoOtherEnvelopeThatVerifies(t *testing.T) {
	envelopes := chunks(t, 5, 5)
	packed, _, _ := logOf(t, envelopes).packed()
	whole, verifier := packed[0].Body, provenance.NewVerifier(provenance.Keys{ownKey.Key()})
	for i := range whole {
		packed[0].Body = whole[:i]
		_, err := Read(packed, "", 0, 5, everything)
		require.ErrorIs(t, err, ErrDamaged, i)

		packed[0].Body = bytes.Clone(whole)
		packed[0].Body[i] ^= 1 << (i % 8)
		got, _ := Read(packed, "", 0, 5, everything)
		for n, event := range got {
			e, _ := wire.ReadEnvelope(event.Body)
			if record, err := verifier.Verify(&e); err == nil {
				require.Equal(t, envelopes[n].Digest(), record.Digest, i)
				require.True(t, envelopes[n].Hops[0].Time.Equal(record.Time), i)
			}
		}
	}
}

func TestAPackUnpacksToNoMoreThanItSays(t *testing.T) {
	packed, _, _ := logOf(t, chunks(t, 100, 100)).packed()
	size, length := binary.Uvarint(packed[0].Body[1:])
	rest := packed[0].Body[1+length:]
	for _, claimed := range []uint64{0, size / 2, size - 1, maxSize + 1} {
		packed[0].Body = append(binary.AppendUvarint([]byte{version}, claimed), rest...)
		_, err := Read(packed, "", 0, 1, everything)
		require.ErrorIs(t, err, ErrDamaged, claimed)
	}
}

func TestAPackWithAnOversizedEventIsDamaged(t *testing.T) {
	var r run
	for _, e := range logOf(t, chunks(t, minRun, minRun)) {
		body, hop, _ := wire.CutLastHop(e.Body)
		e.Body = slices.Concat(body, bytes.Repeat([]byte("\x1a\x00"), 15_000)) // empty parts, each of which is far larger once it is decoded
		r.events, r.hops = append(r.events, e), append(r.hops, hop)
	}
	seal := ownKey.Seal(r.hops)
	pack := r.encode(&seal, maxSize, newBuilder(ownKey).deflater)
	_, err := Read(fakeLog{{Event: task.Event{Number: pack.Last}, First: pack.First, Body: pack.Body}}, "", 0, 1, everything)
	require.ErrorIs(t, err, ErrDamaged)
}

// Readers ask again until they have all events, so they would never get past an empty page.
func TestAMissingRowIsDamage(t *testing.T) {
	log := logOf(t, chunks(t, 300, 128))
	log[128].Role = task.ByCaller
	packed, spans, _ := log.packed()
	require.Equal(t, []string{"1-128", "130-257", "258-300"}, spans)
	for missing, after := range []uint64{0, 128, 129} {
		damaged := slices.Delete(slices.Clone(packed), missing, missing+1)
		for _, last := range []uint64{after + 1, 300} {
			_, err := Read(damaged, "", after, last, everything)
			require.ErrorIs(t, err, ErrDamaged, "events %d to %d", after+1, last)
		}
		got, _ := Read(damaged, "", 0, 300, everything)
		requireSame(t, log[:after], got)
	}
}

func TestAStepLeavesAGrowingRunForTheNext(t *testing.T) {
	log := logOf(t, chunks(t, 200, 50))
	step, err := newBuilder(ownKey).packing(new(task.Task), log, true)
	require.NoError(t, err)
	assert.EqualValues(t, 128, step.Through)
	step, err = newBuilder(ownKey).packing(&task.Task{Packed: 128}, log[128:], true)
	require.NoError(t, err)
	assert.EqualValues(t, 200, step.Through, "unless that is all it has")
}

// The file is as a gateway has stored it, with three events of its own agent and two that came through a peer. Never change it.
func TestAStoredPackIsReadForGood(t *testing.T) {
	body, err := os.ReadFile("testdata/version-1.pack")
	require.NoError(t, err)
	events, err := Read(fakeLog{{Event: task.Event{Number: 6}, First: 2, Body: body}}, "", 1, 6, everything)
	require.NoError(t, err)
	requireSame(t, events, events)
	all := sha256.New()
	for _, e := range events {
		fmt.Fprintf(all, "%v %v %v %v %v %v\n", e.Number, e.Role, e.State, e.News, e.Time.UnixNano(), e.Body)
	}
	assert.Equal(t, "a29121cf2bea8e5374c1554ad8e576b57102256120c9b13413915aa6ab3ac424", fmt.Sprintf("%x", all.Sum(nil)))
}

func TestAgentsTakeTurnsInABoundedQueue(t *testing.T) {
	var q queue
	for n := range 2 * maxQueuedPerAgent {
		q.add(1, fmt.Sprint("noisy ", n))
	}
	q.add(2, "quiet")
	q.add(2, "quiet")
	var order []string
	for id, found := q.take(); found; id, found = q.take() {
		order = append(order, id)
	}
	assert.Equal(t, []string{"noisy 0", "quiet", "noisy 1", "noisy 2"}, order[:4])
	assert.Len(t, order, maxQueuedPerAgent+1)
	for n := range 2 * maxQueued {
		q.add(uai.ID(n), fmt.Sprint(n))
	}
	assert.Len(t, q.has, maxQueued)
}

func BenchmarkPacking(b *testing.B) {
	for _, batch := range []int{1, 16, 128} {
		b.Run(fmt.Sprint(batch, " to a signature"), func(b *testing.B) {
			log, builder, size := logOf(b, chunks(b, stepEvents, batch)), newBuilder(ownKey), 0
			for b.Loop() {
				builder.sealer = signer.NewSealer(ownKey)
				step, _ := builder.packing(new(task.Task), log, false)
				size = len(step.Packs[0].Body)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(log)), "ns/event")
			b.ReportMetric(float64(size)/store.MaxPacked, "B/event")
		})
	}
}

func BenchmarkRead(b *testing.B) {
	packed, _, _ := logOf(b, chunks(b, stepEvents, 128)).packed()
	for b.Loop() {
		_, _ = Read(packed, "", 0, stepEvents, everything)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*stepEvents), "ns/event")
}

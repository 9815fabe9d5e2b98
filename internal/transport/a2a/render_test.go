package a2a

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/memory"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/store/pebble"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/task/tasks"
	"github.com/uaigateway/uai-gateway/internal/testkit/storetest"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// A script writes one task's log, and notes on the side what the task is then to show.
type script struct {
	t       *testing.T
	store   store.Store
	pending []store.Entry
	count   int

	chunks   []provenance.Chunk
	metadata map[string]int
	messages []string
}

func newScript(t *testing.T) *script {
	kept, err := pebble.Open(pebble.Options{Dir: "data", FS: vfs.NewMem(), Limits: storetest.Roomy, Log: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, kept.Close()) })
	s := &script{t: t, store: kept, metadata: map[string]int{}}
	s.say(task.ByCaller, "opening")
	s.pending[0].Task.Opens = storetest.Open("t", "c", "").Task.Opens
	return s
}

func (s *script) add(role task.Role, e provenance.Envelope) *task.Step {
	s.count++
	e.ID = fmt.Sprint(s.count)
	if e.Task == nil {
		e.Task = new(provenance.TaskRef)
	}
	body, err := wire.MarshalEnvelope(&e)
	require.NoError(s.t, err)
	s.pending = append(s.pending, storetest.Say("t", role, uai.ActAssert, e.ID, string(body)))
	return &s.pending[len(s.pending)-1].Task.Step
}

func (s *script) say(role task.Role, text string) {
	s.add(role, provenance.Envelope{Parts: []provenance.Part{provenance.TextPart(text)}})
	s.messages = append(s.messages, text)
}

func (s *script) chunk(id string, appends bool, parts ...provenance.Part) {
	a := provenance.Artifact{ID: id, Append: appends}
	step := s.add(task.ByAgent, provenance.Envelope{Parts: a.Of(parts...)})
	step.Quiet, step.Results = true, []task.ResultChange{{Key: task.ArtifactKey(id), Appends: appends}}
	s.chunks = append(s.chunks, provenance.Chunk{Artifact: a, Parts: parts})
}

func (s *script) note(name string) {
	s.metadata[name] = s.count
	step := s.add(task.ByAgent, provenance.Envelope{Task: &provenance.TaskRef{Metadata: fmt.Appendf(nil, `{%q:%d}`, name, s.count)}})
	step.Results = []task.ResultChange{{Key: task.MetadataKey(name)}}
}

// renderer stores what is pending, and returns a renderer of the task and the reservation that it draws on.
func (s *script) renderer() (*renderer, *memory.Reservation) {
	if len(s.pending) > 0 {
		results, err := s.store.Append(s.t.Context(), s.pending)
		require.NoError(s.t, err)
		require.Equal(s.t, []store.Result{store.Stored}, slices.Compact(results))
		s.pending = nil
	}
	kept, err := s.store.Task(s.t.Context(), storetest.TaskID("t"))
	require.NoError(s.t, err)
	held := memory.Account{}.Reservation()
	return &renderer{tasks: &tasks.Service{Store: s.store}, task: kept, meter: held.Meter()}, held
}

func texts(parts []provenance.Part) string { return (&provenance.Envelope{Parts: parts}).Text() }

func artifactTexts(chunks []provenance.Chunk) (all []string) {
	for _, c := range chunks {
		all = append(all, c.ID+": "+texts(c.Parts))
	}
	return all
}

func historyTexts(shown *a2aconv.Task) []string {
	all := []string{}
	for _, m := range shown.History {
		all = append(all, texts(m.Parts))
	}
	return all
}

func TestATaskShowsWhatAReadingOfItsWholeLogWould(t *testing.T) {
	for seed := range uint64(12) {
		random, s := rand.New(rand.NewPCG(seed, 0)), newScript(t) //nolint:gosec // seeded
		names := []int{1, 3, 40}[seed%3]                          // the last is more than an index has entries
		for i := range random.IntN(300) {
			switch name := fmt.Sprint(random.IntN(names)); random.IntN(3 + int(seed)) {
			case 0:
				s.say(task.Role(random.IntN(2)), fmt.Sprint("message ", i))
			case 1:
				s.note(name)
			default:
				s.chunk(name, random.IntN(4) > 0, provenance.TextPart(fmt.Sprint(i)))
			}
		}
		for _, length := range []*int{nil, new(0), new(1), new(7), new(1 << 40)} {
			for _, indexed := range []bool{true, false} {
				r, _ := s.renderer()
				if !indexed {
					r.task.Index = nil
				}
				shown, err := r.show(length, true)
				require.NoError(t, err)
				assert.Equal(t, artifactTexts(provenance.Assemble(s.chunks)), artifactTexts(shown.Artifacts), "seed %d", seed)
				latest := s.messages
				if length != nil {
					latest = latest[max(len(latest)-*length, 0):]
				}
				assert.Equal(t, latest, historyTexts(shown), "seed %d", seed)
				var metadata map[string]int
				_ = json.Unmarshal(shown.Metadata, &metadata) // none gives none
				assert.True(t, maps.Equal(s.metadata, metadata), "seed %d", seed)
				assert.Equal(t, r.task.State, shown.Status.State)
			}
		}
	}
}

func TestAShortHistoryReadsNoMoreOfALongConversation(t *testing.T) {
	s, read := newScript(t), []int{}
	for range 2 {
		for range 200 {
			s.chunk("answer", false, provenance.TextPart("a"))
			s.chunk("answer", true, provenance.TextPart("b"))
			s.note("usage")
			s.say(task.ByAgent, "and then?")
			s.say(task.ByCaller, "more")
		}
		r, _ := s.renderer()
		shown, err := r.show(new(2), true)
		require.NoError(t, err)
		assert.Equal(t, []string{"and then?", "more"}, historyTexts(shown))
		read = append(read, r.read)
	}
	assert.InDelta(t, read[0], read[1], 10)
	assert.Less(t, read[1], 300)
}

func TestTheUsualHistoryIsTheLatestMebibyte(t *testing.T) {
	s := newScript(t)
	for i := range 150 {
		s.say(task.ByAgent, fmt.Sprint(i, strings.Repeat(" ", 10<<10)))
	}
	r, _ := s.renderer()
	shown, err := r.show(nil, true)
	require.NoError(t, err)
	assert.True(t, slices.Equal(s.messages[len(s.messages)-100:], historyTexts(shown)), "%d messages", len(shown.History))
}

func TestAnAnswerKeepsOnlyTheMemoryOfWhatItShows(t *testing.T) {
	s, large := newScript(t), provenance.Part{Data: make([]byte, 1<<20)}
	for range 3 {
		s.chunk("file", false, large)
		s.say(task.ByCaller, string(large.Data))
	}
	r, held := s.renderer()
	r.task.Index = nil // so that it reads them all
	require.NoError(t, held.Run(t.Context(), func(meter *memory.Meter) (err error) {
		r.meter = meter
		_, err = r.show(new(1), true)
		return err
	}))
	assert.InDelta(t, 2<<20, held.Size(), 4<<10)
}

func TestAnAnswerOfTooManyPartsIsRefused(t *testing.T) {
	s := newScript(t)
	s.chunk("dust", true, make([]provenance.Part, 10)...)
	r, _ := s.renderer()
	r.items = maxItems - 10 // as if it had that many already
	_, err := r.show(nil, true)
	assert.ErrorContains(t, err, "at most 524288 parts")
}

func TestAStoredPartDoesNotPassForAValidatedOne(t *testing.T) {
	t.Parallel()
	form := provenance.ReadablePart([]byte(`{"fields":{"seats":12}}`))
	marked := provenance.Part{Kind: provenance.JSON, Data: form.Data, Metadata: []byte(`{"mimeType":"` + form.MediaType + `"}`)}
	body, err := proto.Marshal(wire.FromEnvelope(&provenance.Envelope{Parts: append(provenance.Artifact{ID: "a"}.Of(marked), form)}))
	require.NoError(t, err)
	e, err := decode(store.Event{Event: task.Event{Role: task.ByAgent}, Body: body})
	require.NoError(t, err)
	for _, p := range []provenance.Part{e.said[0], e.chunks[0].Parts[0]} {
		require.Empty(t, p.ReadableType())
		require.Equal(t, form.Data, p.Data)
	}
}

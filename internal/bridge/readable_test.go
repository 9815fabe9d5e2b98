package bridge_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/capability"
	"github.com/uaigateway/uai-gateway/client"
	"github.com/uaigateway/uai-gateway/internal/encoding/a2aconv"
	"github.com/uaigateway/uai-gateway/internal/observe/audit"
	gt "github.com/uaigateway/uai-gateway/internal/testkit/gatewaytest"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func typedCard(card *a2a.AgentCard) {
	card.Capabilities.Extensions = []a2a.AgentExtension{{URI: capability.SkillsExtension, Params: map[string]any{
		"book_flight": map[string]any{"relations": []string{"seats", "fare"}, "required": []string{"seats"}, "gives": []string{"booking"}},
	}}}
}

// typedPart returns fields in the readable form, marked as A2A 0.3 has it, which the later version takes too.
func typedPart(fields map[string]any) *a2a.Part {
	return &a2a.Part{Content: a2a.Data{Value: map[string]any{"fields": fields}}, Metadata: map[string]any{"mimeType": uai.ReadableMediaType}}
}

func booked(booking any) *a2a.Part { return typedPart(map[string]any{"booking": booking}) }

func book(t *testing.T, alice *client.Client, text string) *client.Task {
	t.Helper()
	task, err := alice.OpenTaskWithFields(t.Context(), gt.Remote, "", map[string]int{"seats": 2}, provenance.TextPart(text))
	require.NoError(t, err)
	return task
}

func bookingOf(t *testing.T, task *client.Task) string {
	t.Helper()
	gt.Outcome(t, task, provenance.Completed)
	var result struct{ Booking string }
	require.NoError(t, task.Result(t.Context(), &result))
	return result.Booking
}

func TestAServerGetsFieldsAndAnswersWithThem(t *testing.T) {
	for _, binding := range append(gt.UpstreamBindings, gt.LegacyGRPC) {
		t.Run(string(binding), func(t *testing.T) {
			t.Parallel()
			_, alice := gt.StartBridged(t, &gt.Upstream{Binding: binding, EditCard: typedCard, Execute: func(e *gt.Execution) {
				p := e.Message.Parts[0]
				form, _ := p.Data().(map[string]any)
				if p.Text() != "" {
					form = a2aconv.Object([]byte(p.Text()))
				}
				isMarked := p.MediaType == uai.ReadableMediaType || p.Metadata["mimeType"] == uai.ReadableMediaType
				e.Open()
				e.Status(a2a.TaskStateCompleted, booked(fmt.Sprint(isMarked, " ", form["sender"], " ", form["fields"])))
			}}, gt.WithTypes(t))
			assert.Equal(t, "true alice map[seats:2]", bookingOf(t, book(t, alice, "")))
			require.ErrorContains(t, gt.ErrOf(alice.OpenTask(t.Context(), gt.Remote, "", provenance.TextPart("two"))), `Add the field "seats"`)
			if binding == a2a.TransportProtocolGRPC || binding == gt.LegacyGRPC {
				task, err := alice.OpenTaskWithFields(t.Context(), gt.Remote, "", map[string]int{"seats": 2, "fare": 1<<53 + 1})
				require.NoError(t, err)
				assert.Equal(t, "true alice map[fare:9007199254740993 seats:2]", bookingOf(t, task))
			}
		})
	}
}

func TestATypedAnswerIsFoundWhereverTheServerPutsIt(t *testing.T) {
	piece := func(text string) *a2a.Part {
		return &a2a.Part{Content: a2a.Text(text), MediaType: uai.ReadableMediaType}
	}
	complete := func(e *gt.Execution, parts ...*a2a.Part) { e.Status(a2a.TaskStateCompleted, parts...) }
	byURL := &a2a.Part{Content: a2a.URL("https://example.test/answer"), MediaType: uai.ReadableMediaType}
	ways := map[string]func(*gt.Execution){
		"artifact": func(e *gt.Execution) {
			e.Chunk("a", false, booked("draft"))
			e.Chunk("a", false, booked("B1"))
			complete(e, a2a.NewTextPart("Done."))
		},
		"pieces": func(e *gt.Execution) {
			e.Chunk("a", false, piece(`{"fields":{"book`))
			e.Chunk("a", true, piece(`ing":"B1"}}`))
			complete(e)
		},
		"message over artifact": func(e *gt.Execution) {
			e.Chunk("a", false, booked("draft"))
			complete(e, booked("B1"))
		},
		"two whole texts": func(e *gt.Execution) {
			e.Chunk("a", false, piece(`{"fields":{"booking":"draft"}}`))
			e.Chunk("a", true, piece(`{"fields":{"booking":"B1"}}`))
			complete(e)
		},
		"before an echo": func(e *gt.Execution) { complete(e, booked("B1"), e.Message.Parts[0]) },
		"artifact before echoes": func(e *gt.Execution) {
			e.Chunk("a", false, booked("B1"))
			e.Chunk("b", false, e.Message.Parts[0])
			complete(e, e.Message.Parts[0])
		},
		"plain text": func(e *gt.Execution) {
			e.Chunk("a", false, a2a.NewTextPart("\n"), a2a.NewTextPart(`{"book`))
			e.Chunk("a", true, a2a.NewTextPart(`ing": "B1"}`))
			complete(e, a2a.NewTextPart("Done."))
		},
		"plain data":       func(e *gt.Execution) { complete(e, a2a.NewDataPart(map[string]any{"booking": "B1"})) },
		"an unmarked form": func(e *gt.Execution) { complete(e, &a2a.Part{Content: booked("B1").Content}) },
		"with an act of its own": func(e *gt.Execution) {
			complete(e, piece(`{"act":"assert","receiver":"alice","fields":{"booking":"B1"}}`))
		},

		`Add the field "booking"`: func(e *gt.Execution) { complete(e, a2a.NewTextPart("Booked!")) },
		`Add the field "booking" (a text)`: func(e *gt.Execution) { // an echo is not the agent's word
			e.Chunk("a", false, e.Message.Parts[0])
			complete(e, e.Message.Parts[0])
		},
		`Give "booking" a text, not 7`: func(e *gt.Execution) {
			e.Chunk("a", false, booked(7))
			complete(e)
		},
		`Add the field "booking" (a`: func(e *gt.Execution) { // a draft does not stand in for an answer that is elsewhere
			e.Chunk("a", false, booked("draft"))
			e.Chunk("b", false, byURL)
			complete(e)
		},
		`Add the field "booking" (`: func(e *gt.Execution) {
			e.Chunk("a", false, booked("draft"))
			complete(e, byURL)
		},
		`Give "booking" a text, not 8`: func(e *gt.Execution) { complete(e, a2a.NewTextPart(`{"booking": 8}`)) },
		`Add the field "booking" `: func(e *gt.Execution) { // only the last artifact can be the result
			e.Chunk("a", false, a2a.NewTextPart(`{"booking": "draft"}`))
			e.Chunk("b", false, a2a.NewTextPart("On second thoughts, no."))
			complete(e)
		},
		"unexpected EOF": func(e *gt.Execution) {
			e.Chunk("a", false, piece(`{"fields":{"booking":"draft"}}`))
			e.Chunk("a", true, piece(`{"fields":{"book`))
			complete(e)
		},
		"as one JSON object":         func(e *gt.Execution) { complete(e, piece(`{"fields":{"book`)) },
		"another sender or receiver": func(e *gt.Execution) { complete(e, piece(`{"sender":9002,"fields":{"booking":"B1"}}`)) },
	}
	for _, polled := range []bool{false, true} {
		t.Run(fmt.Sprint("polled ", polled), func(t *testing.T) {
			t.Parallel()
			_, alice := gt.StartBridged(t, &gt.Upstream{Polled: polled, EditCard: typedCard, Execute: func(e *gt.Execution) {
				if way := ways[e.Message.Parts[1].Text()]; way != nil {
					e.Open()
					way(e)
				} else {
					e.Emit(a2a.NewMessage(a2a.MessageRoleAgent, booked("B1")))
				}
			}}, gt.WithTypes(t))
			good := []string{"bare", "artifact", "pieces", "message over artifact", "with an act of its own", "two whole texts", "before an echo", "artifact before echoes"}
			good = append(good, "plain text", "plain data", "an unmarked form")
			for _, way := range good {
				assert.Equal(t, "B1", bookingOf(t, book(t, alice, way)), way)
			}
			for way := range ways {
				if !slices.Contains(good, way) {
					assert.Contains(t, gt.Outcome(t, book(t, alice, way), provenance.Failed), way)
				}
			}
		})
	}
}

func TestAPlainAnswerIsTheSameStreamedAndPolled(t *testing.T) {
	const draft, answer = `{"booking": "draft"}`, `{"booking": "B1"}`
	text := a2a.NewTextPart
	data := func(booking string) *a2a.Part { return a2a.NewDataPart(map[string]any{"booking": booking}) }
	afterDraft := func(parts ...*a2a.Part) func(*gt.Execution) {
		return func(e *gt.Execution) {
			e.Chunk("a", false, text(draft))
			e.Status(a2a.TaskStateCompleted, parts...)
		}
	}
	chunks := func(idsAndTexts ...string) func(*gt.Execution) {
		return func(e *gt.Execution) {
			begun := map[string]bool{}
			for c := range slices.Chunk(idsAndTexts, 2) {
				e.Chunk(a2a.ArtifactID(c[0]), begun[c[0]], text(c[1]))
				begun[c[0]] = true
			}
			e.Status(a2a.TaskStateCompleted)
		}
	}
	ways := map[string]struct {
		run     func(*gt.Execution)
		failure string // empty if the booking is B1
	}{
		"fenced":                 {run: afterDraft(text("```json\n" + answer + "\n```\n"))},
		"fenced in pieces":       {run: chunks("a", "", "a", "`", "a", "``\n{", "a", answer[1:]+"``", "a", "`")},
		"data beside words":      {run: afterDraft(text("Here it is."), data("B1"), text("Bye."))},
		"text beside a file":     {run: afterDraft(text(answer), a2a.NewRawPart([]byte("ticket")))},
		"an earlier one goes on": {run: chunks("log", "Booking", "a", answer[:5], "log", "...", "a", answer[5:], "log", draft)},
		"before code in words": {run: func(e *gt.Execution) {
			e.Chunk("a", false, text(answer))
			e.Status(a2a.TaskStateCompleted, text("`B1` is yours."))
		}},
		"before an echo": {run: func(e *gt.Execution) { afterDraft(text(answer), e.Message.Parts[0])(e) }},

		"cut":             {afterDraft(text(answer[:14])), "unexpected EOF"},
		"cut in a fence":  {afterDraft(text("```json\n" + answer[:14])), "unexpected EOF"},
		"a repeated key":  {afterDraft(text(`{"booking": 7, "booking": "B1"}`)), `duplicate object member name "booking"`},
		"more members":    {afterDraft(text(answer + `, "gloss": "x"`)), "more after the first value"},
		"two objects":     {afterDraft(data("B1"), data("B2")), "more after the first value"},
		"too large":       {afterDraft(text(`{"booking": "` + strings.Repeat("x", 1<<20) + `"}`)), "is over 1048576 bytes"},
		"elsewhere":       {afterDraft(&a2a.Part{Content: a2a.URL("https://example.test/answer"), MediaType: uai.ReadableMediaType}), "Add the field"},
		"the end of text": {chunks("a", "I could not get ", "log", "...", "a", draft), "Add the field"},
	}
	for _, polled := range []bool{false, true} {
		t.Run(fmt.Sprint("polled ", polled), func(t *testing.T) {
			t.Parallel()
			_, alice := gt.StartBridged(t, &gt.Upstream{Polled: polled, EditCard: typedCard, Execute: func(e *gt.Execution) {
				e.Open()
				ways[e.Message.Parts[1].Text()].run(e)
			}}, gt.WithTypes(t))
			for name, way := range ways {
				t.Run(name, func(t *testing.T) {
					task := book(t, alice, name)
					if way.failure == "" {
						assert.Equal(t, "B1", bookingOf(t, task))
					} else {
						assert.Contains(t, gt.Outcome(t, task, provenance.Failed), way.failure)
					}
				})
			}
		})
	}
}

func TestARightPlainAnswerIsNotAuditedAsRefused(t *testing.T) {
	t.Parallel()
	hub, alice := gt.StartBridged(t, &gt.Upstream{EditCard: typedCard, Execute: func(e *gt.Execution) {
		e.Emit(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(`{"booking": "B1"}`)))
	}}, gt.WithTypes(t))
	assert.Equal(t, "B1", bookingOf(t, book(t, alice, "")))
	require.Error(t, gt.ErrOf(alice.OpenTask(t.Context(), gt.Remote, "", provenance.TextPart("no seats"))))
	hub.AwaitAudit(audit.Refused, func(e audit.Event) bool { return e.Agent == "alice" })
	assert.False(t, slices.ContainsFunc(hub.Audit(), func(e audit.Event) bool { return e.Kind == audit.Refused && e.Agent == "remote" }))
}

func TestPlainJSONIsTakenForFieldsOnceTheSettingsGiveThem(t *testing.T) {
	t.Parallel()
	hub, alice := gt.StartBridged(t, &gt.Upstream{Execute: func(e *gt.Execution) {
		e.Emit(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(`{"booking": "B1"}`)))
	}}, gt.WithTypes(t))
	assert.Empty(t, bookingOf(t, book(t, alice, "")))
	require.NoError(t, hub.Reload(gt.Replacing("name: remote,", "name: remote, skills: [{id: book_flight, gives: [620]}],")))
	assert.Equal(t, "B1", bookingOf(t, book(t, alice, "")))
}

func TestAPlainDraftThatTheServerHasEmptiedIsNoAnswer(t *testing.T) {
	t.Parallel()
	typed := strings.Replace(gt.CardWith(a2a.TransportProtocolHTTPJSON), `"capabilities": {`,
		`"skills": [{"id": "book"}], "capabilities": {"extensions": [{"uri": "urn:x-uai-1:skills", "params": {"book": {"gives": ["booking"]}}}], `, 1)
	card := gt.Scripted(t, typed, func(w http.ResponseWriter, _ *http.Request, _ string) {
		gt.SendEvents(w, `{"task":{"id":"t","status":{"state":"TASK_STATE_WORKING"},"artifacts":[{"artifactId":"a","parts":[{"data":{"booking":"draft"}}]}]}}`,
			`{"task":{"id":"t","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"artifactId":"a","parts":[{"text":""}]}]}}`)
	})
	task := book(t, gt.Start(t, gt.WithTypes(t), gt.WithUpstream(card, "")).Client("alice"), "")
	assert.Contains(t, gt.Outcome(t, task, provenance.Failed), "Add the field")
}

func TestATypedMessageThatNothingFollowsIsTheAnswer(t *testing.T) {
	t.Parallel()
	card := gt.Scripted(t, gt.CardWith(a2a.TransportProtocolHTTPJSON), func(w http.ResponseWriter, r *http.Request, _ string) {
		if r.Method != http.MethodPost {
			http.NotFound(w, r)
			return
		}
		gt.SendEvents(w, `{"task":{"id":"t","status":{"state":"TASK_STATE_WORKING"}}}`,
			`{"message":{"role":"ROLE_AGENT","parts":[{"mediaType":"`+uai.ReadableMediaType+`","data":{"fields":{"booking":"B1"}}}]}}`,
			`{"statusUpdate":{"taskId":"t","status":{"state":"TASK_STATE_COMPLETED"}}}`)
	})
	assert.Equal(t, "B1", bookingOf(t, book(t, gt.Start(t, gt.WithTypes(t), gt.WithUpstream(card, "")).Client("alice"), "")))
}

func TestAServerThatEchoesAFormGivesPlainJSON(t *testing.T) {
	t.Parallel()
	_, alice := gt.StartBridged(t, &gt.Upstream{Execute: gt.Echo}, gt.WithTypes(t))
	task := book(t, alice, "hi")
	gt.Outcome(t, task, provenance.Completed)
	assert.Equal(t, "application/json", task.Artifacts()[0].Parts[0].MediaType)
	assert.Contains(t, gt.ArtifactTexts(task)["echo"], `"fields":{"seats":2}`)
	assert.False(t, capability.SaysMore(task.Last().Message))
}

func TestATypedArtifactOutlastsARestartAndAQuestion(t *testing.T) {
	t.Parallel()
	restarted := make(chan struct{})
	var turns atomic.Int32
	hub, alice := gt.StartBridged(t, &gt.Upstream{EditCard: typedCard, Execute: func(e *gt.Execution) {
		e.Open()
		switch turns.Add(1) {
		case 1:
			e.Chunk("a", false, booked("B1"))
			e.Await(restarted)
		case 2:
			e.Chunk("a", false, booked("B2"))
			e.Chunk("large", false, a2a.NewTextPart(strings.Repeat("x", 20<<10))) // so that the bridge does not fetch the task before the next turn
			e.Status(a2a.TaskStateInputRequired, a2a.NewTextPart("Is that right?"))
			return
		}
		e.Status(a2a.TaskStateCompleted)
	}}, gt.WithTypes(t))
	task := book(t, alice, "")
	gt.Eventually(t, func() bool { return len(gt.ReadTask(t, alice, task.ID).Artifacts()) > 0 })
	hub.Restart()
	close(restarted)
	assert.Equal(t, "B1", bookingOf(t, task))

	task = book(t, alice, "")
	gt.Outcome(t, task, provenance.InputRequired)
	require.NoError(t, task.Continue(t.Context(), provenance.TextPart("yes")))
	assert.Equal(t, "B2", bookingOf(t, task))
}

func TestACardWithAnUnknownFieldMakesItsServerUnusable(t *testing.T) {
	t.Parallel()
	server := (&gt.Upstream{EditCard: typedCard, Execute: gt.Complete}).Start(t)
	hub := gt.Start(t, gt.WithUpstream(server.CardURL, ""))
	gt.AwaitListing(t, hub, "remote", func(l capability.Listing) bool { return l.Unusable == "upstream.card" })
	assert.Contains(t, hub.Log(), `the gateway has no typed relation \"seats\": give it an ontology that has one`)
	require.NoError(t, hub.Reload(gt.WithTypes(t)))
	gt.AwaitListing(t, hub, "remote", func(l capability.Listing) bool { return l.Online && len(l.Skills[0].Required) == 1 })
}

package task_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func opened(t *testing.T) *task.Task {
	k := new(task.Task)
	_, allowed := k.Take(task.Step{Role: task.ByCaller, Act: uai.ActRequest}, time.Now())
	require.True(t, allowed)
	return k
}

func progress(k *task.Task, changes ...task.ResultChange) {
	k.Take(task.Step{Role: task.ByAgent, Act: uai.ActAssert, Results: changes}, time.Now())
}

func TestTheIndexLeavesOutWhatWasReplaced(t *testing.T) {
	k, draft := opened(t), task.ArtifactKey("draft")
	for range 3 { // events 2 to 13
		progress(k, task.ResultChange{Key: task.MetadataKey("draft")})
		progress(k)
		progress(k, task.ResultChange{Key: draft})
		progress(k, task.ResultChange{Key: draft, Appends: true})
	}
	before := k.Clone()
	progress(k, task.ResultChange{Key: task.ArtifactKey("notes"), Appends: true})
	assert.Equal(t, []task.Span{{First: 10, Last: 10}, {First: 12, Last: 14}}, task.Merge(k.Index.Spans(true)))
	assert.Equal(t, []task.Span{{First: 10, Last: 10}, {First: 12, Last: 13}}, task.Merge(before.Index.Spans(true)), "a copy is not changed")
	assert.Equal(t, []task.Span{{First: 10, Last: 10}}, k.Index.Spans(false))
}

func TestAFullIndexKeepsOneSpanForTheRest(t *testing.T) {
	k := opened(t)
	for i := range 100 {
		progress(k, task.ResultChange{Key: task.ArtifactKey(fmt.Sprint(i))})
		progress(k)
	}
	spans := task.Merge(k.Index.Spans(true))
	require.Len(t, spans, 33)
	assert.Equal(t, task.Span{First: 66, Last: 200}, spans[32])
}

func TestATaskWithoutAnIndexGetsNoneThatLacksItsEarlierResults(t *testing.T) {
	k := &task.Task{State: provenance.Working, Events: 5}
	progress(k, task.ResultChange{Key: task.ArtifactKey("late")})
	assert.Nil(t, k.Index)
}

func TestAWebhookThatIsSetAfterAResultHasMissedIt(t *testing.T) {
	k := opened(t)
	progress(k)
	require.NoError(t, k.SetWebhook(task.Webhook{ID: "early"}))
	progress(k, task.ResultChange{Key: task.ArtifactKey("file")})
	require.NoError(t, k.SetWebhook(task.Webhook{ID: "late"}))
	assert.False(t, k.Webhook("early").Missed)
	assert.True(t, k.Webhook("late").Missed)
}

package admission_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/internal/admission"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	ct "github.com/uaigateway/uai-gateway/internal/testkit/coretest"
	"github.com/uaigateway/uai-gateway/internal/testkit/storetest"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

func TestOneBatchTakesFewEnvelopesForPackedTasks(t *testing.T) {
	w := ct.NewWorld(t)
	w.Start(ct.Both)
	id := w.Open(ct.As(ct.Alice, "alice", ""), ct.Bob, "first").ID
	end := storetest.Say("a", task.ByAgent, uai.ActReport, "end", "last")
	end.Task.ID = id
	_, err := w.Mail.Append(t.Context(), []store.Entry{end})
	require.NoError(t, err)
	require.NoError(t, w.Mail.PackEvents(t.Context(), store.Packing{Task: w.Task(id), Through: 1}))

	late := w.Letter(ct.As(ct.Bob, "bob", ""), ct.Alice, "late")
	late.Task = &provenance.TaskRef{ID: id}
	receipts := w.Send(slices.Repeat([]admission.Submission{late}, 1024)...)
	ct.RequireClass(t, uai.Conflict, receipts[0].Refusal)
	assert.LessOrEqual(t, len(receipts), 128)
}

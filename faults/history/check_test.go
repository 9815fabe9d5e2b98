package history

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/uaigateway/uai-gateway/provenance"
)

const (
	alice = 1
	bob   = 2
	carol = 3
)

func sent(kind Kind, id string, try int64) Event {
	return Event{Kind: kind, By: alice, Copy: Copy{alice, bob, id}, Try: try, Digest: 7}
}

func got(kind Kind, id string) Event {
	return Event{Kind: kind, By: bob, Copy: Copy{alice, bob, id}, Digest: 7, Hops: 9}
}

func task(kind Kind, number uint64, state provenance.TaskState) Event {
	return Event{Kind: kind, By: alice, Task: "t", Number: number, State: state, Copy: Copy{ID: string(rune('0' + number))}}
}

func with(e Event, change func(*Event)) Event {
	change(&e)
	return e
}

// sound has a resend, a redelivery, a dead letter, mail that overtakes what was refused as
// busy, mail without a receipt that came and that did not, and a task.
func sound() []Event {
	return []Event{
		sent(Sent, "a", 1), sent(Sent, "b", 2), sent(Receipt, "a", 1), sent(Receipt, "b", 2),
		sent(Sent, "a", 3), with(sent(Receipt, "a", 3), func(e *Event) { e.Duplicate = true }),
		sent(Sent, "late", 4), sent(Busy, "late", 4), sent(Sent, "dead", 5), sent(Receipt, "dead", 5), sent(Sent, "late", 6), sent(Receipt, "late", 6),
		sent(Sent, "unheard", 7), sent(Sent, "gone", 8), sent(Told, "dead", 0), sent(Dead, "dead", 0),
		got(Delivered, "a"), got(Delivered, "b"), got(Acked, "b"), got(Delivered, "a"), got(Acked, "a"),
		got(Delivered, "dead"), got(Delivered, "late"), got(Acked, "late"), got(Delivered, "unheard"), got(Acked, "unheard"),
		task(Status, 1, provenance.Submitted), task(Step, 1, provenance.Submitted), task(Step, 2, provenance.Working),
		task(Status, 2, provenance.Working), task(Audited, 2, provenance.Working), task(Audited, 3, provenance.Completed),
	}
}

func TestASoundHistoryPassesInAnyOrderOfItsAgents(t *testing.T) {
	events := sound()
	assert.Empty(t, Check(events))
	slices.SortStableFunc(events, func(a, b Event) int { return int(b.By) - int(a.By) })
	assert.Empty(t, Check(events))
}

func TestEachViolationIsFound(t *testing.T) {
	completed := task(Audited, 3, provenance.Completed)
	for name, c := range map[string]struct {
		want        Breach
		remove, add []Event
	}{
		"never delivered":           {Lost, nil, []Event{sent(Receipt, "gone", 8)}},
		"never acknowledged":        {Lost, []Event{got(Acked, "b")}, nil},
		"acknowledged by another":   {Lost, []Event{got(Acked, "b")}, []Event{with(got(Acked, "b"), func(e *Event) { e.By = carol })}},
		"a notice and no letter":    {Lost, []Event{sent(Dead, "dead", 0)}, nil},
		"a letter and no notice":    {Untold, []Event{sent(Told, "dead", 0)}, nil},
		"never sent":                {Invented, nil, []Event{got(Delivered, "z")}},
		"never sent to that agent":  {Invented, nil, []Event{with(got(Delivered, "a"), func(e *Event) { e.By, e.To = carol, carol })}},
		"a notice of nothing":       {Invented, nil, []Event{sent(Told, "z", 0)}},
		"another's mail":            {Misdelivered, nil, []Event{with(got(Delivered, "a"), func(e *Event) { e.By = carol })}},
		"another's notice":          {Misdelivered, nil, []Event{with(sent(Told, "dead", 0), func(e *Event) { e.By = carol })}},
		"other bytes":               {Changed, nil, []Event{with(got(Delivered, "a"), func(e *Event) { e.Digest++ })}},
		"overtaken":                 {Reordered, []Event{got(Delivered, "b")}, []Event{got(Delivered, "b")}},
		"a second copy":             {Doubled, nil, []Event{with(got(Delivered, "a"), func(e *Event) { e.Hops++ })}},
		"a resend taken as new":     {Doubled, nil, []Event{sent(Sent, "b", 9), sent(Receipt, "b", 9)}},
		"a refusal":                 {Rejected, nil, []Event{sent(Refused, "gone", 8)}},
		"a task is gone":            {Lost, []Event{task(Audited, 2, provenance.Working), completed}, nil},
		"a task does not end":       {Hanging, []Event{completed}, nil},
		"a task fails for no cause": {Failed, []Event{completed}, []Event{task(Audited, 3, provenance.Failed)}},
		"a task has fewer steps":    {WentBack, nil, []Event{task(Status, 1, provenance.Submitted)}},
		"a task ends with fewer":    {WentBack, nil, []Event{task(Audited, 2, provenance.Working)}},
		"a task goes on after":      {WentBack, nil, []Event{task(Audited, 4, provenance.InputRequired)}},
		"a task is submitted again": {WentBack, []Event{completed}, []Event{task(Step, 3, provenance.Submitted), task(Audited, 4, provenance.Completed)}},
		"a step has another state":  {WentBack, nil, []Event{task(Audited, 3, provenance.Canceled)}},
		"a step is another message": {WentBack, nil, []Event{with(task(Step, 2, provenance.Working), func(e *Event) { e.Hops++ })}},
		"a step is there twice":     {Doubled, nil, []Event{with(task(Step, 3, provenance.Completed), func(e *Event) { e.ID = "2" })}},
	} {
		events := slices.DeleteFunc(sound(), func(e Event) bool { return slices.Contains(c.remove, e) })
		if found := Check(append(events, c.add...)); assert.Len(t, found, 1, name) {
			assert.Equal(t, c.want, found[0].Breach, name)
		}
	}
}

func TestATaskMayFailByADeadLetterOrItsOwnersSilence(t *testing.T) {
	opened := []Event{task(Status, 1, provenance.Submitted), task(Step, 1, provenance.Submitted)}
	assert.Empty(t, Check(append(opened, Event{Kind: Dead, Copy: Copy{ID: "1"}, InTask: true}, task(Audited, 2, provenance.Failed))))
	assert.Empty(t, Check(append(opened, task(Step, 2, provenance.InputRequired), task(Audited, 3, provenance.Failed))))
}

func TestTooLittleTrafficIsNotEnough(t *testing.T) {
	var counts Counts
	for _, e := range sound() {
		counts.Add(&e)
	}
	assert.Equal(t, Counts{Messages: 4, Resends: 1, Busy: 1, Deliveries: 6, DeadLetters: 1, Tasks: 1}, counts)
	require.Error(t, counts.Enough(1), "none is large, or through a group")
	counts.Add(&Event{Kind: Receipt, Group: true, Size: Large})
	require.NoError(t, counts.Enough(5))
	assert.Error(t, counts.Enough(6))
}

func TestAReaderWaitsForTheEndOfALine(t *testing.T) {
	dir := t.TempDir()
	name, reader := filepath.Join(dir, "alice"+Ext), NewReader(dir)
	next := func() (ids []string) {
		events, err := reader.Next()
		require.NoError(t, err)
		for _, e := range events {
			ids = append(ids, e.ID)
		}
		return ids
	}
	w, err := Create(name)
	require.NoError(t, err)
	require.NoError(t, w.Write(sent(Sent, "a", 1), sent(Sent, "b", 2)))
	require.NoError(t, w.Close())
	whole, err := os.ReadFile(name)
	require.NoError(t, err)

	require.NoError(t, os.Truncate(name, int64(len(whole)-5)))
	assert.Equal(t, []string{"a"}, next())
	require.NoError(t, os.WriteFile(name, whole, 0o600)) //nolint:gosec // in the test's own folder
	assert.Equal(t, []string{"b"}, next())
	assert.Empty(t, next())
}

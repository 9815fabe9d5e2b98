package task

// Give records that the party in a role has been given the task's end, and reports whether
// that is news. The owner is given the result, and the agent a cancellation.
func (t *Task) Give(to Role) bool {
	switch {
	case !t.State.Final():
		return false
	case to == ByCaller && !t.Given:
		t.Given = true
	case to == ByAgent && t.Canceling:
		t.Canceling = false
	default:
		return false
	}
	return true
}

// Spent reports whether nobody waits for anything of the task: it has ended, its owner has the
// result, its agent any cancellation, and each webhook every event. Only such a task
// may be deleted to make room.
func (t *Task) Spent() bool { return t.Given && !t.Canceling && !t.Owes() }

// LatestNote returns what the next task in the context inherits from this one.
func (t *Task) LatestNote() []byte {
	if len(t.Note) > 0 {
		return t.Note
	}
	return t.PreviousNote
}

package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/observe/audit"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/internal/task/pack"
	"github.com/uaigateway/uai-gateway/provenance"
	"github.com/uaigateway/uai-gateway/uai"
)

// This file finds and shows anybody's tasks, for an operator.

// A page of tasks ends once it has taskPage of them, or has looked at taskPageScan.
const (
	taskPage     = 256
	taskPageScan = 16 * taskPage
)

// A Selection has the conditions that a task must all meet. A zero field sets none.
type Selection struct {
	Agent, Owner string // a name or a decimal ID; "peer:NAME" is all the agents behind a peer
	User         string // the subject
	Context      string // its ID, or its owner's name for it
	States       []provenance.TaskState
	OlderThan    time.Duration // since its last message
	LargerThan   int64
	Unread       bool // it has ended, and its owner has not been given the result
}

// A matcher is a selection at one time, with its names looked up.
type matcher struct {
	Selection
	agents, owners map[uai.ID]bool // nil for any
	now            time.Time
}

func (s *Service) newMatcher(selection Selection) (*matcher, *uai.Error) {
	agents, fault := s.partiesNamed(selection.Agent)
	if fault != nil {
		return nil, fault
	}
	owners, fault := s.partiesNamed(selection.Owner)
	return &matcher{selection, agents, owners, time.Now()}, fault
}

// partiesNamed returns the IDs that an operator means by a name, or nil for none given. It reads a number as an ID, unless it is a name. An ID
// need not be in use, since tasks outlast a purge. A name that nobody has is refused, as it may well be mistyped.
func (s *Service) partiesNamed(name string) (map[uai.ID]bool, *uai.Error) {
	if name == "" {
		return nil, nil
	}
	ids := map[uai.ID]bool{}
	for id, registration := range s.Registry.Current().Registrations.All() {
		if registration.Name == name || registration.Peer() != "" && audit.PeerName(registration.Peer()) == name {
			ids[id] = true
		}
	}
	if len(ids) > 0 {
		return ids, nil
	}
	id, notNumber := uai.DecimalID(name)
	if notNumber != nil {
		return nil, uai.Errorf(uai.UnknownReceiver, "Give the name or the ID of an agent: there is none known as %.80q.", name)
	}
	return map[uai.ID]bool{id: true}, nil
}

func (m *matcher) isOldEnough(t *task.Task) bool {
	return m.OlderThan == 0 || m.now.Sub(t.Updated) > m.OlderThan
}

// matches reports whether a task meets the selection. A name selects only the present agent of an ID, while a number selects the earlier ones too.
func (m *matcher) matches(t *task.Task, registrations map[uai.ID]store.Registration) bool {
	is := func(ids map[uai.ID]bool, named string, id uai.ID, generation uint64) bool {
		return ids == nil || ids[id] && (registrations[id].Generation == generation || named == fmt.Sprintf("%d", id))
	}
	return is(m.agents, m.Agent, t.Agent, t.Generation) && is(m.owners, m.Owner, t.Owner.Agent, t.Owner.Generation) &&
		(m.User == "" || m.User == t.Owner.User.Subject) &&
		(m.Context == "" || isInContext(t, m.Context)) &&
		(len(m.States) == 0 || slices.Contains(m.States, t.State)) &&
		(!m.Unread || t.State.Final() && !t.Given) &&
		store.Held(t) > m.LargerThan && m.isOldEnough(t)
}

func isInContext(t *task.Task, nameOrID string) bool {
	named, _ := t.Owner.Context(nameOrID)
	return t.Context == nameOrID || t.Context == named
}

// Find returns a page of the selected tasks, by the time of their last message and oldest first.
// The page may be empty. Unless next is empty too, it is the cursor for the page after.
func (s *Service) Find(ctx context.Context, selection Selection, cursor string) (found []*task.Task, next string, fault *uai.Error) {
	m, fault := s.newMatcher(selection)
	if fault != nil {
		return nil, "", fault
	}
	after, fault := parseTaskCursor(cursor)
	if fault != nil {
		return nil, "", fault
	}
	for scanned, registrations := 0, s.Registry.Current().Registrations.All(); scanned < taskPageScan && len(found) < taskPage; scanned += taskPage {
		ages, err := s.Store.TasksByAge(after, taskPage)
		if err != nil {
			return nil, "", store.Unavailable()
		}
		for _, age := range ages {
			after = age
			t, err := s.Store.Task(ctx, age.ID)
			switch {
			case errors.Is(err, store.ErrNoTask):
			case err != nil:
				return nil, "", store.Unavailable()
			case !t.Updated.Equal(age.Updated): // it now comes later, so it is shown here only if nothing is read after this
				if len(ages) < taskPage && m.isOldEnough(t) && m.matches(t, registrations) {
					found = append(found, t)
				}
			case !m.isOldEnough(t):
				return found, "", nil
			case m.matches(t, registrations):
				found = append(found, t)
			}
		}
		if len(ages) < taskPage {
			return found, "", nil
		}
	}
	return found, fmt.Sprintf("%d/%s", after.Updated.UnixNano(), after.ID), nil
}

func parseTaskCursor(cursor string) (store.TaskAge, *uai.Error) {
	if cursor == "" {
		return store.TaskAge{}, nil
	}
	updated, id, _ := strings.Cut(cursor, "/")
	nanos, err := strconv.ParseInt(updated, 10, 64)
	if err != nil || nanos <= 0 || len(id) != task.IDSize {
		return store.TaskAge{}, uai.Errorf(uai.BadValue, "Give the cursor of the page before, or none for the first page.")
	}
	return store.TaskAge{Updated: time.Unix(0, nanos), ID: id}, nil
}

// GetAny returns a task whoever its parties are.
func (s *Service) GetAny(ctx context.Context, id string) (*task.Task, *uai.Error) {
	t, err := s.Store.Task(ctx, id)
	if err == nil {
		return t, nil
	}
	if !errors.Is(err, store.ErrNoTask) {
		return nil, store.Unavailable()
	}
	if left, _ := s.Store.Remnant(store.TombstoneKey(id)); left != nil { // on an error, the general refusal below will do
		return nil, uai.Errorf(uai.UnknownReceiver, "Name a task that is kept: this one ended at %s, and was deleted to make room.", left.Ended.UTC().Format(time.RFC3339))
	}
	return nil, uai.Errorf(uai.UnknownReceiver, `Name a task that "gateway tasks list" shows: there is none with the ID %.80q.`, id)
}

// PartyName returns the name of a party to a task, or nothing if that was purged.
func (s *Service) PartyName(id uai.ID, generation uint64) string {
	if registration := s.Registry.Current().Registrations.Get(id); registration.Generation == generation {
		return registration.Name
	}
	return ""
}

// An EventSummary is a message in a task's log, in brief.
type EventSummary struct {
	task.Event
	Size  int
	Parts int
	Text  string // the start of its text parts, or of the error that it reports
}

// maxSummaryText is how many bytes of text a summary has.
const maxSummaryText = 512

// LastEvents returns up to count of the last messages of a task. It holds one frame of them at a time and
// does not wait for the budget of memory, so that an operator can look while that is short.
func (s *Service) LastEvents(t *task.Task, count uint64) (summaries []EventSummary, fault *uai.Error) {
	for after := t.Events - min(count, t.Events); after < t.Events && !t.Transit; {
		events, err := pack.Read(s.Store, t.ID, after, t.Events, store.Page{Count: wire.FrameItems, Size: wire.FrameSize})
		if errors.Is(err, store.ErrNoTask) { // it has just been deleted
			break
		}
		if err != nil {
			return nil, refusalToRead(err)
		}
		for _, e := range events {
			summaries, after = append(summaries, summarize(e)), e.Number
		}
	}
	return summaries, nil
}

func summarize(stored store.Event) EventSummary {
	e, _ := wire.ReadEnvelope(stored.Body) // a damaged envelope only gives a shorter summary
	text := e.Text()
	if m, err := uai.Parse(e.Message); err == nil && text == "" {
		if reported, _ := uai.ReadError(m); reported != nil {
			text = reported.Revision
		}
	}
	text = strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxSummaryText)], ""))
	return EventSummary{Event: stored.Event, Size: len(stored.Body), Parts: len(e.Parts), Text: text}
}

package bridge

import (
	"context"
	"errors"
	"iter"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// This file has A2A's operations. A reply's memory is reserved only while the function or
// the loop that is given it runs. So that must keep nothing large of it, and must neither
// call the server nor read a task from the gateway, both of which may wait for memory.

// ask makes a call that does no harm if it is repeated, as it is after an error
// that may pass. A server that lists only a user's tasks refuses any credentials for that.
func (l *line) ask(ctx context.Context, op operation, request func(tenant string) any, use func(reply) error) error {
	pause := backoff{most: longestRetry}
	for tries := 1; ; tries++ {
		err := l.try(ctx, op, request, use)
		mayPass := errors.Is(err, a2a.ErrInternalError) || errors.Is(err, a2a.ErrUnauthenticated) && op != opList
		if !mayPass || tries == maxTries {
			return err
		}
		if !pause.wait(ctx) {
			return outage{error: context.Cause(ctx)}
		}
	}
}

func (l *line) try(ctx context.Context, op operation, request func(tenant string) any, use func(reply) error) error {
	in := l.newInbound(ctx, callTimeout)
	defer in.close()
	for r, err := range l.replies(ctx, in, op, request, nil) {
		if err != nil {
			return err
		}
		return use(r)
	}
	return malformed("there is no reply to %s", op)
}

// A streamed event is one of a call that may have more.
type streamed struct {
	a2a.Event
	inbound *inbound // which holds its memory
}

func (l *line) events(ctx context.Context, op operation, request func(tenant string) any, announce func() error) iter.Seq2[streamed, error] {
	return func(yield func(streamed, error) bool) {
		in := l.newInbound(ctx, 0)
		defer in.close()
		for r, err := range l.replies(ctx, in, op, request, announce) {
			var event a2a.Event
			if err == nil {
				event, err = r.event()
			}
			if !yield(streamed{event, in}, err) || err != nil {
				return
			}
		}
	}
}

func (l *line) sendMessage(ctx context.Context, op operation, m *message, announce func() error) iter.Seq2[streamed, error] {
	return l.events(ctx, op, func(string) any { return m }, announce)
}

func (l *line) subscribe(ctx context.Context, id a2a.TaskID) iter.Seq2[streamed, error] {
	return l.events(ctx, opSubscribe, func(tenant string) any { return &a2a.SubscribeToTaskRequest{Tenant: tenant, ID: id} }, nil)
}

// getTask calls use with a task that has so many messages of its history. A2A has no way
// to ask for it without its artifacts.
func (j *job) getTask(ctx context.Context, history int, use func(*a2a.Task) error) error {
	id := j.note.Task
	request := func(tenant string) any { return &a2a.GetTaskRequest{Tenant: tenant, ID: id, HistoryLength: &history} }
	return j.ask(ctx, opGet, request, func(r reply) error {
		j.report.ledger.size = max(j.report.ledger.size, len(r.json)) // a server may send all of its history anyway
		t, err := r.task()
		if err != nil {
			return err
		}
		if t.ID != id {
			return malformed("asked for task %.80q, it gave %.80q", id, t.ID)
		}
		return use(t)
	})
}

func (l *line) cancelTask(ctx context.Context, id a2a.TaskID, metadata map[string]any) error {
	request := func(tenant string) any { return &a2a.CancelTaskRequest{Tenant: tenant, ID: id, Metadata: metadata} }
	return l.ask(ctx, opCancel, request, func(reply) error { return nil })
}

// A taskPage is what a search needs of a list of tasks, so that nothing else in
// another's task can spoil it.
type taskPage struct {
	Tasks []struct {
		ID        a2a.TaskID `json:"id"`
		ContextID string     `json:"contextId"`
		History   []struct {
			ID string `json:"messageId"`
		} `json:"history"`
	} `json:"tasks"`
	Next string `json:"nextPageToken"`
}

// find returns the task that has a message, if there is one.
func (p *taskPage) find(messageID string) a2a.TaskInfo {
	for _, t := range p.Tasks {
		for _, m := range t.History {
			if m.ID == messageID {
				return a2a.TaskInfo{TaskID: t.ID, ContextID: t.ContextID}
			}
		}
	}
	return a2a.TaskInfo{}
}

const (
	searchPages    = 40
	searchPageSize = 25
)

// findTask looks among the latest tasks for the one that has a message. It returns
// no ID if there is none or the server lists none, and no error but an outage.
func (l *line) findTask(ctx context.Context, contextID, messageID string) (found a2a.TaskInfo, lists bool, err error) {
	next := ""
	for range searchPages {
		err := l.ask(ctx, opList, func(tenant string) any {
			return &a2a.ListTasksRequest{Tenant: tenant, ContextID: contextID, PageSize: searchPageSize, PageToken: next}
		}, func(r reply) error {
			page, err := decode[taskPage](r.json)
			if err == nil {
				found, next = page.find(messageID), page.Next
			}
			return err
		})
		if isDown(err) {
			return found, lists, err
		} else if err != nil {
			l.Log.Debug("the A2A server does not list its tasks", "error", err)
			break
		}
		lists = true
		if found.TaskID != "" || next == "" {
			break
		}
	}
	return found, lists, nil
}

package pack

import (
	"context"
	"errors"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
	"github.com/uaigateway/uai-gateway/provenance"
)

// SearchedRows is how many rows of a log are read at most in the search for a resend. What an agent
// sends again is what it has no receipt for, which is the end of the log.
const SearchedRows = 32

// Resends is a store whose Append also knows the resends of packed events, whose keys the store itself has given up.
type Resends struct{ store.Store }

// An eventKey tells a task's packed events apart. It has the user because each of an agent's users has separate IDs.
type eventKey struct {
	fingerprint [fingerprintSize]byte
	user        provenance.User
}

// A search looks for refused entries among the packed events of one task.
type search struct {
	task   *task.Task
	wanted map[eventKey][]*store.Result // the results that become Duplicate if the event is found
}

// Append is [store.Store.Append]. It looks into packs only for an agent's entry that was refused in a task that has been packed.
func (s Resends) Append(ctx context.Context, entries []store.Entry) ([]store.Result, error) {
	results, err := s.Store.Append(ctx, entries)
	if err != nil {
		return results, err
	}
	searches, next := map[string]search{}, 0
	for i := range entries {
		e := &entries[i]
		if e.Task == nil && e.From == nil {
			next += len(e.Copies)
			continue
		}
		result := &results[next]
		next++
		if !refusedInPackedTask(e, *result) {
			continue
		}
		if *result == store.Skipped { // the store no longer knows what the entry follows, and the task has ended in any case
			*result = store.Forbidden
		}
		if len(e.Body) > maxEventSize {
			continue
		}
		if _, begun := searches[e.Task.ID]; !begun {
			searches[e.Task.ID] = search{e.Task.After, map[eventKey][]*store.Result{}}
		}
		wanted, key := searches[e.Task.ID].wanted, keyOf(e)
		wanted[key] = append(wanted[key], result)
	}
	for _, each := range searches {
		if err := each.run(ctx, s.Store); err != nil {
			return nil, err
		}
	}
	return results, nil
}

// refusedInPackedTask is false for a peer's entry, whose resend is known by the high-water mark.
func refusedInPackedTask(e *store.Entry, result store.Result) bool {
	refused := result == store.Forbidden || result == store.New || result == store.Skipped
	return refused && e.From == nil && e.Task.Role == task.ByAgent && e.Task.After != nil && e.Task.After.Packed > 0
}

// keyOf needs no errors, since admission has just written the envelope and its hop.
func keyOf(e *store.Entry) eventKey {
	envelope, _ := wire.ReadEnvelope(e.Body)
	_, hop, _ := wire.CutLastHop(e.Task.Tail)
	digest := envelope.Digest()
	return eventKey{[fingerprintSize]byte(digest[:]), hop.User}
}

// run reads the log backwards from where packing has come to, until it has found all that it wants.
func (s search) run(ctx context.Context, log Log) error {
	page := store.Page{Count: 1, Size: 1, Admit: func(size int) bool { return size <= maxSize }}
	for n, read := s.task.Packed, 0; n > 1 && read < SearchedRows && len(s.wanted) > 0; n, read = n-1, read+1 {
		if err := ctx.Err(); err != nil {
			return err
		}
		rows, err := log.Events(s.task.ID, n-1, n, page)
		if errors.Is(err, store.ErrNoTask) {
			break
		}
		if err != nil {
			return err
		}
		if len(rows) > 0 && isPack(rows[0]) {
			s.lookIn(packIn(rows[0]))
			n = rows[0].First
		}
	}
	return nil
}

func (s search) lookIn(p store.Pack) {
	h, err := readHeader(p)
	if err != nil { // a resend of what a damaged pack has is only refused
		return
	}
	for fingerprint := range slices.Chunk(h.fingerprints, fingerprintSize) {
		key := eventKey{[fingerprintSize]byte(fingerprint), h.record.User}
		for _, result := range s.wanted[key] {
			*result = store.Duplicate
		}
		delete(s.wanted, key)
	}
}

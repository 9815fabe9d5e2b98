package pack

import (
	"context"
	"errors"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/encoding/wire"
	"github.com/uaigateway/uai-gateway/internal/store"
	"github.com/uaigateway/uai-gateway/internal/task"
)

// searchedRows bounds the search for a resend. What an agent sends again is what it has no receipt for, which is the end of the log.
const searchedRows = 32

// Resends is a store whose Append also knows the resends of packed events, whose keys the store itself has given up.
type Resends struct{ store.Store }

type fingerprint [fingerprintSize]byte

// Append is [store.Store.Append]. It looks into packs only for an agent's entry that was refused because its task has ended.
func (s Resends) Append(ctx context.Context, entries []store.Entry) ([]store.Result, error) {
	results, err := s.Store.Append(ctx, entries)
	if err != nil {
		return results, err
	}
	var searched map[string][]fingerprint // by task
	next := 0
	for i := range entries {
		e, at := &entries[i], next
		if e.Task == nil && e.From == nil {
			next += len(e.Copies)
			continue
		}
		next++
		if !mayBePacked(e, results[at]) {
			continue
		}
		if searched == nil {
			searched = map[string][]fingerprint{}
		}
		packed, known := searched[e.Task.ID]
		if !known {
			packed, err = s.lastFingerprints(e.Task.After)
			if err != nil {
				return nil, err
			}
			searched[e.Task.ID] = packed
		}
		if len(e.Body) <= maxEventSize && slices.Contains(packed, fingerprintOf(e.Body)) {
			results[at] = store.Duplicate
		}
	}
	return results, nil
}

// mayBePacked is false for a peer's entry, whose resend is known by the high-water mark.
func mayBePacked(e *store.Entry, result store.Result) bool {
	return (result == store.Forbidden || result == store.New) && e.From == nil && e.Task.Role == task.ByAgent && e.Task.After != nil && e.Task.After.Packed > 0
}

func fingerprintOf(body []byte) fingerprint {
	e, _ := wire.ReadEnvelope(body) // admission has just written it
	digest := e.Digest()
	return fingerprint(digest[:])
}

// lastFingerprints returns those of the packs among the last rows of a log that packing has come to.
func (s Resends) lastFingerprints(t *task.Task) (all []fingerprint, err error) {
	page := store.Page{Count: 1, Size: 1, Admit: func(size int) bool { return size <= maxSize }}
	for n, read := t.Packed, 0; n > 1 && read < searchedRows; n, read = n-1, read+1 {
		rows, err := s.Events(t.ID, n-1, n, page)
		if errors.Is(err, store.ErrNoTask) {
			break
		}
		if err != nil {
			return nil, err
		}
		if len(rows) == 0 || !isPack(rows[0]) {
			continue
		}
		h, _ := readHeader(packIn(rows[0])) // in a damaged pack, a resend is only refused
		for each := range slices.Chunk(h.fingerprints, fingerprintSize) {
			all = append(all, fingerprint(each))
		}
		n = rows[0].First
	}
	return all, nil
}

package pack

import (
	"cmp"
	"slices"

	"github.com/uaigateway/uai-gateway/internal/store"
)

// A Log is where [Read] finds the rows of a task's log.
type Log interface {
	Events(id string, after, last uint64, page store.Page) ([]store.Event, error)
}

// Read is [store.Tasks.Events] with each pack replaced by those of its events that were asked for. The page must admit a pack
// twice: as it is stored, and then at the size of all its events. A page that begins with a damaged pack or
// a missing row fails with [ErrDamaged].
func Read(log Log, id string, after, last uint64, page store.Page) (events []store.Event, err error) {
	if after < last {
		last = after + min(last-after, uint64(max(page.Count, 1))) // the store would count a pack as one
	}
	rows, err := log.Events(id, after, last, page)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	if cmp.Or(rows[0].First, rows[0].Number) > after+1 {
		return nil, ErrDamaged
	}
	rows = upToGap(rows)
	if !slices.ContainsFunc(rows, isPack) {
		return rows, nil
	}
	for _, row := range rows {
		more := []store.Event{row}
		if isPack(row) {
			more, err = unpackRow(row, &page)
		}
		for _, e := range more {
			if e.Number > after && e.Number <= last {
				events, page.Size = append(events, e), page.Size-len(e.Body)
			}
			if len(events) > 0 && page.Size <= 0 {
				return events, nil
			}
		}
		if more == nil {
			break
		}
	}
	if len(events) > 0 {
		return events, nil
	}
	return nil, err
}

// upToGap returns the first rows, as far as each begins where the one before has ended.
func upToGap(rows []store.Event) []store.Event {
	for i := 1; i < len(rows); i++ {
		if cmp.Or(rows[i].First, rows[i].Number) != rows[i-1].Number+1 {
			return rows[:i]
		}
	}
	return rows
}

func isPack(row store.Event) bool { return row.First != 0 }

func packIn(row store.Event) store.Pack {
	return store.Pack{First: row.First, Last: row.Number, Body: row.Body}
}

// unpackRow returns the events of a pack, or nil if the page does not admit them.
func unpackRow(row store.Event, page *store.Page) ([]store.Event, error) {
	h, err := readHeader(packIn(row))
	if err != nil {
		return nil, err
	}
	admitted := page.Admits(h.size)
	if !admitted {
		return nil, nil
	}
	return h.unpack(row.First)
}

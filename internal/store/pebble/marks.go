package pebble

import "github.com/uaigateway/uai-gateway/internal/store"

func markKey(s store.Source) []byte { return append(queueKey(tableMark, s.Queue), s.Peer...) }

func appendPosition(b []byte, p store.Position) []byte {
	return append(appendNumbers(b, p.Seq, nanos(p.Accepted)), p.Origin...)
}

func (f *fields) position() store.Position {
	p := store.Position{Seq: f.number(), Accepted: f.time()}
	p.Origin = string(f.rest)
	return p
}

// arrive appends an entry from a peer, and notes its source in stopped if it is left out.
func (t *txn) arrive(e *store.Entry, stopped map[store.Source]bool) store.Result {
	var mark store.Position
	at, result := markKey(e.From.Source), store.New
	switch marked := t.get(at, func(value *fields) { mark = value.position() }); {
	case marked && mark.Passed(e.From.Position):
		return store.Duplicate
	case stopped[e.From.Source]:
		return store.Skipped
	case !e.ResendOnly:
		result = t.append(e, nil)[0]
	}
	if result == store.Stored {
		t.set(at, appendPosition(nil, mark.Advance(e.From.Position)))
	}
	stopped[e.From.Source] = result != store.Stored && result != store.Duplicate
	return result
}

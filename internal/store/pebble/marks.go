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
	var known *store.Position
	at := markKey(e.From.Source)
	t.get(at, func(value *fields) { mark, known = value.position(), &mark })
	result := e.Arrive(known, stopped[e.From.Source])
	if result == store.Stored {
		result = t.append(e, nil)[0]
	}
	if result == store.Stored {
		t.set(at, appendPosition(nil, mark.Advance(e.From.Position)))
	}
	stopped[e.From.Source] = stopped[e.From.Source] || result != store.Stored && result != store.Duplicate
	return result
}
